"""The regressions of :mod:`~sb3_boost.linear.ridge` for many dense features, in time and memory that are linear in them."""

import numpy as np

from sb3_boost.linear.matrices import Matrix
from sb3_boost.linear.ridge import DenseRidge, Ridge

#: Up to this many features, exact covariances cost no more than a sketch.
MAX_EXACT_FEATURES = 256
#: The directions in which a sketch is exact.
RANK = 64
#: Conjugate gradients end when the residual has fallen to this share of the right-hand side, or after so many steps.
#: A solve that starts from the last one takes fewer: in value iteration, the sweeps that follow finish its work.
TOLERANCE = 1e-3
FIRST_STEPS = 16
LATER_STEPS = 1


def principal_directions(features: np.ndarray) -> np.ndarray:
    """Orthonormal columns along which the rows are largest, at most :data:`RANK` of them."""
    from sklearn.utils.extmath import randomized_svd

    rank = min(RANK, *features.shape)
    return randomized_svd(features, rank, n_oversamples=0, n_iter=0, transpose=False, random_state=0)[2].T


class SketchedRidge(Ridge):
    """
    Takes each covariance as exact in the leading directions of the features, and as spread evenly over all others.
    That gives the leverages, and preconditions the conjugate gradients that find the weights of the true regression.

    The arguments are those of :func:`~sb3_boost.linear.ridge.make_ridge`.
    """

    def __init__(self, features: np.ndarray, counts: np.ndarray, penalty: float, n_alike: int = 1):
        self._features = features
        self._counts = counts
        self._penalty = penalty
        self._directions = principal_directions(features) if len(features) else np.eye(features.shape[1], 1)
        leading, rest = self._split(features)
        self._leading = DenseRidge(leading, counts, penalty, n_alike)
        self._rest = rest @ counts / (features.shape[1] - leading.shape[1]) + penalty
        # The weights of the last solve, and the covariances times them.
        self._weights: np.ndarray = np.zeros(0)
        self._reached: np.ndarray = np.zeros(0)

    def leverages(self, features: Matrix) -> np.ndarray:
        leading, rest = self._split(np.asarray(features))
        return self._leading.leverages(leading) + rest[:, None] / self._rest

    def solve(self, sums: np.ndarray) -> np.ndarray:
        moments = np.tensordot(self._features, sums, (0, 0))
        n_steps = LATER_STEPS
        if self._weights.shape != moments.shape:
            self._weights = np.zeros(moments.shape)
            self._reached = np.zeros(moments.shape)
            n_steps = FIRST_STEPS
        direction = np.zeros(moments.shape)
        last_size = np.inf
        for _ in range(n_steps):
            residual = moments - self._reached
            if np.all(_dot(residual, residual) <= TOLERANCE**2 * _dot(moments, moments)):
                break
            suggested = self._precondition(residual)
            size = _dot(residual, suggested) + 1e-300
            direction = suggested + size / last_size * direction
            last_size = size
            at_data = self._counts[:, :, None] * np.tensordot(self._features, direction, 1)
            reached = np.tensordot(self._features, at_data, (0, 0)) + self._penalty * direction
            step = _dot(residual, direction) / (_dot(direction, reached) + 1e-300)
            self._weights = self._weights + step * direction
            self._reached = self._reached + step * reached
        return self._weights

    def _split(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's coordinates along the leading directions, and its squared distance from them."""
        leading = features @ self._directions
        return leading, np.maximum(np.vecdot(features, features) - np.vecdot(leading, leading), 0)

    def _precondition(self, vectors: np.ndarray) -> np.ndarray:
        leading = np.tensordot(self._directions, vectors, (0, 0))
        change = self._leading.divide(leading) - leading / self._rest[:, None]
        return vectors / self._rest[:, None] + np.tensordot(self._directions, change, 1)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Over the features, for each action and target."""
    return (first * second).sum(axis=0)
