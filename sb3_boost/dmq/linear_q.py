"""What DMQ learns: a Q function, which is linear unless the user's function class is not."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from sb3_boost.dmq.joint_actions import JointActions
from sb3_boost.linear.feature_maps import FeatureMap
from sb3_boost.linear.matrices import Matrix, weighted_sums

#: Most weights, over all steps, features and actions.
MAX_WEIGHTS = 2**24


def check_weight_count(n_levels: int, n_features: int, n_actions: int) -> None:
    """Refuse, before they are allocated, more weights than the limit."""
    if n_levels * n_features * n_actions > MAX_WEIGHTS:
        raise ValueError(
            f"{n_levels:,} step(s) x {n_features:,} features x {n_actions:,} actions are past the limit of "
            f"{MAX_WEIGHTS:,} weights. Use horizon=None, which shares weights between steps, or fewer features or actions."
        )


class QFunction(ABC):
    """Q for each action, and for each step if there is a horizon. Never modified."""

    actions: JointActions
    feature_map: FeatureMap

    @abstractmethod
    def q_values(self, states: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n_actions). Steps past the last level use the last."""

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]:
        """The parameters."""

    def greedy(self, features: np.ndarray, masks: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The levels of the best legal action; of equal ones, the first."""
        return self.actions.choices[self.legal_q_values(features, masks, steps).argmax(axis=1)]

    def legal_q_values(self, states: np.ndarray, masks: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Minus infinity for illegal actions alone, even where a huge observation overflows."""
        lowest = np.finfo(np.float64).min
        return np.where(self.actions.legal(masks), np.fmax(self.q_values(states, steps), lowest), -np.inf)


@dataclass(frozen=True, eq=False)
class LinearQ(QFunction):
    """
    Q_h(s, a) = φ(s) · ``weights[h, :, a]`` + ``intercepts[h]``. Without a horizon there is one level h.

    :param actions: The joint action set.
    :param feature_map: φ.
    :param weights: Shape (n_levels, n_features, n_actions).
    :param intercepts: Per level, the value of what there are no data on.
    """

    actions: JointActions
    feature_map: FeatureMap
    weights: np.ndarray
    intercepts: np.ndarray

    def q_values(self, states: np.ndarray, steps: np.ndarray) -> np.ndarray:
        levels = np.clip(steps, 0, len(self.weights) - 1)
        return weighted_sums(self.feature_map(states), self.weights, levels) + self.intercepts[levels, None]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {**self.feature_map.to_arrays(), "weights": self.weights, "intercepts": self.intercepts}


@dataclass(frozen=True, eq=False)
class GeneralQ(QFunction):
    """
    A :class:`LinearQ` plus the fits of a function class that is not linear.

    :param linear: The features, the intercepts, and any fits that were weights.
    :param functions: Of dtype object and shape (n_levels, n_actions): something with ``predict``, or None for zero.
    """

    linear: LinearQ
    functions: np.ndarray

    @property
    def actions(self) -> JointActions:  # type: ignore[override]
        return self.linear.actions

    @property
    def feature_map(self) -> FeatureMap:  # type: ignore[override]
        return self.linear.feature_map

    def q_values(self, states: np.ndarray, steps: np.ndarray) -> np.ndarray:
        levels = np.clip(steps, 0, len(self.functions) - 1)
        return self.linear.q_values(states, steps) + function_values(self.feature_map(states), self.functions, levels)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {**self.linear.to_arrays(), "functions": self.functions}


def function_values(features: Matrix, functions: np.ndarray, which: np.ndarray) -> np.ndarray:
    """For each row ``i`` and action, the value of ``functions[which[i], action]``."""
    values = np.zeros((len(which), functions.shape[1]))
    for index in set(which.tolist()):
        rows = np.flatnonzero(which == index)
        for action, function in enumerate(functions[index]):
            if function is not None:
                values[rows, action] = function.predict(features[rows])
    return values
