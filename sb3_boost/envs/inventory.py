"""A small stock-control problem with illegal orders and an exact solution."""

import itertools
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.stats import poisson

from sb3_boost.envs.finite_mdp import FiniteMDP

CAPACITY = 12
LARGEST_ORDER = 8
N_DAYS = 56
PRICE = 4.0
UNIT_COST = 2.0
DELIVERY_COST = 3.0
HOLDING_COST = 0.3
#: The mean of the Poisson demand, Monday to Sunday.
MEAN_DEMAND = np.array([1.0, 1.0, 1.0, 2.0, 4.0, 6.0, 3.0])
#: Nothing can be ordered on these days.
CLOSED_DAYS = (5, 6)


class Inventory(gym.Env):
    """
    A shop orders in the morning, receives at once, and sells what the day's demand takes. Unmet demand is lost.

    The observation holds ``stock``, ``weekday`` and ``action_mask``, and the action is the number of units to order.
    An order must fit the shelf, and none can be placed at the weekend, when demand peaks. Episodes are cut after eight weeks.
    """

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(LARGEST_ORDER + 1)
        self.observation_space = spaces.Dict(
            {
                "stock": spaces.Discrete(CAPACITY + 1),
                "weekday": spaces.Discrete(7),
                "action_mask": spaces.MultiBinary(LARGEST_ORDER + 1),
            }
        )
        self.stock = self.day = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.stock = self.day = 0
        return _observe(0, 0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.action_masks()[action]:
            raise ValueError(f"An order of {action} is illegal with {self.stock} in stock on weekday {self.day % 7}.")
        self.stock, profit = _trade(self.stock, int(action), self.np_random.poisson(MEAN_DEMAND[self.day % 7]))
        self.day += 1
        return _observe(self.stock, self.day % 7), profit, False, self.day == N_DAYS, {}

    def action_masks(self) -> np.ndarray:
        """Which orders are legal."""
        return _legal(self.stock, self.day % 7)

    @staticmethod
    def states() -> dict[str, np.ndarray]:
        """The observation of every state of :meth:`mdp`, as a batch."""
        observations = [_observe(stock, weekday) for stock, weekday in np.ndindex(CAPACITY + 1, 7)]
        return {key: np.array([one[key] for one in observations]) for key in observations[0]}

    @staticmethod
    def mdp() -> FiniteMDP:
        """The same problem as arrays. An episode is ``N_DAYS`` steps of it."""
        shape = (CAPACITY + 1, 7, LARGEST_ORDER + 1)
        transitions = np.zeros((*shape, CAPACITY + 1, 7))
        rewards = np.zeros(shape)
        legal = np.array([_legal(stock, weekday) for stock, weekday in np.ndindex(shape[:2])])
        chances = poisson.pmf(np.arange(CAPACITY + 1), MEAN_DEMAND[:, None])
        chances[:, -1] += 1 - chances.sum(axis=1)  # Any larger demand empties the shelf too.
        for (stock, weekday, order), demand in itertools.product(np.argwhere(legal.reshape(shape)), range(CAPACITY + 1)):
            left, profit = _trade(stock, order, demand)
            transitions[stock, weekday, order, left, (weekday + 1) % 7] += chances[weekday, demand]
            rewards[stock, weekday, order] += chances[weekday, demand] * profit
        return FiniteMDP(transitions.reshape(*legal.shape, -1), rewards.reshape(legal.shape), np.eye(len(legal))[0], legal)


def _trade(stock: int, order: int, demand: int) -> tuple[int, float]:
    sold = min(stock + order, demand)
    left = stock + order - sold
    return left, PRICE * sold - UNIT_COST * order - DELIVERY_COST * (order > 0) - HOLDING_COST * left


def _legal(stock: int, weekday: int) -> np.ndarray:
    return np.arange(LARGEST_ORDER + 1) <= (0 if weekday in CLOSED_DAYS else CAPACITY - stock)


def _observe(stock: int, weekday: int) -> dict[str, Any]:
    return {"stock": stock, "weekday": weekday, "action_mask": _legal(stock, weekday).astype(np.int8)}
