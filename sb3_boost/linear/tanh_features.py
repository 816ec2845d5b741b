"""A smooth random basis that adapts to the data's range and units."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from sb3_boost.linear.feature_maps import checked_array

#: Pairs of states that each unit is chosen from.
N_CANDIDATES = 16
#: Added to the distance of a pair, in standard deviations, so that near twins do not make a step function.
MIN_DISTANCE = 0.02
#: How much a unit's input changes between its two states: tanh then covers most of its range.
SHARPNESS = 2.5


@dataclass(frozen=True, eq=False)
class TanhFeatures:
    """
    tanh units of the state. The first feature is the constant 1.

    Each column is clipped to the range that the features were drawn on, and mapped to [0, 1]: a column that was nearly
    constant could otherwise swamp the rest.

    :param columns: The columns that vary.
    :param low: Their least values.
    :param high: Their greatest.
    :param weights: Shape (len(columns), n_units).
    :param biases: Shape (n_units,).
    :param spreads: Their standard deviations on [0, 1].
    """

    columns: np.ndarray
    low: np.ndarray
    high: np.ndarray
    weights: np.ndarray
    biases: np.ndarray
    spreads: np.ndarray

    @classmethod
    def draw(
        cls,
        states: np.ndarray,
        values: np.ndarray,
        n_units: int,
        rng: np.random.Generator,
        relevance: np.ndarray | None = None,
    ) -> Self:
        """
        Units that each rise from one of ``states`` to another. A pair is drawn in proportion to the slope of ``values``
        between its states, after Bolager et al., "Sampling weights of deep neural networks".

        :param states: Shape (n_rows, n_columns).
        :param values: A guess at the function to be fitted, at each state.
        :param n_units: The number of features.
        :param rng: Draws the pairs.
        :param relevance: Per column, how much it is known to matter. Half of the units lean towards the columns that do. The
            others do not, so that a column which comes to matter is noticed.
        """
        columns = np.flatnonzero(states.max(axis=0) > states.min(axis=0))
        low = states[:, columns].min(axis=0)
        high = states[:, columns].max(axis=0)
        points = _to_unit_range(states[:, columns], low, high)
        spreads = points.std(axis=0)
        points /= spreads
        emphasis = np.ones((n_units, len(columns)), np.float32)
        if relevance is not None and relevance[columns].any():
            emphasis[n_units // 2 :] = relevance[columns] / relevance.max()

        # All of shape (n_units, N_CANDIDATES).
        first, second = rng.integers(len(states), size=(2, n_units, N_CANDIDATES))
        pairs = zip(first.T, second.T, strict=True)
        lengths = np.column_stack([np.linalg.norm((points[one] - points[other]) * emphasis, axis=1) for one, other in pairs])
        slopes = (np.abs(values[first] - values[second]) + 1e-300) / (lengths + MIN_DISTANCE) * (lengths > 0)
        # The largest of weight / Exp(1) is a draw in proportion to the weights.
        chosen = np.arange(n_units), np.argmax(slopes / rng.exponential(size=slopes.shape), axis=1)

        starts = points[second[chosen]]
        ends = points[first[chosen]]
        directions = SHARPNESS * (ends - starts) * emphasis**2 / (lengths[chosen][:, None] + MIN_DISTANCE) ** 2
        biases = -np.einsum("ij,ij->i", (starts + ends) / 2, directions)
        return cls(columns, low, high, np.ascontiguousarray((directions / spreads).T), biases, spreads)

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n_units), float32."""
        units = _to_unit_range(states[:, self.columns], self.low, self.high) @ self.weights
        units += self.biases
        np.tanh(units, out=units)
        units[:, 0] = 1
        return units

    def sensitivity(self, states: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Per column, the root mean square slope of ``features @ coefficients`` per standard deviation of the column."""
        slopes = (1 - self(states) ** 2) * coefficients @ self.weights.T
        sensitivity = np.zeros(states.shape[1])
        sensitivity[self.columns] = np.sqrt(np.mean(slopes.astype(np.float64) ** 2, axis=0)) * self.spreads
        return sensitivity

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The parameters, from which :meth:`from_arrays` rebuilds the features."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], n_columns: int) -> Self:
        """
        Rebuild the features from arrays of unknown origin.

        :raises ValueError: If they are malformed.
        """
        columns = checked_array(arrays, "columns", np.int64, None)
        low = checked_array(arrays, "low", np.float64, len(columns))
        high = checked_array(arrays, "high", np.float64, len(columns))
        if np.any((columns < 0) | (columns >= n_columns) | (high <= low)):
            raise ValueError("the arrays 'columns', 'low' and 'high' are no ranges of the observation")
        weights = checked_array(arrays, "weights", np.float32, len(columns), None)
        biases = checked_array(arrays, "biases", np.float32, weights.shape[1])
        return cls(columns, low, high, weights, biases, checked_array(arrays, "spreads", np.float32, len(columns)))


def _to_unit_range(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    # Scaled by the range before anything is squared, which would underflow for a column of size 1e-200.
    # A range past 1e308 is halved first.
    factor = np.where(high / 2 - low / 2 > 1, 0.5, 1.0)
    scaled = np.clip(values, low, high) * factor - low * factor
    return (scaled / (high * factor - low * factor)).astype(np.float32)
