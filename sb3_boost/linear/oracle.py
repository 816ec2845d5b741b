"""The Distribution Shift Error Checking (DSEC) oracle of Du, Luo, Wang and Zhang, and the function class it belongs to."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import linalg, sparse

from sb3_boost.linear.matrices import Matrix, dense_columns, occurring_columns
from sb3_boost.linear.ridge import check_covariance_size, make_ridge


class Verdict(NamedTuple):
    """
    :param flagged: Whether a function fitted on the first set may be far off on the second.
    :param value: v, the largest mean squared difference on the second set between two functions that agree on the first.
    :param direction: The difference of the weights of two functions that attain it, if they have weights.
    """

    flagged: bool
    value: float
    direction: np.ndarray | None = None


def check_shift(seen: Any, new: Any, agreement: float = 1.0, tolerance: float = 2.0, penalty: float = 1e-3) -> Verdict:
    """
    The paper's Oracle 4.2 for linear functions. It maximises the mean of (θᵀφ)² over ``new``, subject to

        mean of (θᵀφ)² over ``seen``  +  penalty · |θ|²  ≤  agreement

    :param seen: D₁, a dense or sparse row of features per state. If it has no rows, the verdict is True.
    :param new: D₂, likewise. If it has no rows, v is 0.
    :param agreement: ε₁.
    :param tolerance: ε₂. The verdict is True if v reaches it.
    :param penalty: The weight of the regulariser Λ. The default suits features of norm about 1.
    """
    seen = _as_matrix("seen", seen)
    new = _as_matrix("new", new)
    if seen.shape[1] != new.shape[1]:
        raise ValueError(f"seen has {seen.shape[1]} features and new has {new.shape[1]}. Give both the same columns.")
    for name, number in {"agreement": agreement, "tolerance": tolerance, "penalty": penalty}.items():
        if not 0 < number < math.inf:
            raise ValueError(f"{name} must be a positive number, not {number!r}.")

    value = 0.0
    direction = np.zeros(seen.shape[1])
    if len(in_new := occurring_columns(new)):
        # A feature that is in neither set only adds to the penalty, so its weight is 0.
        columns = np.union1d(occurring_columns(seen), in_new)
        check_covariance_size(size := len(columns), 1)
        first, second = (_second_moment(dense_columns(states, columns)) for states in (seen, new))
        first[np.diag_indices(size)] += max(penalty, 1e-14 * np.trace(first))
        # Section 6: v = ε₁ λ_max(M₁^-½ M₂ M₁^-½). SciPy scales the eigenvector so that θᵀM₁θ = 1.
        values, vectors = linalg.eigh(second, first, driver="gvd", check_finite=False)
        value = agreement * float(values[-1])
        direction[columns] = math.sqrt(agreement) * vectors[:, -1]
    return Verdict(seen.shape[0] == 0 or value >= tolerance, value, direction)


class FittedFunction(Protocol):
    """What a regression may return. A fitted scikit-learn regressor is one."""

    def predict(self, features: Any, /) -> np.ndarray:
        """A value for each row."""


class FunctionClass(ABC):
    """All that the paper's Algorithms 1-3 ask of the class Q: a regression, and an oracle that knows its blind spots."""

    @abstractmethod
    def regress(self, features: Matrix, targets: np.ndarray, penalty: float) -> np.ndarray | FittedFunction:
        """
        The function that minimises the mean squared error plus ``penalty`` times the regulariser (equation 2).

        :return: A weight per feature if it is linear, and otherwise an object with a ``predict`` method.
        """

    @abstractmethod
    def check(self, seen: Matrix, new: Matrix, agreement: float, tolerance: float, penalty: float) -> Verdict:
        """Oracle 4.2, with the arguments of :func:`check_shift`."""


class LinearClass(FunctionClass):
    """Every linear function of the features, regularised by the squared norm of its weights (section 6)."""

    def regress(self, features: Matrix, targets: np.ndarray, penalty: float) -> np.ndarray:
        if not len(targets):
            return np.zeros(features.shape[1])
        return make_ridge(features, np.ones((len(targets), 1)), penalty * len(targets)).solve(targets[:, None, None]).ravel()

    def check(self, seen: Matrix, new: Matrix, agreement: float, tolerance: float, penalty: float) -> Verdict:
        return check_shift(seen, new, agreement, tolerance, penalty)


def _as_matrix(name: str, states: Any) -> Matrix:
    matrix = sparse.csr_array(states, dtype=np.float64) if sparse.issparse(states) else np.asarray(states, np.float64)
    if matrix.ndim != 2:
        raise ValueError(f"{name} has the shape {matrix.shape}. Pass a row of features per state; no states is (0, n).")
    if not np.isfinite(matrix if isinstance(matrix, np.ndarray) else matrix.data).all():
        raise ValueError(f"{name} holds a NaN or an infinity. Remove or replace it.")
    return matrix


def _second_moment(features: np.ndarray) -> np.ndarray:
    return features.T @ features / max(len(features), 1)
