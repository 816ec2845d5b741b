"""Catch, as in Osband et al., "Behaviour Suite for Reinforcement Learning"."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

N_ROWS = 10
N_COLUMNS = 5


class Catch(gym.Env):
    """
    A ball falls from a random column of a 10 x 5 board. Actions 0, 1 and 2 move a paddle in the last row by -1, 0 and 1.

    The observation is the board, with a 1 at the ball and at the paddle. A catch pays 1 and a miss -1; the best return is 1.
    """

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, 1, (N_ROWS, N_COLUMNS))
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.row = 0
        self.column = int(self.np_random.integers(N_COLUMNS))
        self.paddle = N_COLUMNS // 2
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.paddle = min(max(self.paddle + int(action) - 1, 0), N_COLUMNS - 1)
        self.row += 1
        landed = self.row == N_ROWS - 1
        reward = 1.0 if self.paddle == self.column else -1.0
        return self._observe(), reward if landed else 0.0, landed, False, {}

    def _observe(self) -> np.ndarray:
        board = np.zeros((N_ROWS, N_COLUMNS), np.float32)
        board[self.row, self.column] = 1
        board[-1, self.paddle] = 1
        return board
