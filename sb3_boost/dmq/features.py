"""What ``features=`` comes to, given the observation space and the steps so far."""

import math
from typing import Any

import numpy as np

from sb3_boost.common.env.observations import ObservationEncoder
from sb3_boost.dmq.linear_q import MAX_WEIGHTS, check_weight_count
from sb3_boost.dmq.transitions import END, Transitions
from sb3_boost.linear.basis_fitting import SAMPLE_SIZE, linear_basis, predicts_better, with_narrow_rbfs, with_wide_rbfs
from sb3_boost.linear.feature_maps import MAX_CELLS, Basis, FeatureMap, Table, UserFeatures
from sb3_boost.linear.sketched_ridge import MAX_EXACT_FEATURES, principal_directions

#: Most combinations of several categorical columns that get a table.
MAX_JOINT_CELLS = 4096
#: Most wide radial basis features (RBFs), and the budget of RBFs² x actions x steps that lowers it.
MAX_WIDE_RBFS = 160
WIDE_RBF_BUDGET = 2**21
MAX_WIDE_RBFS_FOR_LOG = 384
#: The samples of each action and step that an RBF takes.
STEPS_PER_RBF = 4
#: States that have come this many times on average get a narrow RBF each, up to this many and within this budget.
RECURRING = 3
MAX_NARROW_RBFS = 512
NARROW_RBF_BUDGET = 2**22
#: A transformer such as PCA(100) refuses to fit on a few states, so it waits for this many steps.
TRANSFORMER_BATCH = 1024
#: The test for RBFs looks at this many actions, the commonest, and at this many columns of the next state.
TESTED_ACTIONS = 4
TESTED_COLUMNS = 16


def check_features(features: Any) -> Any:
    """Return ``features`` if it can be what the user meant."""
    if features is not None and (isinstance(features, type) or not (callable(features) or hasattr(features, "transform"))):
        raise ValueError(
            f"features must be None, a function of a matrix of states, or an instance of a scikit-learn transformer, "
            f"not {features!r}."
        )
    return features


def needs_sketch(basis: Basis, data: Transitions) -> bool:
    """Whether the basis is wide and dense, and the states seldom recur. Where they do, the oracle must tell them all apart."""
    is_wide = len(basis.center) + len(basis.indicators) > MAX_EXACT_FEATURES
    return bool(is_wide and basis.constant and data.counts.sum() < RECURRING * len(data.states))


def _is_unfitted(features: Any) -> bool:
    if hasattr(features, "__sklearn_tags__"):
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(features)
        except NotFittedError:
            return True
    return False


class FeatureChooser:
    """
    :param features: The user's function or transformer, or None to choose.
    :param encoder: Describes the columns of a state.
    :param n_levels: The horizon, or 1.
    :param n_actions: The size of the joint action set.
    """

    def __init__(self, features: Any, encoder: ObservationEncoder, n_levels: int, n_actions: int):
        self.features = features
        self.encoder = encoder
        self.n_levels = n_levels
        self.n_actions = n_actions
        #: The steps to take before the first call, if the budget allows.
        self.first_batch = TRANSFORMER_BATCH if _is_unfitted(features) else 0
        self._table = self._make_table()
        #: Once a test has shown that radial basis features help, they stay.
        self.needs_rbfs = False
        self._size_at_test = 0

    def __call__(self, data: Transitions, rng: np.random.Generator, is_for_log: bool = False) -> FeatureMap:
        """
        A feature map for the stored states, of which there must be some.

        :param is_for_log: It is fitted once, and must be able to follow the logged policy, so it gets more RBFs.
        """
        if self.features is not None:
            feature_map: FeatureMap = self._from_user(data.states)
        else:
            feature_map = self._table or self._basis(data, rng, is_for_log)
        check_weight_count(self.n_levels, feature_map.n_features, self.n_actions)
        return feature_map

    def _make_table(self) -> Table | None:
        informative = np.ones(self.encoder.n_features, bool)
        if self.encoder.mask_columns is not None and len(self.encoder.fields) > 1:
            informative[self.encoder.mask_columns] = False
        table = Table(self.encoder.n_categories * informative)
        most = min(MAX_CELLS if informative.sum() == 1 else MAX_JOINT_CELLS, MAX_WEIGHTS // (self.n_levels * self.n_actions))
        return table if table.sizes[informative].all() and table.n_features <= most else None

    def _from_user(self, states: np.ndarray) -> UserFeatures:
        from sklearn.base import clone

        fitted_here = _is_unfitted(self.features)
        source = clone(self.features).fit(states.copy()) if fitted_here else self.features
        return UserFeatures.inspect(source, states, fitted_here)

    def _basis(self, data: Transitions, rng: np.random.Generator, is_for_log: bool) -> Basis:
        plain = linear_basis(data.states, self.encoder.n_categories)
        if not plain.constant:  # One-hot columns already span every function.
            return plain
        n_fits = self.n_levels * self.n_actions
        distinct = data.distinct_observations()
        # Narrow RBFs say nothing about a new state. By Good and Turing, new states are as likely as those seen once.
        expects_new = is_for_log and np.count_nonzero(np.bincount(data.sources, data.counts) == 1) > 0.005 * data.counts.sum()
        if not expects_new and 1 < len(distinct) <= min(
            data.counts.sum() / RECURRING, MAX_NARROW_RBFS, math.isqrt(NARROW_RBF_BUDGET // n_fits)
        ):
            return with_narrow_rbfs(plain, data.states[distinct])
        if is_for_log and not needs_sketch(plain, data):
            most = min(
                MAX_WIDE_RBFS_FOR_LOG,
                math.isqrt(NARROW_RBF_BUDGET // n_fits),
                int(data.counts.sum()) // (STEPS_PER_RBF * self.n_levels),
            )
            return with_wide_rbfs(plain, data.states[distinct], most, rng)
        if not self.needs_rbfs and data.counts.sum() >= 1.5 * self._size_at_test:
            self._size_at_test = int(data.counts.sum())
            self.needs_rbfs = self._rbfs_help(plain, data, rng)
        if not self.needs_rbfs:
            return plain
        n_rbfs = min(MAX_WIDE_RBFS, math.isqrt(WIDE_RBF_BUDGET // n_fits), int(data.counts.sum()) // (STEPS_PER_RBF * n_fits))
        return with_wide_rbfs(plain, data.states, n_rbfs, rng)

    def _rbfs_help(self, plain: Basis, data: Transitions, rng: np.random.Generator) -> bool:
        """If rewards, endings and next states are linear in the state, backups keep Q linear and RBFs only add noise."""
        tested = np.sort(np.argsort(-np.bincount(data.actions), kind="stable")[:TESTED_ACTIONS])
        rows = rng.permutation(np.flatnonzero(np.isin(data.actions, tested)))[:SAMPLE_SIZE]
        rows = np.repeat(rows, np.minimum(data.counts[rows], max(1, SAMPLE_SIZE // len(rows))).astype(np.int64))
        states = data.states[data.sources[rows]]
        ended = data.successors[rows] == END
        following = np.where(ended[:, None], 0, (data.states[data.successors[rows]] - plain.center) / plain.scale)
        columns = rng.permutation(following.shape[1])[:TESTED_COLUMNS]
        rewards = data.rewards[rows] + np.sqrt(data.reward_variances[rows]) * rng.standard_normal(len(rows))
        targets = np.column_stack([rewards, ended, following[:, columns]])
        if needs_sketch(plain, data):  # RBFs are of use only if the states lie close to a few directions.
            points = (states - plain.center) / plain.scale
            states = points @ principal_directions(points)
            plain = Basis.affine(np.zeros(states.shape[1]), np.ones(states.shape[1]))
        richer = with_wide_rbfs(plain, states, min(MAX_WIDE_RBFS // 4, len(rows) // (4 * STEPS_PER_RBF * len(tested))), rng)
        return predicts_better(richer, plain, states, tested.searchsorted(data.actions[rows]), targets)
