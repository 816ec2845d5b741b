"""From whatever the user calls an env to a ``VecEnv``, and what its layers do to observations."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecTransposeImage

from sb3_boost.common.actions import ActionHeads
from sb3_boost.common.env.gymnasium_vec_env import GymnasiumVecEnv
from sb3_boost.common.env.observations import ObservationEncoder, leaf_spaces
from sb3_boost.common.settings import check_integer

AnyEnv = str | gym.Env | VecEnv | VectorEnv

DEFAULT_N_ENVS = 8
MAX_N_ENVS = 4096


def as_vec_env(env: AnyEnv, n_envs: int | None = None) -> VecEnv:
    """
    Unlike SB3's own wrapping, this neither transposes images nor asks for a render mode, which slows some envs.

    :param env: An id, a Gymnasium env or vector env, or a ``VecEnv``.
    :param n_envs: How many copies to make of an id.
    """
    if isinstance(env, str):
        n_envs = DEFAULT_N_ENVS if n_envs is None else check_integer("n_envs", n_envs, 1, MAX_N_ENVS)
        return _side_by_side([gym.make(env) for _ in range(n_envs)])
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


def vec_layers(env: VecEnv) -> list[Any]:
    """``env`` and all that it wraps, outermost first. The last need not be a ``VecEnv``, as under SuperSuit's adapter."""
    return [env, *vec_layers(env.venv)] if isinstance(env, VecEnvWrapper) else [env]


def seed_env(env: VecEnv, seed: int) -> None:
    """Seed the next reset."""
    base = vec_layers(env)[-1]
    if isinstance(base, VectorEnv):  # It has no seed method for the wrappers to call.
        base.reset(seed=seed)
    else:
        env.seed(seed)


def own_shapes(env: VecEnv) -> dict[Any, tuple[int, ...]]:
    """By key, the shape of each array of an observation, with the channels of an image where the env itself has them."""
    shapes = {key: leaf.shape or () for key, leaf in leaf_spaces(env.observation_space).items()}
    for layer in vec_layers(env):
        if isinstance(layer, VecTransposeImage) and not layer.skip:
            for key, leaf in leaf_spaces(layer.venv.observation_space).items():
                if is_image_space(leaf) and len(shapes.get(key, ())) == 3:
                    shapes[key] = (*shapes[key][1:], shapes[key][0])
    return shapes
