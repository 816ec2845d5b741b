"""What an env's registration and wrappers say about its task."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.monitor import Monitor

# Library classes that pass on every reward and end no episode, other than at a time limit. By name, since RL Zoo
# replaces Gymnasium's TimeLimit with a class of its own.
_LIBRARIES = ("gymnasium", "stable_baselines3", "rl_zoo3", "sb3_boost")
_NEUTRAL_CLASSES = {
    *("Wrapper", "ObservationWrapper", "ActionWrapper", "OrderEnforcing", "PassiveEnvChecker"),
    *("TimeLimit", "PatchedTimeLimit", "FrameStackObservation", "TimeAwareObservation", "MaskInObservation"),
    *("Monitor", "RecordEpisodeStatistics", "RecordVideo", "HumanRendering", "RenderCollection"),
    *("DummyVecEnv", "SubprocVecEnv", "GymnasiumVecEnv", "SyncVectorEnv", "AsyncVectorEnv", "DictInfoToList"),
    *("VecMonitor", "VecNormalize", "VecFrameStack", "VecTransposeImage", "VecExtractDictObs", "VecCheckNan"),
    *("VecVideoRecorder", "VectorObservationWrapper", "VectorActionWrapper"),
}
# Arguments of gym.make and gym.make_vec that are not the task's. The time limit is compared by itself.
_NEUTRAL_ARGUMENTS = ("render_mode", "max_episode_steps", "num_envs", "vectorization_mode")


class EnvDescription(NamedTuple):
    """
    Plain data, which a worker process can send whatever its env holds.

    :param name: What messages call the env.
    :param time_limit: The most steps in an episode, if that is known.
    :param reward_threshold: The registered one, unless the task may differ from the one that was registered.
    :param is_monitored: Whether a wrapper reports episodes in the info.
    """

    name: str = "the env"
    time_limit: int | None = None
    reward_threshold: float | None = None
    is_monitored: bool = False


def env_layers(env: Any) -> Iterator[Any]:
    """A Gymnasium env or vector env and all that it wraps, outermost first."""
    yield env
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        env = env.env
        yield env


def is_neutral(layer: Any, method: str) -> bool:
    """Whether ``layer`` has this method from a class that is known to leave rewards and episodes as they are."""
    owner = next(cls for cls in type(layer).__mro__ if method in vars(cls))
    return owner.__name__ in _NEUTRAL_CLASSES and owner.__module__.partition(".")[0] in _LIBRARIES


def describe_env(env: gym.Env) -> EnvDescription:
    """Describe one env with its wrappers."""
    *wrappers, base = env_layers(env)
    limits = [vars(wrapper)["_max_episode_steps"] for wrapper in wrappers if "_max_episode_steps" in vars(wrapper)]
    description = describe_spec(base.spec, min(limits, default=None))
    keeps_task = len(set(limits)) <= 1 and all(map(_keeps_task, wrappers))
    return description._replace(
        reward_threshold=description.reward_threshold if keeps_task else None,
        is_monitored=any(isinstance(wrapper, Monitor | gym.wrappers.RecordEpisodeStatistics) for wrapper in wrappers),
    )


def describe_spec(spec: EnvSpec | None, time_limit: int | None) -> EnvDescription:
    """Describe an env that was made from ``spec``, and whose episodes end after ``time_limit`` steps."""
    if not isinstance(spec, EnvSpec):
        return EnvDescription(time_limit=time_limit)
    registered = gym.registry.get(spec.id)
    if registered is None:  # Made from a spec of the user's own, which then is the registration.
        return EnvDescription(spec.id, time_limit, spec.reward_threshold)
    is_as_registered = time_limit == registered.max_episode_steps and _task_arguments(spec) == _task_arguments(registered)
    return EnvDescription(spec.id, time_limit, spec.reward_threshold if is_as_registered else None)


def _keeps_task(wrapper: gym.Wrapper) -> bool:
    # Any other wrapper with a reset of its own may move the start.
    keeps_start = isinstance(wrapper, gym.ObservationWrapper | gym.ActionWrapper) or is_neutral(wrapper, "reset")
    return keeps_start and is_neutral(wrapper, "step")


def _task_arguments(spec: EnvSpec) -> dict[str, str]:
    # As text, since == on an array gives no single answer.
    return {name: repr(value) for name, value in spec.kwargs.items() if name not in _NEUTRAL_ARGUMENTS}
