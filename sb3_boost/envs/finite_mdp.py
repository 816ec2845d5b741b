"""A finite MDP given by arrays: its exact solution, and an env that plays it."""

from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike


class FiniteMDP:
    """
    Policies are matrices of shape (n_states, n_actions), or vectors with an action per state.

    :param transitions: ``transitions[s, a, t]`` is the probability of going on to state ``t``. What a row lacks to 1
        is the probability that the episode ends.
    :param rewards: The expected reward, shape (n_states, n_actions).
    :param start: The distribution of the first state.
    :param legal: Which actions each state allows; all by default.
    """

    def __init__(self, transitions: ArrayLike, rewards: ArrayLike, start: ArrayLike, legal: ArrayLike | None = None):
        self.transitions, self.rewards, self.start = (np.array(array, np.float64) for array in (transitions, rewards, start))
        self.legal = np.ones(self.rewards.shape, bool) if legal is None else np.array(legal, bool)
        n_states, n_actions = self.n_states, self.n_actions = (*self.rewards.shape, 0, 0)[:2]
        shapes = [array.shape for array in (self.transitions, self.rewards, self.start, self.legal)]
        if shapes != [(n_states, n_actions, n_states), (n_states, n_actions), (n_states,), (n_states, n_actions)]:
            raise ValueError(
                f"transitions, rewards, start and legal need the shapes (S, A, S), (S, A), (S,), (S, A), not {shapes}."
            )
        if not (np.all(self.transitions >= 0) and np.all(self.transitions.sum(axis=2) <= 1 + 1e-9)):
            raise ValueError("Each transitions[s, a] must hold probabilities that add up to at most 1.")
        if not (np.all(self.start >= 0) and np.isclose(self.start.sum(), 1)):
            raise ValueError("start must hold probabilities that add up to 1.")
        if not (np.isfinite(self.rewards).all() and self.legal.any(axis=1).all()):
            raise ValueError("Every reward must be finite, and every state must allow an action.")

    @classmethod
    def from_toy_text(cls, env: gym.Env | str) -> Self:
        """Read the table ``P`` of one of Gymnasium's toy-text envs, such as FrozenLake, Taxi or CliffWalking."""
        table: Any = (gym.make(env) if isinstance(env, str) else env).unwrapped
        if not hasattr(table, "P"):
            raise ValueError(f"{table} has no transition table P. Build the FiniteMDP from arrays.")
        n_states = table.observation_space.n
        n_actions = table.action_space.n
        transitions = np.zeros((n_states, n_actions, n_states))
        rewards = np.zeros((n_states, n_actions))
        for state, action in np.ndindex(n_states, n_actions):
            for probability, following, reward, terminated in table.P[state][action]:
                rewards[state, action] += probability * reward
                transitions[state, action, following] += probability * (not terminated)
        return cls(transitions, rewards, table.initial_state_distrib)

    def q_values(self, policy: ArrayLike, gamma: float = 1.0, horizon: int | None = None) -> np.ndarray:
        """Q^π, for ever or with ``horizon`` steps to go."""
        policy = self._as_matrix(policy)
        if horizon is None:
            values = np.linalg.solve(self._resolvent(policy, gamma), (policy * self.rewards).sum(axis=1))
            return self._backup(values, gamma)
        q_values = np.zeros_like(self.rewards)
        for _ in range(horizon):
            q_values = self._backup((policy * q_values).sum(axis=1), gamma)
        return q_values

    def values(self, policy: ArrayLike, gamma: float = 1.0, horizon: int | None = None) -> np.ndarray:
        """V^π. The expected return is ``start @ values(...)``."""
        return (self._as_matrix(policy) * self.q_values(policy, gamma, horizon)).sum(axis=1)

    def optimal_q_values(self, gamma: float = 1.0, horizon: int | None = None) -> np.ndarray:
        """Q*, for ever or with ``horizon`` steps to go; minus infinity for illegal actions."""
        q_values = np.where(self.legal, self.rewards, -np.inf)
        if horizon is not None:
            for _ in range(horizon - 1):
                q_values = np.where(self.legal, self._backup(q_values.max(axis=1), gamma), -np.inf)
            return q_values
        policy = q_values.argmax(axis=1)
        while True:  # Policy iteration.
            q_values = np.where(self.legal, self.q_values(policy, gamma), -np.inf)
            best = q_values.max(axis=1)
            improvable = best - q_values[np.arange(self.n_states), policy] > 1e-10 * np.abs(best).max()
            if not improvable.any():
                return q_values
            policy = np.where(improvable, q_values.argmax(axis=1), policy)

    def optimal_value(self, gamma: float = 1.0, horizon: int | None = None) -> float:
        """V* from the start. With a horizon, the best policy may depend on the step."""
        return float(self.start @ self.optimal_q_values(gamma, horizon).max(axis=1))

    def visitation(self, policy: ArrayLike, gamma: float, start: ArrayLike | None = None) -> np.ndarray:
        """d^π(s) = (1 - γ) Σ_t γ^t P(s_t = s). What it lacks to 1 is spent after the episode's end."""
        first = self.start if start is None else np.asarray(start, np.float64)
        return (1 - gamma) * np.linalg.solve(self._resolvent(self._as_matrix(policy), gamma).T, first)

    def _as_matrix(self, policy: ArrayLike) -> np.ndarray:
        policy = np.asarray(policy)
        return np.eye(self.n_actions)[policy] if policy.ndim == 1 else policy

    def _backup(self, values: np.ndarray, gamma: float) -> np.ndarray:
        return self.rewards + gamma * self.transitions @ values

    def _resolvent(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        if not 0 <= gamma < 1:
            raise ValueError(f"An endless sum needs a gamma below 1, not {gamma}. Pass a smaller gamma or a horizon.")
        return np.eye(self.n_states) - gamma * np.einsum("sa,sat->st", policy, self.transitions)


class FiniteMDPEnv(gym.Env):
    """
    Plays a :class:`FiniteMDP`, paying its expected rewards. ``reset(options={"start": distribution})`` starts elsewhere.

    :param mdp: The problem.
    :param observations: A row of features per state. By default the observation is the state's index.
    """

    def __init__(self, mdp: FiniteMDP, observations: ArrayLike | None = None):
        self.mdp = mdp
        self.state = 0
        self.observations = None if observations is None else np.array(observations, np.float32)
        self.action_space = spaces.Discrete(mdp.n_actions)
        if self.observations is None:
            self.observation_space = spaces.Discrete(mdp.n_states)
        elif len(self.observations) == mdp.n_states:
            self.observation_space = spaces.Box(self.observations.min(), self.observations.max(), self.observations.shape[1:])
        else:
            raise ValueError(f"observations needs a row for each of the {mdp.n_states} states, not {len(self.observations)}.")
        if not mdp.legal.all():
            self.action_masks = lambda: self.mdp.legal[self.state].copy()
        self._cumulative = mdp.transitions.cumsum(axis=2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        cumulative = np.cumsum((options or {}).get("start", self.mdp.start))
        if len(cumulative) != self.mdp.n_states or abs(cumulative[-1] - 1) > 1e-6:
            raise ValueError(f"The option 'start' must hold {self.mdp.n_states} probabilities that add up to 1.")
        self.state = int(cumulative.searchsorted(self.np_random.random() * cumulative[-1], "right"))
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.mdp.legal[self.state, action]:
            raise ValueError(f"Action {action} is illegal in state {self.state}. Pass action_masks() to the policy.")
        reward = float(self.mdp.rewards[self.state, action])
        following = int(self._cumulative[self.state, action].searchsorted(self.np_random.random(), "right"))
        terminated = following == self.mdp.n_states
        self.state = self.state if terminated else following
        return self._observe(), reward, terminated, False, {}

    def _observe(self) -> Any:
        return self.state if self.observations is None else self.observations[self.state].copy()
