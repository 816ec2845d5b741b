"""An algorithm with its zoo-style settings, and the envs and the model that those describe."""

import copy
import pkgutil
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_boost.common.extras import require
from sb3_boost.common.settings import suggest
from sb3_boost.compare.task import EnvFactory, Task
from sb3_boost.zoo.algorithms import ALGORITHMS


class Algorithm(NamedTuple):
    path: str
    #: The file name of its config, here or in the zoo.
    config: str
    #: Settings and steps with which it runs all of its code in a moment.
    warm_up: tuple[dict[str, Any], int]
    takes_masks: bool = False


_PPO_WARM_UP = {"n_steps": 8, "batch_size": 8, "n_epochs": 1}, 8
_OFF_POLICY_WARM_UP = {"learning_starts": 0, "train_freq": 4, "gradient_steps": 1}, 8
KNOWN = {
    "boost": Algorithm(ALGORITHMS["boost"], "boost.yml", ({}, 1200), True),
    "dmq": Algorithm(ALGORITHMS["dmq"], "dmq.yml", ({}, 1200), True),
    "ppo": Algorithm("stable_baselines3:PPO", "ppo.yml", _PPO_WARM_UP),
    "dqn": Algorithm("stable_baselines3:DQN", "dqn.yml", _OFF_POLICY_WARM_UP),
    "sac": Algorithm("stable_baselines3:SAC", "sac.yml", _OFF_POLICY_WARM_UP),
    "ppo_mask": Algorithm("sb3_contrib:MaskablePPO", "ppo.yml", _PPO_WARM_UP, True),
    "sbx_ppo": Algorithm("sbx:PPO", "ppo.yml", _PPO_WARM_UP),
    "sbx_dqn": Algorithm("sbx:DQN", "dqn.yml", _OFF_POLICY_WARM_UP),
    "sbx_sac": Algorithm("sbx:SAC", "sac.yml", _OFF_POLICY_WARM_UP),
}
# These would give one contender another env than the rest, or have no meaning here.
_NOT_USED = ("env_kwargs", "monitor_kwargs", "callback")


class TimedVecEnv(DummyVecEnv):
    """Counts the seconds that its steps take."""

    seconds = 0.0

    def step_wait(self) -> VecEnvStepReturn:
        started = time.perf_counter()
        result = super().step_wait()
        self.seconds += time.perf_counter() - started
        return result


@dataclass(frozen=True)
class Contender:
    """An algorithm and its settings."""

    name: str
    #: A config's entry, with the user's changes.
    settings: dict[str, Any]
    #: Where the settings come from, in words.
    source: str

    @classmethod
    def configure(cls, name: str, task: Task, steps: int | None, changes: Mapping[str, Any]) -> Contender:
        import rl_zoo3

        from sb3_boost.zoo.config import FOLDER, check_entry, read_entry

        if name not in KNOWN:
            raise ValueError(f"There is no algorithm '{name}' to compare. {suggest(name, KNOWN)}")
        if KNOWN[name].path.startswith("sbx:"):
            require("sbx", "sbx")
        if unused := [key for key in changes if key in _NOT_USED]:
            raise ValueError(f"'{unused[0]}' cannot be set for {name} alone in a comparison. Remove it.")
        ours = name in ALGORITHMS
        folder = FOLDER if ours else Path(rl_zoo3.__file__).parent / "hyperparams"
        entry_name, entry = read_entry(folder / KNOWN[name].config, task.config_id)
        settings = {key: value for key, value in entry.items() if key not in _NOT_USED}
        if entry_name == "default" and task.has_dict_observations:
            settings["policy"] = "MultiInputPolicy"
        settings["n_timesteps"] = steps or int(settings["n_timesteps"])
        # A zoo key that is changed to None is dropped.
        settings = {key: value for key, value in settings.items() if key not in changes or key == "n_timesteps"}
        settings |= check_entry(changes, pkgutil.resolve_name(KNOWN[name].path))

        source = f"{'sb3_boost' if ours else 'RL Zoo'}'s entry for this env"
        if entry_name == "default":
            source = "its defaults, not tuned for this env"
        if changes:
            source += f", with your {', '.join(changes)}"
        return cls(name, settings, source)

    @property
    def algorithm(self) -> Any:
        return pkgutil.resolve_name(KNOWN[self.name].path)

    @property
    def steps(self) -> int:
        return self.settings["n_timesteps"]

    def make_envs(
        self, make_env: EnvFactory, n_envs: int | None = None, outermost: Callable[[gym.Env], gym.Env] = lambda env: env
    ) -> VecEnv:
        """The envs to train on, or ``n_envs`` to evaluate on. Monitors sit inside, and so see the true rewards."""
        from rl_zoo3 import get_wrapper_class

        from sb3_boost.zoo.config import read_value

        settings = self.settings
        training = n_envs is None
        wrap = get_wrapper_class(settings) or (lambda env: env)
        env: Any = TimedVecEnv([lambda: outermost(wrap(Monitor(make_env())))] * (n_envs or settings.get("n_envs", 1)))
        if wrap_all := get_wrapper_class(settings, "vec_env_wrapper"):
            env = wrap_all(env)
        if normalize := read_value("normalize", settings.get("normalize")):
            options = {"gamma": settings.get("gamma", 0.99), **(normalize if isinstance(normalize, dict) else {})}
            env = VecNormalize(env, **{**options, "training": training})
        return VecFrameStack(env, settings["frame_stack"]) if "frame_stack" in settings else env

    def make_model(self, env: VecEnv, seed: int | None, **changes: Any) -> BaseAlgorithm:
        from rl_zoo3 import linear_schedule

        from sb3_boost.zoo.config import ZOO_KEYS, read_value

        # A copy, so that no run sees what another did to an object in the settings.
        kwargs = copy.deepcopy({key: value for key, value in self.settings.items() if key not in ZOO_KEYS})
        for key, value in kwargs.items():
            if isinstance(value, str) and value.startswith("lin_"):
                kwargs[key] = linear_schedule(value.removeprefix("lin_"))
        kwargs["policy_kwargs"] = read_value("policy_kwargs", kwargs.get("policy_kwargs"))
        return self.algorithm(env=env, seed=seed, device="cpu", **kwargs | changes)

    def obstacle(self, task: Task) -> str | None:
        """Why it cannot train on the task, if it cannot."""
        from sb3_boost.zoo.config import check_env

        if task.has_masks and not KNOWN[self.name].takes_masks:
            return "it cannot use the env's action masks; ppo_mask can"
        if self.name == "ppo_mask" and not task.has_masks:
            return "the env has no action_masks(); use ppo"
        try:
            check_env(task.make_env, self.settings)
            with closing(self.make_envs(task.make_env)) as env:
                self.make_model(env, seed=None)
        except (ValueError, TypeError, AttributeError, AssertionError, NotImplementedError, ImportError) as error:
            return " ".join(str(error).split())
        return None
