"""A state-value function, fitted by ridge regression to the λ-returns of a window of steps."""

from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from sb3_boost.boosting.window import Stretch, Window
from sb3_boost.linear.tanh_features import TanhFeatures

#: The ridge penalty: a constant, which holds back a critic that has little data, plus so much per row.
RIDGE, RIDGE_PER_ROW = 2.0, 2e-5
#: The features are redrawn, to follow the states, once the steps so far have grown by this factor or this many.
REDRAW_GROWTH, REDRAW_STEPS = 1.3, 50_000
#: Rounds of computing returns from V and fitting V to them, per iteration.
N_SWEEPS = 2
#: Most rows that features are drawn from.
SAMPLE_SIZE = 4096


class Critic:
    """
    :param window: The data, in which the critic also caches its features and values.
    :param n_units: The number of random features.
    :param gae_lambda: The λ of the returns that it is fitted to.
    """

    def __init__(self, window: Window, n_units: int, gae_lambda: float):
        self.window, self.n_units, self.gae_lambda = window, n_units, gae_lambda
        self._basis: TanhFeatures | None = None
        self._coefficients, self._level = np.zeros(n_units, np.float32), (0.0, 1.0)
        self._redraw_at = 0.0

    def fit(self, gamma: float, rng: np.random.Generator) -> None:
        """Bring every stretch's ``values`` up to date, starting from the last fit."""
        window = self.window
        unseen = [stretch for stretch in window.stretches if not stretch.units.size]
        if self._basis is not None:
            for stretch in unseen:
                stretch.units = self._basis(stretch.states)
                stretch.values = _evaluate(stretch, self._coefficients, self._level)
        if window.n_seen >= self._redraw_at:
            self._redraw(rng)
        self._valid = window.gather(lambda stretch: stretch.valid)
        self._factor = self._factorise()

        for _ in range(N_SWEEPS):
            returns = window.gather(lambda stretch: stretch.values) + window.advantages(gamma, self.gae_lambda)
            self._coefficients, self._level = self._regress(returns)
            for stretch in window.stretches:
                stretch.values = _evaluate(stretch, self._coefficients, self._level)

    def smooth(self, targets: np.ndarray) -> np.ndarray:
        """The regression of any per-row ``targets`` on the state, with the features of the last fit."""
        coefficients, level = self._regress(targets)
        return self.window.gather(lambda stretch: _evaluate(stretch, coefficients, level))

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
