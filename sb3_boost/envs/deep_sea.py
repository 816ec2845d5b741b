"""DeepSea, the test of deep exploration from Osband and others' "Behaviour Suite for Reinforcement Learning"."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_boost.common.settings import check_flag, check_integer

#: What going right costs over a whole episode.
TOTAL_COST = 0.01


class DeepSea(gym.Env):
    """
    A diver starts at the top left of a square grid and sinks a row per step, to the left or to the right.

    Going right costs 0.01 / size, and going right in the last column pays 1, which takes ``size`` right moves in a row.
    The observation is the grid, with a 1 at the diver; after the last step it is all 0.

    :param size: The side of the grid, and the length of an episode.
    :param stochastic: A right move fails with probability 1 / size, and both bottom corners add unit Gaussian noise.
    :param layout_seed: Decides which action means right in each cell. Copies of an env must share it.
    """

    def __init__(self, size: int = 10, stochastic: bool = False, layout_seed: int = 0):
        self.size = check_integer("size", size, 1, 1000)
        self.stochastic = check_flag("stochastic", stochastic)
        self.observation_space = spaces.Box(0, 1, (self.size, self.size), np.float32)
        self.action_space = spaces.Discrete(2)
        #: The action that means right, per row and column.
        self.right = np.random.default_rng(check_integer("layout_seed", layout_seed, 0)).integers(2, size=(self.size,) * 2)
        self.row = self.column = 0
        self._slip = self.stochastic / self.size

    @property
    def optimal_value(self) -> float:
        """The best expected return: right until a move fails, and left from then on."""
        on_course = (1 - self._slip) ** np.arange(self.size)
        return float(on_course[-1] - TOTAL_COST * on_course.mean())

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.row = self.column = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        last = self.size - 1
        reward = 0.0
        if self.stochastic and self.row == last and self.column in (0, last):
            reward += self.np_random.standard_normal()
        if int(action) == self.right[self.row, self.column]:
            reward += (self.column == last) - TOTAL_COST / self.size
            if not (self.stochastic and self.np_random.random() < self._slip):
                self.column = min(self.column + 1, last)
        else:
            self.column = max(self.column - 1, 0)
        self.row += 1
        return self._observe(), reward, self.row == self.size, False, {}

    def _observe(self) -> np.ndarray:
        grid = np.zeros((self.size, self.size), np.float32)
        if self.row < self.size:
            grid[self.row, self.column] = 1
        return grid
