"""The user's present rule as the start of boosting."""

import inspect
from typing import Any

import numpy as np

from sb3_boost.common.actions import ActionHeads
from sb3_boost.common.env.observations import ObservationEncoder, take_row
from sb3_boost.trees import Forest
from sb3_boost.trees.building import interval_tree

#: The score that the rule's action starts with. The rest, up to 1, is spread over all actions to explore them.
HEAD_START = 0.75


class InitialPolicy:
    """
    The rule's choice joins the features, one column per head. A first tree follows it, and later ones can overrule it.

    :param rule: A function from one observation to an action, or anything with SB3's ``predict``.
    :param encoder: Turns features back into observations.
    :param heads: Turns actions into choices.
    """

    def __init__(self, rule: Any, encoder: ObservationEncoder, heads: ActionHeads):
        self.is_model = hasattr(rule, "predict")
        if not (self.is_model or callable(rule)):
            raise ValueError(
                f"initial_policy must be a function from an observation to an action, or an SB3 model, not {rule!r}."
            )
        self.rule, self.encoder, self.heads = rule, encoder, heads
        self._takes_masks = "action_masks" in inspect.signature(rule.predict).parameters if self.is_model else False

    def choices(self, features: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """What the rule chooses; in a Box, the nearest point of the grid."""
        observations = self.encoder.decode(features)
        if self.is_model:
            actions, _ = self.rule.predict(
                observations, deterministic=True, **({"action_masks": masks} if self._takes_masks else {})
            )
        else:
            actions = [self.rule(take_row(observations, row)) for row in range(len(features))]
        try:
            return self.heads.from_env(actions).reshape(len(features), self.heads.n_heads)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"initial_policy must return one action of {self.heads.space} per observation, not {actions}."
            ) from error

    def trees(self) -> Forest:
        """Trees that favour the rule's choice."""
        trees, levels = [], np.eye(self.heads.n_levels)
        for head, size in enumerate(self.heads.sizes):
            tree, level = interval_tree(self.encoder.n_features + head, np.arange(size - 1) + 0.5, self.heads.n_levels)
            trees.append(tree.with_values(HEAD_START * levels[self.heads.offsets[head] + level]))
        return Forest.concatenate(trees)
