"""Tiny envs whose best policy is known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Bandit(gym.Env):
    """
    Shows random numbers from 0 to 1, which no action affects, and pays ``pay(context, action, rng)``.

    :param length: Steps until an episode terminates. None for never.
    """

    def __init__(self, pay, n_actions=2, length=1):
        self.observation_space = spaces.Box(0, 1, (4,))
        self.action_space = spaces.Discrete(n_actions)
        self.pay = pay
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._draw(), {}

    def step(self, action):
        reward = float(self.pay(self.context, action, self.np_random))
        self.time += 1
        return self._draw(), reward, self.time == self.length, False, {}

    def _draw(self):
        self.context = self.np_random.random(4, np.float32)
        return self.context


class ShortCorridor(gym.Env):
    """Example 13.1 of Sutton and Barto: three cells that look alike, with the actions swapped in the second."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        self.time = 0
        return 0, {}

    def step(self, action):
        goes_right = (action == 1) != (self.cell == 1)
        self.cell = self.cell + 1 if goes_right else max(self.cell - 1, 0)
        self.time += 1
        return 0, -1.0, self.cell == 3, self.time == 100, {}

    @staticmethod
    def value(right):
        """The expected return, without the time limit, of going right with this probability. At best it is -11.7."""
        return -2 * (2 - right) / max(right * (1 - right), 1e-9)


class Patience(gym.Env):
    """Action 0 takes 1 now. Action 1 takes ``prize`` after ``delay`` steps. The state is that choice and the time."""

    action_space = spaces.Discrete(2)

    def __init__(self, prize, delay):
        self.observation_space = spaces.Box(0, delay, (2,))
        self.prize = prize
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        if self.time == 0:
            self.waits = action == 1
        is_over = self.time == self.delay
        reward = self.prize * is_over if self.waits else float(self.time == 0)
        self.time += 1
        return np.float32([self.waits, self.time]), reward, is_over, False, {}


class StandStill(gym.Env):
    """A line of 21 cells. Every move costs a little, and nothing is ever gained."""

    observation_space = spaces.Discrete(21)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(21))
        self.time = 0
        return self.cell, {}

    def step(self, action):
        self.cell = (self.cell + int(action) - 1) % 21
        self.time += 1
        return self.cell, -0.01 * (action != 1), False, self.time == 50, {}


class StayOrGo(StandStill):
    """The same line, with the choice to stay or to go right. The best reward is then also the usual one."""

    action_space = spaces.Discrete(2)

    def step(self, action):
        return super().step(action + 1)


class AsRealValued(gym.ActionWrapper):
    """Takes a number from 0 to the last action, and rounds it up or down at random, so that the mean reward is continuous."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = spaces.Box(0, env.action_space.n - 1, (1,))

    def action(self, action):
        return min(int(action[0] + self.np_random.random()), self.env.action_space.n - 1)
