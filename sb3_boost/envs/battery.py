"""A day of buying and selling electricity with a battery, with an exact solution."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike
from scipy.special import softmax

N_HOURS = 24
CAPACITY = 8
#: The most that is charged or discharged in an hour.
POWER = 2
#: The share of the energy that survives charging, and likewise discharging.
EFFICIENCY = 0.9

_HOURS = np.arange(N_HOURS + 1)[:, None]
_DAILY_PRICE = 50 + 15 * np.sin(2 * np.pi * (_HOURS - 11) / 24) + 10 * np.sin(2 * np.pi * (_HOURS - 4) / 12)
# The price is the daily curve plus 8 times a shock: an AR(1) process with coefficient 0.7, on the integers from -3 to 3.
_SHOCKS = np.arange(-3, 4)
_NO_SHOCK = 3
_SHOCK_TRANSITIONS = softmax(-0.5 * (_SHOCKS - 0.7 * _SHOCKS[:, None]) ** 2, axis=1)
_PRICES = _DAILY_PRICE + 8 * _SHOCKS


class Battery(gym.Env):
    """
    The observation is the hour, the charge and the price. Actions 0 to 4 change the charge by -2 to 2, as far as it can.

    The reward is the hour's income. The battery starts empty, and what is left in it after 24 hours is worth nothing.
    """

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, np.array([N_HOURS, CAPACITY, 100], np.float32))
        self.action_space = spaces.Discrete(2 * POWER + 1)
        self._cumulative = _SHOCK_TRANSITIONS.cumsum(axis=1)[:, :-1]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.hour = 0
        self.charge = 0
        self.shock = _NO_SHOCK
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.charge, bought = _trade(self.charge, int(action))
        income = -bought * _PRICES[self.hour, self.shock]
        self.hour += 1
        self.shock = int(self._cumulative[self.shock].searchsorted(self.np_random.random()))
        return self._observe(), float(income), self.hour == N_HOURS, False, {}

    @staticmethod
    def value(policy: Callable[[np.ndarray], ArrayLike] | None = None) -> float:
        """
        The exact expected return, by backward induction.

        :param policy: A function from a batch of observations to their actions. By default, the optimal policy.
        """
        # Both of shape (n_charges, n_actions).
        trades = np.array([[_trade(charge, action) for action in range(2 * POWER + 1)] for charge in range(CAPACITY + 1)])
        next_charges = trades[..., 0].astype(int)
        bought = trades[..., 1]
        charges, shocks = np.indices((CAPACITY + 1, len(_SHOCKS)))
        values = np.zeros(charges.shape)
        for hour in reversed(range(N_HOURS)):
            # Shape (n_charges, n_actions, n_shocks).
            q_values = -bought[..., None] * _PRICES[hour] + (values @ _SHOCK_TRANSITIONS.T)[next_charges]
            if policy is None:
                actions = q_values.argmax(axis=1)
            else:
                observations = np.stack([np.full(charges.shape, hour), charges, _PRICES[hour, shocks]], axis=-1)
                actions = np.reshape(policy(observations.reshape(-1, 3).astype(np.float32)), charges.shape)
            values = q_values[charges, actions, shocks]
        return float(values[0, _NO_SHOCK])

    def _observe(self) -> np.ndarray:
        return np.array([self.hour, self.charge, _PRICES[self.hour, self.shock]], np.float32)


def _trade(charge: int, action: int) -> tuple[int, float]:
    """The new charge, and the energy taken from the grid, which is negative for a sale."""
    change = min(max(action - POWER, -charge), CAPACITY - charge)
    return charge + change, change / EFFICIENCY if change > 0 else change * EFFICIENCY
