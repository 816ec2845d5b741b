"""Gymnasium's vector envs behind SB3's ``VecEnv`` interface."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn


class GymnasiumVecEnv(VecEnv):
    """
    Adapts a ``gymnasium.vector.VectorEnv`` in same-step or next-step auto-reset mode.

    In next-step mode, the step after an episode's end ignores its action and only resets. That step is kept, and
    :attr:`resetting` says whom it will concern.
    """

    def __init__(self, env: VectorEnv):
        self.vector_env = env
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if mode is AutoresetMode.DISABLED:
            raise ValueError("This vector env never resets by itself. Make it with autoreset_mode='SameStep' or 'NextStep'.")
        self._same_step = mode is AutoresetMode.SAME_STEP
        self._has_sub_envs = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        #: The sub-envs whose next step is only a reset.
        self.resetting = np.zeros(env.num_envs, bool)
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> VecEnvObs:
        observations, _ = self.vector_env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        self.resetting[:] = False
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, batched_info = self.vector_env.step(self._actions)
        dones = np.logical_or(terminated, truncated)
        infos = [_info_of(batched_info, index) for index in range(self.num_envs)]
        if dones.any():
            latest = list(iterate(self.vector_env.observation_space, observations))
            for index in np.flatnonzero(dones):
                info = infos[index]
                info.update(info.pop("final_info", {}))
                info["terminal_observation"] = info["final_obs"] if self._same_step else latest[index]
                info["TimeLimit.truncated"] = bool(truncated[index] and not terminated[index])
        self.resetting = dones & (not self._same_step)
        return observations, np.asarray(rewards), dones, infos

    def close(self) -> None:
        self.vector_env.close()

    def has_attr(self, attr_name: str) -> bool:
        return all(self.env_method("has_wrapper_attr", attr_name)) if self._has_sub_envs else super().has_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if self._has_sub_envs:
            return self.env_method("get_wrapper_attr", attr_name, indices=indices)
        return [getattr(self.vector_env.unwrapped, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("Set attributes on the Gymnasium vector env itself, which is `vector_env`.")

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        base: Any = self.vector_env.unwrapped
        if self._has_sub_envs:
            results = base.call(method_name, *method_args, **method_kwargs)
        else:
            results = getattr(base, method_name)(*method_args, **method_kwargs)
        return [results[index] for index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def _info_of(batched: dict[str, Any] | list[dict[str, Any]], index: int) -> dict[str, Any]:
    """One sub-env's share of a dict of arrays, in which ``_key`` says who has ``key``, or of ``DictInfoToList``'s list."""
    if isinstance(batched, list):
        return dict(batched[index])
    return {
        key: _info_of(value, index) if isinstance(value, dict) else value[index]
        for key, value in batched.items()
        if not key.startswith("_") and (f"_{key}" not in batched or batched[f"_{key}"][index])
    }
