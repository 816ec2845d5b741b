"""One ridge regression per action on shared states, and how far each can be trusted at a new state."""

import copy
from abc import ABC, abstractmethod

import numpy as np
from scipy import linalg, sparse

from sb3_boost.linear.matrices import Matrix, dense_columns, has_disjoint_columns, occurring_columns, weighted_sums

#: Most numbers in the covariances of all actions and steps, and most features in one, unless they are diagonal.
MAX_COVARIANCE_ENTRIES = 2**26
MAX_DENSE_FEATURES = 4096
#: The factors by which smoothing may raise a penalty.
PENALTY_FACTORS = 10.0 ** np.arange(8)


def check_covariance_size(n_features: int, n_covariances: int) -> None:
    """Refuse, before they are allocated, covariances that are past the limits."""
    if n_features > MAX_DENSE_FEATURES or n_covariances * n_features**2 > MAX_COVARIANCE_ENTRIES:
        raise ValueError(
            f"{n_covariances:,} covariance(s), one per action and step, of {n_features:,} features that occur together are "
            f"past the limit of {MAX_DENSE_FEATURES:,} features and {MAX_COVARIANCE_ENTRIES:,} numbers in all. "
            "Pass fewer features, as in features=PCA(64), or use fewer actions or no horizon."
        )


class Ridge(ABC):
    """Holds Σ_a = Σ_s counts[s, a] φ(s)φ(s)ᵀ + penalty · I for each action a. Build one with :func:`make_ridge`."""

    @abstractmethod
    def solve(self, sums: np.ndarray) -> np.ndarray:
        """
        :param sums: The sum of each target over the samples of each pair, shape (n_states, n_actions, n_targets).
        :return: The weights, shape (n_features, n_actions, n_targets).
        """

    @abstractmethod
    def leverages(self, features: Matrix) -> np.ndarray:
        """
        φᵀΣ_a⁻¹φ for each row and action: the oracle's v when D₂ is that one state.

        Two functions whose squared differences on the data add up to 1 can differ there by this much, squared.
        For one-hot features it is 1 / count.
        """

    def smoothed(self, sums: np.ndarray, squares: np.ndarray, first_column: int) -> Ridge:
        """
        The same regression, with the penalty on the last features raised to what the noise in each target calls for.

        :param sums: As for :meth:`solve`, which must then be given as many targets.
        :param squares: Per target, its sum of squares over all samples.
        :param first_column: The features before it keep their penalty.
        """
        return self


def make_ridge(features: Matrix, counts: np.ndarray, penalty: float, n_alike: int = 1) -> Ridge:
    """
    :param features: A row per state.
    :param counts: The samples of each state and action.
    :param penalty: Positive.
    :param n_alike: How many such regressions are held at once, for the limit on memory.
    """
    if has_disjoint_columns(features):
        return _DiagonalRidge(sparse.csr_array(features) if isinstance(features, np.ndarray) else features, counts, penalty)
    return DenseRidge(features, counts, penalty, n_alike)


class _DiagonalRidge(Ridge):
    def __init__(self, features: sparse.csr_array, counts: np.ndarray, penalty: float):
        self._transposed = features.T
        self._inverse = 1 / (self._transposed.power(2) @ counts + penalty)

    def solve(self, sums: np.ndarray) -> np.ndarray:
        moments = self._transposed @ sums.reshape(len(sums), -1)
        return moments.reshape(-1, *sums.shape[1:]) * self._inverse[:, :, None]

    def leverages(self, features: Matrix) -> np.ndarray:
        return weighted_sums(features**2, self._inverse[None], np.zeros(features.shape[0], np.int64))


class DenseRidge(Ridge):
    """With a full covariance of the features that occur."""

    def __init__(self, features: Matrix, counts: np.ndarray, penalty: float, n_alike: int):
        self._n_features = features.shape[1]
        self._columns = occurring_columns(features)
        self._penalty = penalty
        self._absent = np.setdiff1d(np.arange(self._n_features), self._columns)
        size = len(self._columns)
        n_actions = counts.shape[1]
        check_covariance_size(size, n_alike * n_actions)
        self._features = dense_columns(features, self._columns)
        self._n_samples = counts.sum()
        self._covariances = np.empty((n_actions, size, size))
        for action, covariance in enumerate(self._covariances):
            rows = np.flatnonzero(counts[:, action])
            weighted = self._features[rows] * np.sqrt(counts[rows, action, None])
            covariance[:] = weighted.T @ weighted
            # With many samples, rounding in the sum would outweigh a fixed penalty.
            covariance[np.diag_indices(size)] += penalty + 1e-13 * np.trace(covariance)
        self._roots = _inverted(np.linalg.cholesky(self._covariances))
        self._roots_by_target = self._roots[:, None]

    def smoothed(self, sums: np.ndarray, squares: np.ndarray, first_column: int) -> Ridge:
        moments = self._moments(sums)
        raised = self._columns >= first_column
        least = np.full(len(squares), np.inf)
        best = np.empty((len(squares), *self._roots.shape))
        for factor in PENALTY_FACTORS:
            lower = np.linalg.cholesky(self._covariances + np.diag(raised * (factor - 1) * self._penalty))
            whitened = [
                linalg.solve_triangular(one, moment.T, lower=True, check_finite=False)
                for one, moment in zip(lower, moments, strict=True)
            ]
            unexplained = np.maximum(squares - np.square(whitened).sum(axis=(0, 1)), 1e-12 * squares + 1e-300)
            # Minus twice the log marginal likelihood of Bayesian linear regression, at its likeliest noise level.
            complexity = 2 * np.log(lower.diagonal(0, 1, 2)).sum() - len(lower) * raised.sum() * np.log(factor)
            scores = self._n_samples * np.log(unexplained) + complexity
            if not (better := scores < least).any():
                break
            least[better] = scores[better]
            best[better] = lower
        ridge = copy.copy(self)
        ridge._roots_by_target = np.stack([_inverted(lower) for lower in best], axis=1)
        return ridge

    def solve(self, sums: np.ndarray) -> np.ndarray:
        weights = np.zeros((self._n_features, *sums.shape[1:]))
        weights[self._columns] = self._divide(self._moments(sums))
        return weights

    def divide(self, vectors: np.ndarray) -> np.ndarray:
        """Σ_a⁻¹ times each vector, for vectors of the shape (n_features, n_actions, n_targets)."""
        quotients = vectors / self._penalty
        quotients[self._columns] = self._divide(vectors[self._columns].transpose(1, 2, 0))
        return quotients

    def _divide(self, moments: np.ndarray) -> np.ndarray:
        roots = self._roots_by_target
        return (moments[:, :, None] @ roots.mT @ roots)[:, :, 0].transpose(2, 0, 1)

    def _moments(self, sums: np.ndarray) -> np.ndarray:
        return (sums.reshape(len(sums), -1).T @ self._features).reshape(*sums.shape[1:], -1)

    def leverages(self, features: Matrix) -> np.ndarray:
        known = dense_columns(features, self._columns)
        leverages = np.empty((len(known), len(self._roots)))
        for action, root in enumerate(self._roots):
            whitened = known @ root.T
            leverages[:, action] = np.vecdot(whitened, whitened)
        if len(self._absent):
            leverages += (features[:, self._absent] ** 2).sum(axis=1)[:, None] / self._penalty
        return leverages


def _inverted(lower: np.ndarray) -> np.ndarray:
    """R with Σ⁻¹ = RᵀR, from each Cholesky factor. Through R, a leverage is a sum of squares and cannot round below zero."""
    return np.array([linalg.lapack.dtrtri(one, lower=True)[0] for one in lower])
