"""The user's present rule as the start of boosting."""

from typing import Any

import numpy as np

from sb3_boost.common.actions import ActionDistribution, ActionHeads
from sb3_boost.common.env.observations import ObservationEncoder
from sb3_boost.common.external_policy import ExternalPolicy
from sb3_boost.trees import Forest
from sb3_boost.trees.building import interval_tree

#: The score that the rule's action starts with. The rest, up to 1, is spread over all actions to explore them.
HEAD_START = 0.75


class InitialPolicy(ExternalPolicy):
    """
    The rule's choice joins the features, one column per head. Among categories, a first tree follows it and later ones can
    overrule it. To a real-valued action the trees add a correction.
    """

    def __init__(self, rule: Any, encoder: ObservationEncoder, heads: ActionDistribution):
        super().__init__(rule, encoder, heads, "initial_policy")
        #: Of the columns that it adds.
        self.n_categories = heads.sizes * isinstance(heads, ActionHeads)

    def trees(self) -> Forest:
        """Trees that favour the rule's choice."""
        trees = []
        levels = np.eye(self.heads.n_levels)
        for head, size in enumerate(self.heads.sizes):
            tree, level = interval_tree(self.encoder.n_features + head, np.arange(size - 1) + 0.5, self.heads.n_levels)
            trees.append(tree.with_values(HEAD_START * levels[self.heads.offsets[head] + level]))
        return Forest.concatenate(trees)
