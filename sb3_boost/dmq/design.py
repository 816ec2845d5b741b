"""The design matrix of the stored states, and the kind of ridge regression that suits it."""

from collections.abc import Callable

import numpy as np

from sb3_boost.dmq.features import needs_sketch
from sb3_boost.dmq.transitions import Transitions
from sb3_boost.linear.feature_maps import Basis, FeatureMap, Table
from sb3_boost.linear.matrices import Matrix, mean_square_norm, one_hot_rows
from sb3_boost.linear.ridge import Ridge, make_ridge
from sb3_boost.linear.sketched_ridge import SketchedRidge

#: The ridge penalty, relative to |φ|²: with RBFs that overlap, whose fits would extrapolate wildly, and without.
SMOOTH_PENALTY = 0.04
PENALTY = 1e-8


class Design:
    """
    :param feature_map: φ.
    :param data: Merged, and not empty.
    :param n_levels: The horizon, or 1.
    """

    def __init__(self, feature_map: FeatureMap, data: Transitions, n_levels: int):
        #: From states to the features that the fits are on.
        self.encode: Callable[[np.ndarray], Matrix] = feature_map
        if isinstance(feature_map, Table):
            self.encode = _VisitedCells(feature_map, data.states)
        #: Of the stored states.
        self.features = self.encode(data.states)
        self.n_rbfs = len(feature_map.bump_centers) if isinstance(feature_map, Basis) else 0
        self._is_sketched = isinstance(feature_map, Basis) and needs_sketch(feature_map, data)
        overlap = self.n_rbfs and self.features[:, -self.n_rbfs :].sum() > 2 * len(data.states)
        #: Whether the features overlap so widely that they can only approximate Q.
        self.is_smooth = bool(self._is_sketched or overlap)
        self._penalty = (SMOOTH_PENALTY if self.is_smooth else PENALTY) * mean_square_norm(self.features)
        self._n_levels = n_levels

    def ridge(self, features: Matrix, counts: np.ndarray, penalty_factor: float = 1.0) -> Ridge:
        """The regressions on some of its rows, given the samples of each row and action."""
        regression = SketchedRidge if self._is_sketched else make_ridge
        return regression(features, counts, penalty_factor * self._penalty, self._n_levels)

    def spread(self, weights: np.ndarray) -> np.ndarray:
        """Weights on these features, shape (n_levels, n_features, n_actions), as weights on those of φ."""
        return self.encode.spread(weights) if isinstance(self.encode, _VisitedCells) else weights


class _VisitedCells:
    """A table's features for the cells that occur, and one for all others, so that a plan's cost follows the data."""

    def __init__(self, table: Table, states: np.ndarray):
        self.table = table
        self.cells = np.unique(table.cells(states))

    def __call__(self, states: np.ndarray) -> Matrix:
        cells = self.table.cells(states)
        positions = self.cells.searchsorted(cells)
        positions[self.cells.take(positions, mode="clip") != cells] = len(self.cells)
        return one_hot_rows(positions, len(self.cells) + 1)

    def spread(self, weights: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(weights), self.table.n_features, weights.shape[2]))
        whole[:, self.cells] = weights[:, :-1]
        return whole
