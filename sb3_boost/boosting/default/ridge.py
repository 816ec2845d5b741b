"""Ridge regression on random features of a buffer's states, kept up to date as the buffer moves."""

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from sb3_boost.boosting.default.buffer import Buffer, Queue
from sb3_boost.linear.tanh_features import TanhFeatures

#: The ridge penalty: a tenth of one row's weight, enough to make the system well posed.
PENALTY = 0.1
#: The features are redrawn, to follow the states, once the steps so far have grown by this factor.
REDRAW_GROWTH = 1.3
#: Most rows that features are drawn from.
SAMPLE_SIZE = 1024


class RidgeFit(NamedTuple):
    """A smooth function of the state: ``mean + scale * basis(state) @ coefficients``."""

    basis: TanhFeatures
    coefficients: np.ndarray
    mean: float
    scale: float

    def at(self, units: np.ndarray) -> np.ndarray:
        """Its values, given the features of some states, shape (n_rows, n_units)."""
        return self.mean + self.scale * (units @ self.coefficients).astype(np.float64)


class BufferRidge:
    """
    :param buffer: The data.
    :param n_units: The number of random tanh features.
    """

    _basis: TanhFeatures

    def __init__(self, buffer: Buffer, n_units: int):
        self.buffer = buffer
        self.n_units = n_units
        self._units = Queue()
        # Per rollout, and summed: the lower triangle of the features' Gram matrix over the valid rows.
        self._grams: deque[np.ndarray] = deque()
        self._gram = np.zeros((0, 0))
        self._redraw_at = 0.0
        self._n_seen = 0

    @property
    def units(self) -> np.ndarray:
        """The features of the buffer's rows, shape (n_rows, n_units)."""
        return self._units.rows

    def update(self, guide: RidgeFit | None, rng: np.random.Generator) -> None:
        """
        Take in the buffer's new rollouts.

        :param guide: New features are placed where this fit is steep, and lean towards the columns that it depends on.
        """
        buffer = self.buffer
        if buffer.n_seen >= self._redraw_at:
            self._redraw(guide, rng)
        unseen = buffer.rollouts_since(self._n_seen)
        self._n_seen = buffer.n_seen
        self._units.keep(unseen[0].start if unseen else len(buffer))
        while len(self._grams) > len(buffer.rollouts) - len(unseen):
            self._gram -= self._grams.popleft()
        for rows in unseen:
            units = self._basis(buffer["states"][rows])
            self._units.append(units)
            units[~buffer["valid"][rows]] = 0
            self._grams.append(blas.ssyrk(1, units.T, lower=True))
            self._gram += self._grams[-1]
        self._factorise()

    def regress(self, targets: np.ndarray) -> RidgeFit:
        """Fit a target per row of the buffer; those of rows that are not valid are ignored."""
        valid = self.buffer["valid"]
        # Standardised, so that float32 suits rewards in any unit and the penalty does not pull the fit towards zero.
        mean = targets @ valid / max(np.count_nonzero(valid), 1)
        centred = (targets - mean) * valid
        scale = np.abs(centred).max() or 1.0
        moments = (centred / scale).astype(np.float32) @ self.units
        coefficients = lapack.dpotrs(self._factor, moments, lower=True)[0]
        return RidgeFit(self._basis, coefficients.astype(np.float32), mean, scale)

    def evaluate(self, fit: RidgeFit, first_row: int = 0) -> np.ndarray:
        """The values of a fit, which may be from before a redraw, at the buffer's rows from ``first_row`` on."""
        return fit.at(self.units[first_row:] if fit.basis is self._basis else fit.basis(self.buffer["states"][first_row:]))

    def leverage(self, rows: np.ndarray) -> np.ndarray:
        """φᵀΣ⁻¹φ of these rows: large where the buffer has few states like them."""
        whitened = blas.strsm(1, self._factor.astype(np.float32), self.units[rows].T, lower=True)
        return np.einsum("ij,ij->j", whitened, whitened)

    def _redraw(self, guide: RidgeFit | None, rng: np.random.Generator) -> None:
        buffer = self.buffer
        states = buffer["states"][rng.choice(len(buffer), min(len(buffer), SAMPLE_SIZE), replace=False)]
        if guide is None:
            self._basis = TanhFeatures.draw(states, np.zeros(len(states)), self.n_units, rng)
        else:
            relevance = guide.basis.sensitivity(states, guide.coefficients)
            self._basis = TanhFeatures.draw(states, guide.at(guide.basis(states)), self.n_units, rng, relevance)
        self._redraw_at = buffer.n_seen * REDRAW_GROWTH
        self._grams = deque()
        self._gram = np.zeros((self.n_units, self.n_units), order="F")
        self._n_seen = 0

    def _factorise(self) -> None:
        penalty = PENALTY
        failed = True
        while failed:  # The Gram matrices are computed in float32, whose error can outweigh the penalty.
            penalised = self._gram.copy(order="F")
            penalised[np.diag_indices(self.n_units)] += penalty
            self._factor, failed = lapack.dpotrf(penalised, lower=True, clean=False, overwrite_a=True)
            penalty *= 4
