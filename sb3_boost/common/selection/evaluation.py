"""Evaluating a policy: its greedy episodes, and what their returns show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sb3_boost.common.env.collector import Collector

#: Fewest episodes that a mean return is trusted on.
MIN_EPISODES = 4
#: Where an evaluation episode is cut, in an env that states no time limit and has shown no longer episode.
DEFAULT_HORIZON = 1000
#: Episodes that say what a typical one is.
_TYPICAL_SAMPLE = 32

#: Features, masks, and the steps that each episode has taken.
States = tuple[np.ndarray, np.ndarray, np.ndarray]


class Estimate(NamedTuple):
    """
    :param mean: Of a sample.
    :param error: Its standard error, which is infinite for a single value.
    :param n: The size of the sample.
    """

    mean: float
    error: float
    n: int

    @classmethod
    def of(cls, values: Sequence[float] | np.ndarray) -> Estimate:
        error = float(np.std(values, ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.inf
        return cls(float(np.mean(values)), error, len(values))

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% confidence interval."""
        from scipy.special import stdtrit

        margin = float(stdtrit(max(self.n - 1, 1), 0.975)) * self.error
        return self.mean - margin, self.mean + margin


@dataclass(eq=False)
class Candidate:
    """
    A policy and its returns. Candidates that play from the same seed meet the same episodes, as common random numbers.

    :param decider: Anything with a decider's ``greedy``.
    :param n_steps: The steps of training behind it, where that is of interest.
    :param returns: Of its greedy episodes, in the order of their seeds.
    :param cut_at: The horizon at which any of them was cut.
    :param reward_bounds: The lowest and the highest reward of each.
    """

    decider: Any
    n_steps: int = 0
    returns: list[float] = field(default_factory=list)
    cut_at: int | None = None
    reward_bounds: list[tuple[float, float]] = field(default_factory=list)

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    def difference(self, other: Candidate) -> Estimate:
        """Its return less the other's, on the episodes that both have played."""
        n_shared = min(len(self.returns), len(other.returns))
        return Estimate.of(np.subtract(self.returns[:n_shared], other.returns[:n_shared]))

    def lead_over(self, other: Candidate, n_errors: float, reward_bounds: tuple[float, float]) -> float:
        """
        That difference, less ``n_errors`` times its error.

        A standard error misses a loss or a prize that is too rare to have shown. So, as in Bernstein's bound, the rewards
        beyond those of a typical episode count as if they came once in the n episodes.

        :param reward_bounds: The lowest and the highest reward that the env is known to pay.
        """
        if min(len(self.returns), len(other.returns)) < MIN_EPISODES:
            return -math.inf
        difference = self.difference(other)
        lowest, highest = reward_bounds
        typical_lowest, typical_highest = np.median(self.reward_bounds[:_TYPICAL_SAMPLE], axis=0)
        rare = max(typical_lowest - lowest, 0) + max(highest - typical_highest, 0)
        return difference.mean - n_errors * (difference.error + rare / difference.n)

    def play_round(
        self, collector: Collector, horizon: int, seed: int, end: float = math.inf, visited: list[States] | None = None
    ) -> bool:
        """
        Play one episode in every sub-env. A round that the budget cuts short would favour short episodes, and is dropped.

        :param collector: Steps the env.
        :param horizon: Where an episode is cut.
        :param seed: That of its first episode. The others count on from it.
        :param end: The value of ``num_timesteps`` at which the budget is spent.
        :param visited: Receives the states. The episodes are then samples, which the logs leave out.
        :return: Whether the round counts.
        """
        collector.reset(evaluating=True, seed=seed + len(self.returns))
        returns = np.zeros(collector.n_envs)
        playing = np.ones(collector.n_envs, bool)
        cuts = None if visited is None else np.zeros(collector.n_envs, bool)
        rewards = []
        for _ in range(horizon):
            if collector.model.num_timesteps >= end:
                return False
            if visited is not None:
                visited.append((collector.features[playing], collector.masks[playing], collector.episode_steps[playing]))
            step = collector.step(self.decider.greedy(collector.features, collector.masks, collector.episode_steps), cuts)
            rewards.append(np.where(playing, step.rewards, np.nan))
            done = step.done
            if done.any():
                returns[playing & done] = collector.last_returns[playing & done]
                playing &= ~done
                if not playing.any():
                    break
        else:
            returns[playing] = collector.episode_returns[playing]
            self.cut_at = horizon
        self.returns.extend(returns.tolist())
        self.reward_bounds.extend(zip(np.nanmin(rewards, axis=0), np.nanmax(rewards, axis=0), strict=True))
        return True
