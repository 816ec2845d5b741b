"""What is done alike to dense and sparse feature matrices."""

import numpy as np
from scipy import sparse

from sb3_boost._jit import kernel
from sb3_boost._threads import over_rows

#: A row of float64 features per state.
type Matrix = np.ndarray | sparse.csr_array


def one_hot_rows(columns: np.ndarray, n_columns: int) -> sparse.csr_array:
    """A row for each entry of ``columns``, with a 1 there."""
    return sparse.csr_array((np.ones(len(columns)), columns, np.arange(len(columns) + 1)), (len(columns), n_columns))


def occurring_columns(features: Matrix) -> np.ndarray:
    """The columns that are not zero throughout."""
    return np.flatnonzero(features.any(axis=0)) if isinstance(features, np.ndarray) else np.unique(features.indices)


def dense_columns(features: Matrix, columns: np.ndarray) -> np.ndarray:
    """The given columns, which must be in ascending order, as an array."""
    chosen = features if len(columns) == features.shape[1] else features[:, columns]
    return chosen if isinstance(chosen, np.ndarray) else chosen.toarray()


def has_disjoint_columns(features: Matrix) -> bool:
    """Whether no two features occur in one row, so that every covariance is diagonal."""
    per_row = np.count_nonzero(features, axis=1) if isinstance(features, np.ndarray) else np.diff(features.indptr)
    return bool(np.all(per_row <= 1))


def mean_square_norm(features: Matrix) -> float:
    """The mean of |φ|², or 1 if there is nothing to measure."""
    values = features.ravel() if isinstance(features, np.ndarray) else features.data
    return float(values @ values) / max(features.shape[0], 1) or 1.0


def weighted_sums(features: Matrix, weights: np.ndarray, which: np.ndarray) -> np.ndarray:
    """
    ``features[i] @ weights[which[i]]`` for each row, added up in column order, so that any program can match it bit for bit.

    :param weights: Shape (n_sets, n_features, n_outputs).
    :param which: Per row, an index below ``n_sets``.
    """
    if features.shape[1] != weights.shape[1]:
        raise ValueError(
            f"There are {features.shape[1]} features, and weights for {weights.shape[1]}. "
            "Use the features that the weights were fitted on, and keep their number fixed."
        )
    if not isinstance(features, np.ndarray):
        return _sparse_sums(features.indptr, features.indices, features.data, weights, which)
    sums = np.zeros((len(features), weights.shape[2]))
    over_rows(_add_dense, len(features), weights.shape[1] * weights.shape[2], features, weights, which, sums)
    return sums


@kernel
def _add_dense(features: np.ndarray, weights: np.ndarray, which: np.ndarray, sums: np.ndarray, start: int, stop: int) -> None:
    for row in range(start, stop):
        for column in range(features.shape[1]):
            for output in range(weights.shape[2]):
                sums[row, output] += features[row, column] * weights[which[row], column, output]


@kernel
def _sparse_sums(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, weights: np.ndarray, which: np.ndarray
) -> np.ndarray:
    sums = np.zeros((len(starts) - 1, weights.shape[2]))
    for row in range(len(sums)):
        for entry in range(starts[row], starts[row + 1]):
            for output in range(weights.shape[2]):
                sums[row, output] += values[entry] * weights[which[row], columns[entry], output]
    return sums
