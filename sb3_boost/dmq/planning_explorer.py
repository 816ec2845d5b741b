"""The default explorer: keep the data, and plan a way to whatever the oracle flags."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from sb3_boost.common.env.collector import Collector
from sb3_boost.common.fingerprints import fingerprints
from sb3_boost.common.settings import check_integer, check_real
from sb3_boost.dmq.confirmation import LONGEST_EPISODE, Confirmation
from sb3_boost.dmq.explorer import Explorer, Problem
from sb3_boost.dmq.joint_actions import draw_best
from sb3_boost.dmq.linear_q import LinearQ
from sb3_boost.dmq.optimism import UNSEEN, Noise, Optimism
from sb3_boost.dmq.planning import Plan, make_plan
from sb3_boost.dmq.transitions import Transitions
from sb3_boost.linear.feature_maps import FeatureMap, checked_array

#: A plan is followed for at least this many steps, and for this share of the stored transitions, which is what it cost.
#: With a horizon a plan is one sweep, and cheaper.
MIN_BATCH = 64
BATCH_SHARE = 0.1
ONE_SWEEP_SHARE = 0.03
#: Unless it meets something unseen, it is followed for this share of the steps so far. One that confirms goes stale sooner.
ROUTINE_SHARE = 0.15
CONFIRMING_SHARE = 0.05
#: Smooth features get a bonus everywhere if not one in this many steps has ended an episode or paid more than usual.
#: Where it is not needed, it leads to extreme states that blur the fit for good.
STEPS_PER_UNUSUAL_STEP = 4000
#: The oracle is quiet after no flag in this share of the steps so far, and in this many episodes or else this many steps.
QUIET_SHARE = 0.2
QUIET_EPISODES = 64
QUIET_STEPS = 10_000


class _Silence:
    """How long it is since something last happened."""

    def __init__(self) -> None:
        self.n_steps = 0
        self.n_episodes = 0

    def record(self, happened: bool, n_steps: int, n_episodes: int) -> None:
        self.n_steps = 0 if happened else self.n_steps + n_steps
        self.n_episodes = 0 if happened else self.n_episodes + n_episodes

    def is_long(self, n_steps_in_all: int) -> bool:
        is_enough = self.n_episodes >= QUIET_EPISODES or self.n_steps >= QUIET_STEPS
        return is_enough and self.n_steps >= QUIET_SHARE * n_steps_in_all


class PlanningExplorer(Explorer):
    """
    Follows the policy that is best if everything that the oracle flags turns out well. With nothing flagged, that is greedy.
    Once nothing is unseen, some batches retry every state and action whatever it pays.

    :param buffer_size: Most distinct transitions that are stored. Repeats of one cost nothing.
    :param precision: A noisy pair is flagged until the standard error of its value is this share of the range of values.
    :param n_steps: Steps per env between plans. By default they grow with the cost of a plan.
    """

    def __init__(self, buffer_size: int = 50_000, precision: float = 0.005, n_steps: int | None = None):
        self.buffer_size = check_integer("buffer_size", buffer_size, 1, 10_000_000)
        self.precision = check_real("precision", precision, 0, 1, "(]")
        self.n_steps = None if n_steps is None else check_integer("n_steps", n_steps, 1)
        self._plan: Plan | None = None
        # The plan that is followed in place of that one while confirming.
        self._confirming_plan: Plan | None = None
        self._confirmation = Confirmation()
        self._n_plans = 0
        self._n_steps_taken = 0
        self._since_flag = _Silence()
        self._since_unseen = _Silence()
        # The flagged pairs that were tried since the plan was made.
        self._tried: dict[int, Counter[int]] = {}
        self._last_sound: tuple[Transitions, Plan | None] | None = None

    @property
    def min_visits(self) -> int:  # type: ignore[override]
        return self._confirmation.min_visits

    def start(self, problem: Problem) -> None:
        super().start(problem)
        self.keep(Transitions(self.buffer_size, problem.n_columns, problem.actions.n))

    def keep(self, data: Transitions) -> None:
        """Go on from these merged transitions, in place of its own."""
        self.data = data
        self._plan = None
        self._confirming_plan = None
        self._last_sound = (data.snapshot(), None) if len(data) else None

    def collect(self, collector: Collector, rng: np.random.Generator) -> None:
        if self._plan is None and self._last_sound is not None:
            # The first plan measures the noise that sets the bonuses of the second.
            self.fit(rng)
            self.fit(rng)
        is_confirming = self._confirming_plan is not None
        shortest, longest = self._batch_sizes(collector.n_envs, is_confirming)
        plan = self._confirming_plan or self._plan
        threshold = plan.optimism.threshold if plan else 0
        taken = 0
        met_unseen = False
        n_episodes = 0
        n_flags_before = self.n_flags
        while collector.remaining > 0 and taken < (shortest if met_unseen else longest):
            actions, leverages = self._act(plan, collector, rng)
            step = self.problem.step(collector, actions, self.data)
            leverages = leverages[step.valid]
            n_flags = int(np.count_nonzero(leverages > threshold))
            n_ended = int(np.count_nonzero(step.done))
            is_unseen = bool(n_flags and leverages.max() > UNSEEN)
            self.n_oracle_calls += len(leverages)
            self.n_flags += n_flags
            self._n_steps_taken += collector.n_envs
            self._since_unseen.record(is_unseen, collector.n_envs, n_ended)
            if is_unseen or not is_confirming:
                self._since_flag.record(n_flags > 0, collector.n_envs, n_ended)
            taken += collector.n_envs
            n_episodes += n_ended
            met_unseen |= is_unseen
            if self.data.is_overfull:
                break
        if is_confirming and taken >= shortest:
            self._confirmation.record(taken, n_episodes, self.n_flags - n_flags_before, collector.n_envs)

    def _batch_sizes(self, n_envs: int, is_confirming: bool) -> tuple[float, float]:
        """Fewest and most steps before the next plan."""
        if self.n_steps is not None:
            return self.n_steps * n_envs, self.n_steps * n_envs
        share = BATCH_SHARE if self.problem.horizon is None else ONE_SWEEP_SHARE
        n_plans = 1 + is_confirming
        shortest = max(MIN_BATCH, n_plans * share * len(self.data), n_envs * (self.problem.horizon or 1))
        if self._plan is None:
            shortest = max(shortest, self.problem.choose_features.first_batch)
        if is_confirming:
            # Long enough to get anywhere, so that a batch without flags means something.
            shortest = max(shortest, n_envs * LONGEST_EPISODE)
        longest_share = CONFIRMING_SHARE if is_confirming else ROUTINE_SHARE
        return shortest, max(shortest, min(longest_share * self._n_steps_taken, self.buffer_size))

    def fit(self, rng: np.random.Generator) -> LinearQ | None:
        data = self.data
        data.merge()
        if not len(data):
            return None
        problem = self.problem
        feature_map = problem.choose_features(data, rng)
        optimism = Optimism.for_reward(data, self._plan.noise if self._plan else Noise(), self.precision, problem.steps_to_go)
        lacks_feedback = data.n_unusual_steps() < data.counts.sum() // STEPS_PER_UNUSUAL_STEP
        if lacks_feedback and self._plan is not None and self._plan.is_smooth:
            optimism = optimism.everywhere()
        plan = make_plan(data, feature_map, problem, optimism, self._plan)
        is_quiet = self._since_flag.is_long(self._n_steps_taken - self._confirmation.n_steps)
        self._confirming_plan = self._plan_to_confirm(plan, feature_map, is_quiet)
        # What the other data predict best is what is forgotten first, so rare states outlast common ones.
        data.shrink(plan.leverages + 1e-12, rng)
        self._plan = plan
        self._n_plans += 1
        self._tried = {}
        self.finished = is_quiet and self._confirmation.is_done
        self._last_sound = data.snapshot(), plan
        return plan.q

    def _plan_to_confirm(self, plan: Plan, feature_map: FeatureMap, is_quiet: bool) -> Plan | None:
        # With smooth features something is always half seen, and exploring for reward is never over.
        has_seen_all = is_quiet or (not plan.is_smooth and self._since_unseen.is_long(self._n_steps_taken))
        if not (has_seen_all and self._confirmation.is_due(self._n_steps_taken, is_quiet)):
            return None
        optimism = Optimism.for_visits(self._confirmation.target, self.problem.steps_to_go)
        # Smooth features come with many states, on which planning from nothing takes seconds.
        last = (self._confirming_plan or plan.blank()) if plan.is_smooth else None
        return make_plan(self.data.without_rewards(), feature_map, self.problem, optimism, last)

    def recover(self) -> bool:
        if self._last_sound is None:
            return False
        data, self._plan = self._last_sound
        self.data = data.snapshot()
        self._confirming_plan = None
        self._tried = {}
        return True

    def policy_set_sizes(self) -> list[int]:
        return [self._n_plans]

    def to_arrays(self) -> dict[str, np.ndarray]:
        if self._last_sound is None:
            return {}
        progress = np.array([self._n_steps_taken, *self._confirmation.to_array()], np.int64)
        return {
            **self._last_sound[0].to_arrays(),
            "progress": progress,
            "n_levels": np.array(self.problem.horizon or 1, np.int64),
            "needs_rbfs": np.array(self.problem.choose_features.needs_rbfs),
        }

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        if "progress" in arrays and self.data.load_arrays(arrays, self.problem.horizon or 1, self.problem.n_categories):
            progress = np.maximum(checked_array(arrays, "progress", np.int64, 3), 0).tolist()
            self._n_steps_taken, self._confirmation.min_visits, self._confirmation.n_steps = progress
            self.problem.choose_features.needs_rbfs = (
                "needs_rbfs" in arrays and checked_array(arrays, "needs_rbfs", bool).item()
            )
            self.keep(self.data)

    def _act(self, plan: Plan | None, collector: Collector, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each sub-env's action, and its leverage."""
        legal = self.problem.actions.legal(collector.masks)
        if plan is None:
            return draw_best(np.zeros(legal.shape), legal, rng), np.full(len(legal), np.inf)
        levels = self.problem.levels(collector)
        optimism = plan.optimism
        fitted, leverages = plan.look_up(collector.features, levels)
        ceilings = optimism.ceilings[levels, None]
        rows = np.arange(len(legal))
        actions = draw_best(np.minimum(fitted + optimism.bonus(leverages), ceilings), legal, rng)

        flagged = np.flatnonzero(leverages[rows, actions] > (optimism.threshold if plan is self._plan else UNSEEN))
        keys = fingerprints(collector.features[flagged], legal[flagged], levels[flagged])
        for row, key in zip(flagged.tolist(), keys.tolist(), strict=True):
            tried = self._tried.setdefault(key, Counter())
            if tried[actions[row]]:
                # Sherman-Morrison: what is left of the leverage after those tries. It sends the others elsewhere.
                left = leverages[row, None]
                counts = np.bincount(list(tried), list(tried.values()), legal.shape[1])
                optimistic = np.minimum(fitted[row] + optimism.bonus(left / (1 + counts * left)), ceilings[row])
                actions[row] = draw_best(optimistic, legal[row, None], rng)[0]
            tried[actions[row]] += 1
        return actions, leverages[rows, actions]
