"""The policy of ``BoostedPolicyIteration``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_boost.boosting.mixture import Mixture
from sb3_boost.common.policies import ArrayPolicy, State
from sb3_boost.trees import Forest


class TreePolicy(ArrayPolicy):
    """
    The paper's Policy Tree: a weighted mixture of tree ensembles, each projected on the simplex. It starts uniform.

    :param observation_space: The observation space.
    :param action_space: The action space.
    :param feature_names: A name for each number in the observation.
    :param action_levels: For a Box action space, the number of values per dimension.
    """

    decider: Mixture

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        feature_names: Sequence[str] | None = None,
        action_levels: int | None = None,
    ):
        super().__init__(observation_space, action_space, feature_names, action_levels)
        #: Per column that the trees see, its number of categories, or 0 if it is numeric.
        self.n_categories = self.encoder.n_categories
        self.decider = Mixture.single(self.heads, Forest.empty(self.heads.n_levels))

    @property
    def n_trees(self) -> int:
        """The trees of all components."""
        return len(self.decider.forest)

    def action_probabilities(self, observation: Any, action_masks: np.ndarray | None = None) -> np.ndarray:
        """
        What ``predict(deterministic=False)`` draws from.

        :return: A probability per action, or a row of them per observation. With several action entries,
            their distributions stand side by side, as masks do.
        """
        features, masks, batched = self.prepare(observation, action_masks)
        probabilities = self.decider.probabilities(features, masks)
        return probabilities if batched else probabilities[0]

    def _decide(
        self, features: np.ndarray, masks: np.ndarray, state: State, episode_start: np.ndarray | None, deterministic: bool
    ) -> tuple[np.ndarray, State]:
        if deterministic:
            return self.decider.greedy(features, masks), state
        return self.heads.sample(self.decider.probabilities(features, masks), self.rng), state

    def _read_decider(self, arrays: Mapping[str, np.ndarray]) -> Mixture:
        return Mixture.from_arrays(arrays, self.heads, len(self.n_categories))
