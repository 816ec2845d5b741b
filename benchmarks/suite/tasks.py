"""The real tasks of the suite, and one run of an algorithm on one of them."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from sb3_contrib.common.maskable.evaluation import evaluate_policy

from benchmarks.suite.job_shop import JobShop
from sb3_boost.common.env.normalization import sync_normalization
from sb3_boost.compare.contenders import Contender
from sb3_boost.compare.evaluation import FIRST_SEED
from sb3_boost.compare.task import Task


class SuiteTask(NamedTuple):
    make_env: Callable[[], gym.Env]
    steps: int
    #: Greedy episodes behind a run's return.
    n_episodes: int
    #: A poor return and a good one, which put all tasks on one scale in the ablations. None for a task that is set aside.
    scale: tuple[float, float] | None = None
    #: The entry of the zoo's PPO config, if it has one for the task.
    zoo_entry: str | None = None

    @property
    def is_set_aside(self):
        """Whether it is never used to choose a mechanism or a constant."""
        return self.scale is None


def registered(env_id, **kwargs):
    return partial(gym.make, env_id, **kwargs)


def tuned_in_zoo(env_id, steps, n_episodes, scale):
    return SuiteTask(registered(env_id), steps, n_episodes, scale, env_id)


def make_minigrid(layout):
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gym.make(f"MiniGrid-{layout}-v0"))


def minigrid(layout, steps, scale=None):
    # The zoo has the same settings for every MiniGrid task.
    return SuiteTask(partial(make_minigrid, layout), steps, 40, scale, "MiniGrid-DoorKey-5x5-v0")


def make_minatar(game):
    from minatar.gym import BaseEnv

    return gym.wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), 2500)


def make_blackjack():
    # PPO takes no Tuple.
    return gym.wrappers.TransformObservation(gym.make("Blackjack-v1"), np.array, gym.spaces.MultiDiscrete([32, 11, 2]))


TASKS = {
    "CartPole": tuned_in_zoo("CartPole-v1", 20_000, 20, (20, 500)),
    "Acrobot": tuned_in_zoo("Acrobot-v1", 30_000, 40, (-200, -75)),
    "Pendulum": tuned_in_zoo("Pendulum-v1", 40_000, 60, (-700, -150)),
    "MountainCar": tuned_in_zoo("MountainCar-v0", 40_000, 40, (-200, -100)),
    "MountainCarContinuous": tuned_in_zoo("MountainCarContinuous-v0", 20_000, 10, (0, 95)),
    "LunarLander": tuned_in_zoo("LunarLander-v3", 150_000, 30, (-200, 270)),
    "FrozenLake": SuiteTask(registered("FrozenLake-v1"), 50_000, 500, (0, 0.74)),
    "Taxi": SuiteTask(registered("Taxi-v4"), 100_000, 200, (-200, 8)),
    "KeyCorridorS3R1": minigrid("KeyCorridorS3R1", 50_000, (0, 0.95)),
    "DoorKey-8x8": minigrid("DoorKey-8x8", 300_000, (0, 0.97)),
    "Breakout": SuiteTask(partial(make_minatar, "breakout"), 300_000, 100, (0.5, 10)),
    "Catch": SuiteTask(registered("sb3_boost/Catch-v0"), 30_000, 100, (-0.6, 1)),
    "Battery": SuiteTask(registered("sb3_boost/Battery-v0"), 5000, 400, (0, 245)),
    "LostSales": SuiteTask(registered("sb3_boost/LostSales-v0"), 100_000, 100, (-1400, -945)),
    "Blackjack": SuiteTask(make_blackjack, 50_000, 10_000),
    "CliffWalking": SuiteTask(registered("CliffWalking-v1", max_episode_steps=200), 50_000, 10),
    "Unlock": minigrid("Unlock", 100_000),
    "LavaGapS7": minigrid("LavaGapS7", 100_000),
    "SpaceInvaders": SuiteTask(partial(make_minatar, "space_invaders"), 200_000, 100),
    "Inventory": SuiteTask(registered("sb3_boost/Inventory-v0"), 100_000, 500),
    "JobShop": SuiteTask(JobShop, 100_000, 1),
}
#: Only for the ablations of real-valued actions, some of whose mechanisms matter on no smaller problem.
MUJOCO_TASKS = {
    "HalfCheetah": SuiteTask(registered("HalfCheetah-v5"), 60_000, 5, (0, 4500)),
    "Hopper": SuiteTask(registered("Hopper-v5"), 60_000, 10, (0, 2500)),
    "Reacher": SuiteTask(registered("Reacher-v5"), 40_000, 100, (-10, -4)),
    "InvertedDoublePendulum": SuiteTask(registered("InvertedDoublePendulum-v5"), 20_000, 10, (0, 9350)),
}
ALL_TASKS = TASKS | MUJOCO_TASKS


class AsFloats(gym.wrappers.TransformObservation):
    """PPO's buffer has the dtype of the space, so it would round normalised integers and booleans."""

    def __init__(self, env):
        space = gym.spaces.Box(-np.inf, np.inf, (gym.spaces.flatdim(env.observation_space),))
        super().__init__(env, lambda observation: observation.astype(np.float32).ravel(), space)


def ppo_for(task):
    """PPO with the zoo's settings if it has them, and otherwise with SB3's and VecNormalize. With masks, MaskablePPO."""
    facts = replace(Task.of(task.make_env, {}), config_id=task.zoo_entry)
    contender = Contender.configure("ppo_mask" if facts.has_masks else "ppo", facts, task.steps, {})
    space = task.make_env().observation_space
    is_box = isinstance(space, gym.spaces.Box)
    if task.zoo_entry is None:
        # The default rollout of 2,048 steps, but spread over 8 envs, which is faster.
        contender.settings.update(n_envs=8, n_steps=256, normalize={"norm_obs": is_box})
    if is_box and space.dtype != np.float32:
        # For MiniGrid this replaces the zoo's wrapper, which would add the mission as 2,688 constant columns.
        contender.settings["env_wrapper"] = AsFloats
    return contender


def run_task(name, algorithm, seed, settings=None, steps=None):
    """The greedy return after the task's steps, and the CPU seconds that training took outside the env."""
    task = ALL_TASKS[name]
    if algorithm == "ppo":
        contender = ppo_for(task)
    else:
        contender = Contender(algorithm, {"n_envs": 8, **(settings or {})}, "its defaults")
    with closing(contender.make_envs(task.make_env)) as env:
        model = contender.make_model(env, seed)
        cpu_start = time.process_time()
        wall_start = time.perf_counter()
        model.learn(steps or task.steps)
        share_in_env = env.unwrapped.seconds / (time.perf_counter() - wall_start)
        seconds = (time.process_time() - cpu_start) * (1 - share_in_env)
        with closing(contender.make_envs(task.make_env, min(task.n_episodes, 20))) as judge:
            sync_normalization(env, judge)
            judge.seed(FIRST_SEED)
            score, _ = evaluate_policy(model, judge, task.n_episodes, use_masking=judge.has_attr("action_masks"))
    return {"return": float(score), "seconds": seconds}
