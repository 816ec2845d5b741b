"""Ridge regression on the states of a window, kept up to date as the window moves."""

from collections import deque

import numpy as np
from scipy.linalg import blas, lapack

from sb3_boost.boosting.window import Queue, Window
from sb3_boost.linear.tanh_features import TanhFeatures

#: The ridge penalty: a constant, which holds back a fit that has little data, plus so much per row.
RIDGE, RIDGE_PER_ROW = 0.7, 2e-5
#: The features are redrawn, to follow the states, once the steps so far have grown by this factor or this many.
REDRAW_GROWTH, REDRAW_STEPS = 1.3, 50_000
#: Most rows that features are drawn from.
SAMPLE_SIZE = 1024


class Fit:
    """A smooth function of the state: ``mean + scale * basis(state) @ coefficients``."""

    def __init__(self, basis: TanhFeatures, coefficients: np.ndarray, mean: float, scale: float):
        self.basis, self.coefficients, self.mean, self.scale = basis, coefficients, mean, scale

    def at(self, units: np.ndarray) -> np.ndarray:
        """Its values, given the features of some states."""
        return self.mean + self.scale * (units @ self.coefficients).astype(np.float64)


class Smoother:
    """
    :param window: The data.
    :param n_units: The number of random tanh features.
    """

    def __init__(self, window: Window, n_units: int):
        self.window, self.n_units = window, n_units
        self._basis: TanhFeatures | None = None
        self._units = Queue()
        # Per stretch, and summed: the lower triangle of the features' Gram matrix over the valid rows.
        self._grams: deque[np.ndarray] = deque()
        self._gram = np.zeros((0, 0))
        self._redraw_at, self._n_seen = 0.0, 0

    @property
    def units(self) -> np.ndarray:
        """The features of each row of the window."""
        return self._units.rows

    def evaluate(self, fit: Fit, first_row: int = 0) -> np.ndarray:
        """The values of a fit, which may be from before a redraw, at the window's rows from ``first_row`` on."""
        return fit.at(self.units[first_row:] if fit.basis is self._basis else fit.basis(self.window["states"][first_row:]))

    def update(self, leading: Fit | None, rng: np.random.Generator) -> None:
        """
        Take in the window's new stretches.

        :param leading: New features are placed where this fit is steep, and lean towards the columns that it depends on.
        """
        window = self.window
        if window.n_seen >= self._redraw_at:
            self._redraw(leading, rng)
        assert self._basis is not None
        states, valid, unseen = window["states"], window["valid"], window.stretches_since(self._n_seen)
        self._n_seen = window.n_seen
        self._units.keep(unseen[0].start if unseen else len(window))
        while len(self._grams) > len(window.stretches) - len(unseen):
            self._gram -= self._grams.popleft()
        for rows in unseen:
            units = self._basis(states[rows])
            self._units.append(units)
            units[~valid[rows]] = 0
            self._grams.append(blas.ssyrk(1, units.T, lower=True))
            self._gram += self._grams[-1]
        self._factorise()

    def regress(self, targets: np.ndarray) -> Fit:
        """Fit a target per row of the window; those of rows that are not valid are ignored."""
        assert self._basis is not None
        valid = self.window["valid"]
        # Standardised, so that float32 suits rewards in any unit and the penalty does not pull the fit towards zero.
        mean = targets @ valid / max(np.count_nonzero(valid), 1)
        centred = (targets - mean) * valid
        scale = np.abs(centred).max() or 1.0
        moments = (centred / scale).astype(np.float32) @ self.units
        coefficients = lapack.dpotrs(self._factor, moments, lower=True)[0]
        return Fit(self._basis, coefficients.astype(np.float32), mean, scale)

    def _redraw(self, leading: Fit | None, rng: np.random.Generator) -> None:
        window = self.window
        states = window["states"][rng.choice(len(window), min(len(window), SAMPLE_SIZE), replace=False)]
        relevance = None if leading is None else leading.basis.sensitivity(states[::4], leading.coefficients)
        values = np.zeros(len(states)) if leading is None else leading.at(leading.basis(states))
        self._basis = TanhFeatures(states, values, self.n_units, rng, relevance)
        self._redraw_at = min(window.n_seen * REDRAW_GROWTH, window.n_seen + REDRAW_STEPS)
        self._grams, self._gram, self._n_seen = deque(), np.zeros((self.n_units, self.n_units), order="F"), 0

    def _factorise(self) -> None:
        penalty, failed = RIDGE + RIDGE_PER_ROW * len(self.window), True
        while failed:  # The Gram matrices are summed in float32, whose error can outweigh the penalty.
            penalised = self._gram.copy(order="F")
            penalised[np.diag_indices(self.n_units)] += penalty
            self._factor, failed = lapack.dpotrf(penalised, lower=True, clean=False, overwrite_a=True)
            penalty *= 4
