"""
Race to a return threshold against SB3's PPO and DQN with RL Zoo's tuned settings.

    python benchmarks/race.py --envs CartPole-v1 --algos boost ppo --seeds 5
"""

import argparse
import time
from importlib.resources import files

import gymnasium as gym
import numpy as np
import torch as th
import yaml
from rl_zoo3.utils import SimpleLinearSchedule
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize, sync_envs_normalization
from threadpoolctl import threadpool_limits

from sb3_boost import BoostedPolicyIteration

# The threshold on the mean of 20 greedy episodes, and the steps between evaluations.
TASKS = {
    "CartPole-v1": (475, 2000),
    "Acrobot-v1": (-100, 2000),
    "MountainCar-v0": (-110, 5000),
    "LunarLander-v3": (200, 20_000),
}
FIRST_SEED = 1000


class TimedVecEnv(DummyVecEnv):
    seconds = 0.0

    def step_wait(self):
        started = time.perf_counter()
        result = super().step_wait()
        self.seconds += time.perf_counter() - started
        return result


class FinishLine(BaseCallback):
    def __init__(self, env, threshold, interval):
        super().__init__()
        self.env, self.threshold, self.interval = env, threshold, interval
        self.n_evaluations, self.seconds, self.reached = 0, 0.0, False

    def _on_step(self):
        if self.num_timesteps >= (self.n_evaluations + 1) * self.interval:
            started, self.n_evaluations = time.perf_counter(), self.n_evaluations + 1
            if self.model.get_vec_normalize_env():
                sync_envs_normalization(self.training_env, self.env)
            self.env.seed(0)
            self.reached = evaluate_policy(self.model, self.env, 20)[0] >= self.threshold
            self.seconds += time.perf_counter() - started
        return not self.reached


def run(algo, env_id, seed):
    settings = {"policy": "MlpPolicy", "n_envs": 8, "n_timesteps": 1e6}
    if algo != "boost":
        settings = yaml.safe_load((files("rl_zoo3") / "hyperparams" / f"{algo}.yml").read_text())[env_id]
    for name, value in settings.items():
        if isinstance(value, str) and value.startswith("lin_"):
            settings[name] = SimpleLinearSchedule(value.removeprefix("lin_"))
    if "policy_kwargs" in settings:
        settings["policy_kwargs"] = eval(settings["policy_kwargs"])
    timed, test_env = (TimedVecEnv([lambda: Monitor(gym.make(env_id))] * n) for n in (settings.pop("n_envs", 1), 20))
    env, budget = timed, int(settings.pop("n_timesteps"))
    if settings.pop("normalize", False):
        env, test_env = VecNormalize(env, gamma=settings["gamma"]), VecNormalize(test_env, training=False)

    finish, started = FinishLine(test_env, *TASKS[env_id]), time.perf_counter()
    model = {"boost": BoostedPolicyIteration, "ppo": PPO, "dqn": DQN}[algo](env=env, seed=seed, device="cpu", **settings)
    model.learn(budget, finish)
    seconds = time.perf_counter() - started - finish.seconds
    return (model.num_timesteps, seconds) if finish.reached else (np.inf, np.inf), timed.seconds / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--algos", nargs="+", default=["boost", "ppo", "dqn"], choices=["boost", "ppo", "dqn"])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    th.set_num_threads(1)
    threadpool_limits(1)
    BoostedPolicyIteration("CartPole-v1", booster_kwargs={"max_trees": 12}).learn(1024)  # Loads every kernel.
    PPO("MlpPolicy", "CartPole-v1", n_steps=64, device="cpu").learn(64)

    print(
        "| task | algorithm | solved | steps: median (range) | seconds: median (range) | in the env |\n" + "| --- " * 6 + "|"
    )
    for env_id in arguments.envs:
        for algo in arguments.algos:
            results, shares = zip(*(run(algo, env_id, FIRST_SEED + seed) for seed in range(arguments.seeds)), strict=True)
            steps, seconds = np.array(results).T
            cells = [
                f"{np.median(x):.{n}f}{u} ({x.min():.{n}f}-{x.max():.{n}f})"
                for x, n, u in [(steps / 1e3, 0, "k"), (seconds, 2, "")]
            ]
            solved = f"{np.isfinite(steps).sum()}/{len(steps)}"
            print(f"| {env_id} | {algo} | {solved} | {' | '.join(cells)} | {np.median(shares):.0%} |", flush=True)


if __name__ == "__main__":
    main()
