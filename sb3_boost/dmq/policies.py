"""The policy of ``DMQ``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_boost.common.actions import ActionHeads, ActionLevels
from sb3_boost.common.policies import ArrayPolicy, State
from sb3_boost.dmq.joint_actions import JointActions, default_levels, draw_best
from sb3_boost.dmq.linear_q import GeneralQ, LinearQ, check_weight_count
from sb3_boost.linear.feature_maps import Basis, FeatureMap, Table, UserFeatures, checked_array

_THE_RIGHT_LOOP = """This policy has a horizon, so it must be told the step. Pass the state back, and mark each start:

    state, start = None, True
    while ...:
        action, state = model.predict(obs, state, episode_start=start)
        obs, reward, terminated, truncated, info = env.step(action)
        start = terminated or truncated  # With a VecEnv: start = dones

Or train with horizon=None, which gives a policy that does not depend on the step."""


class LinearQPolicy(ArrayPolicy):
    """
    Greedy on a linear Q function. It starts at Q = 0. With ``deterministic=False`` it draws among actions that tie.

    :param observation_space: The observation space.
    :param action_space: The action space.
    :param feature_names: A name for each number in the observation.
    :param action_levels: For a Box action space, its grid.
    :param horizon: The number of steps that have their own weights, or None to share one set.
    :param features: The user's function or transformer, if there is one.
    """

    decider: LinearQ | GeneralQ
    heads: ActionHeads

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        feature_names: Sequence[str] | None = None,
        action_levels: ActionLevels | None = None,
        horizon: int | None = None,
        features: Any = None,
    ):
        action_levels = default_levels(action_space) if action_levels is None else action_levels
        super().__init__(observation_space, action_space, feature_names, action_levels)
        self.actions = JointActions(self.heads)
        self.horizon = horizon
        self.features = features
        n_levels = horizon or 1
        check_weight_count(n_levels, self.encoder.n_features if features is None else 1, self.actions.n)
        one_cell = Table(np.zeros(self.encoder.n_features, np.int64))
        self.decider = LinearQ(self.actions, one_cell, np.zeros((n_levels, 1, self.actions.n)), np.zeros(n_levels))

    def weight_names(self) -> list[str]:
        """The name of each feature, that is, of each index along the middle axis of ``decider.weights``."""
        return [name or "constant" for name in self.decider.feature_map.names(self.encoder.names, self.encoder.starts)]

    def q_values(self, observation: Any, step: Any = None, action_masks: np.ndarray | None = None) -> np.ndarray:
        """
        :param observation: One observation or a batch.
        :param step: With a horizon, the steps taken so far in the episode: one number, or one per observation.
        :param action_masks: Which actions are legal. The others get minus infinity.
        :return: A value per action, or a row of them per observation. Combinations of several action entries
            are in the order of ``actions.choices``.
        """
        if self.horizon is not None and step is None:
            raise ValueError(
                "This policy has a horizon, so its values depend on the step. Pass step=0 for an episode's start."
            )
        states, masks, batched = self.prepare(observation, action_masks)
        values = self.decider.legal_q_values(states, masks, _as_steps("step", 0 if step is None else step, len(states)))
        return values if batched else values[0]

    def _decide(
        self, features: np.ndarray, masks: np.ndarray, state: State, episode_start: np.ndarray | None, deterministic: bool
    ) -> tuple[np.ndarray, State]:
        steps = np.zeros(len(features), np.int64)
        if self.horizon is not None:
            steps = _steps_taken(state, episode_start, len(features))
            state = (steps + 1,)
        if deterministic:
            return self.decider.greedy(features, masks, steps), state
        values = self.decider.legal_q_values(features, masks, steps)
        return self.actions.choices[draw_best(values, values > -np.inf, self.rng)], state

    def _read_decider(self, arrays: Mapping[str, np.ndarray]) -> LinearQ | GeneralQ:
        feature_map = self._read_feature_map(arrays)
        n_levels = self.horizon or 1
        weights = checked_array(arrays, "weights", np.float64, n_levels, feature_map.n_features, self.actions.n)
        linear = LinearQ(self.actions, feature_map, weights, checked_array(arrays, "intercepts", np.float64, n_levels))
        if "functions" not in arrays:
            return linear
        if arrays["functions"].dtype != object or arrays["functions"].shape != (n_levels, self.actions.n):
            raise ValueError("the array 'functions' does not hold a fit for each step and action")
        return GeneralQ(linear, arrays["functions"])

    def _read_feature_map(self, arrays: Mapping[str, np.ndarray]) -> FeatureMap:
        if "n_user_features" in arrays:
            fitted_here = "transformer" in arrays
            source = arrays["transformer"].item() if fitted_here else self.features
            if not (callable(source) or hasattr(source, "transform")):
                raise ValueError("they were fitted on the user's features, so pass the same features=")
            n_outputs = int(checked_array(arrays, "n_user_features", np.int64))
            return UserFeatures(source, n_outputs, bool(checked_array(arrays, "adds_constant", bool)), fitted_here)
        if "center" in arrays:
            return Basis.from_arrays(arrays, self.encoder.n_features)
        return Table.from_arrays(arrays, self.encoder.n_categories)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "horizon": self.horizon, "features": self.features}


def _steps_taken(state: State, episode_start: Any, n_rows: int) -> np.ndarray:
    # Without a state, only the start of an episode says what the step is.
    if state is None and (episode_start is None or not np.all(episode_start)):
        raise ValueError(_THE_RIGHT_LOOP)
    if state is not None and (not isinstance(state, tuple | list) or len(state) != 1):
        raise ValueError(f"state must be what the last call of predict returned, not {state!r}.")
    steps = _as_steps("state", 0 if state is None else state[0], n_rows)
    if episode_start is None:
        return steps
    return np.where(_as_steps("episode_start", np.asarray(episode_start, bool), n_rows), 0, steps)


def _as_steps(name: str, value: Any, n_rows: int) -> np.ndarray:
    steps = np.asarray(value)
    if steps.dtype.kind not in "biu" or steps.shape not in ((), (n_rows,)) or np.any(steps < 0):
        raise ValueError(
            f"{name} must hold a whole number of at least 0 for each of the {n_rows} observation(s), not {value!r}."
        )
    return np.full(n_rows, steps, np.int64)
