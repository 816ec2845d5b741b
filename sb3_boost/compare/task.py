"""What all contenders share: the env, and the rules by which they are measured."""

import functools
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from sb3_boost.common.env.description import describe_env
from sb3_boost.compare.fingerprint import fingerprint

EnvFactory = Callable[[], gym.Env]


@dataclass(frozen=True)
class Rules:
    """See :func:`~sb3_boost.compare.compare`."""

    threshold: float | None
    n_in_a_row: int
    stop_at_threshold: bool
    max_seconds: float | None
    n_eval_episodes: int
    eval_interval: int | None
    eval_growth: float
    screen: float | None
    deterministic: bool


@dataclass(frozen=True)
class Task:
    """An env, and what one copy of it shows."""

    make_env: EnvFactory
    name: str
    #: The id to look up in configs. None unless the env is exactly as registered, which is what they were made for.
    config_id: str | None
    threshold: float | None
    has_masks: bool
    has_dict_observations: bool
    has_time_limit: bool
    fingerprint: str

    @classmethod
    def of(cls, env: str | EnvFactory, env_kwargs: Mapping[str, Any]) -> Task:
        if not isinstance(env, str) and not callable(env):
            raise ValueError(f"env must be an id or a function that makes an env, as each run needs new ones, not {env!r}.")
        make_env: Any = functools.partial(gym.make, env) if isinstance(env, str) else env
        try:
            sample = make_env(**env_kwargs)
        except gym.error.UnregisteredEnv as error:
            raise ValueError(f"{error} Check the id, or import the package that registers it (--gym-packages).") from error
        except TypeError as error:
            raise ValueError(f"The env cannot be made with the arguments {dict(env_kwargs)}: {error}") from error
        if not isinstance(sample, gym.Env):
            raise ValueError(f"The env function must return one Gymnasium env, not a {type(sample).__name__}.")
        with closing(sample):
            description = describe_env(sample)
            name = sample.unwrapped.spec.id if sample.unwrapped.spec else type(sample.unwrapped).__name__
            if isinstance(env, str):  # A spec, unlike an id, needs no registration in the worker.
                make_env = functools.partial(gym.make, gym.spec(name))
            return cls(
                make_env=functools.partial(make_env, **env_kwargs),
                name=name,
                config_id=name if isinstance(env, str) and not env_kwargs else None,
                fingerprint=fingerprint(sample),
                threshold=description.reward_threshold,
                has_masks=sample.has_wrapper_attr("action_masks"),
                has_dict_observations=isinstance(sample.observation_space, gym.spaces.Dict),
                has_time_limit=description.time_limit is not None,
            )
