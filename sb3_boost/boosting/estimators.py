"""
scikit-learn estimators as weak learners.

A regressor predicts the gains, and its policy plays the largest. A classifier sees every pair of a state and an action,
weighted by how far the action's gain lies above the state's worst: its weighted accuracy is then the linear gain, up to
a constant. Labelling each state with its best action alone would not be, because Q̂ is mostly noise.
"""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    Perceptron,
    Ridge,
    RidgeClassifier,
    SGDClassifier,
    SGDRegressor,
)
from sklearn.multioutput import MultiOutputRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier, ExtraTreeRegressor
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from sb3_boost.boosting.interfaces import Context, OnlineLearner, OnlineRun, WeakLearner
from sb3_boost.boosting.linear_policies import LinearPolicies
from sb3_boost.boosting.mixture import WeakPolicy
from sb3_boost.common.actions import ActionHeads
from sb3_boost.trees import Forest
from sb3_boost.trees.building import from_sklearn, with_ranks_as_values

#: Once fitted these become flat arrays, and as settings they are saved by their parameters.
SKLEARN_TREES = (DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier, ExtraTreeRegressor)
_LINEAR_MODELS = (LinearRegression, LogisticRegression, Perceptron, Ridge, RidgeClassifier, SGDClassifier, SGDRegressor)


class EstimatorLearner(WeakLearner, OnlineLearner):
    """
    :param estimator: A classifier or regressor, or its class. It is cloned and seeded for each fit.
    :param parameters: Set on the clones.
    """

    def __init__(self, estimator: Any, parameters: dict[str, Any] | None = None):
        self.estimator = clone(estimator() if isinstance(estimator, type) else estimator).set_params(**(parameters or {}))
        if not (is_classifier(self.estimator) or is_regressor(self.estimator)):
            raise ValueError(f"weak_learner={self.estimator} is neither a classifier nor a regressor. Use one that is.")

    def fit(self, features: np.ndarray, gains: np.ndarray, context: Context) -> WeakPolicy:
        run = _Run(self.estimator, context, "fit")
        run.update(features, gains)
        return run.policy()

    def start(self, n_runs: int, features: np.ndarray, context: Context) -> list[OnlineRun]:
        # A pipeline has no partial_fit, so the user cannot bring a scaler, and gradient methods need one.
        spread = features.std(axis=0)
        scaling = features.mean(axis=0), np.where(spread > 0, spread, 1)
        return [_Run(self.estimator, context, "partial_fit", scaling) for _ in range(n_runs)]


@dataclass(frozen=True)
class EstimatorPolicy:
    """
    :param heads: The layout of the outputs.
    :param fitted: One regressor, or a classifier per head. A head's entry may be the one label that it saw.
    :param scaling: What is subtracted from the features, and what they are then divided by.
    """

    heads: ActionHeads
    fitted: list[Any]
    scaling: tuple[Any, Any]

    def predict(self, features: np.ndarray) -> np.ndarray:
        inputs = (features - self.scaling[0]) / self.scaling[1]
        if isinstance(self.fitted[0], BaseEstimator) and is_regressor(self.fitted[0]):
            return self.heads.one_hot(self.heads.argmax(self.fitted[0].predict(inputs).reshape(len(inputs), -1)))
        labels = [np.full(len(inputs), one) if isinstance(one, int) else one.predict(inputs) for one in self.fitted]
        return self.heads.one_hot(np.column_stack(labels))


class _Run:
    """Clones of an estimator, and the calls of ``fit`` or ``partial_fit`` that show them gains."""

    def __init__(self, estimator: Any, context: Context, method: str, scaling: tuple[Any, Any] = (0.0, 1.0)):
        self.estimator = estimator
        self.heads = context.heads
        self.rng = context.rng
        self.method = method
        self.scaling = scaling
        self.classifies = is_classifier(estimator)
        self.fitted: list[Any] = [0] * (self.heads.n_heads if self.classifies else 1)
        self.n_features = 0  # Until the first update.
        self.ranked_values: list[np.ndarray] = []

    def policy(self) -> WeakPolicy:
        if not self.n_features:
            return Forest.constant(1 / self.heads.sizes[self.heads.head_of])
        if type(self.estimator) in SKLEARN_TREES:
            return self._trees()
        if type(self.estimator) in _LINEAR_MODELS:
            return self._linear()
        return EstimatorPolicy(self.heads, copy.deepcopy(self.fitted), self.scaling)

    def update(self, features: np.ndarray, gains: np.ndarray) -> None:
        inputs = (features - self.scaling[0]) / self.scaling[1]
        self.n_features = features.shape[1]
        if type(self.estimator) in SKLEARN_TREES:
            # They round to float32 and ignore gaps under 1e-7. Ranks keep the order, which is all that a tree needs.
            distinct = [np.unique(column, return_inverse=True) for column in features.T]
            self.ranked_values = [values for values, _ in distinct]
            inputs = np.column_stack([ranks for _, ranks in distinct])
        # An online learner must see all its gains on one scale, which the booster has set.
        gains = gains / (gains.std() or 1) if self.method == "fit" else gains
        if not self.classifies:
            getattr(self._clone_for(0), self.method)(inputs, gains)
            return
        for head, own in enumerate(np.split(gains, self.heads.offsets[1:-1], axis=1)):
            excess = own - own.min(axis=1, keepdims=True)
            rows, labels = excess.nonzero()
            if len(rows):
                self._classify(head, inputs[rows], labels, excess[rows, labels])

    def _classify(self, head: int, inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        arguments: dict[str, Any] = {"classes": np.arange(self.heads.sizes[head])} if self.method == "partial_fit" else {}
        if has_fit_parameter(self.estimator, "sample_weight"):
            arguments["sample_weight"] = weights
        else:
            drawn = self.rng.choice(len(labels), len(labels), p=weights / weights.sum())
            inputs = inputs[drawn]
            labels = labels[drawn]
        if self.method == "fit" and np.all(labels == labels[0]):  # Many classifiers refuse a single class.
            self.fitted[head] = int(labels[0])
        else:
            getattr(self._clone_for(head), self.method)(inputs, labels, **arguments)

    def _clone_for(self, slot: int) -> Any:
        if isinstance(self.fitted[slot], int):
            fresh = clone(self.estimator)
            seeds = [name for name in fresh.get_params() if name.split("__")[-1] == "random_state"]
            fresh.set_params(**{name: int(self.rng.integers(2**31)) for name in seeds})
            one_output = not self.classifies and not get_tags(fresh).target_tags.multi_output
            self.fitted[slot] = MultiOutputRegressor(fresh) if one_output else fresh
        return self.fitted[slot]

    def _linear(self) -> LinearPolicies:
        mean, scale = self.scaling
        slopes = np.zeros((self.n_features, self.heads.n_levels))
        intercepts = np.full(self.heads.n_levels, -np.inf)
        for one, first in zip(self.fitted, self.heads.offsets, strict=False):
            if isinstance(one, int):
                intercepts[first + one] = 0
                continue
            levels = first + (one.classes_ if self.classifies else np.arange(self.heads.n_levels))
            parts = one.estimators_ if isinstance(one, MultiOutputRegressor) else [one]
            coefficients = np.vstack([part.coef_ for part in parts]) / scale
            # With two classes there is one score, that of the second against the first.
            intercepts[levels[0]] = 0
            levels = levels[-len(coefficients) :]
            slopes[:, levels] = coefficients.T
            intercepts[levels] = np.hstack([part.intercept_ for part in parts]) - (coefficients * mean).sum(axis=1)
        return LinearPolicies(self.heads, slopes[None], intercepts[None, None], np.ones(1))

    def _trees(self) -> Forest:
        trees = []
        levels = np.eye(self.heads.n_levels)
        for one, first in zip(self.fitted, self.heads.offsets, strict=False):
            if isinstance(one, int):
                trees.append(Forest.constant(levels[first + one]))
            elif self.classifies:
                trees.append(from_sklearn(one.tree_, levels[first + one.classes_[one.tree_.value[:, 0].argmax(axis=1)]]))
            else:
                trees.append(from_sklearn(one.tree_, self.heads.one_hot(self.heads.argmax(one.tree_.value[:, :, 0]))))
        return with_ranks_as_values(Forest.concatenate(trees), self.ranked_values)
