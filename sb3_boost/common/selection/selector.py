"""Shares the steps of one ``learn`` call between training and evaluating, and picks the policy that it leaves."""

import functools
import math
import warnings

import numpy as np

from sb3_boost.common.env.collector import Collector
from sb3_boost.common.policies import Decider
from sb3_boost.common.selection.checkpoints import MAX_CHECKPOINTS, Checkpoints
from sb3_boost.common.selection.evaluation import DEFAULT_HORIZON, MIN_EPISODES, Candidate, Estimate
from sb3_boost.common.selection.report import Selection
from sb3_boost.common.selection.stopping import Plateau, confirms

#: The share of ``learn(n)`` set aside for the final comparison, and the most that a short run gives up for it.
USUAL_SHARE = 0.1
LARGEST_SHARE = 0.2
#: Most episodes that one evaluation plays.
MAX_EPISODES = 400
#: Fewest steps between evaluations along the way.
SHORTEST_INTERVAL = 4096


class Selector:
    """
    Follows one ``learn`` call. Evaluations are greedy episodes from the env's own start, and count as steps.

    Where training episodes show how good each iterate is, they score the checkpoints for free and all evaluations wait
    for the end, so that early progress is the same for any budget. Otherwise evaluations run along the way.

    :param collector: Steps the env.
    :param end: The value of ``num_timesteps`` at which the budget is spent.
    :param open_ended: Whether the user gave no budget.
    :param n_episodes: Episodes per evaluation (the paper's P).
    :param interval: Iterations between evaluations; None to hold them only as needed, 0 to hold none at all.
    :param trusts_training: Whether training returns may score the checkpoints.
    :param baseline: The policy that the call began with, if it is to be compared too.
    :param baseline_wins_ties: Whether that stays unless another is shown to be better.
    :param initial: The policy that follows the user's rule, if there is one.
    :param rng: Draws the seed of the episodes, which are the same for every policy.
    """

    def __init__(
        self,
        collector: Collector,
        *,
        end: int,
        open_ended: bool,
        n_episodes: int,
        interval: int | None,
        trusts_training: bool,
        baseline: Decider | None,
        baseline_wins_ties: bool,
        initial: Decider | None,
        rng: np.random.Generator,
    ):
        self.collector = collector
        self.start = collector.model.num_timesteps
        self.end = end
        self.open_ended = open_ended
        self.n_episodes = n_episodes
        self.interval = interval
        self.baseline = None if baseline is None else Candidate(baseline, self.start)
        self.initial = initial
        self._rng = rng
        self.trusts_training = trusts_training
        self.baseline_wins_ties = baseline_wins_ties
        self._evaluates_along_the_way = open_ended or interval is not None or not trusts_training
        self._checkpoints = Checkpoints()
        self._plateau = Plateau(end - self.start)
        self._last_update = self.start
        self._last_evaluation = 0
        self._evaluation_cost = 0
        self._last_round_cost = 0

    @functools.cached_property
    def seed(self) -> int:
        """Drawn at the first evaluation, so that calls without one leave the generator alone."""
        return int(self._rng.integers(2**30))

    @property
    def elapsed(self) -> int:
        return self.collector.model.num_timesteps - self.start

    def training_end(self) -> int:
        """The value of ``num_timesteps`` at which training must give way to the final comparison."""
        budget = self.end - self.start
        shortest = self._shortest_comparison()
        largest = budget * LARGEST_SHARE * (2 if self.baseline_wins_ties else 1)
        if self.interval == 0 or not (self._checkpoints.candidates or self.baseline):
            return self.end
        if shortest > largest:
            # The user's policy alone may still be played, and compared with the training episodes.
            return self.end - int(LARGEST_SHARE * budget * self.baseline_wins_ties)
        ample = (MAX_CHECKPOINTS + 1) * math.ceil(MAX_EPISODES / self.collector.n_envs) * self._round_cost()
        limit = self.end - int(max(shortest, min(USUAL_SHARE * budget, ample)))
        # If the estimate has jumped, what is left may be of more use to training.
        return limit if budget - self.elapsed >= shortest / 2 else self.end

    def review(self, previous: Decider, new: Decider, iteration: int) -> str | None:
        """
        Take note of an iteration, and return the reason for an open-ended run to stop, if there is one.

        :param previous: The iterate that played its training episodes.
        :param new: The iterate that was fitted to them.
        :param iteration: Its number.
        """
        training_returns = [episode_return for episode_return, _ in self.collector.recent]
        if not self._evaluates_along_the_way and training_returns:
            self._checkpoints.offer(Candidate(previous, self._last_update), float(np.mean(training_returns)), self.elapsed)
        self._last_update = self.collector.model.num_timesteps
        if not self._evaluation_is_due(iteration):
            return None
        candidate = self._evaluate(new)
        if not candidate.returns:
            return None
        self._checkpoints.offer(candidate, candidate.mean, self.elapsed)
        self.collector.model.logger.record("train/trial_return", candidate.mean)
        self._last_evaluation = self.elapsed

        if confirms(candidate.returns, self._threshold()):
            return "reward_threshold"
        self._plateau.update(candidate.returns, training_returns, self.elapsed, iteration)
        is_stalled = self._plateau.is_reached(self.elapsed, iteration, self._threshold() is not None)
        return "no_progress" if self.open_ended and is_stalled else None

    def choose(self, last: Decider, plays: bool) -> tuple[Decider, Selection]:
        """
        Compare ``last`` with the checkpoints and the baseline, and return the one to keep.

        ``last`` stays unless another is better by more than the error of their difference. ``learn(n)`` must use up its
        budget, so it plays on even once the answer is clear.

        :param plays: If False, ``last`` stays without a further episode.
        """
        pool = [*filter(None, [self.baseline]), *self._checkpoints.candidates]
        final = next((candidate for candidate in pool if candidate.decider is last), None) or Candidate(
            last, self._last_update
        )
        if not plays:
            return last, Selection.of("last", final, [])
        contenders = [final, *(candidate for candidate in pool if candidate.decider is not last)]
        for candidate in contenders:
            if candidate.cut_at not in (None, self._horizon()):
                candidate.returns.clear()

        holder = self.baseline if self.baseline and self.baseline_wins_ties and self.interval != 0 else final
        allowance = max(int(LARGEST_SHARE * self.elapsed), 2 * self._shortest_comparison())
        end = min(self.end, self.start + self.elapsed + allowance) if self.open_ended else self.end
        while self.collector.model.num_timesteps < end and self.interval != 0:
            alive = [one for one in contenders if all(self._lead(other, one, 3) <= 0 for other in contenders)]
            # One at a time up to the least that counts, so that a short budget still compares two.
            nominee = min(alive or contenders, key=lambda one: (max(len(one.returns), MIN_EPISODES - 1), one is not holder))
            if self.open_ended and (len(alive) == 1 or len(nominee.returns) >= MAX_EPISODES):
                break
            self._play_round(nominee, end)

        if holder is not final and min(len(holder.returns), len(final.returns)) < MIN_EPISODES:
            if self._training_beats(holder):
                return last, Selection.of("last", final, [])
            warnings.warn(
                "Too few steps to show that learning beat the initial policy, so it stays. Learn for longer.", stacklevel=4
            )
        kept = self._winner(contenders, final)
        if holder is not final and self._lead(kept, holder, 1) <= 0:
            kept = self._winner(contenders, holder)

        kinds = dict.fromkeys(contenders, "checkpoint") | {final: "last"}
        if self.baseline is not None:
            kinds[self.baseline] = "initial_policy" if self.baseline.decider is self.initial else "baseline"
        # The user most wants to know what was gained since the call began, and else what the choice was worth.
        others = sorted((one for one in contenders if one is not kept), key=lambda one: one is not self.baseline)
        return kept.decider, Selection.of(kinds[kept], kept, [(kinds[one], one) for one in others])

    def _winner(self, contenders: list[Candidate], holder: Candidate) -> Candidate:
        """The holder, unless another is shown to be better."""
        challenger = max(contenders, key=lambda candidate: self._lead(candidate, holder, 1))
        return challenger if self._lead(challenger, holder, 1) > 0 else holder

    def _lead(self, one: Candidate, other: Candidate, n_errors: float) -> float:
        return one.lead_over(other, n_errors, self.collector.reward_bounds)

    def _training_beats(self, candidate: Candidate) -> bool:
        """Whether the latest training episodes, exploration and all, are better by three standard errors."""
        training_returns = [episode_return for episode_return, _ in self.collector.recent]
        if not self.trusts_training or min(len(training_returns), len(candidate.returns)) < MIN_EPISODES:
            return False
        training = Estimate.of(training_returns)
        greedy = Estimate.of(candidate.returns)
        return training.mean - greedy.mean > 3 * math.hypot(training.error, greedy.error)

    def _threshold(self) -> float | None:
        return self.collector.reward_threshold if self.open_ended else None

    def _evaluation_is_due(self, iteration: int) -> bool:
        if self.interval is not None:
            return self.interval > 0 and iteration % self.interval == 0
        pause = max(
            SHORTEST_INTERVAL, self._evaluation_cost * (2 if self.open_ended else 1 / USUAL_SHARE), 0.15 * self.elapsed
        )
        return self._evaluates_along_the_way and self.elapsed - self._last_evaluation >= pause

    def _evaluate(self, decider: Decider) -> Candidate:
        """Play ``n_episodes``; in an open-ended run, more while they are cheap or may confirm the threshold."""
        candidate = Candidate(decider, self._last_update)
        returns = candidate.returns
        began = self.elapsed
        while self.collector.model.num_timesteps < self.end:
            threshold = self._threshold()
            cheap = self.open_ended and self.elapsed - began < USUAL_SHARE * (began - self._last_evaluation)
            may_confirm = threshold is not None and bool(returns) and candidate.mean >= threshold
            more = len(returns) < MAX_EPISODES and (cheap or may_confirm) and not confirms(returns, threshold)
            if len(returns) >= self.n_episodes and not more:
                break
            self._play_round(candidate, self.end)
        self._evaluation_cost = self.elapsed - began
        self.collector.reset()
        return candidate

    def _play_round(self, candidate: Candidate, end: int) -> None:
        began = self.elapsed
        if candidate.play_round(self.collector, self._horizon(), self.seed, end):
            self._last_round_cost = self.elapsed - began

    def _longest_recent(self) -> int:
        return max((length for _, length in self.collector.recent), default=0)

    def _horizon(self) -> int:
        return max(self.collector.time_limit or DEFAULT_HORIZON, self._longest_recent())

    def _shortest_comparison(self) -> int:
        return 2 * math.ceil(MIN_EPISODES / self.collector.n_envs) * self._round_cost()

    def _round_cost(self) -> int:
        """A guess at the steps of one round. Greedy episodes may well outlast those of training."""
        length = self._longest_recent() or self._last_round_cost // self.collector.n_envs
        return self.collector.n_envs * min(self._horizon(), 2 * length or self._horizon())
