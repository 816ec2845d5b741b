"""The lost-sales inventory benchmark of Zipkin, "Old and New Methods for Lost-Sales Inventory Systems", with its optimum."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.stats import poisson

MEAN_DEMAND = 5
HOLDING_COST = 1.0
LOST_SALE_COST = 4.0
LARGEST_ORDER = 12
N_PERIODS = 200
#: The exact solution has a value for every pipeline of orders, so its size is exponential in the lead time.
MAX_LEAD_TIME = 5
# The exact solution ignores stock above this level, which a good policy never holds.
_MAX_STOCK = 40


class LostSales(gym.Env):
    """
    Orders take ``lead_time`` periods to arrive, and demand that the stock cannot meet is lost. The reward is minus the cost.

    The observation is the stock, the orders under way (oldest first), and the sum of them all. The action is the number of
    units to order. Episodes are cut after 200 periods.

    :param lead_time: From 1 to 5 periods.
    """

    def __init__(self, lead_time: int = 4):
        if lead_time not in range(1, MAX_LEAD_TIME + 1):
            raise ValueError(f"lead_time must be a whole number from 1 to {MAX_LEAD_TIME}, not {lead_time!r}.")
        self.lead_time = int(lead_time)
        self.observation_space = spaces.Box(0, LARGEST_ORDER * (N_PERIODS + MAX_LEAD_TIME), (self.lead_time + 1,))
        self.action_space = spaces.Discrete(LARGEST_ORDER + 1)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.stock = MEAN_DEMAND
        self.orders = deque([MEAN_DEMAND - 1] * (self.lead_time - 1))
        self._demands = self.np_random.poisson(MEAN_DEMAND, N_PERIODS).tolist()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        surplus = self.stock - self._demands.pop()
        cost = HOLDING_COST * surplus if surplus > 0 else -LOST_SALE_COST * surplus
        self.orders.append(int(action))
        self.stock = max(surplus, 0) + self.orders.popleft()
        return self._observe(), -cost, False, not self._demands, {}

    def optimal_cost(self) -> float:
        """The least long-run cost per period, by relative value iteration."""
        stocks = np.arange(_MAX_STOCK + 1)
        # chances[stock, left] is the probability that so much is left after the demand.
        chances = poisson.pmf(stocks[:, None] - stocks, MEAN_DEMAND)
        chances[:, 0] = poisson.sf(stocks - 1, MEAN_DEMAND)
        left = chances @ stocks
        costs = HOLDING_COST * left + LOST_SALE_COST * (MEAN_DEMAND - stocks + left)
        next_stocks = np.minimum(stocks[:, None] + np.arange(LARGEST_ORDER + 1), _MAX_STOCK)
        values = np.zeros((len(stocks), *[LARGEST_ORDER + 1] * (self.lead_time - 1)))
        while True:
            # Axes: the stock, each order under way, and the new order.
            q_values = np.tensordot(chances, values[next_stocks], 1)
            increase = (q_values.min(axis=-1).T + costs).T - values
            if np.ptp(increase) < 1e-5:
                return float(increase.mean())
            values += increase - increase.min()

    def _observe(self) -> np.ndarray:
        return np.array([self.stock, *self.orders, self.stock + sum(self.orders)], np.float32)
