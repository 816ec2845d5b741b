"""
Learning from a log, and its report.

It is fitted Q-iteration that chooses by a lower confidence bound, as in pessimistic value iteration (Jin, Yang and Wang,
https://arxiv.org/abs/2012.15085).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_boost.common.env.collector import Step
from sb3_boost.dmq.design import Design
from sb3_boost.dmq.explorer import Problem
from sb3_boost.dmq.linear_q import LinearQ
from sb3_boost.dmq.optimism import UNSEEN
from sb3_boost.dmq.transitions import END, Transitions

#: Standard errors that are taken off each Q-value.
PESSIMISM = 2.0
#: With features that only approximate Q, errors do not shrink with more data. An action then also gains this many standard
#: deviations of the residuals, times its probability under the logged policy.
LOYALTY = 2.0
#: The fit to all actions together has several times the data, and this share of the penalty.
POOLED_PENALTY = 0.025
#: Most sweeps without a horizon. They end earlier once the values have settled.
MAX_SWEEPS = 500
#: A value is trusted only if the log covers this share of the policy's choices.
TRUSTED_COVERAGE = 0.9


class OfflineReport(NamedTuple):
    """
    What ``learn_offline`` could tell from the log. Print it for the sentences.

    :param n_steps: Rows of the log.
    :param coverage: The share of the log's states, next states included, in which the log backs the policy's action with at
        least one sample's worth of data.
    :param agreement: The share of rows in which the policy takes the logged action.
    :param value: The policy's discounted return from the log's starts, by fitted Q-evaluation.
    :param logged_value: That of the policy that made the log, by the same method.
    """

    n_steps: int
    coverage: float
    agreement: float
    value: float
    logged_value: float

    @property
    def is_covered(self) -> bool:
        """Whether the log covers enough of the policy's choices for :attr:`value` to mean something."""
        return self.coverage >= TRUSTED_COVERAGE

    def __str__(self) -> str:
        trust = (
            "The estimate tends to be high, since the same rows chose the policy. It cannot be trusted if whoever made the "
            "log knew something that the observations lack, or if the system has changed since."
            if self.is_covered
            else f"Do not trust the estimate: with under {TRUSTED_COVERAGE:.0%} covered, it rests on steps that the log lacks."
        )
        return (
            f"The log of {self.n_steps:,} steps covers {self.coverage:.0%} of the policy's choices, and agrees with it in "
            f"{self.agreement:.0%} of its rows.\n"
            f"Estimated discounted return: {self.value:.4g}, against {self.logged_value:.4g} for the logged policy.\n{trust}"
        )


def add_log(log: Step, data: Transitions, problem: Problem) -> np.ndarray:
    """Store the log's steps, and return how many steps each one's episode had taken."""
    rows = np.arange(len(log.done))
    follows = ~log.done[:-1] & np.all(log.next_features[:-1] == log.features[1:], axis=1)
    if problem.horizon is not None and not np.all(follows | log.done[:-1]):
        raise ValueError(
            f"Row {np.argmin(follows | log.done[:-1]) + 1} does not start where the row before ended. With a horizon, the "
            "rows must be whole episodes in order, each ending in a termination or a truncation."
        )
    times = rows - np.maximum.accumulate(np.where(np.append(False, follows), 0, rows))
    if len(rows) > data.max_states:
        raise ValueError(f"The log has {len(rows):,} rows, and the limit for these spaces is {data.max_states:,}. Pass fewer.")
    actions = problem.actions
    legal = np.array([actions.legal(log.masks), actions.legal(log.next_masks)])
    data.add(log, times < (problem.horizon or np.inf), actions.index(log.choices), legal, problem.levels_around(times))
    data.merge()
    return times


class _Fit(NamedTuple):
    """
    :param weights: Of shape (n_features, n_actions).
    :param mean: The intercept.
    :param centred_q: The features times the weights, of shape (n_states, n_actions).
    :param deviation: The standard deviation of the residuals.
    """

    weights: np.ndarray
    mean: float
    centred_q: np.ndarray
    deviation: float


class _Level:
    """
    The regressions of one level. Q is a fit to all actions together plus a fit to what that leaves for each action, so that an
    action with few samples is not judged by how well those few trace the value of the state.
    """

    def __init__(self, data: Transitions, design: Design, states: slice):
        self.states = states
        self.features = design.features[states]
        self._rows = slice(*data.sources.searchsorted([states.start, states.stop]))
        self._data = data
        self._pairs = (data.sources[self._rows] - states.start) * data.n_actions + data.actions[self._rows]
        self.counts = self._sum_per_pair(1.0)
        self._visits = self.counts.sum(axis=1, keepdims=True)
        self._ridge = design.ridge(self.features, self.counts)
        self._pooled_ridge = design.ridge(self.features, self._visits, POOLED_PENALTY if design.is_smooth else 1)
        self.leverages = self._ridge.leverages(self.features)
        # What is added to Q, per standard deviation of the residuals, as weights. A pair without data has the same for any u.
        caution = (
            -PESSIMISM * np.sqrt(np.minimum(self.leverages, 100)) * self._visits + LOYALTY * design.is_smooth * self.counts
        )
        self.caution = self._pooled_ridge.solve(caution[:, None])[:, 0]
        self.caution_per_state = self.features @ self.caution

    def fit(self, next_values: np.ndarray) -> _Fit:
        """Regress on r + ``next_values[s']``."""
        data = self._data
        counts = data.counts[self._rows]
        if not len(counts):
            return _Fit(np.zeros(self.caution.shape), 0.0, np.zeros(self.counts.shape), 0.0)
        targets = data.rewards[self._rows] + next_values[data.successors[self._rows]]
        mean = np.average(targets, weights=counts)
        sums = self._sum_per_pair(targets - mean)
        pooled = self._pooled_ridge.solve(sums.sum(axis=1)[:, None, None])[:, 0]
        weights = pooled + self._ridge.solve((sums - self.counts * (self.features @ pooled))[:, :, None])[:, :, 0]
        centred_q = self.features @ weights
        residuals = targets - mean - centred_q.ravel()[self._pairs]
        deviation = np.sqrt(np.average(residuals**2 + data.reward_variances[self._rows], weights=counts))
        # Even where the data leave no residual, an action that they lack must lose.
        return _Fit(weights, mean, centred_q, max(deviation, 1e-3 * (np.ptp(targets) or abs(mean) or 1)))

    def _sum_per_pair(self, per_step: np.ndarray | float) -> np.ndarray:
        shape = self.states.stop - self.states.start, self._data.n_actions
        sums = np.bincount(self._pairs, self._data.counts[self._rows] * per_step, shape[0] * shape[1])
        return sums.reshape(shape).astype(np.float64)


class OfflineFit:
    """
    :param data: Merged, and not empty.
    :param problem: The horizon and the discount.
    :param rng: Places the features.
    """

    def __init__(self, data: Transitions, problem: Problem, rng: np.random.Generator):
        self._data = data
        self._problem = problem
        n_levels = problem.horizon or 1
        feature_map = problem.choose_features(data, rng, is_for_log=True)
        self._design = Design(feature_map, data, n_levels)
        edges = data.levels.searchsorted(np.arange(n_levels + 1))
        present = np.flatnonzero(np.diff(edges)).tolist()
        self._levels = {index: _Level(data, self._design, slice(*edges[index : index + 2])) for index in reversed(present)}
        #: Of each state and action.
        self.leverages = np.concatenate([self._levels[index].leverages for index in present])
        self._legal = data.legal | ~data.legal.any(axis=1, keepdims=True)
        self._actions = np.zeros(len(data.states), np.int64)
        weights = np.zeros((n_levels, self._design.features.shape[1], data.n_actions))
        intercepts = np.zeros(n_levels)

        def value_of_best_bound(index: int, level: _Level, fit: _Fit) -> np.ndarray:
            weights[index] = fit.weights + fit.deviation * level.caution
            intercepts[index] = fit.mean
            bounds = fit.centred_q + fit.deviation * level.caution_per_state
            actions = np.where(self._legal[level.states], bounds, -np.inf).argmax(axis=1)
            self._actions[level.states] = actions
            values = fit.mean + fit.centred_q[np.arange(len(actions)), actions]
            # A state that the log reaches and never leaves is taken to be as bad as the worst that it does leave.
            is_backed = level.leverages[np.arange(len(actions)), actions] <= UNSEEN
            return np.where(is_backed, values, np.minimum(values, values[is_backed].min(initial=fit.mean)))

        self._values = self._iterate(value_of_best_bound)
        #: The lower confidence bound of Q, whose greedy policy is the result.
        self.q = LinearQ(problem.actions, feature_map, self._design.spread(weights), intercepts)

    def _iterate(self, value_of: Callable[[int, _Level, _Fit], np.ndarray]) -> np.ndarray:
        """The value of each state at the fixed point of a backup, which turns a level's fit into its states' values."""
        data = self._data
        problem = self._problem
        floors, tops = np.outer([min(data.rewards.min(), 0), max(data.rewards.max(), 0)], problem.steps_to_go)
        values = np.zeros(len(data.states) + 1)  # The last is that of END.
        for _ in range(1 if problem.horizon else MAX_SWEEPS):
            before = values.copy()
            for index, level in self._levels.items():
                backed_up = value_of(index, level, level.fit(problem.gamma * values))
                values[level.states] = np.clip(backed_up, floors[index], tops[index])
            if np.abs(values - before).max() <= 1e-4 * np.abs(values).max():
                break
        return values[:END]

    def report(self, log: Step, times: np.ndarray) -> OfflineReport:
        """:param times: How long the episode of each of the log's rows had lasted."""
        data = self._data
        is_backed = self.leverages[np.arange(len(self._actions)), self._actions] <= UNSEEN
        continues = data.successors != END
        visited = np.concatenate([data.sources, data.successors[continues]])
        coverage = np.average(is_backed[visited], weights=np.concatenate([data.counts, data.counts[continues]]))
        chosen = self.q.greedy(log.features, log.masks | ~log.masks.any(axis=1, keepdims=True), times)

        def value_of_logged(index: int, level: _Level, fit: _Fit) -> np.ndarray:
            # Where the log took no action, the mean over all.
            weights = level.counts + 1e-9 * self._legal[level.states]
            return fit.mean + np.average(fit.centred_q, axis=1, weights=weights)

        starts = data.indices_of(log.features[times == 0], self._problem.actions.legal(log.masks[times == 0]))
        values = [float(values[starts].mean()) for values in (self._values, self._iterate(value_of_logged))]
        return OfflineReport(len(times), float(coverage), float(np.all(chosen == log.choices, axis=1).mean()), *values)
