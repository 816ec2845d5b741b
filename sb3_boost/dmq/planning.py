"""Least-squares value iteration on stored transitions, once as they are and once with the oracle's bonuses."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sb3_boost._jit import kernel
from sb3_boost.dmq.design import PENALTY, Design
from sb3_boost.dmq.explorer import Problem
from sb3_boost.dmq.linear_q import LinearQ
from sb3_boost.dmq.optimism import UNSEEN, Noise, Optimism
from sb3_boost.dmq.transitions import Transitions
from sb3_boost.linear.feature_maps import FeatureMap
from sb3_boost.linear.matrices import Matrix, weighted_sums
from sb3_boost.linear.ridge import Ridge

#: How many standard deviations from its mean a reward is taken to reach.
REWARD_TAIL = 4
#: Fewest and most sweeps of one discounted plan, and the multiplications that decide between them.
MIN_SWEEPS = 30
MAX_SWEEPS = 300
SWEEP_BUDGET = 2**23


@dataclass(frozen=True, eq=False)
class Plan:
    """
    :param q: The estimate of Q*.
    :param encode: Gives the features that the fits are on.
    :param weights: Of the estimate and of the optimistic fit, whose targets count the bonuses of all later steps.
        Shape (2, n_levels, n_features, n_actions).
    :param intercepts: Likewise, shape (2, n_levels).
    :param ridges: Per level, the covariances; None where there are no data.
    :param optimism: What the bonuses were.
    :param noise: Sets the next plan's bonuses.
    :param leverages: Of each stored transition's state and action.
    :param is_smooth: Whether the features overlap widely.
    """

    q: LinearQ
    encode: Callable[[np.ndarray], Matrix]
    weights: np.ndarray
    intercepts: np.ndarray
    ridges: list[Ridge | None]
    optimism: Optimism
    noise: Noise
    leverages: np.ndarray
    is_smooth: bool

    def blank(self) -> Plan:
        """The same features, with all values zero."""
        return replace(self, weights=np.zeros_like(self.weights), intercepts=np.zeros_like(self.intercepts))

    def look_up(self, states: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The optimistic fit and the leverage, for each state and action."""
        features = self.encode(states)
        fitted = weighted_sums(features, self.weights[1], levels) + self.intercepts[1, levels, None]
        leverages = np.full(fitted.shape, 1 / PENALTY)
        for level in set(levels.tolist()):
            if (ridge := self.ridges[level]) is not None:
                rows = levels == level
                leverages[rows] = ridge.leverages(features if rows.all() else features[rows])
        return fitted, leverages


def make_plan(data: Transitions, feature_map: FeatureMap, problem: Problem, optimism: Optimism, last: Plan | None) -> Plan:
    """
    :param data: Merged, and not empty.
    :param feature_map: φ.
    :param problem: The horizon and the discount.
    :param optimism: The bonuses of the second fit.
    :param last: The plan to carry on from. Without one, it takes all the sweeps that it needs.
    """
    n_levels = problem.horizon or 1
    design = Design(feature_map, data, n_levels)
    features = design.features

    # The last axis holds the estimate and the optimistic value. The extra row of values is that of END.
    values = np.zeros((len(data.states) + 1, 2))
    targets, residuals, leverages = np.zeros((3, len(data)))
    weights = np.zeros((2, n_levels, features.shape[1], data.n_actions))
    intercepts = np.zeros((2, n_levels))
    ridges: list[Ridge | None] = [None] * n_levels
    edges = data.levels.searchsorted(np.arange(n_levels + 1))
    floors, tops = np.outer([min(data.rewards.min(), 0), max(data.rewards.max(), 0)], problem.steps_to_go)
    for index in reversed(np.flatnonzero(np.diff(edges)).tolist()):
        bounds = floors[index], np.array([tops[index], optimism.ceilings[index]])
        level = _Level(data, features, slice(*edges[index : index + 2]), design.ridge, optimism, bounds)
        if problem.horizon:
            level.prepare(values, design.n_rbfs)
            level.back_up(values, problem.gamma)
        else:
            level.converge(values, problem.gamma, design.n_rbfs, last)
        weights[:, index] = level.weights.transpose(2, 0, 1)
        intercepts[:, index] = level.intercepts
        ridges[index] = level.ridge
        targets[level.rows] = level.targets
        residuals[level.rows] = level.targets - level.fitted_at_data()
        leverages[level.rows] = level.leverages

    squares = residuals**2 + data.reward_variances
    # Merging hides the extremes of a noisy reward. Without them, one unlucky sample could write off the best action.
    worst = np.max(np.abs(residuals) + REWARD_TAIL * np.sqrt(data.reward_variances))
    noise = Noise(np.sqrt(np.average(squares, weights=data.counts)), worst, np.ptp(targets))
    q = LinearQ(problem.actions, feature_map, design.spread(weights[0]), intercepts[0])
    return Plan(q, design.encode, weights, intercepts, ridges, optimism, noise, leverages, design.is_smooth)


class _Level:
    """The regression of one level: of all states, if there is no horizon."""

    def __init__(
        self,
        data: Transitions,
        features: Matrix,
        states: slice,
        regression: Callable[..., Ridge],
        optimism: Optimism,
        bounds: tuple[float, np.ndarray],
    ):
        self.data = data
        self.states = states
        self.bounds = bounds
        self.features = features if states.stop - states.start == features.shape[0] else features[states]
        self.rows = slice(*data.sources.searchsorted([states.start, states.stop]))
        self.shape = (states.stop - states.start, data.n_actions)
        self.pairs = (data.sources[self.rows] - states.start) * data.n_actions + data.actions[self.rows]
        self.ridge = regression(self.features, self._sum_per_pair(1.0))

        leverages = self.ridge.leverages(self.features)
        legal = data.legal[states].copy()
        self.leverages = leverages.ravel()[self.pairs]
        # Where the mask is not known, the actions that the data cover stand in for the legal ones.
        unknown = np.flatnonzero(~legal.any(axis=1))
        legal[unknown] = leverages[unknown] <= np.maximum(UNSEEN, leverages[unknown].min(axis=1, keepdims=True))
        self.offsets = np.where(legal[:, :, None], np.stack([np.zeros(self.shape), optimism.bonus(leverages)], 2), -np.inf)

    def prepare(self, values: np.ndarray, n_rbfs: int) -> None:
        """Fit the rewards. They are fitted apart from the next values, so that noise in one does not smooth the other."""
        rewards = self.data.rewards[self.rows]
        self.successors = self.data.successors[self.rows]
        self.lowest_reward = rewards.min() if len(rewards) else self.bounds[0]
        sums = self._sum_per_pair(rewards - self.lowest_reward)
        ridge = self._smoothed(rewards[None], self.data.reward_variances[self.rows], n_rbfs)
        self.reward_weights = ridge.solve(sums[:, :, None])
        self.value_ridge = self._smoothed(values[self.successors].T, 0.0, n_rbfs)

    def back_up(self, values: np.ndarray, gamma: float) -> None:
        """Regress on r + γV(s'), and write the new V of this level's states into ``values``."""
        following = gamma * values.take(self.successors, axis=0).T
        # Shrinking towards the lowest target keeps the greedy policy off actions that it knows nothing about.
        lowest = np.array([column.min() if len(column) else 0.0 for column in following])
        sums = np.stack([self._sum_per_pair(column) for column in following - lowest[:, None]], axis=2)
        self.weights = self.reward_weights + self.value_ridge.solve(sums)
        self.intercepts = self.lowest_reward + lowest
        self.targets = self.data.rewards[self.rows] + following[0]
        self.fitted = (self.features @ self.weights.reshape(len(self.weights), -1)).reshape(*self.shape, 2)
        values[self.states] = self._best(self.fitted, self.intercepts)

    def converge(self, values: np.ndarray, gamma: float, n_rbfs: int, last: Plan | None) -> None:
        """Back up until the values settle or the sweeps run out, starting from the last plan if there is one."""
        if last is None:
            self.prepare(values, 0)
            self._sweep(values, gamma, MAX_SWEEPS)
        else:
            old = last.encode(self.data.states)
            fitted = np.stack([old @ weights[0] for weights in last.weights], axis=2)
            values[self.states] = self._best(fitted, last.intercepts[:, 0])
        self.prepare(values, n_rbfs)
        cost = self.features.size * self.data.n_actions + 16 * len(self.pairs)
        self._sweep(values, gamma, np.clip(SWEEP_BUDGET // cost, MIN_SWEEPS, MAX_SWEEPS))

    def _sweep(self, values: np.ndarray, gamma: float, max_sweeps: int) -> None:
        for _ in range(max_sweeps):
            before = values.copy()
            self.back_up(values, gamma)
            if np.abs(values - before).max() <= 1e-6 * (np.abs(values[:, 0]).max() or np.abs(values).max()):
                break

    def fitted_at_data(self) -> np.ndarray:
        return self.intercepts[0] + self.fitted.reshape(-1, 2)[self.pairs, 0]

    def _smoothed(self, targets: np.ndarray, variances: np.ndarray | float, n_rbfs: int) -> Ridge:
        if not n_rbfs or not targets.size:
            return self.ridge
        targets = targets - targets.min(axis=1, keepdims=True)
        sums = np.stack([self._sum_per_pair(target) for target in targets], axis=2)
        return self.ridge.smoothed(
            sums, (targets**2 + variances) @ self.data.counts[self.rows], self.features.shape[1] - n_rbfs
        )

    def _best(self, fitted: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        return _best_values(fitted, self.offsets, intercepts, *self.bounds)

    def _sum_per_pair(self, per_step: np.ndarray | float) -> np.ndarray:
        sums = np.bincount(self.pairs, self.data.counts[self.rows] * per_step, self.shape[0] * self.shape[1])
        return sums.reshape(self.shape).astype(np.float64, copy=False)


@kernel
def _best_values(
    fitted: np.ndarray, offsets: np.ndarray, intercepts: np.ndarray, floor: float, tops: np.ndarray
) -> np.ndarray:
    values = np.empty((len(fitted), 2))
    for state in range(len(fitted)):
        for kind in range(2):
            best = -np.inf
            for action in range(fitted.shape[1]):
                best = max(best, fitted[state, action, kind] + offsets[state, action, kind])
            # No return lies outside the bounds, and holding to them keeps an extrapolating fit from diverging.
            values[state, kind] = min(max(best + intercepts[kind], floor), tops[kind])
    return values
