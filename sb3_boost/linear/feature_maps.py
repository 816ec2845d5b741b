"""The maps from a state, a row of numbers, to its features φ. The built-in ones are a few arrays and only + - × ÷."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from sb3_boost._jit import kernel
from sb3_boost._threads import over_rows
from sb3_boost.linear.matrices import Matrix, has_disjoint_columns, one_hot_rows

#: Most features of a table.
MAX_CELLS = 2**20


def checked_array(arrays: Mapping[str, np.ndarray], name: str, dtype: type, *shape: int | None) -> np.ndarray:
    """A copy of an array of unknown origin, if it is finite and has this type and shape. None stands for any length."""
    array = np.array(arrays[name], order="C")
    fits = array.ndim == len(shape) and all(wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True))
    if array.dtype != dtype or not fits or not np.isfinite(array).all():
        raise ValueError(f"the array '{name}' is not finite {np.dtype(dtype)} of shape {shape}")
    return array


@dataclass(frozen=True, eq=False)
class Table:
    """
    One indicator for each combination of categories, the last column running fastest.

    :param sizes: Per column, its number of categories, or 0 to ignore it.
    """

    sizes: np.ndarray

    @cached_property
    def n_features(self) -> int:
        return math.prod(self.sizes[self.sizes > 0].tolist())

    @cached_property
    def strides(self) -> np.ndarray:
        """The feature that is 1 has the index ``state @ strides``."""
        return np.where(self.sizes > 0, self.n_features // np.cumprod(np.maximum(self.sizes, 1)), 0)

    def cells(self, states: np.ndarray) -> np.ndarray:
        """The feature that is 1, for each state."""
        return (states @ self.strides).astype(np.int64)

    def __call__(self, states: np.ndarray) -> Matrix:
        return one_hot_rows(self.cells(states), self.n_features)

    def names(self, columns: Sequence[str], starts: np.ndarray) -> list[str]:
        """A name per feature, given the name of each column and the value of its first category."""
        used = np.flatnonzero(self.sizes).tolist()
        return [
            " & ".join(f"{columns[column]}={starts[column] + index}" for column, index in zip(used, cell, strict=True))
            for cell in np.ndindex(*self.sizes[used])
        ]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"table_sizes": self.sizes}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], n_categories: np.ndarray) -> Self:
        """Rebuild it for columns with these numbers of categories, or raise ValueError."""
        table = cls(checked_array(arrays, "table_sizes", np.int64, len(n_categories)))
        if np.any((table.sizes != 0) & (table.sizes != n_categories)) or table.n_features > MAX_CELLS:
            raise ValueError("the array 'table_sizes' does not match the categories of the observation")
        return table


@dataclass(frozen=True, eq=False)
class Basis:
    """
    Four blocks, in this order: the columns z = (state - center) / scale, a constant, indicators, and RBFs.

    A radial basis feature (RBF) is q⁴ with q = 1 / (1 + sharpness · |z - c|²): close to a Gaussian, without an exponential.
    Saved files and the names of weights call it a bump.

    :param center: Per column.
    :param scale: Per column; positive.
    :param constant: 1, or 0 where the columns are themselves one-hot.
    :param indicators: Rows of (column, category).
    :param bump_centers: A row c per RBF.
    :param bump_sharpness: Per RBF; positive.
    """

    center: np.ndarray
    scale: np.ndarray
    constant: float
    indicators: np.ndarray
    bump_centers: np.ndarray
    bump_sharpness: np.ndarray

    @classmethod
    def affine(cls, center: np.ndarray, scale: np.ndarray, constant: float = 1.0) -> Self:
        """A basis without indicators and RBFs."""
        return cls(center, scale, constant, np.zeros((0, 2), np.int64), np.zeros((0, len(center))), np.zeros(0))

    @property
    def n_features(self) -> int:
        return len(self.center) + 1 + len(self.indicators) + len(self.bump_centers)

    @cached_property
    def _centers_by_column(self) -> np.ndarray:
        return np.ascontiguousarray(self.bump_centers.T)

    def __call__(self, states: np.ndarray) -> Matrix:
        n_columns = len(self.center)
        if not self.constant and self.n_features == n_columns + 1:
            rows, columns = np.divmod(np.flatnonzero(states != self.center), n_columns)
            values = (states[rows, columns] - self.center[columns]) / self.scale[columns]
            starts = rows.searchsorted(np.arange(len(states) + 1))
            return sparse.csr_array((values, columns, starts), (len(states), self.n_features))
        features = np.empty((len(states), self.n_features))
        arrays = self.center, self.scale, self.constant, self.indicators, self._centers_by_column, self.bump_sharpness
        over_rows(_expand, len(states), features.shape[1] + self.bump_centers.size // 4, states, *arrays, features)
        return features

    def names(self, columns: Sequence[str], starts: np.ndarray) -> list[str]:
        """A name per feature, given the name of each column and the value of its first category."""
        indicators = [f"{columns[column]}={starts[column] + index}" for column, index in self.indicators]
        return [*columns, "constant", *indicators, *(f"bump[{index}]" for index in range(len(self.bump_centers)))]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(getattr(self, name)) for name in self.__dataclass_fields__}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], n_columns: int) -> Self:
        """Rebuild it for states of ``n_columns`` numbers, or raise ValueError."""
        center, scale = (checked_array(arrays, name, np.float64, n_columns) for name in ("center", "scale"))
        indicators = checked_array(arrays, "indicators", np.int64, None, 2)
        centers = checked_array(arrays, "bump_centers", np.float64, None, n_columns)
        sharpness = checked_array(arrays, "bump_sharpness", np.float64, len(centers))
        if np.any(scale <= 0) or np.any(sharpness <= 0) or np.any(indicators < 0) or np.any(indicators[:, 0] >= n_columns):
            raise ValueError("one of the arrays 'scale', 'bump_sharpness' and 'indicators' is out of range")
        return cls(center, scale, float(checked_array(arrays, "constant", np.float64)), indicators, centers, sharpness)


@dataclass(frozen=True, eq=False)
class UserFeatures:
    """
    :param source: A function of a matrix of states, or a fitted scikit-learn transformer.
    :param n_outputs: The number of columns that it returns.
    :param adds_constant: Whether a column of ones follows them. One-hot features span it already.
    :param fitted_here: Whether it was fitted in training, and so is a parameter of the policy and not just a setting.
    """

    source: Any
    n_outputs: int
    adds_constant: bool
    fitted_here: bool

    @classmethod
    def inspect(cls, source: Any, states: np.ndarray, fitted_here: bool) -> Self:
        """Wrap ``source``, given some of the states that it will see."""
        features = _apply(source, states)
        return cls(
            source, features.shape[1], not (has_disjoint_columns(features) and np.all(features.sum(axis=1) == 1)), fitted_here
        )

    @property
    def n_features(self) -> int:
        return self.n_outputs + self.adds_constant

    def __call__(self, states: np.ndarray) -> Matrix:
        features = _apply(self.source, states, self.n_outputs)
        ones = np.ones((len(states), 1))
        if not self.adds_constant:
            return features
        return np.hstack([features, ones]) if isinstance(features, np.ndarray) else sparse.hstack([features, ones], "csr")

    def names(self, columns: Sequence[str], starts: np.ndarray) -> list[str]:
        """The transformer's own names, if it has any."""
        names = [f"feature[{index}]" for index in range(self.n_outputs)]
        with suppress(AttributeError):  # A function has none, and nor has a pipeline with a step that lacks them.
            names = [str(name) for name in self.source.get_feature_names_out(list(columns))]
        return names + ["constant"] * self.adds_constant

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"n_user_features": np.array(self.n_outputs, np.int64), "adds_constant": np.array(self.adds_constant)}
        if self.fitted_here:
            arrays["transformer"] = np.empty((), object)
            arrays["transformer"][()] = self.source
        return arrays


FeatureMap = Table | Basis | UserFeatures


def _apply(source: Any, states: np.ndarray, n_features: int | None = None) -> Matrix:
    """Call a user's function or transformer on a copy of the states, and check what comes back."""
    transform: Callable[[np.ndarray], Any] = getattr(source, "transform", source)
    result = transform(states.copy())
    features = (
        sparse.csr_array(result, dtype=np.float64) if sparse.issparse(result) else np.ascontiguousarray(result, np.float64)
    )
    if features.ndim != 2 or features.shape != (len(states), n_features or features.shape[1] or 1):
        raise ValueError(
            f"features returned the shape {features.shape} for {len(states)} state(s). It gets a matrix with a row per state, "
            f"and must return a row of {n_features or 'one or more'} features for each."
        )
    if not isinstance(features, np.ndarray):
        features.sum_duplicates()
    if not np.isfinite(features if isinstance(features, np.ndarray) else features.data).all():
        raise ValueError("features returned a NaN or an infinity. Make it finite on the whole observation space.")
    return features


@kernel
def _expand(
    states: np.ndarray,
    center: np.ndarray,
    scale: np.ndarray,
    constant: float,
    indicators: np.ndarray,
    centers_by_column: np.ndarray,
    sharpness: np.ndarray,
    features: np.ndarray,
    start: int,
    stop: int,
) -> None:
    n_columns, n_rbfs = centers_by_column.shape
    first_rbf = n_columns + 1 + len(indicators)
    distances = np.empty(n_rbfs)
    for row in range(start, stop):
        distances[:] = 0
        for column in range(n_columns):
            z = features[row, column] = (states[row, column] - center[column]) / scale[column]
            for rbf in range(n_rbfs):
                offset = z - centers_by_column[column, rbf]
                distances[rbf] += offset * offset
        features[row, n_columns] = constant
        for index in range(len(indicators)):
            features[row, n_columns + 1 + index] = states[row, indicators[index, 0]] == indicators[index, 1]
        rbfs = features[row, first_rbf:]
        for rbf in range(n_rbfs):
            q = 1 / (1 + sharpness[rbf] * distances[rbf])
            rbfs[rbf] = (q * q) * (q * q)
