"""Env wrappers for configs."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_boost.common.observations import MASK_KEY


class MaskInObservation(gym.ObservationWrapper):
    """
    Adds ``env.action_masks()`` to the observation, because the zoo passes no masks when it evaluates and in ``enjoy``.

    :param env: An env with an ``action_masks`` method.
    """

    def __init__(self, env: gym.Env):
        super().__init__(env)
        if not env.has_wrapper_attr("action_masks"):
            raise ValueError(f"{env.unwrapped} has no action_masks() method. Remove MaskInObservation.")
        n_levels = 2 * np.prod(env.action_space.shape) if isinstance(env.action_space, spaces.MultiBinary) else None
        mask_space = spaces.MultiBinary(int(n_levels or spaces.flatdim(env.action_space)))
        self.observation_space = spaces.Dict({**self._as_dict(env.observation_space), MASK_KEY: mask_space})

    def _as_dict(self, value: Any) -> Any:
        return value if isinstance(self.env.observation_space, spaces.Dict) else {"observation": value}

    def observation(self, observation: Any) -> dict[str, Any]:
        mask = np.hstack(self.env.get_wrapper_attr("action_masks")()).astype(np.int8)
        return {**self._as_dict(observation), MASK_KEY: mask}
