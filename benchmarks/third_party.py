"""Envs from other packages, as they come, with everyone on their defaults. Needs `pip install or-gymnasium icu-sepsis`."""

import time

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from threadpoolctl import threadpool_limits

from sb3_boost import DMQ, BoostedPolicyIteration

STEPS, SEEDS = 32_768, (1000, 1001, 1002)
#: Episodes that each final policy is scored on.
TASKS = {"or_gymnasium:Knapsack-v3": 200, "or_gymnasium:InvManagement-v1": 50, "icu_sepsis:Sepsis/ICU-Sepsis-v2": 2000}


def run(algorithm: type, env_id: str, seed: int) -> tuple[float, float]:
    def make_env() -> gym.Env:
        np.random.seed(0)  # noqa: NPY002 - these envs draw their problem from the global generator.
        return gym.make(env_id)

    env, test_env = make_vec_env(make_env, 2), make_vec_env(make_env, 1, seed=0)
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    started = time.process_time()
    model = algorithm(policy, env, seed=seed, device="cpu").learn(STEPS)
    seconds = time.process_time() - started
    return evaluate_policy(model, test_env, TASKS[env_id])[0], seconds


def main() -> None:
    threadpool_limits(1)
    print("| env | algorithm | return: median (range) | seconds |\n| --- | --- | --- | --- |")
    for env_id in TASKS:
        for algorithm in (BoostedPolicyIteration, DMQ, PPO):
            try:
                returns, seconds = np.array([run(algorithm, env_id, seed) for seed in SEEDS]).T
                cells = f"{np.median(returns):.4g} ({returns.min():.4g} to {returns.max():.4g}) | {np.median(seconds):.1f}"
            except ValueError as refusal:
                cells = f"{refusal} |"
            print(f"| {env_id} | {algorithm.__name__} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
