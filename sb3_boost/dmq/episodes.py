"""The frozen policies of the paper's policy sets, and playing episodes of them on any number of envs."""

from collections.abc import Sequence

import numpy as np

from sb3_boost.common.env.collector import Collector, Step
from sb3_boost.dmq.explorer import Problem
from sb3_boost.dmq.joint_actions import draw_best
from sb3_boost.dmq.linear_q import GeneralQ, LinearQ, function_values
from sb3_boost.dmq.transitions import MAX_NUMBERS
from sb3_boost.linear.feature_maps import FeatureMap
from sb3_boost.linear.matrices import weighted_sums
from sb3_boost.linear.oracle import FittedFunction

#: The rule that draws a legal action uniformly.
RANDOM = -1
_IDLE = -1


class Snapshots:
    """
    Every fit of every level, so that a policy can be one integer *rule* per level and share its weights.

    A rule is ``RANDOM``, an action to take where it is legal, or n_actions + k to be greedy on fit number k.

    :param problem: The actions and the horizon.
    :param feature_map: φ.
    """

    def __init__(self, problem: Problem, feature_map: FeatureMap):
        assert problem.horizon is not None
        self.problem = problem
        self.feature_map = feature_map
        self.n_actions = problem.actions.n
        #: Per level, the rule of its latest fit.
        self.greedy_rules = np.full(problem.horizon, self.n_actions)
        self._weights = np.zeros((1, feature_map.n_features, self.n_actions))
        # Beside the weights, the fits that are not linear.
        self._functions = np.full((1, self.n_actions), None)
        self._is_linear = True
        self._n_fits = 1
        self._intercepts = np.zeros(problem.horizon)
        self._latest: LinearQ | GeneralQ | None = None

    def update(self, level: int, fits: Sequence[np.ndarray | FittedFunction | None], intercept: float) -> None:
        """Give a level a new fit for each action, or None for zero. Its earlier ones stay with the policies that hold them."""
        if self._n_fits == len(self._weights):
            self._weights = np.concatenate([self._weights, np.empty_like(self._weights)])
            self._functions = np.concatenate([self._functions, np.empty_like(self._functions)])
        for action, fit in enumerate(fits):
            is_function = hasattr(fit, "predict")
            self._weights[self._n_fits, :, action] = 0 if is_function or fit is None else fit
            self._functions[self._n_fits, action] = fit if is_function else None
            self._is_linear &= not is_function
        self._intercepts[level] = intercept
        self.greedy_rules[level] = self.n_actions + self._n_fits
        self._n_fits += 1
        self._latest = None

    def drop_old(self) -> None:
        """Keep only the latest fits. Earlier policies become meaningless."""
        self._weights = self._weights[self.greedy_rules - self.n_actions]
        self._functions = self._functions[self.greedy_rules - self.n_actions]
        self._n_fits = len(self.greedy_rules)
        self.greedy_rules = self.n_actions + np.arange(self._n_fits)

    def latest(self) -> LinearQ | GeneralQ:
        """The present estimate of Q."""
        if self._latest is None:
            fits = self.greedy_rules - self.n_actions
            linear = LinearQ(self.problem.actions, self.feature_map, self._weights[fits], self._intercepts.copy())
            self._latest = linear if self._is_linear else GeneralQ(linear, self._functions[fits])
        return self._latest

    def act(self, rules: np.ndarray, states: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The action of each row under its rule."""
        values = (rules[:, None] == np.arange(self.n_actions)).astype(np.float64)
        greedy = rules >= self.n_actions
        if greedy.any():
            features = self.feature_map(states[greedy])
            fits = rules[greedy] - self.n_actions
            values[greedy] = weighted_sums(features, self._weights, fits)
            if not self._is_linear:
                values[greedy] += function_values(features, self._functions, fits)
        return draw_best(values, legal, rng)


class Episodes:
    """
    A batch of episodes to be played, over as many ``learn`` calls as that takes.

    :param snapshots: What the rules mean.
    :param policies: Each is a rule per level.
    :param n_each: Episodes per policy.
    :param levels: The levels whose states are kept.
    """

    def __init__(self, snapshots: Snapshots, policies: list[np.ndarray], n_each: int, levels: range):
        self.snapshots = snapshots
        self.problem = snapshots.problem
        self.levels = levels
        n_episodes = len(policies) * n_each
        if n_episodes > self.most(self.problem, len(levels)):
            raise ValueError(
                f"{n_episodes:,} episodes of {len(levels):,} step(s) are past the limit of {MAX_NUMBERS:,} stored numbers. "
                "Lower n_trajectories or the horizon, or use explorer='planning'."
            )
        self._rules = np.repeat(policies, n_each, axis=0)
        # An action of -1 says that the episode did not get that far.
        self._actions = np.full(self._rules.shape, -1)
        self._rewards = np.zeros(self._rules.shape)
        self._states = np.zeros((n_episodes, len(levels), self.problem.n_columns))
        self._legal = np.zeros((n_episodes, len(levels), self.problem.actions.n), bool)
        self._waiting = list(range(n_episodes))
        self._n_complete = 0
        self._playing = np.zeros(0, np.int64)
        self._paused_at: tuple[Collector, int] | None = None

    @staticmethod
    def most(problem: Problem, n_levels: int) -> int:
        """The most episodes of a batch that keeps this many levels."""
        return MAX_NUMBERS // (n_levels * (problem.n_columns + problem.actions.n) + 3 * (problem.horizon or 1))

    @property
    def are_complete(self) -> bool:
        return self._n_complete == len(self._rules)

    def play(self, collector: Collector, rng: np.random.Generator) -> None:
        """Step until all are complete or the budget is spent. A sub-env with nothing to play acts greedily."""
        if self._paused_at != (collector, collector.clock):  # The env has moved since: episodes in progress are lost.
            lost = self._playing[self._playing != _IDLE]
            self._actions[lost] = -1
            self._rewards[lost] = 0
            self._waiting.extend(lost.tolist())
            self._playing = np.full(collector.n_envs, _IDLE)
        while collector.remaining > 0 and not self.are_complete:
            self._paused_at = None
            if self._waiting:
                for env in np.flatnonzero((collector.episode_steps == 0) & collector.valid)[: len(self._waiting)]:
                    self._playing[env] = self._waiting.pop()
            levels = self.problem.levels(collector)
            legal = self.problem.actions.legal(collector.masks)
            rules = np.where(self._playing == _IDLE, self.snapshots.greedy_rules[levels], self._rules[self._playing, levels])
            actions = self.snapshots.act(rules, collector.features, legal, rng)
            self._record(self.problem.step(collector, actions), levels, legal, actions)
            self._paused_at = collector, collector.clock

    def visits(self, level: int) -> tuple[np.ndarray, np.ndarray]:
        """The states that were reached at a level, and what was legal in them."""
        reached = self._actions[:, level] >= 0
        kept = self.levels.index(level)
        return self._states[reached, kept], self._legal[reached, kept]

    def samples(self, level: int, action: int) -> tuple[np.ndarray, np.ndarray]:
        """The states in which an action was taken at a level, and the returns from there on."""
        taken = self._actions[:, level] == action
        rewards = self._rewards[:, level:]
        return self._states[taken, self.levels.index(level)], rewards[taken] @ self.problem.gamma ** np.arange(
            rewards.shape[1]
        )

    def _record(self, step: Step, levels: np.ndarray, legal: np.ndarray, actions: np.ndarray) -> None:
        playing = self._playing != _IDLE
        last = levels == self._rules.shape[1] - 1
        where = self._playing[playing], levels[playing]
        self._actions[where] = actions[playing]
        self._rewards[where] = step.rewards[playing]
        if (kept := playing & (levels >= self.levels.start) & (levels < self.levels.stop)).any():
            where = self._playing[kept], levels[kept] - self.levels.start
            self._states[where] = step.features[kept]
            self._legal[where] = legal[kept]
        ended = playing & (step.done | last)
        self._playing[ended] = _IDLE
        self._n_complete = self._n_complete + int(ended.sum())
