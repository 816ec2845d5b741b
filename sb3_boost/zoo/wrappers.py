"""Env wrappers for configs."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_boost.common.env.observations import MASK_KEY


class MaskInObservation(gym.Wrapper):
    """
    Moves an env's action mask into its observation, where both algorithms and every evaluation find it.

    :param env: An env with an ``action_masks`` method, or with a mask in the info of ``reset`` and ``step``.
    :param info_key: The mask's key in the info. By default the method is used, or else ``info["action_mask"]``.
    """

    def __init__(self, env: gym.Env, info_key: str | None = None):
        super().__init__(env)
        self.info_key = info_key or (None if env.has_wrapper_attr("action_masks") else MASK_KEY)
        n_levels = 2 * np.prod(env.action_space.shape) if isinstance(env.action_space, spaces.MultiBinary) else None
        self._mask_space = spaces.MultiBinary(int(n_levels or spaces.flatdim(env.action_space)))
        self.observation_space = spaces.Dict({**self._as_dict(env.observation_space), MASK_KEY: self._mask_space})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return {**self._as_dict(observation), MASK_KEY: self._mask(info, is_final=False)}, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        mask = self._mask(info, is_final=terminated or truncated)
        return {**self._as_dict(observation), MASK_KEY: mask}, reward, terminated, truncated, info

    def _as_dict(self, value: Any) -> Any:
        return value if isinstance(self.env.observation_space, spaces.Dict) else {"observation": value}

    def _mask(self, info: dict[str, Any], is_final: bool) -> np.ndarray:
        if self.info_key is None:
            flags = self.env.get_wrapper_attr("action_masks")()
        elif self.info_key in info:
            flags = info[self.info_key]
        elif is_final:  # No action is taken there, and a mask of zeros is read as unknown.
            flags = np.zeros(self._mask_space.shape)
        else:
            raise ValueError(
                f"{self.unwrapped} gave no info['{self.info_key}']. MaskInObservation needs an action_masks() method, "
                "or a mask in the info of reset and of every step: name its key with info_key=."
            )
        return (np.hstack(flags) != 0).astype(np.int8)
