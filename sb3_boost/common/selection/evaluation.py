"""Evaluating a policy: its greedy episodes, and what their returns show."""

import math
from dataclasses import dataclass, field

import numpy as np

from sb3_boost.common.env.collector import Collector
from sb3_boost.common.policies import Decider

#: Fewest episodes that a mean return is trusted on.
MIN_EPISODES = 4
#: Where an evaluation episode is cut, in an env that states no time limit and has shown no longer episode.
DEFAULT_HORIZON = 1000

#: Features and masks.
States = tuple[np.ndarray, np.ndarray]


def mean_and_error(returns: list[float]) -> tuple[float, float]:
    """The mean and its standard error, which is infinite for a single return."""
    return float(np.mean(returns)), float(np.std(returns, ddof=1)) / math.sqrt(len(returns)) if len(returns) > 1 else math.inf


@dataclass(eq=False)
class Candidate:
    """
    :param decider: The policy's parameters.
    :param returns: Of its greedy episodes.
    :param cut_at: The horizon at which any of them was cut.
    """

    decider: Decider
    returns: list[float] = field(default_factory=list)
    cut_at: int | None = None

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    def lead_over(self, other: "Candidate", n_errors: float) -> float:
        """By how much its mean is higher, less ``n_errors`` standard errors of the difference."""
        if min(len(self.returns), len(other.returns)) < MIN_EPISODES:
            return -math.inf
        my_mean, my_error = mean_and_error(self.returns)
        their_mean, their_error = mean_and_error(other.returns)
        return my_mean - their_mean - n_errors * math.hypot(my_error, their_error)

    def play_round(
        self, collector: Collector, horizon: int, end: float = math.inf, visited: list[States] | None = None
    ) -> bool:
        """
        Play one episode in every sub-env. A round that the budget cuts short would favour short episodes, and is dropped.

        :param collector: Steps the env.
        :param horizon: Where an episode is cut.
        :param end: The value of ``num_timesteps`` at which the budget is spent.
        :param visited: Receives the states. The episodes are then samples, which the logs leave out.
        :return: Whether the round counts.
        """
        collector.reset(evaluating=True)
        returns = np.zeros(collector.n_envs)
        playing = np.ones(collector.n_envs, bool)
        cuts = None if visited is None else np.zeros(collector.n_envs, bool)
        for _ in range(horizon):
            if collector.model.num_timesteps >= end:
                return False
            if visited is not None:
                visited.append((collector.features[playing], collector.masks[playing]))
            done = collector.step(self.decider.greedy(collector.features, collector.masks, collector.episode_steps), cuts).done
            if done.any():
                returns[playing & done] = collector.last_returns[playing & done]
                playing &= ~done
                if not playing.any():
                    break
        else:
            returns[playing] = collector.episode_returns[playing]
            self.cut_at = horizon
        self.returns.extend(returns.tolist())
        return True
