"""Supervised weak learners: the built-in tree, and any scikit-learn classifier or regressor."""

from typing import Any

import numpy as np

from sb3_boost.boosting.interfaces import Context, OnlineLearner, WeakLearner
from sb3_boost.common.settings import check_integer, find_part, make_part
from sb3_boost.trees import Forest, TreeShape, bin_features, grow_tree


class TreeLearner(WeakLearner):
    """
    A least-squares tree on the gains, whose leaves play the action that gains most there.

    :param max_depth: The paper's experiments use 3.
    :param min_leaf: Fewest rows in a leaf.
    :param max_bins: Most thresholds that are tried per feature, plus one.
    """

    def __init__(self, max_depth: int = 3, min_leaf: int = 5, max_bins: int = 32):
        self.max_depth = check_integer("max_depth", max_depth, 1, 12)
        self.min_leaf = check_integer("min_leaf", min_leaf, 1)
        self.max_bins = check_integer("max_bins", max_bins, 2, 1024)

    def fit(self, features: np.ndarray, gains: np.ndarray, context: Context) -> Forest:
        gains = gains / (gains.std() or 1)
        statistics = np.hstack([gains, np.ones((len(gains), gains.shape[1] + 1))], dtype=np.float32)
        data = bin_features(features, context.n_categories, self.max_bins, context.rng)
        tree, _ = grow_tree(data, statistics, TreeShape(self.max_depth, 2**self.max_depth, self.min_leaf, noise=1.0))
        return tree.with_values(context.heads.one_hot(context.heads.argmax(tree.values)))


def is_estimator(choice: Any) -> bool:
    """Whether ``choice`` is a scikit-learn estimator or the class of one. It asks without the slow import."""
    return hasattr(choice, "__sklearn_tags__")


def make_weak_learner(choice: Any, kwargs: dict[str, Any] | None) -> WeakLearner:
    """The learner that ``weak_learner=choice`` stands for."""
    if isinstance(choice, type) and issubclass(choice, OnlineLearner) and not issubclass(choice, WeakLearner):
        raise ValueError(f"{choice.__name__} is an OnlineLearner. Pass booster='online' with it.")
    if is_estimator(choice):
        from sb3_boost.boosting.estimators import EstimatorLearner

        return EstimatorLearner(choice, kwargs)
    return make_part(
        "weak_learner",
        find_part("weak_learner", "tree" if choice is None else choice, {"tree": TreeLearner}, WeakLearner),
        kwargs,
    )
