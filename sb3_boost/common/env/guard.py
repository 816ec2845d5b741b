"""
What runs inside each sub-env, underneath the vector env and all its wrappers.

A vector env resets a sub-env before anyone outside sees the final observation, and cannot end or start one episode on request.
Both can be done only here. The wrappers outside then see an ordinary truncation and an ordinary reset.
"""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor

from sb3_boost.common.env.description import EnvDescription, describe_env, env_layers

#: The attribute of a sub-env that holds its guard.
GUARD = "_sb3_boost_guard"

StepResult = tuple[Any, Any, bool, bool, dict[str, Any]]


def install_guard(env: gym.Env, index: int, is_buffered: bool) -> EnvDescription:
    """Give ``env`` a :class:`Guard` that has no orders, and describe it."""
    guard = vars(env).get(GUARD) or Guard(env)
    guard.start(index, is_buffered)
    return describe_env(env)


class Guard:
    """
    Takes the place of the ``step`` and ``reset`` of one env object, since a worker process's env cannot be given a wrapper.

    It stays there after training. Without orders, it only copies, casts and unpacks what the env returns.
    """

    #: The options of every reset from now on.
    start_options: dict[str, Any] | None
    #: Whether the next step truncates its episode.
    cuts: bool
    #: Whether the next reset is allowed in the middle of an episode, also under ``Monitor(allow_early_resets=False)``.
    may_reset_early: bool
    #: Whether the next step or reset leaves the env alone and returns a placeholder.
    skips: bool

    def __init__(self, env: gym.Env):
        self._space = env.observation_space
        self._monitors = [layer for layer in env_layers(env) if isinstance(layer, Monitor)]
        for monitor in self._monitors:
            # Monitor takes a reward only as a scalar, and writes into the info.
            vars(monitor.env)["step"] = partial(_plain_step, _method(monitor.env, "step"))
        self._step = _method(env, "step")
        self._reset = _method(env, "reset")
        vars(env).update({"step": self.step, "reset": self.reset, GUARD: self})

    def start(self, index: int, is_buffered: bool) -> None:
        """
        :param index: The sub-env's position in its vector env.
        :param is_buffered: Whether the vector env writes observations into arrays of the space's dtype, which casts them.
        """
        self._index = index
        self._is_buffered = is_buffered
        self.start_options = None
        self.cuts = False
        self.may_reset_early = False
        self.skips = False

    def __call__(self, orders: Mapping[int, Mapping[str, Any]]) -> None:
        """Set the attributes that ``orders`` holds for this sub-env's index."""
        vars(self).update(orders.get(self._index, {}))

    def step(self, action: Any) -> StepResult:
        if self.skips:
            self.skips = False
            return self._space.sample(), 0.0, False, False, {}
        observation, reward, terminated, truncated, info = _plain_step(self._step, action)
        if self.cuts:
            truncated = True
            self.may_reset_early = True
            info = dict(info)
        if terminated or truncated or not self._is_buffered:
            # No buffer takes a final observation, and the reset that follows may write into the env's own array.
            observation = _cast_copy(observation, self._space, self._is_buffered)
        return observation, reward, terminated, truncated, info

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        if self.skips:
            self.skips = False
            return self._space.sample(), {}
        if self.may_reset_early:
            for monitor in self._monitors:
                monitor.needs_reset = True
        self.cuts = False
        self.may_reset_early = False
        if self.start_options is not None:
            kwargs["options"] = dict(self.start_options)
        observation, info = self._reset(**kwargs)
        return observation if self._is_buffered else _cast_copy(observation, self._space, False), info


def _method(env: gym.Env, name: str) -> Callable[..., Any]:
    # A bound method would be pickled by name, and so come back as the guard's own.
    return vars(env).get(name) or partial(getattr(type(env), name), env)


def _plain_step(step: Callable[[Any], StepResult], action: Any) -> StepResult:
    """A step with a scalar reward. At an episode's end, the info is a copy: the env may return the same dict again."""
    observation, reward, terminated, truncated, info = step(action)
    if isinstance(reward, (np.ndarray, list, tuple)):
        if np.size(reward) != 1:
            raise ValueError(f"The reward {reward!r} is not one number. Combine its parts in the env or in a wrapper.")
        reward = np.ravel(reward).item()
    return observation, reward, terminated, truncated, dict(info) if terminated or truncated else info


def _cast_copy(observation: Any, space: spaces.Space, is_buffered: bool) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _cast_copy(observation[key], part, is_buffered) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_cast_copy(value, part, is_buffered) for value, part in zip(observation, space, strict=True))
    # Without a buffer, fractions in an integer space reach the learner, so they are kept.
    if isinstance(space, spaces.Box) and (is_buffered or np.issubdtype(space.dtype, np.floating)):
        cast = np.empty(space.shape, space.dtype)
        cast[...] = observation
        return cast
    return copy.copy(observation)
