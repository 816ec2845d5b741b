"""A smooth random basis that adapts to the data's range and units."""

import numpy as np

#: The share of the units that ignores ``relevance``, so that a column which comes to matter is noticed.
BLIND_SHARE = 0.4
#: Below 1, so that a column which matters only now and then is not crowded out.
RELEVANCE_POWER = 0.75
#: Pairs of states that each unit is drawn from.
N_CANDIDATES = 16
#: Added to the distance of a pair, in standard deviations, so that near twins do not make a step function.
NEAR = 0.02
#: How much a unit's input changes between its two states, and the spread of the logarithm of that.
SHARPNESS, SHARPNESS_SPREAD = 2.5, 0.3


class TanhFeatures:
    """
    tanh units that each rise from one of the given states to another. The first feature is the constant 1.

    A pair is drawn in proportion to the slope of ``values`` between its states, after Bolager et al., "Sampling weights of
    deep neural networks". Inputs are clipped to the range of the states: a column that was nearly constant in them could
    otherwise swamp the rest.

    :param states: Shape (n_rows, n_columns).
    :param values: A guess at the function to be fitted, at each state.
    :param n_units: The number of features.
    :param rng: Draws the pairs and their sharpness.
    :param relevance: Per column, how much it is known to matter. Most units then lean towards the columns that do.
    """

    def __init__(
        self,
        states: np.ndarray,
        values: np.ndarray,
        n_units: int,
        rng: np.random.Generator,
        relevance: np.ndarray | None = None,
    ):
        low, high = states.min(axis=0), states.max(axis=0)
        self.columns = np.flatnonzero(high > low)
        self.low, self.high = low[self.columns], high[self.columns]
        varying = states[:, self.columns]
        self.mean, self.scale = varying.mean(axis=0), varying.std(axis=0)
        points = self._standardise(states)
        emphasis = np.ones((n_units, len(self.columns)), np.float32)
        if relevance is not None and relevance[self.columns].any():
            emphasis[int(BLIND_SHARE * n_units) :] = (relevance[self.columns] / relevance.max()) ** RELEVANCE_POWER
        first, second = rng.integers(len(states), size=(2, n_units, N_CANDIDATES))
        pairs = zip(first.T, second.T, strict=True)
        lengths = np.column_stack([np.linalg.norm((points[one] - points[other]) * emphasis, axis=1) for one, other in pairs])
        slopes = (np.abs(values[first] - values[second]) + 1e-300) / (lengths + NEAR) * (lengths > 0)
        chosen = np.arange(n_units), np.argmax(slopes / rng.exponential(size=slopes.shape), axis=1)
        first, second, lengths = points[first[chosen]], points[second[chosen]], lengths[chosen]
        directions = (first - second) * emphasis**2 / (lengths[:, None] + NEAR) ** 2
        sharpness = SHARPNESS * np.exp(SHARPNESS_SPREAD * rng.normal(size=n_units))
        self.weights = (directions.T * sharpness).astype(np.float32, order="C")
        self.biases = -np.einsum("ij,ji->i", (first + second) / 2, self.weights)

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n_units), float32."""
        units = self._standardise(states) @ self.weights
        units += self.biases
        np.tanh(units, out=units)
        units[:, 0] = 1
        return units

    def sensitivity(self, states: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Per column, the root mean square slope of ``features @ coefficients`` per standard deviation of the column."""
        slopes = (1 - self(states) ** 2) * coefficients @ self.weights.T
        sensitivity = np.zeros(states.shape[1])
        sensitivity[self.columns] = np.sqrt(np.mean(slopes**2, axis=0))
        return sensitivity

    def _standardise(self, states: np.ndarray) -> np.ndarray:
        return ((np.clip(states[:, self.columns], self.low, self.high) - self.mean) / self.scale).astype(np.float32)
