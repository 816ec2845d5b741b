"""
DMQ on bsuite's cartpole_swingup, which needs ``pip install bsuite``.

bsuite's bar is an episode with a return above 100 within 1,000 episodes.
"""

import argparse

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_boost import DMQ

BAR = 100
N_EPISODES = 1000


class Swingup(gym.Env):
    """:param difficulty: bsuite's setting, from 0 to 19."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (8,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, difficulty=0):
        self.settings = {"height_threshold": difficulty / 20, "x_reward_threshold": 1 - difficulty / 20}

    def reset(self, *, seed=None, options=None):
        from bsuite.experiments.cartpole_swingup.cartpole_swingup import CartpoleSwingup

        super().reset(seed=seed)
        self.env = CartpoleSwingup(**self.settings, seed=self.np_random.integers(2**31))
        return self.env.reset().observation[0], {}

    def step(self, action):
        step = self.env.step(int(action))
        return step.observation[0], float(step.reward), step.last(), False, {}


class UntilTheBar(BaseCallback):
    def __init__(self):
        super().__init__()
        self.returns = []

    def _on_step(self):
        self.returns += [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
        return len(self.returns) < N_EPISODES and max(self.returns, default=0) <= BAR


def run(difficulty, seed, max_steps=10**7, **settings):
    """The episodes and steps until the bar was passed or the run ended, the best return, and the greedy return then."""
    watch = UntilTheBar()
    model = DMQ(make_vec_env(lambda: Swingup(difficulty), 8), seed=seed, trial_interval=0, **settings).learn(max_steps, watch)
    greedy, _ = evaluate_policy(model, make_vec_env(lambda: Swingup(difficulty), 4, seed=2**30), 4)
    return len(watch.returns), model.num_timesteps, max(watch.returns), greedy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--difficulties", type=int, nargs="+", default=[0, 5, 10])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    print("| setting | seed | episodes | steps | best episode | greedy return |")
    for difficulty in arguments.difficulties:
        for seed in range(1000, 1000 + arguments.seeds):
            print(f"| {difficulty} | {seed} |", " | ".join(f"{x:,.0f}" for x in run(difficulty, seed)), "|", flush=True)


if __name__ == "__main__":
    main()
