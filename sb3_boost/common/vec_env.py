"""From whatever the user calls an env to a ``VecEnv``, and what can be read off it."""

import pkgutil
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv, VectorWrapper
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_boost.common.actions import ActionHeads
from sb3_boost.common.gymnasium_vec_env import GymnasiumVecEnv
from sb3_boost.common.observations import ObservationEncoder
from sb3_boost.common.settings import check_integer

AnyEnv = str | gym.Env | VecEnv | VectorEnv

DEFAULT_N_ENVS = 8
MAX_N_ENVS = 4096

_KEEP_REWARDS = (
    Monitor,
    gym.ObservationWrapper,
    gym.ActionWrapper,
    gym.wrappers.FrameStackObservation,
    gym.wrappers.RecordEpisodeStatistics,
)


def as_vec_env(env: AnyEnv, n_envs: int | None = None) -> VecEnv:
    """
    Unlike SB3's own wrapping, this neither transposes images nor asks for a render mode, which slows some envs.

    :param env: An id, a Gymnasium env or vector env, or a ``VecEnv``.
    :param n_envs: How many copies to make of an id.
    """
    if isinstance(env, str):
        env_id, n_envs = env, DEFAULT_N_ENVS if n_envs is None else check_integer("n_envs", n_envs, 1, MAX_N_ENVS)
        envs = [gym.make(env_id) for _ in range(n_envs)]
        return _side_by_side(envs)
    if isinstance(env, gym.Env):
        env = _side_by_side([env])
    elif isinstance(env, VectorEnv):
        env = GymnasiumVecEnv(env)
    elif not isinstance(env, VecEnv):
        raise ValueError(f"env must be an id, a Gymnasium env or vector env, or an SB3 VecEnv, not {env!r}.")
    if n_envs not in (None, env.num_envs):
        raise ValueError(
            f"n_envs={n_envs} needs an env id, but {env.num_envs} env(s) were given. Remove n_envs, or use make_vec_env."
        )
    return env


def _side_by_side(envs: list[gym.Env]) -> VecEnv:
    # Checked here, because DummyVecEnv would fail on an unsupported space without naming it.
    ObservationEncoder(envs[0].observation_space)
    if not isinstance(envs[0].action_space, gym.spaces.Box):
        ActionHeads(envs[0].action_space)
    monitored = [env if is_wrapped(env, Monitor) else Monitor(env) for env in envs]
    return DummyVecEnv([lambda env=env: env for env in monitored])  # type: ignore[misc]


def env_spec(env: VecEnv) -> EnvSpec | None:
    """The registration of the first sub-env, if it has one."""
    return env.get_attr("spec", 0)[0] if env.has_attr("spec") else None


def reward_threshold(env: VecEnv) -> float | None:
    """The registered threshold, unless a wrapper may have changed the rewards that it is stated in."""
    spec, base = env_spec(env), env.unwrapped
    if spec is None or (isinstance(base, GymnasiumVecEnv) and isinstance(base.vector_env, VectorWrapper)):
        return None
    return spec.reward_threshold if all(_keeps_rewards(wrapper.entry_point) for wrapper in spec.additional_wrappers) else None


def _keeps_rewards(entry_point: str) -> bool:
    try:
        wrapper: Any = pkgutil.resolve_name(entry_point)
    except (ImportError, AttributeError):  # Defined inside a function.
        return False
    return isinstance(wrapper, type) and issubclass(wrapper, _KEEP_REWARDS)
