"""Online weak learners: multiplicative weights over decision stumps, and any scikit-learn estimator with ``partial_fit``."""

import math
from typing import Any, NamedTuple

import numpy as np

from sb3_boost._jit import simd_kernel
from sb3_boost.boosting.interfaces import Context, OnlineLearner, OnlineRun
from sb3_boost.boosting.weak_learners import is_estimator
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
        self._binned: tuple[np.ndarray | None, np.ndarray] = None, np.zeros(0)

    def bins(self, features: np.ndarray) -> np.ndarray:
        """The interval of each row in each column. All learners are shown the same array, so the last answer is kept."""
        if features is not self._binned[0]:
            self._binned = features, np.count_nonzero(features[:, self.columns, None] > self.edges, axis=2)
        return self._binned[1]


class _StepFunctions(NamedTuple):
    """A weak policy that is a sum of step functions. ``steps`` has the shape (n_columns, n_intervals, n_levels)."""

    stumps: _Stumps
    steps: np.ndarray

    def predict(self, features: np.ndarray) -> np.ndarray:
        return _sum_steps(self.steps, self.stumps.bins(features))

    def to_forest(self) -> Forest:
        return self.stumps.forest.with_values(self.steps[self.stumps.tree_of_node, self.stumps.interval_of_node])


class _Hedge:
    """A stump's gain is that of its left action plus that of its right, so the weights factorise."""

    def __init__(self, stumps: _Stumps, heads: ActionHeads):
        self.stumps = stumps
        self.heads = heads
        # The summed gains on each side of each threshold, shape (n_columns, n_thresholds, 2, n_levels).
        self.sides = np.zeros((*stumps.edges.shape, 2, heads.n_levels), np.float32)
        self.squared_ranges = 0.0
        self.log_class_size = math.log(2 + stumps.exists.sum() * int(heads.sizes.max()) ** 2)

    def update(self, features: np.ndarray, gains: np.ndarray) -> None:
        # The states of one update are one round, whose range is that of the stumps' summed gains.
        self.squared_ranges += _add_to_sides(self.sides, self.stumps.bins(features), gains.astype(np.float32)) ** 2

    def policy(self) -> _StepFunctions:
        # The rate that gives regret of the order √(M log |Π|).
        rate = math.sqrt(8 * self.log_class_size / self.squared_ranges) if self.squared_ranges else 0.0
        weights, highest = _shifted_exponents(self.sides, rate, self.heads.offsets)
        np.exp(weights, out=weights)
        return _StepFunctions(self.stumps, _mixed_steps(weights, highest, self.stumps.exists, self.heads.offsets))


@simd_kernel
def _add_to_sides(sides: np.ndarray, bins: np.ndarray, gains: np.ndarray) -> float:
    """Add each row's gains to the side that it falls on, and return the widest range of one threshold's stumps."""
    n_columns, n_thresholds, _, n_levels = sides.shape
    left = np.empty((n_thresholds + 1, n_levels), np.float32)
    widest = np.float32(0)
    for column in range(n_columns):
        left[:] = 0
        for row in range(len(gains)):
            own_interval = np.uint32(bins[row, column])
            for level in range(n_levels):
                left[own_interval, level] += gains[row, level]
        for interval in range(n_thresholds):
            for level in range(n_levels):
                left[interval + 1, level] += left[interval, level]
        for threshold in range(n_thresholds):
            low_left = high_left = left[threshold, 0]
            low_right = high_right = left[n_thresholds, 0] - left[threshold, 0]
            for level in range(n_levels):
                on_left = left[threshold, level]
                on_right = left[n_thresholds, level] - on_left
                sides[column, threshold, 0, level] += on_left
                sides[column, threshold, 1, level] += on_right
                low_left = min(low_left, on_left)
                high_left = max(high_left, on_left)
                low_right = min(low_right, on_right)
                high_right = max(high_right, on_right)
            widest = max(widest, high_left - low_left + high_right - low_right)
    return float(widest)


@simd_kernel
def _shifted_exponents(sides: np.ndarray, rate: float, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``rate * sides`` less the highest of its head, and those highest, added over both sides."""
    n_columns, n_thresholds, _, _ = sides.shape
    exponents = np.empty(sides.shape, np.float32)
    highest = np.zeros((n_columns, n_thresholds, len(offsets) - 1))
    for column, threshold, side, head in np.ndindex(n_columns, n_thresholds, 2, len(offsets) - 1):
        own = sides[column, threshold, side, offsets[head] : offsets[head + 1]]
        shifted = exponents[column, threshold, side, offsets[head] : offsets[head + 1]]
        top = own[0]
        for level in range(len(own)):
            top = max(top, own[level])
        for level in range(len(own)):
            # The floor keeps the exponential away from subnormal numbers, which are slow.
            shifted[level] = max(np.float32(rate) * (own[level] - top), np.float32(-40))
        highest[column, threshold, head] += rate * top
    return exponents, highest


@simd_kernel
def _mixed_steps(weights: np.ndarray, highest: np.ndarray, exists: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The stumps, mixed by their weights, as a step function per column."""
    n_columns, n_thresholds, _, n_levels = weights.shape
    steps = np.zeros((n_columns, n_thresholds + 1, n_levels))
    for head in range(len(offsets) - 1):
        first = offsets[head]
        size = offsets[head + 1] - first
        top = -np.inf
        for column, threshold in np.ndindex(n_columns, n_thresholds):
            top = max(top, highest[column, threshold, head]) if exists[column, threshold] else top
        total = 0.0
        for column, threshold in np.ndindex(n_columns, n_thresholds):
            if exists[column, threshold]:
                left = weights[column, threshold, 0, first : first + size]
                right = weights[column, threshold, 1, first : first + size]
                scale = math.exp(max(highest[column, threshold, head] - top, -100))
                on_left = scale * right.sum()
                on_right = scale * left.sum()
                total += on_left * left.sum()
                # Interval i lies left of the thresholds from i on. These are differences, which are added up below.
                start = steps[column, 0, first : first + size]
                jump = steps[column, threshold + 1, first : first + size]
                for level in range(size):
                    start[level] += on_left * left[level]
                    jump[level] = on_right * right[level] - on_left * left[level]
        for column, interval in np.ndindex(n_columns, n_thresholds + 1):
            for level in range(first, first + size):
                steps[column, interval, level] /= total
                steps[column, interval, level] += steps[column, interval - 1, level] if interval else 0
    return steps


@simd_kernel
def _sum_steps(steps: np.ndarray, bins: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(bins), steps.shape[2]))
    for row in range(len(bins)):
        for column in range(len(steps)):
            interval = np.uint32(bins[row, column])
            for level in range(steps.shape[2]):
                sums[row, level] += steps[column, interval, level]
    return sums


def make_online_learner(choice: Any, kwargs: dict[str, Any] | None) -> OnlineLearner:
    """The learner that ``weak_learner=choice`` stands for."""
    if not is_estimator(choice):
        return make_part(
            "weak_learner",
            find_part("weak_learner", "stumps" if choice is None else choice, {"stumps": StumpHedge}, OnlineLearner),
            kwargs,
        )
    from sb3_boost.boosting.estimators import EstimatorLearner

    learner = EstimatorLearner(choice, kwargs)
    if not hasattr(learner.estimator, "partial_fit"):
        raise ValueError(
            f"{learner.estimator} has no partial_fit. Use one that has, such as SGDRegressor, or booster='frank_wolfe'."
        )
    return learner
