"""Which iterate ``learn`` leaves (the boosting paper's Algorithm 1, lines 7-8), and when ``learn()`` may stop."""

import math
import warnings

import numpy as np

from sb3_boost.common.candidates import DEFAULT_HORIZON, MIN_EPISODES, Candidate, mean_and_error
from sb3_boost.common.collector import Collector
from sb3_boost.common.policies import Decider

#: Earlier iterates kept for the final comparison.
MAX_RIVALS = 3
#: An era lasts until the steps so far have grown by this factor.
ERA_GROWTH = 1.15
#: The share of ``learn(n)`` set aside for that comparison, and the most that a short run gives up for it.
USUAL_SHARE, LARGEST_SHARE = 0.1, 0.2
#: Most episodes that one trial plays.
MAX_EPISODES = 400
#: Fewest episodes that confirm a reward threshold.
CONFIRMING_EPISODES = 48
#: ``learn()`` makes its first trial after this many steps, and gives up after this many without progress, at the least.
FIRST_TRIAL, PATIENCE = 4096, 100_000


class Progress:
    """Notices when a noisy series of returns rises clearly above its record."""

    def __init__(self) -> None:
        self.first = self.record = math.nan

    def rose(self, returns: list[float]) -> bool:
        if len(returns) < MIN_EPISODES:
            return False
        mean, error = mean_and_error(returns)
        if math.isnan(self.first):
            self.first = self.record = mean
        if mean - 2 * error <= self.record + 0.01 * (self.record - self.first):
            return False
        self.record = mean
        return True


class Selector:
    """
    Follows one ``learn`` call. Trials are greedy episodes from the env's own start, and count as steps.

    Where training episodes show how good each iterate is, they nominate the rivals for free and all trials wait
    for the end, so that early progress is the same for any budget. Otherwise trials run along the way.

    :param collector: Steps the env.
    :param n_episodes: Episodes per trial (the paper's P).
    :param end: The value of ``num_timesteps`` at which the budget is spent.
    :param open_ended: Whether the user gave no budget.
    :param trial_interval: Iterations between trials; None to hold them only as needed, 0 to hold none at all.
    :param threshold: A return that, once confirmed, ends an open-ended run.
    """

    def __init__(
        self,
        collector: Collector,
        n_episodes: int,
        end: int,
        open_ended: bool,
        trial_interval: int | None,
        threshold: float | None,
    ):
        self.collector, self.n_episodes, self.end = collector, n_episodes, end
        self.open_ended, self.trial_interval = open_ended, trial_interval
        self.threshold = threshold if open_ended else None
        self.start = collector.model.num_timesteps
        self.rivals: list[Candidate] = []
        #: The policy that the call began with, if that is worth defending, and whether it wins ties.
        self.incumbent: Candidate | None = None
        self.incumbent_wins_ties = False
        #: Whether training returns may nominate rivals.
        self.trusts_training = True
        self._last_review = self._last_progress = self._iteration_at_progress = self._trial_cost = self._last_round_cost = 0
        self._trial_progress, self._training_progress = Progress(), Progress()

    @property
    def elapsed(self) -> int:
        return self.collector.model.num_timesteps - self.start

    def training_limit(self) -> int:
        """The value of ``num_timesteps`` at which training must give way to the final comparison."""
        budget = self.end - self.start
        shortest = self._shortest_comparison()
        largest = budget * LARGEST_SHARE * (2 if self.incumbent_wins_ties else 1)
        if self.trial_interval == 0 or shortest > largest or not (self.rivals or self.incumbent):
            return self.end
        ample = (MAX_RIVALS + 1) * math.ceil(MAX_EPISODES / self.collector.n_envs) * self._round_cost()
        share = LARGEST_SHARE if self.incumbent_wins_ties else USUAL_SHARE
        limit = self.end - int(max(shortest, min(share * budget, ample)))
        # If the estimate has jumped, what is left may be of more use to training.
        return limit if self.end - self.collector.model.num_timesteps >= shortest / 2 else self.end

    def review(self, previous: Decider, new: Decider, iteration: int) -> str | None:
        """
        Take note of an iteration, and return the reason for an open-ended run to stop, if there is one.

        :param previous: The iterate that played its training episodes.
        :param new: The iterate that was fitted to them.
        :param iteration: Its number.
        """
        since = self.elapsed - self._last_review
        training_returns = [episode_return for episode_return, _ in self.collector.recent]
        if not self._trials_along_the_way() and training_returns:
            self._nominate(Candidate(previous), float(np.mean(training_returns)))
        if not self._trial_is_due(iteration, since):
            return None
        candidate = Candidate(new)
        self._trial(candidate, since)
        if not candidate.returns:
            return None
        self._nominate(candidate, candidate.mean)
        self.collector.model.logger.record("train/trial_return", candidate.mean)
        self._last_review = self.elapsed

        if self._confirms(candidate):
            return "reward_threshold"
        if self._trial_progress.rose(candidate.returns) | self._training_progress.rose(training_returns):
            self._last_progress, self._iteration_at_progress = self.elapsed, iteration
        # A threshold says that there is more to be had, so a plateau below it is endured for longer.
        patience = PATIENCE if self.threshold is None else (self.end - self.start) / 4
        stalled = self.elapsed - self._last_progress >= max(patience, self._last_progress)
        return "no_progress" if self.open_ended and stalled and iteration >= self._iteration_at_progress + 10 else None

    def choose(self, last: Decider, spend_all: bool) -> Decider:
        """
        Compare ``last`` with its rivals and return the iterate to keep.

        :param last: It stays unless another is better by more than a standard error.
        :param spend_all: Use up the budget, as ``learn(n)`` must, even once the answer is clear.
        """
        pool = [*filter(None, [self.incumbent]), *self.rivals]
        final = next((candidate for candidate in pool if candidate.decider is last), None) or Candidate(last)
        contenders = [final, *(candidate for candidate in pool if candidate.decider is not last)]
        for candidate in contenders:
            if candidate.cut_at not in (None, self._horizon()):
                candidate.returns.clear()

        allowance = max(int(LARGEST_SHARE * self.elapsed), 2 * self._shortest_comparison())
        self.collector.limit = self.end if spend_all else min(self.end, self.start + self.elapsed + allowance)
        while self.collector.remaining > 0 and self.trial_interval != 0:
            alive = [one for one in contenders if all(other.lead_over(one, 3) <= 0 for other in contenders)]
            # One at a time up to the least that counts, so that a short budget still compares two.
            nominee = min(alive, key=lambda one: max(len(one.returns), MIN_EPISODES - 1))
            if not spend_all and (len(alive) == 1 or len(nominee.returns) >= MAX_EPISODES):
                break
            self._play_round(nominee)

        holder = self.incumbent if self.incumbent and self.incumbent_wins_ties and self.trial_interval != 0 else final
        if holder is not final and len(holder.returns) < MIN_EPISODES:
            warnings.warn(
                "Too few steps to show that learning beat the initial policy, so it stays. Learn for longer.", stacklevel=4
            )
        challenger = max(contenders, key=lambda candidate: candidate.lead_over(holder, 1))
        return challenger.decider if challenger.lead_over(holder, 1) > 0 else holder.decider

    def _nominate(self, candidate: Candidate, promise: float) -> None:
        """Keep the most promising iterates, the later of equals. Neighbours share their faults, so an era has one place."""
        candidate.promise, candidate.era = promise, int(math.log(self.elapsed, ERA_GROWTH))
        best_of_era: dict[int, Candidate] = {}
        for rival in sorted([candidate, *self.rivals], key=lambda rival: -rival.promise):
            best_of_era.setdefault(rival.era, rival)
        self.rivals = list(best_of_era.values())[:MAX_RIVALS]

    def _trials_along_the_way(self) -> bool:
        return self.open_ended or self.trial_interval is not None or not self.trusts_training

    def _trial_is_due(self, iteration: int, since: int) -> bool:
        if self.trial_interval is not None:
            return self.trial_interval > 0 and iteration % self.trial_interval == 0
        pause = self._trial_cost * (2 if self.open_ended else 1 / USUAL_SHARE)
        return self._trials_along_the_way() and since >= max(FIRST_TRIAL, pause, 0.15 * self.elapsed)

    def _trial(self, candidate: Candidate, since: int) -> None:
        began, returns = self.elapsed, candidate.returns
        self.collector.limit = self.end
        while self.collector.remaining > 0:
            cheap = self.open_ended and self.elapsed - began < USUAL_SHARE * since
            may_confirm = self.threshold is not None and bool(returns) and candidate.mean >= self.threshold
            more = len(returns) < MAX_EPISODES and (cheap or may_confirm) and not self._confirms(candidate)
            if len(returns) >= self.n_episodes and not more:
                break
            self._play_round(candidate)
        self._trial_cost = self.elapsed - began
        self.collector.reset()

    def _confirms(self, candidate: Candidate) -> bool:
        if self.threshold is None or len(candidate.returns) < CONFIRMING_EPISODES:
            return False
        mean, error = mean_and_error(candidate.returns)
        return mean - 3 * error >= self.threshold

    def _play_round(self, candidate: Candidate) -> None:
        began = self.elapsed
        if candidate.play_round(self.collector, self._horizon()):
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
