"""Tiny envs with known answers."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_boost.envs import FiniteMDP


class Sign(gym.Env):
    """Pays 1 for naming the sign of the first feature. Episodes last `length` steps, so the best return is `length`."""

    def __init__(self, length=10):
        self.observation_space, self.action_space = spaces.Box(-1, 1, (2,), np.float32), spaces.Discrete(2)
        self.length, self.n_steps = length, 0

    def observe(self):
        self.state = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.state

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.elapsed = 0
        return self.observe(), {}

    def step(self, action):
        reward = float(action == (self.state[0] > 0))
        self.elapsed, self.n_steps = self.elapsed + 1, self.n_steps + 1
        return self.observe(), reward, self.elapsed == self.length, False, {"is_success": reward == 1}


class Faulty(gym.Wrapper):
    """Passes the result of step number `at` through `fault`."""

    def __init__(self, env, at, fault):
        super().__init__(env)
        self.countdown, self.fault = at, fault

    def step(self, action):
        self.countdown -= 1
        result = self.env.step(action)
        return self.fault(*result) if self.countdown == 0 else result


def raising(error):
    def fault(*_):
        raise error

    return fault


def random_mdp(seed, n_states=5, n_actions=3, ending=0.0):
    rng = np.random.default_rng(seed)
    transitions = (1 - ending) * rng.dirichlet(np.full(n_states, 0.4), (n_states, n_actions))
    return FiniteMDP(transitions, rng.random((n_states, n_actions)), rng.dirichlet(np.ones(n_states)))


class Aim(Sign):
    """Pays minus the squared distance from the action to `gain` times the observation, in units of `gain`."""

    def __init__(self, gain=0.5, bound=1.0, length=10):
        super().__init__(length)
        self.action_space = spaces.Box(-bound, bound, (2,), np.float32)
        self.gain = gain

    def step(self, action):
        assert action in self.action_space
        reward = -float(np.sum((action / self.gain - self.state) ** 2))
        self.elapsed += 1
        return self.observe(), reward, False, self.elapsed == self.length, {}
