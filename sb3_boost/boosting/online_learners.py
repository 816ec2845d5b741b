"""Online weak learners: multiplicative weights over decision stumps, and any scikit-learn estimator with ``partial_fit``."""

import math
from typing import Any

import numpy as np

from sb3_boost.boosting.estimators import EstimatorLearner, is_estimator
from sb3_boost.boosting.interfaces import Context, OnlineLearner, OnlineRun
from sb3_boost.common.actions import ActionHeads
from sb3_boost.common.settings import check_integer, find_part, make_part
from sb3_boost.trees import Forest, bin_features
from sb3_boost.trees.building import interval_tree


class StumpHedge(OnlineLearner):
    """
    Multiplicative weights over all policies "action a if this feature is at most this threshold, else action b".

    :param max_bins: Most thresholds per feature, plus one. They lie at quantiles, so a category is treated as its index.
    """

    def __init__(self, max_bins: int = 16):
        self.max_bins = check_integer("max_bins", max_bins, 2, 1024)

    def start(self, n_runs: int, features: np.ndarray, context: Context) -> list[OnlineRun]:
        stumps = _Stumps(features, self.max_bins, context)
        return [_Hedge(stumps, context.heads) for _ in range(n_runs)]


class _Stumps:
    """The thresholds. A weighted sum of stumps on one feature is a step function, which one tree holds."""

    def __init__(self, features: np.ndarray, max_bins: int, context: Context):
        data = bin_features(features, np.zeros(features.shape[1], int), max_bins, context.rng)
        self.columns = np.flatnonzero(data.n_bins > 1) if np.any(data.n_bins > 1) else np.zeros(1, int)
        # A feature without thresholds keeps an infinite one: its stumps are the constant policies.
        self.edges = data.edges[self.columns, : max(data.n_bins.max() - 1, 1)]
        self.exists = np.isfinite(self.edges) | (np.arange(self.edges.shape[1]) == 0)
        built = [
            interval_tree(column, edges[np.isfinite(edges)], context.heads.n_levels)
            for column, edges in zip(self.columns.tolist(), self.edges, strict=True)
        ]
        self.forest = Forest.concatenate([tree for tree, _ in built])
        self.tree_of_node = np.repeat(np.arange(len(built)), np.diff(self.forest.offsets))
        self.interval_of_node = np.concatenate([intervals for _, intervals in built])


class _Hedge:
    """A stump's gain is that of its left action plus that of its right, so the weights factorise."""

    def __init__(self, stumps: _Stumps, heads: ActionHeads):
        self.stumps, self.heads = stumps, heads
        self.left, self.total = np.zeros((*stumps.edges.shape, heads.n_levels)), np.zeros(heads.n_levels)
        self.squared_ranges = 0.0
        self.log_class_size = math.log(2 + stumps.exists.sum() * int(heads.sizes.max()) ** 2)

    def update(self, features: np.ndarray, gains: np.ndarray) -> None:
        goes_left = features.T[self.stumps.columns, None, :] <= self.stumps.edges[:, :, None]
        left, total = goes_left @ gains, gains.sum(axis=0)
        self.left += left
        self.total += total
        # The states of one update are one round, whose range is that of the stumps' summed gains.
        self.squared_ranges += float((np.ptp(left, axis=2) + np.ptp(total - left, axis=2)).max() ** 2)

    def policy(self) -> Forest:
        # The rate that gives regret of the order √(M log |Π|).
        rate = math.sqrt(8 * self.log_class_size / self.squared_ranges) if self.squared_ranges else 0.0
        firsts, head_of = self.heads.offsets[:-1], self.heads.head_of
        sides = rate * np.array([self.left, self.total - self.left])
        log_sums = np.logaddexp.reduceat(sides, firsts, axis=3)[..., head_of]
        log_weights = np.where(self.stumps.exists[..., None], log_sums.sum(axis=0), -np.inf)
        weights = np.exp(log_weights - log_weights.max(axis=(0, 1)))
        left, right = np.exp(sides - log_sums) * weights / weights.sum(axis=(0, 1))
        # Interval i lies left of the thresholds from i on, and right of those before.
        steps = np.concatenate([left.sum(axis=1, keepdims=True), right - left], axis=1).cumsum(axis=1)
        return self.stumps.forest.with_values(steps[self.stumps.tree_of_node, self.stumps.interval_of_node])


def make_online_learner(choice: Any, kwargs: dict[str, Any] | None) -> OnlineLearner:
    """The learner that ``weak_learner=choice`` stands for."""
    if not is_estimator(choice):
        return make_part(
            "weak_learner",
            find_part("weak_learner", "stumps" if choice is None else choice, {"stumps": StumpHedge}, OnlineLearner),
            kwargs,
        )
    learner = EstimatorLearner(choice, kwargs)
    if not hasattr(learner.estimator, "partial_fit"):
        raise ValueError(
            f"{learner.estimator} has no partial_fit. Use one that has, such as SGDRegressor, or booster='frank_wolfe'."
        )
    return learner
