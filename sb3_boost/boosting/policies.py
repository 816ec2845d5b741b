"""The policy of ``BoostedPolicyIteration``."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from sb3_boost.boosting.gaussian import Gaussian
from sb3_boost.boosting.initial_policy import InitialPolicy
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.common.actions import DEFAULT_FLOAT_LEVELS, ActionDistribution, ActionHeads, ActionLevels, is_float_box
from sb3_boost.common.policies import ArrayPolicy, State
from sb3_boost.common.real_actions import USE_A_GRID, RealActions
from sb3_boost.trees import Forest


class TreePolicy(ArrayPolicy):
    """
    The paper's Policy Tree: a weighted mixture of tree ensembles, each projected on the simplex.

    For real-valued actions it is a Gaussian, whose mean is a sum of trees.

    :param observation_space: The observation space.
    :param action_space: The action space.
    :param feature_names: A name for each number in the observation.
    :param action_levels: For a Box action space, its grid. Without one, a float Box has real-valued actions.
    :param initial_policy: A rule to start from: a function from an observation to an action, an SB3 model, or a fitted
        scikit-learn estimator.
    """

    decider: Mixture | Gaussian

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        feature_names: Sequence[str] | None = None,
        action_levels: ActionLevels | None = None,
        initial_policy: Any = None,
    ):
        super().__init__(observation_space, action_space, feature_names, action_levels)
        #: Per column that the trees see, its number of categories, or 0 if it is numeric.
        self.n_categories = self.encoder.n_categories
        self.initial_policy = None if initial_policy is None else InitialPolicy(initial_policy, self.encoder, self.heads)
        if self.initial_policy is not None:
            self.n_categories = np.concatenate([self.n_categories, self.initial_policy.n_categories])
        self.decider = self._first_decider()

    def _make_heads(self, action_levels: ActionLevels | None) -> ActionDistribution:
        if action_levels is None and is_float_box(self.action_space):
            return RealActions(cast(spaces.Box, self.action_space))
        return super()._make_heads(action_levels)

    def _first_decider(self) -> Mixture | Gaussian:
        rule = self.initial_policy
        if isinstance(self.heads, RealActions):
            return Gaussian.blank(self.heads, follows_rule=rule is not None)
        return Mixture.single(cast(ActionHeads, self.heads), rule.trees() if rule else Forest.empty(self.heads.n_levels))

    @classmethod
    def settings_for(cls, arrays: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
        was_default_grid = "groups" in arrays and saved["action_levels"] is None and is_float_box(saved["action_space"])
        return {"action_levels": DEFAULT_FLOAT_LEVELS} if was_default_grid else {}

    @property
    def n_trees(self) -> int:
        """The trees of all components."""
        return len(self.decider.forest)

    @property
    def follows_initial_policy(self) -> bool:
        """Whether it has an initial policy, and has learned nothing beside it."""
        if self.initial_policy is None:
            return False
        first = self._first_decider().forest
        return len(self.decider.forest) == len(first) and np.array_equal(self.decider.forest.values, first.values)

    def action_probabilities(self, observation: Any, action_masks: np.ndarray | None = None) -> np.ndarray:
        """
        What ``predict(deterministic=False)`` draws from.

        :return: A probability per action, or a row of them per observation. With several action entries,
            their distributions stand side by side, as masks do.
        """
        if not isinstance(self.decider, Mixture):
            raise ValueError(f"Real-valued actions have a density, and no probabilities. {USE_A_GRID}")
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
        return self.decider.sample(features, masks, self.rng), state

    def _read_decider(self, arrays: Mapping[str, np.ndarray]) -> Mixture | Gaussian:
        if isinstance(self.heads, RealActions):
            return Gaussian.from_arrays(arrays, self.heads, len(self.n_categories), self.initial_policy is not None)
        return Mixture.from_arrays(arrays, cast(ActionHeads, self.heads), len(self.n_categories))
