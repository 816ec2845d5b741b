"""All that stands between a raw observation and the env's action, as arrays."""

from typing import NamedTuple

import numpy as np

from sb3_boost.common.actions import ActionHeads
from sb3_boost.common.env.observations import ObservationEncoder
from sb3_boost.export.units import Units
from sb3_boost.linear.feature_maps import Basis, Table
from sb3_boost.trees import Forest


class TreeRule(NamedTuple):
    """
    Each head takes the first level that is highest in Σ_c ``weights[c]`` Γ(sum of the trees of component c).

    :param forest: The trees of all components.
    :param groups: Component ``c`` owns the trees from ``groups[c]`` up to ``groups[c + 1]``.
    :param weights: Positive, and 1 in all.
    """

    forest: Forest
    groups: np.ndarray
    weights: np.ndarray

    @property
    def tree_weights(self) -> np.ndarray:
        """The weight of each tree's component."""
        return np.repeat(self.weights, np.diff(self.groups))


class LinearRule(NamedTuple):
    """
    Takes the first action that is highest in φ(observation) · ``weights[step]`` + ``intercepts[step]``.

    :param feature_map: φ.
    :param weights: Shape (n_steps, n_features, n_actions). Later steps use the last.
    :param intercepts: Per step.
    :param choices: Per action, the level of each head.
    :param takes_step: Whether the caller must say what the step is.
    """

    feature_map: Table | Basis
    weights: np.ndarray
    intercepts: np.ndarray
    choices: np.ndarray
    takes_step: bool


class Program(NamedTuple):
    """
    :param encoder: The layout of the observation, and its names.
    :param units: Its normalisation.
    :param heads: The layout of the action.
    :param takes_masks: Whether the caller must say which actions are legal.
    :param rule: How the action is chosen, given what the policy sees.
    """

    encoder: ObservationEncoder
    units: Units
    heads: ActionHeads
    takes_masks: bool
    rule: TreeRule | LinearRule

    @property
    def takes_step(self) -> bool:
        return isinstance(self.rule, LinearRule) and self.rule.takes_step
