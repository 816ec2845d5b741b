"""Compare boosting with PPO on an env that is not registered anywhere. Needs the `zoo` extra."""

import gymnasium as gym
import numpy as np

from sb3_boost.compare import compare


class Thermostat(gym.Env):
    """Switch a heater to keep a room within a degree of 20 °C. Each of the 50 steps spent there pays 1."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.outside = self.np_random.uniform([17, 0], [23, 15])
        return self.observe(), {}

    def step(self, action):
        self.room += 0.04 * (self.outside - self.room) + float(action)
        return self.observe(), float(abs(self.room - 20) < 1), False, False, {}

    def observe(self):
        return np.array([self.room - 20, self.outside / 10], np.float32)


result = compare(
    lambda: gym.wrappers.TimeLimit(Thermostat(), 50),
    algos=["boost", "ppo"],
    settings={"ppo": {"n_envs": 8, "n_steps": 64}},
    seeds=2,
    steps=4000,
    threshold=42,
    out="logs/thermostat",
    n_jobs=1,
)
print(result)
