"""The way from a vector env to the guards in its sub-envs, in this process or in workers."""

import inspect
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecMonitor

from sb3_boost.common.env.description import EnvDescription, describe_spec, env_layers, is_neutral
from sb3_boost.common.env.guard import GUARD, install_guard
from sb3_boost.common.env.gymnasium_vec_env import GymnasiumVecEnv
from sb3_boost.common.env.vec_env import vec_layers

_INSTALLER = "_sb3_boost_install"


def has_sub_envs(env: VecEnv) -> bool:
    """Whether the sub-envs are separate objects that can be reached, so that one episode can end or start by itself."""
    return isinstance(_all_layers(env)[-1], DummyVecEnv | SubprocVecEnv | SyncVectorEnv | AsyncVectorEnv)


def has_mask_method(env: VecEnv) -> bool:
    """Whether ``env.env_method("action_masks")`` gives masks."""
    # A vector env from another library may lack these methods, or answer None for any name.
    with suppress(AttributeError, NotImplementedError):
        return env.has_attr("action_masks") and (has_sub_envs(env) or env.get_attr("action_masks")[0] is not None)
    return False


class SubEnvs:
    """
    Puts a guard in each sub-env of ``env``, if they can be reached.

    :param env: The user's env, with all its wrappers.
    """

    def __init__(self, env: VecEnv):
        *wrappers, self._base = _all_layers(env)
        self.are_reachable = has_sub_envs(env)
        self._indices = range(env.num_envs)
        descriptions = self._install() if self.are_reachable else [self._describe_base()]
        layers = [*wrappers, self._base] if self.are_reachable else wrappers
        keeps_rewards = all(is_neutral(layer, "step_wait" if isinstance(layer, VecEnv) else "step") for layer in layers)
        thresholds = {description.reward_threshold for description in descriptions}
        limits = [description.time_limit for description in descriptions]
        monitors = VecMonitor | gym.wrappers.vector.RecordEpisodeStatistics
        #: Of the vector env as a whole.
        self.description = EnvDescription(
            name=descriptions[0].name,
            time_limit=max(filter(None, limits)) if all(limits) else None,
            reward_threshold=thresholds.pop() if keeps_rewards and len(thresholds) == 1 else None,
            is_monitored=descriptions[0].is_monitored or any(isinstance(wrapper, monitors) for wrapper in wrappers),
        )

    def set_start_options(self, options: Mapping[int, dict[str, Any] | None]) -> None:
        """By index, the options that each reset of a sub-env is to have from now on. None stands for the env's own start."""
        self._order({index: {"start_options": value} for index, value in options.items()})

    def cut(self, indices: Iterable[int]) -> None:
        """Have the next step of these sub-envs truncate their episodes."""
        self._order({index: {"cuts": True} for index in indices})

    def prepare_reset(self) -> None:
        """Make it safe to reset all sub-envs, wherever their episodes stand."""
        if isinstance(self._base, AsyncVectorEnv) and not self._base.shared_memory:
            # Such a worker's pending auto-reset survives a reset, and only a step clears it.
            self._order({index: {"skips": True} for index in self._indices})
            self._base.step(self._base.action_space.sample())
        self._order({index: {"may_reset_early": True} for index in self._indices})

    def _order(self, orders: dict[int, dict[str, Any]]) -> None:
        if orders and self.are_reachable:
            call = self._base.env_method if isinstance(self._base, VecEnv) else self._base.call
            call(GUARD, orders)

    def _install(self) -> list[EnvDescription]:
        base = self._base
        if isinstance(base, DummyVecEnv | SyncVectorEnv):
            return [install_guard(env, index, is_buffered=True) for index, env in enumerate(base.envs)]
        if isinstance(base, AsyncVectorEnv):
            base.set_attr(_INSTALLER, [partial(_install_in_worker, index, True) for index in self._indices])
            return list(base.call(_INSTALLER))
        for index in self._indices:
            base.set_attr(_INSTALLER, partial(_install_in_worker, index, False), index)
        return base.env_method(_INSTALLER)

    def _describe_base(self) -> EnvDescription:
        """Describe an env that steps all its copies at once, such as Gymnasium's own vectorised CartPole."""
        spec = None
        with suppress(AttributeError, NotImplementedError):
            spec = self._base.get_attr("spec")[0] if isinstance(self._base, VecEnv) else self._base.spec
        if not isinstance(spec, gym.envs.registration.EnvSpec):
            return EnvDescription()
        description = describe_spec(spec, spec.kwargs.get("max_episode_steps", spec.max_episode_steps))
        return description._replace(reward_threshold=None) if spec.additional_wrappers else description


def _all_layers(env: VecEnv) -> list[Any]:
    """SB3's layers and then Gymnasium's, outermost first."""
    layers = vec_layers(env)
    return [*layers, *env_layers(layers[-1].vector_env)] if isinstance(layers[-1], GymnasiumVecEnv) else layers


def _install_in_worker(index: int, is_buffered: bool) -> EnvDescription:
    # Neither SB3's worker nor Gymnasium's passes its env to what it calls, but both hold it in a local variable.
    worker: Any = inspect.currentframe()
    env = next(value for value in worker.f_back.f_locals.values() if isinstance(value, gym.Env))
    return install_guard(env, index, is_buffered)
