"""A state-value function, fitted by ridge regression to the λ-returns of a window of steps."""

from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from sb3_boost.boosting.tables import table_columns
from sb3_boost.boosting.window import Stretch, Window
from sb3_boost.linear.tanh_features import TanhFeatures

#: The ridge penalty: a constant, which holds back a critic that has little data, plus so much per row.
RIDGE, RIDGE_PER_ROW = 2.0, 2e-5
#: The features are redrawn, to follow the states, once the steps so far have grown by this factor or this many.
REDRAW_GROWTH, REDRAW_STEPS = 1.3, 50_000
#: Rounds of computing returns from V and fitting V to them, per iteration.
N_SWEEPS = 2
#: A table's old entry counts as this many rows. An absent category keeps its entry.
TABLE_INERTIA = 3
#: Most rows that features are drawn from.
SAMPLE_SIZE = 4096


class Critic:
    """
    V is a sum of random tanh features, and of a table for each column with many categories.

    :param window: The data, in which the critic also caches its features and values.
    :param n_units: The number of random features.
    """

    def __init__(self, window: Window, n_units: int):
        self.window, self.n_units = window, n_units
        self._basis: TanhFeatures | None = None
        self._coefficients, self._level = np.zeros(n_units, np.float32), (0.0, 1.0)
        self._redraw_at = 0.0
        self._tables: dict[int, np.ndarray] = {}

    def fit(self, gamma: float, gae_lambda: float, n_categories: np.ndarray, rng: np.random.Generator) -> None:
        """Bring every stretch's ``values`` up to date, starting from the last fit."""
        window = self.window
        self._tables = self._tables or {column: np.zeros(n_categories[column]) for column in table_columns(n_categories)}
        unseen = [stretch for stretch in window.stretches if not stretch.units.size]
        if self._basis is not None:
            for stretch in unseen:
                stretch.units = self._basis(stretch.states)
                self._revalue(stretch)
        if window.n_seen >= self._redraw_at:
            self._redraw(rng)
        self._valid = window.gather(lambda stretch: stretch.valid)
        self._factor = self._factorise()

        for _ in range(N_SWEEPS):
            errors = window.advantages(gamma, gae_lambda)
            returns = window.gather(lambda stretch: stretch.values) + errors
            for column in self._tables:
                errors -= self._update_table(column, errors)
            self._coefficients, self._level = self._regress(returns - window.gather(self._look_up))
            for stretch in window.stretches:
                self._revalue(stretch)

    def smooth(self, targets: np.ndarray) -> np.ndarray:
        """The regression of any per-row ``targets`` on the state, with the features of the last fit."""
        coefficients, level = self._regress(targets)
        return self.window.gather(lambda stretch: _evaluate(stretch, coefficients, level))

    def _update_table(self, column: int, errors: np.ndarray) -> np.ndarray:
        """Add each category's mean error to its entry, and return what that adds to each row."""
        table, categories = self._tables[column], self.window.gather(lambda stretch: stretch.states[:, column]).astype(int)
        change = np.bincount(categories, errors * self._valid, len(table)) / (
            TABLE_INERTIA + np.bincount(categories, self._valid, len(table))
        )
        table += change
        return change[categories]

    def _look_up(self, stretch: Stretch) -> np.ndarray:
        entries = (table[stretch.states[:, column].astype(int)] for column, table in self._tables.items())
        return sum(entries, np.zeros(len(stretch.states)))

    def _revalue(self, stretch: Stretch) -> None:
        stretch.values = _evaluate(stretch, self._coefficients, self._level) + self._look_up(stretch)

    def _redraw(self, rng: np.random.Generator) -> None:
        window = self.window
        rows = np.sort(rng.choice(len(window), min(len(window), SAMPLE_SIZE), replace=False))
        states = window.gather(lambda stretch: stretch.states, rows)
        relevance = None if self._basis is None else self._basis.sensitivity(states[::4], self._coefficients)
        self._basis = TanhFeatures(states, self.n_units, rng, relevance)
        self._redraw_at = min(window.n_seen * REDRAW_GROWTH, window.n_seen + REDRAW_STEPS)
        for stretch in window.stretches:
            stretch.units, stretch.gram = self._basis(stretch.states), stretch.gram[:0]

    def _factorise(self) -> Any:
        gram = np.zeros((self.n_units, self.n_units))
        for stretch in self.window.stretches:
            if not stretch.gram.size:
                units = stretch.units[: len(stretch)]
                units = units if stretch.valid.all() else units[stretch.valid]
                stretch.gram = units.T @ units
            gram += stretch.gram
        penalty = RIDGE + RIDGE_PER_ROW * len(self.window)
        while True:
            try:
                return cho_factor(gram + penalty * np.eye(self.n_units))
            except LinAlgError:  # The Gram matrix was summed in float32, whose error can outweigh the penalty.
                penalty *= 4

    def _regress(self, targets: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
        # Standardised, so that float32 suits rewards in any unit and the penalty does not pull V towards zero.
        mean, scale = targets[self._valid].mean(), targets[self._valid].std() or 1.0
        standardised = ((targets - mean) / scale * self._valid).astype(np.float32)
        moments, start = np.zeros(self.n_units), 0
        for stretch in self.window.stretches:
            moments += standardised[start : start + len(stretch)] @ stretch.units[: len(stretch)]
            start += len(stretch)
        return cho_solve(self._factor, moments, check_finite=False).astype(np.float32), (mean, scale)


def _evaluate(stretch: Stretch, coefficients: np.ndarray, level: tuple[float, float]) -> np.ndarray:
    mean, scale = level
    return mean + scale * (stretch.units @ coefficients).astype(np.float64)
