"""The combination lock of the DMQ paper's section 3, with random transitions and dense observations."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_boost.common.settings import check_flag, check_integer

#: Each step has two good states, 0 and 1, and this bad one.
BAD = 2
#: What going wrong pays, half of the time.
CONSOLATION = 0.1
#: The coordinates of pure noise in an observation, and their largest size.
N_DISTRACTORS = 2
NOISE = 0.5


class CombinationLock(gym.Env):
    """
    In a good state, one action leads on to either good state of the next step, and on the last step it pays 1.
    Any other pays 0.1 half of the time and leads to the bad states, which pay nothing and are never left.

    The observation is a fixed rotation of the one-hot step and state together with some fresh noise.
    So no observation comes twice and no coordinate means anything alone, yet Q* is linear.

    :param length: The length of an episode.
    :param n_actions: A random policy opens the lock once in ``n_actions ** length`` episodes.
    :param two_codes: Whether the two good states of a step have a right action each, rather than share one.
    :param layout_seed: Decides the right actions and the rotation. Copies of an env must share it.
    """

    #: The best expected return.
    optimal_value = 1.0

    def __init__(self, length: int = 8, n_actions: int = 4, two_codes: bool = False, layout_seed: int = 0):
        self.length = check_integer("length", length, 1, 1000)
        n_actions = check_integer("n_actions", n_actions, 2)
        size = 3 * self.length + N_DISTRACTORS
        self.observation_space = spaces.Box(-2, 2, (size,), np.float32)
        self.action_space = spaces.Discrete(n_actions)
        rng = np.random.default_rng(check_integer("layout_seed", layout_seed, 0))
        #: The right action, per step and good state.
        self.code = rng.integers(n_actions, size=(self.length, 2))[:, [0, int(check_flag("two_codes", two_codes))]]
        self._rotation = np.linalg.qr(rng.standard_normal((size, size)))[0]
        self.level = self.state = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.level = 0
        self.state = int(self.np_random.random() < 0.5)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = 0.0
        if self.state != BAD:
            coin = int(self.np_random.random() < 0.5)
            if int(action) == self.code[self.level, self.state]:
                self.state = coin
                reward = float(self.level == self.length - 1)
            else:
                self.state = BAD
                reward = CONSOLATION * coin
        self.level += 1
        return self._observe(), reward, self.level == self.length, False, {}

    def _observe(self) -> np.ndarray:
        observation = NOISE * (2 * self.np_random.random(N_DISTRACTORS) - 1) @ self._rotation[-N_DISTRACTORS:]
        if self.level < self.length:
            observation += self._rotation[3 * self.level + self.state]
        return observation.astype(np.float32)
