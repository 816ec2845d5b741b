"""Least-squares value iteration on stored transitions, once as they are and once in hope of what the oracle flags."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sb3_boost._jit import kernel
from sb3_boost.dmq.explorer import Problem
from sb3_boost.dmq.features import needs_sketch
from sb3_boost.dmq.linear_q import LinearQ
from sb3_boost.dmq.transitions import Transitions
from sb3_boost.linear.feature_maps import Basis, FeatureMap
from sb3_boost.linear.matrices import Matrix, mean_square_norm, weighted_sums
from sb3_boost.linear.ridge import Ridge, make_ridge
from sb3_boost.linear.sketched_ridge import SketchedRidge

#: A difference above this says that a pair is not backed by even one sample.
UNSEEN = 1.5
#: Unless the env looks deterministic, a pair is flagged until it is backed by this many samples, at the least.
MIN_SAMPLES = 16
#: How many standard deviations from its mean a reward is taken to reach.
REWARD_TAIL = 4
#: The ridge penalty, relative to |φ|², with bumps that overlap, whose fits would extrapolate wildly, and without.
SMOOTH_PENALTY, PENALTY = 0.04, 1e-8
#: Fewest and most sweeps of one discounted plan, and the multiplications that decide between them.
MIN_SWEEPS, MAX_SWEEPS, SWEEP_BUDGET = 30, 300, 2**23


class Noise(NamedTuple):
    """
    How the targets of the last plan lay about their fit.

    :param deviation: The root mean square of the residuals.
    :param worst: The largest of them.
    :param span: The range of the targets themselves.
    """

    deviation: float = 0.0
    worst: float = 0.0
    span: float = 0.0


@dataclass(frozen=True)
class Optimism:
    """
    Turns the oracle's differences u = φᵀΣ⁻¹φ into hopeful values.

    :param threshold: A pair is flagged if u is above it.
    :param deviation: With ``worst``, the bonus of a flagged pair is deviation · √u + worst · u, as in Bernstein's bound.
    :param worst: See ``deviation``.
    :param ceilings: Per level, the value of a pair that nothing is known about.
    """

    threshold: float
    deviation: float
    worst: float
    ceilings: np.ndarray

    def bonus(self, differences: np.ndarray) -> np.ndarray:
        return np.where(differences > self.threshold, self.deviation * np.sqrt(differences) + self.worst * differences, 0)


@dataclass(frozen=True, eq=False)
class Plan:
    """
    :param q: The estimate of Q*.
    :param hopeful: The fit to targets that count the bonuses of all later steps.
    :param ridges: Per level, the covariances; None where there are no data.
    :param optimism: What the bonuses were.
    :param noise: Sets the next plan's bonuses.
    :param novelty: The oracle's difference for the pair of each stored transition.
    """

    q: LinearQ
    hopeful: LinearQ
    ridges: list[Ridge | None]
    optimism: Optimism
    noise: Noise
    novelty: np.ndarray

    def look_up(self, states: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The hopeful fit and the oracle's difference, for each state and action."""
        features = self.q.feature_map(states)
        fitted = weighted_sums(features, self.hopeful.weights, levels) + self.hopeful.intercepts[levels, None]
        differences = np.full(fitted.shape, 1 / PENALTY)
        for level in set(levels.tolist()):
            if (ridge := self.ridges[level]) is not None:
                rows = levels == level
                differences[rows] = ridge.differences(features if rows.all() else features[rows])
        return fitted, differences


def make_plan(data: Transitions, feature_map: FeatureMap, problem: Problem, precision: float, last: Plan | None) -> Plan:
    """
    :param data: Merged, and not empty.
    :param feature_map: φ.
    :param problem: The horizon and the discount.
    :param precision: The standard error, as a share of the range of values, at which a noisy pair is known.
    :param last: The plan to carry on from.
    """
    n_levels, gamma = problem.horizon or 1, problem.gamma
    # The discounted number of steps that remain at each level.
    to_go = np.cumsum(gamma ** np.arange(n_levels))[::-1] if problem.horizon else np.array([1 / (1 - gamma)])
    optimism = _optimism(data, last.noise if last else Noise(), precision, to_go)
    features = feature_map(data.states)
    n_bumps = len(feature_map.bump_centers) if isinstance(feature_map, Basis) else 0
    overlap = n_bumps and features[:, -n_bumps:].sum() > 2 * len(data.states)
    sketched = isinstance(feature_map, Basis) and needs_sketch(feature_map, data)
    penalty = (SMOOTH_PENALTY if overlap or sketched else PENALTY) * mean_square_norm(features)
    regression = partial(SketchedRidge if sketched else make_ridge, penalty=penalty, n_alike=n_levels)

    # The last axis holds the estimate and the hope. The extra row of values is that of END.
    values, (targets, residuals, novelty) = np.zeros((len(data.states) + 1, 2)), np.zeros((3, len(data)))
    weights, intercepts = np.zeros((2, n_levels, feature_map.n_features, data.n_actions)), np.zeros((2, n_levels))
    ridges: list[Ridge | None] = [None] * n_levels
    edges = data.levels.searchsorted(np.arange(n_levels + 1))
    for index in reversed(np.flatnonzero(np.diff(edges)).tolist()):
        floor, top = min(data.rewards.min(), 0) * to_go[index], max(data.rewards.max(), 0) * to_go[index]
        bounds = floor, np.array([top, optimism.ceilings[index]])
        level = _Level(data, features, slice(*edges[index : index + 2]), regression, optimism, bounds)
        if last is not None and not problem.horizon:
            level.resume(values, last)
        level.prepare(values, n_bumps)
        if problem.horizon:
            level.back_up(values, gamma)
        else:
            level.converge(values, gamma)
        weights[:, index], intercepts[:, index], ridges[index] = (
            level.weights.transpose(2, 0, 1),
            level.intercepts,
            level.ridge,
        )
        targets[level.rows], residuals[level.rows] = level.targets, level.targets - level.fitted_at_data()
        novelty[level.rows] = level.novelty

    squares = residuals**2 + data.reward_variances
    # Merging hides the extremes of a noisy reward. Without them, one unlucky sample could write off the best action.
    worst = np.max(np.abs(residuals) + REWARD_TAIL * np.sqrt(data.reward_variances))
    noise = Noise(np.sqrt(np.average(squares, weights=data.counts)), worst, np.ptp(targets))
    q, hopeful = (LinearQ(problem.actions, feature_map, *pair) for pair in zip(weights, intercepts, strict=True))
    return Plan(q, hopeful, ridges, optimism, noise, novelty)


def _optimism(data: Transitions, noise: Noise, precision: float, to_go: np.ndarray) -> Optimism:
    unit = np.abs(data.rewards).max() or 1.0
    threshold = UNSEEN
    if not data.look_deterministic():
        needed = (noise.deviation / (precision * noise.span)) ** 2 if noise.span > 1e-6 * unit else 0
        threshold = 1 / max(MIN_SAMPLES, needed)
    # The unknown must outweigh the best known return even at the end of the costliest path, and more so the sooner it comes.
    ceilings = 2 * unit * (to_go + to_go[0] * (len(to_go) > 1))
    return Optimism(threshold, noise.deviation, max(noise.worst, unit), ceilings)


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
        self.data, self.states, self.bounds = data, states, bounds
        self.features = features if states.stop - states.start == features.shape[0] else features[states]
        self.rows = slice(*data.sources.searchsorted([states.start, states.stop]))
        self.shape = (states.stop - states.start, data.n_actions)
        self.pairs = (data.sources[self.rows] - states.start) * data.n_actions + data.actions[self.rows]
        self.ridge = regression(self.features, self._sum_per_pair(1.0))

        differences, legal = self.ridge.differences(self.features), data.legal[states].copy()
        self.novelty = differences.ravel()[self.pairs]
        # Where the mask is not known, the actions that the data vouch for stand in for the legal ones.
        unknown = np.flatnonzero(~legal.any(axis=1))
        legal[unknown] = differences[unknown] <= np.maximum(UNSEEN, differences[unknown].min(axis=1, keepdims=True))
        self.offsets = np.where(legal[:, :, None], np.stack([np.zeros(self.shape), optimism.bonus(differences)], 2), -np.inf)

    def resume(self, values: np.ndarray, last: Plan) -> None:
        """Start from the values of the last plan."""
        old = last.q.feature_map(self.data.states)
        fitted = np.stack([old @ one.weights[0] + one.intercepts[0] for one in (last.q, last.hopeful)], axis=2)
        values[self.states] = self._best(fitted, np.zeros(2))

    def prepare(self, values: np.ndarray, n_bumps: int) -> None:
        """Fit the rewards. They are fitted apart from the next values, so that noise in one does not blur the other."""
        rewards, self.successors = self.data.rewards[self.rows], self.data.successors[self.rows]
        self.lowest_reward = rewards.min() if len(rewards) else self.bounds[0]
        sums = self._sum_per_pair(rewards - self.lowest_reward)
        ridge = self._smoothed(rewards[None], self.data.reward_variances[self.rows], n_bumps)
        self.reward_weights = ridge.solve(sums[:, :, None])
        self.value_ridge = self._smoothed(values[self.successors].T, 0.0, n_bumps)

    def back_up(self, values: np.ndarray, gamma: float) -> None:
        """Regress on r + γV(s'), and write the new V of this level's states into ``values``."""
        following = gamma * values.take(self.successors, axis=0).T
        # Shrinking towards the lowest target keeps the greedy policy off actions that it knows nothing about.
        lowest = np.array([column.min() if len(column) else 0.0 for column in following])
        sums = np.stack([self._sum_per_pair(column) for column in following - lowest[:, None]], axis=2)
        self.weights, self.intercepts = self.reward_weights + self.value_ridge.solve(sums), self.lowest_reward + lowest
        self.targets = self.data.rewards[self.rows] + following[0]
        self.fitted = (self.features @ self.weights.reshape(len(self.weights), -1)).reshape(*self.shape, 2)
        values[self.states] = self._best(self.fitted, self.intercepts)

    def converge(self, values: np.ndarray, gamma: float) -> None:
        """Back up until the values settle or the sweeps run out. The next plan carries on from there."""
        cost = self.features.size * self.data.n_actions + 16 * len(self.pairs)
        for _ in range(np.clip(SWEEP_BUDGET // cost, MIN_SWEEPS, MAX_SWEEPS)):
            before = values.copy()
            self.back_up(values, gamma)
            if np.abs(values - before).max() <= 1e-6 * np.abs(values[:, 0]).max():
                break

    def fitted_at_data(self) -> np.ndarray:
        return self.intercepts[0] + self.fitted.reshape(-1, 2)[self.pairs, 0]

    def _smoothed(self, targets: np.ndarray, variances: np.ndarray | float, n_bumps: int) -> Ridge:
        if not n_bumps or not targets.size:
            return self.ridge
        targets = targets - targets.min(axis=1, keepdims=True)
        sums = np.stack([self._sum_per_pair(target) for target in targets], axis=2)
        return self.ridge.smoothed(
            sums, (targets**2 + variances) @ self.data.counts[self.rows], self.features.shape[1] - n_bumps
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
