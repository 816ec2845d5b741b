"""Ending one sub-env's episode early, or starting it from the user's reset distribution."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_boost.common.gymnasium_vec_env import GymnasiumVecEnv
from sb3_boost.common.observations import take_row

#: The ``options`` of ``env.reset``, or a function that draws them with a NumPy ``Generator``.
ResetDistribution = Mapping[str, Any] | Callable[[np.random.Generator], Mapping[str, Any]]


def can_restart(env: VecEnv) -> bool:
    """Whether one sub-env can be reset without the others."""
    base = env.unwrapped
    return base.has_sub_envs if isinstance(base, GymnasiumVecEnv) else isinstance(base, DummyVecEnv | SubprocVecEnv)


class Restarter(VecEnvWrapper):
    """
    Resets single sub-envs *underneath* the user's Vec wrappers, so that frame stacks, monitors and normalisers
    see an ordinary truncation. It sits there only for the length of a call.

    :param env: The user's env, with all its wrappers.
    :param rng: What a reset distribution draws from.
    """

    def __init__(self, env: VecEnv, rng: np.random.Generator):
        super().__init__(env.unwrapped)
        self._outermost, self._rng = env, rng
        self._cut: np.ndarray | None = None
        self._distribution: ResetDistribution | None = None

    def __reduce__(self) -> tuple:
        # VecEnvWrapper's attribute lookup recurses for ever on a half-built copy.
        return type(self), (self._outermost, self._rng)

    @contextmanager
    def inserted(self, cut: np.ndarray | None, distribution: ResetDistribution | None) -> Iterator[VecEnv]:
        """
        Give the env to call.

        :param cut: The sub-envs whose episode is to end with the next step.
        :param distribution: Where new episodes start; the env's own start if None.
        """
        self._cut, self._distribution = cut, distribution
        innermost = self._outermost
        if not isinstance(innermost, VecEnvWrapper):
            yield self
            return
        while isinstance(innermost.venv, VecEnvWrapper):
            innermost = innermost.venv
        innermost.venv = self
        try:
            yield self._outermost
        finally:
            innermost.venv = self.venv

    def reset(self) -> VecEnvObs:
        observations = self.venv.reset()
        if self._distribution is not None:
            for index in range(self.num_envs):
                self._restart(observations, index)
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        restart = dones & (self._distribution is not None)
        if self._cut is not None:
            for index in np.flatnonzero(self._cut & ~dones).tolist():
                infos[index].update({"terminal_observation": take_row(observations, index), "TimeLimit.truncated": True})
                restart[index] = dones[index] = True
        for index in np.flatnonzero(restart).tolist():
            self._restart(observations, index)
        return observations, rewards, dones, infos

    def _restart(self, observations: Any, index: int) -> None:
        drawn = self._distribution(self._rng) if callable(self._distribution) else self._distribution
        if self._distribution is not None and not isinstance(drawn, Mapping):
            raise ValueError(f"reset_distribution must return a dict of options for env.reset, not {drawn!r}.")
        options = None if drawn is None else dict(drawn)
        if isinstance(self.venv, GymnasiumVecEnv):
            first = self.venv.reset_one(index, options)
        else:
            first, _ = self.venv.env_method("reset", indices=index, **({"options": options} if options else {}))[0]
        if isinstance(observations, np.ndarray):
            observations[index] = first
        else:
            for key in observations if isinstance(observations, dict) else range(len(observations)):
                observations[key][index] = first[key]
