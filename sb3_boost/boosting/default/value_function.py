"""V on a buffer's states, in closed form."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sb3_boost.boosting.default.buffer import Buffer
from sb3_boost.boosting.default.interfaces import Resumable
from sb3_boost.boosting.default.ridge import BufferRidge, RidgeFit
from sb3_boost.boosting.default.tables import table_columns
from sb3_boost.linear.feature_maps import checked_array
from sb3_boost.linear.tanh_features import TanhFeatures

#: Rounds of computing λ-returns from V and fitting V to them, per iteration.
N_SWEEPS = 3
#: A table's old entry counts as this many rows, so that one noisy visit does not replace it.
TABLE_PRIOR = 3


class _Fit(NamedTuple):
    smooth_part: RidgeFit | None
    #: By column, a value per category.
    tables: dict[int, np.ndarray]


class ValueFunction(Resumable):
    """
    Fitted V-trace. V is a ridge regression on random features, plus a table for each column with many categories.

    :param ridge: Fits the smooth part.
    :param n_categories: Per feature, its number of categories, or 0 if it is numeric.
    """

    def __init__(self, ridge: BufferRidge, n_categories: np.ndarray):
        self._ridge = ridge
        self._buffer: Buffer = ridge.buffer
        self._n_categories = n_categories
        self._function = _Fit(None, {column: np.zeros(n_categories[column]) for column in table_columns(n_categories)})
        self._values = np.zeros(0)
        self._n_seen = 0

    @property
    def values(self) -> np.ndarray:
        """V of each row of the buffer, as of the last :meth:`advantages`."""
        return self._values

    def update(self, rng: np.random.Generator) -> None:
        """Take in the buffer's new rollouts."""
        self._ridge.update(self._function.smooth_part, rng)

    def advantages(self, rewards: np.ndarray, gamma: float, gae_lambda: float) -> np.ndarray:
        """Learn from a reward for each row of the buffer, and return each row's advantage."""
        buffer = self._buffer
        values = self._present_values()
        # What raising V by 1 everywhere takes off each advantage.
        level_effect = -buffer["ratios"] * buffer.advantages(np.zeros(len(values)), np.ones(len(values)), gamma, gae_lambda)
        for _ in range(N_SWEEPS):
            errors = buffer["ratios"] * buffer.advantages(rewards, values, gamma, gae_lambda)
            shift = _level_shift(errors, level_effect)
            errors -= shift * level_effect
            returns = values + shift + errors
            tables = self._fit_tables(errors)
            from_tables = _look_up(tables, buffer["states"])
            smooth_part = self._ridge.regress(returns - from_tables)
            self._function = _Fit(smooth_part, tables)
            values = self._ridge.evaluate(smooth_part) + from_tables
        self._values = values
        return buffer.advantages(rewards, values, gamma, gae_lambda)

    def uncertainty(self, rows: np.ndarray) -> np.ndarray:
        """How little the buffer says about the states of these rows, in any unit."""
        return np.sqrt(self._ridge.leverage(rows))

    def sibling(self) -> ValueFunction:
        """An untrained one for another reward on the same buffer. This one's :meth:`update` serves both."""
        return ValueFunction(self._ridge, self._n_categories)

    def to_arrays(self) -> dict[str, np.ndarray]:
        smooth_part, tables = self._function
        if smooth_part is None:
            return {}
        return {
            **smooth_part.basis.to_arrays(),
            **{f"table_{column}": table for column, table in tables.items()},
            "coefficients": smooth_part.coefficients,
            "mean_and_scale": np.array([smooth_part.mean, smooth_part.scale]),
        }

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        if "coefficients" not in arrays:
            return
        basis = TanhFeatures.from_arrays(arrays, len(self._n_categories))
        coefficients = checked_array(arrays, "coefficients", np.float32, len(basis.biases))
        smooth_part = RidgeFit(basis, coefficients, *checked_array(arrays, "mean_and_scale", np.float64, 2))
        tables = {
            column: checked_array(arrays, f"table_{column}", np.float64, len(table))
            for column, table in self._function.tables.items()
        }
        self._function = _Fit(smooth_part, tables)

    def _present_values(self) -> np.ndarray:
        """The last fit's V for each row of the buffer as it is now."""
        buffer = self._buffer
        unseen = buffer.rollouts_since(self._n_seen)
        self._n_seen = buffer.n_seen
        smooth_part, tables = self._function
        if smooth_part is None:
            return np.zeros(len(buffer))
        n_old = unseen[0].start if unseen else len(buffer)
        new = self._ridge.evaluate(smooth_part, n_old) + _look_up(tables, buffer["states"][n_old:])
        return np.concatenate([self._values[len(self._values) - n_old :], new])

    def _fit_tables(self, errors: np.ndarray) -> dict[int, np.ndarray]:
        """The tables after adding each category's mean error, one column after another."""
        tables = {}
        for column, table in self._function.tables.items():
            categories = self._buffer["states"][:, column].astype(int)
            valid = self._buffer["valid"]
            counts = np.bincount(categories, valid, len(table))
            change = np.bincount(categories, errors * valid, len(table)) / (counts + TABLE_PRIOR)
            tables[column] = table + change
            errors = errors - change[categories]
        return tables


def _level_shift(errors: np.ndarray, level_effect: np.ndarray) -> float:
    """
    The constant to add to V for a mean error of zero.

    Sweeps alone approach it at the rate γ, and until then the steps near the end of a rollout look unlike the rest.
    """
    return errors.sum() / level_effect.sum() if level_effect.sum() > 1e-9 else 0.0


def _look_up(tables: dict[int, np.ndarray], states: np.ndarray) -> np.ndarray | float:
    return sum((table[states[:, column].astype(int)] for column, table in tables.items()), 0.0)
