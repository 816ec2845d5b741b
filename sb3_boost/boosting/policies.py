"""The policy of ``BoostedPolicyIteration``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_boost.boosting.initial_policy import InitialPolicy
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.common.policies import ArrayPolicy, State
from sb3_boost.trees import Forest


class TreePolicy(ArrayPolicy):
    """
    The paper's Policy Tree: a weighted mixture of tree ensembles, each projected on the simplex.

    :param observation_space: The observation space.
    :param action_space: The action space.
    :param feature_names: A name for each number in the observation.
    :param action_levels: For a Box action space, the number of values per dimension.
    :param initial_policy: A rule to start from: a function from an observation to an action, or an SB3 model.
    """

    decider: Mixture

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        feature_names: Sequence[str] | None = None,
        action_levels: int | None = None,
        initial_policy: Any = None,
    ):
        super().__init__(observation_space, action_space, feature_names, action_levels)
        #: Per column that the trees see, its number of categories, or 0 if it is numeric.
        self.n_categories = self.encoder.n_categories
        self.initial_policy = None if initial_policy is None else InitialPolicy(initial_policy, self.encoder, self.heads)
        if self.initial_policy is None:
            self.decider = Mixture.single(self.heads, Forest.empty(self.heads.n_levels))
        else:
            self.n_categories = np.concatenate([self.n_categories, self.heads.sizes])
            self.decider = Mixture.single(self.heads, self.initial_policy.trees())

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

    def extend(self, features: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return features if self.initial_policy is None else np.hstack([features, self.initial_policy.choices(features, masks)])

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "initial_policy": self.initial_policy and self.initial_policy.rule}

    def _decide(
        self, features: np.ndarray, masks: np.ndarray, state: State, episode_start: np.ndarray | None, deterministic: bool
    ) -> tuple[np.ndarray, State]:
        if deterministic:
            return self.decider.greedy(features, masks), state
        return self.heads.sample(self.decider.probabilities(features, masks), self.rng), state

    def _read_decider(self, arrays: Mapping[str, np.ndarray]) -> Mixture:
        return Mixture.from_arrays(arrays, self.heads, len(self.n_categories))
