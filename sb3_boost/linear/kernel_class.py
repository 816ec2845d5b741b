"""A function class that is not linear in the given features: kernel ridge regression, and its oracle."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sb3_boost.common.settings import check_real
from sb3_boost.linear.matrices import Matrix, dense_columns
from sb3_boost.linear.oracle import FunctionClass, Verdict, check_shift
from sb3_boost.linear.ridge import check_covariance_size


class KernelFit(NamedTuple):
    """Σᵢ ``coefficients[i]`` k(``centres[i]``, φ)."""

    centres: np.ndarray
    coefficients: np.ndarray
    length_scale: float

    def predict(self, features: Matrix) -> np.ndarray:
        return _kernel(_dense(features), self.centres, self.length_scale) @ self.coefficients


class KernelClass(FunctionClass):
    """
    The functions of a Gaussian kernel on the features, regularised by their norm. Its cost is cubic in the distinct states
    of one regression, of which there may be 4,096.

    :param length_scale: Of the kernel. DMQ's own features have a norm of about 1.
    """

    def __init__(self, length_scale: float = 0.5):
        self.length_scale = check_real("length_scale", length_scale, 0, closed="()")

    def regress(self, features: Matrix, targets: np.ndarray, penalty: float) -> KernelFit:
        centres, inverse, counts = np.unique(_dense(features), axis=0, return_inverse=True, return_counts=True)
        check_covariance_size(len(centres), 1)
        # Repeats of a state are one sample of their mean, with that much less noise.
        gram = _kernel(centres, centres, self.length_scale) + np.diag(penalty * len(targets) / counts)
        coefficients = linalg.solve(gram, np.bincount(inverse, targets) / counts, assume_a="pos")
        return KernelFit(centres, coefficients, self.length_scale)

    def check(self, seen: Matrix, new: Matrix, agreement: float, tolerance: float, penalty: float) -> Verdict:
        """By the representer theorem, the functions that attain the maximum are linear in a square root of the Gram matrix."""
        states, inverse = np.unique(np.vstack([_dense(seen), _dense(new)]), axis=0, return_inverse=True)
        check_covariance_size(len(states), 1)
        eigenvalues, eigenvectors = linalg.eigh(_kernel(states, states, self.length_scale))
        kept = eigenvalues > 1e-6 * penalty
        roots = (eigenvectors[:, kept] * np.sqrt(eigenvalues[kept]))[inverse]
        return check_shift(roots[: seen.shape[0]], roots[seen.shape[0] :], agreement, tolerance, penalty)


def _dense(features: Matrix) -> np.ndarray:
    return dense_columns(features, np.arange(features.shape[1]))


def _kernel(first: np.ndarray, second: np.ndarray, length_scale: float) -> np.ndarray:
    from scipy.spatial.distance import cdist  # It takes a fifth of a second, and boosting imports this package too.

    return np.exp(-cdist(first, second, "sqeuclidean") / (2 * length_scale**2))
