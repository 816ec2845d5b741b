"""All that stands between a raw observation and the env's action, as arrays."""

from typing import NamedTuple, cast

import numpy as np

from sb3_boost.common.actions import ActionDistribution, ActionHeads
from sb3_boost.common.env.observations import ObservationEncoder
from sb3_boost.common.real_actions import RealActions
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
    def is_lone_tree(self) -> bool:
        return len(self.forest) == len(self.weights) == 1

    def leaf_choices(self, heads: ActionDistribution) -> np.ndarray:
        """For a lone tree, the choice of each node if all actions are legal, shape (n_nodes, n_heads)."""
        return cast(ActionHeads, heads).argmax(self.forest.values)

    def scores(self) -> np.ndarray:
        """What each node adds to the weighted scores, shape (n_nodes, n_levels)."""
        tree_weights = np.repeat(self.weights, np.diff(self.groups))
        return self.forest.values * np.repeat(tree_weights, np.diff(self.forest.offsets))[:, None]


class RealRule(NamedTuple):
    """
    The action is ``centre + half_range * (sum of the trees)``, clipped to its bounds.

    :param heads: The bounds.
    :param forest: The trees.
    """

    heads: RealActions
    forest: Forest

    @property
    def groups(self) -> np.ndarray:
        """As in a :class:`TreeRule` of one component."""
        return np.array([0, len(self.forest)])

    @property
    def is_lone_tree(self) -> bool:
        return len(self.forest) == 1

    def leaf_choices(self, heads: ActionDistribution) -> np.ndarray:
        """For a lone tree, the action of each node, shape (n_nodes, n_heads)."""
        return self.heads.clip(self.heads.centre + self.heads.half_range * self.forest.values)

    def scores(self) -> np.ndarray:
        """What each node adds to the action, in the env's units, shape (n_nodes, n_heads)."""
        return self.forest.values * self.heads.half_range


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


Rule = TreeRule | RealRule | LinearRule


class Program(NamedTuple):
    """
    :param encoder: The layout of the observation, and its names.
    :param units: Its normalisation.
    :param heads: The layout of the action.
    :param takes_masks: Whether the caller must say which actions are legal.
    :param rule: How the action is chosen, given what the policy sees.
    :param has_initial_policy: Whether the rule sees the choice of a user's initial policy, as a last column for each head.
    """

    encoder: ObservationEncoder
    units: Units
    heads: ActionDistribution
    takes_masks: bool
    rule: Rule
    has_initial_policy: bool = False

    @property
    def takes_step(self) -> bool:
        return isinstance(self.rule, LinearRule) and self.rule.takes_step

    @property
    def has_masks(self) -> bool:
        """Whether any action may be illegal."""
        return self.takes_masks or self.encoder.mask_columns is not None

    @property
    def column_names(self) -> list[str]:
        """Of all columns that the rule sees."""
        from_policy = [name.replace("action", "rule") for name in self.heads.head_names()]
        return [*self.encoder.names, *from_policy * self.has_initial_policy]
