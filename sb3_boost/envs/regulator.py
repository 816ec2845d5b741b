"""A linear-quadratic regulator, whose best controller is known."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.linalg import solve_discrete_are

from sb3_boost.common.settings import check_integer, check_real

EPISODE_STEPS = 50
ACTION_COST = 0.1
DISTURBANCE = 0.1


class Regulator(gym.Env):
    """
    ``x' = A x + B u + w``, with a reward of ``-(|x|² + 0.1 |u|²)``. An episode starts at a standard normal ``x`` and is
    truncated after 50 steps. The disturbance ``w`` is normal, with a standard deviation of 0.1.

    :param n_states: The size of ``x``.
    :param n_inputs: The size of ``u``.
    :param radius: The largest eigenvalue of A, in size. Above 1, the system runs away unless it is controlled.
    :param bound: Each input lies within ±``bound``. The best controller's are about 1 at first, and then 0.1.
    :param system_seed: Draws A and B.
    """

    def __init__(self, n_states: int = 4, n_inputs: int = 2, radius: float = 1.05, bound: float = 5.0, system_seed: int = 0):
        n_states = check_integer("n_states", n_states, 1)
        n_inputs = check_integer("n_inputs", n_inputs, 1)
        bound = check_real("bound", bound, 0, closed="()")
        rng = np.random.default_rng(system_seed)
        drift = np.eye(n_states) + rng.normal(0, 0.5 / n_states**0.5, (n_states, n_states))
        #: A and B.
        self.dynamics = drift * check_real("radius", radius, 0, 1.5) / np.abs(np.linalg.eigvals(drift)).max()
        self.controls = rng.normal(0, 0.5, (n_states, n_inputs))
        self.observation_space = spaces.Box(-np.inf, np.inf, (n_states,), np.float64)
        self.action_space = spaces.Box(-bound, bound, (n_inputs,))
        self._bound = bound

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.np_random.normal(size=len(self.dynamics))
        self._time = 0
        return self._state, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._state, cost = self._advance(self._state, action, self.np_random)
        self._time += 1
        return self._state, -float(cost), False, self._time == EPISODE_STEPS, {}

    def _advance(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        actions = np.clip(actions, -self._bound, self._bound)
        costs = (states**2).sum(axis=-1) + ACTION_COST * (actions**2).sum(axis=-1)
        return states @ self.dynamics.T + actions @ self.controls.T + rng.normal(0, DISTURBANCE, states.shape), costs

    def riccati_gain(self) -> np.ndarray:
        """K of the controller ``u = -K x`` that is best without bounds and without an end."""
        action_costs = ACTION_COST * np.eye(self.controls.shape[1])
        values = solve_discrete_are(self.dynamics, self.controls, np.eye(len(self.dynamics)), action_costs)
        return np.linalg.solve(
            action_costs + self.controls.T @ values @ self.controls, self.controls.T @ values @ self.dynamics
        )

    def cost(self, policy: Callable[[np.ndarray], np.ndarray] | None = None, n_episodes: int = 200) -> float:
        """
        The mean cost of an episode, on the same starts and disturbances for every policy.

        :param policy: From a batch of observations to a batch of actions. By default, the Riccati controller.
        """
        gain = self.riccati_gain()
        rng = np.random.default_rng(0)
        states = rng.normal(size=(n_episodes, len(self.dynamics)))
        total = 0.0
        for _ in range(EPISODE_STEPS):
            states, costs = self._advance(states, -states @ gain.T if policy is None else policy(states), rng)
            total += costs.mean()
        return total
