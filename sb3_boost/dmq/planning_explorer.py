"""The default explorer: keep the data, and plan a way to whatever the oracle flags."""

from collections import Counter

import numpy as np

from sb3_boost.common.env.collector import Collector
from sb3_boost.common.fingerprints import fingerprints
from sb3_boost.common.settings import check_integer, check_real
from sb3_boost.dmq.explorer import Explorer, Problem
from sb3_boost.dmq.joint_actions import draw_best
from sb3_boost.dmq.linear_q import LinearQ
from sb3_boost.dmq.planning import UNSEEN, Plan, make_plan
from sb3_boost.dmq.transitions import Transitions

#: A plan is followed for at least this many steps, and for this share of the stored transitions, which is what it cost.
#: With a horizon a plan is one sweep, and cheaper.
MIN_BATCH, BATCH_SHARE, ONE_SWEEP_SHARE = 64, 0.1, 0.03
#: Unless it meets something unseen, it is followed for this share of the steps so far.
CALM_SHARE = 0.15
#: Exploring is over after no flag in this share of the steps so far, and in this many episodes or else this many steps.
QUIET_SHARE, QUIET_EPISODES, QUIET_STEPS = 0.2, 64, 10_000


class PlanningExplorer(Explorer):
    """
    Follows the policy that is best if everything that the oracle flags turns out well. With nothing flagged, that is greedy.

    :param buffer_size: Most distinct transitions that are stored. Repeats of one cost nothing.
    :param precision: A noisy pair is flagged until the standard error of its value is this share of the range of values.
    :param n_steps: Steps per env between plans. By default they grow with the cost of a plan.
    """

    def __init__(self, buffer_size: int = 50_000, precision: float = 0.005, n_steps: int | None = None):
        self.buffer_size = check_integer("buffer_size", buffer_size, 1, 10_000_000)
        self.precision = check_real("precision", precision, 0, 1, "(]")
        self.n_steps = None if n_steps is None else check_integer("n_steps", n_steps, 1)
        self._plan: Plan | None = None
        self._n_plans = self._n_steps_taken = self._quiet_steps = self._quiet_episodes = 0
        # The flagged pairs that were tried since the plan was made.
        self._tried: dict[int, Counter[int]] = {}
        self._last_sound: tuple[Transitions, Plan] | None = None

    def start(self, problem: Problem) -> None:
        super().start(problem)
        self.data = Transitions(self.buffer_size, problem.n_columns, problem.actions.n)

    def collect(self, collector: Collector, rng: np.random.Generator) -> None:
        share = BATCH_SHARE if self.problem.horizon is None else ONE_SWEEP_SHARE
        shortest = max(MIN_BATCH, share * len(self.data), collector.n_envs * (self.problem.horizon or 1))
        if self._plan is None:
            shortest = max(shortest, self.problem.choose_features.first_batch)
        longest = max(shortest, min(CALM_SHARE * self._n_steps_taken, self.buffer_size))
        if self.n_steps is not None:
            shortest = longest = self.n_steps * collector.n_envs
        taken, met_unseen = 0, False
        while collector.remaining > 0 and taken < (shortest if met_unseen else longest):
            actions, differences = self._act(collector, rng)
            step = self.problem.step(collector, actions, self.data)
            self._note(differences[step.valid], collector.n_envs, int(step.done.sum()))
            taken, met_unseen = taken + collector.n_envs, met_unseen or bool(np.any(differences > UNSEEN))
            if self.data.is_overfull:
                break

    def fit(self, rng: np.random.Generator) -> LinearQ | None:
        self.data.merge()
        if not len(self.data):
            return None
        feature_map = self.problem.choose_features(self.data, rng)
        self._plan = make_plan(self.data, feature_map, self.problem, self.precision, self._plan)
        # What the other data predict best is what is forgotten first, so rare states outlast common ones.
        self.data.shrink(self._plan.novelty + 1e-12, rng)
        self._n_plans, self._tried = self._n_plans + 1, {}
        long_enough = self._quiet_episodes >= QUIET_EPISODES or self._quiet_steps >= QUIET_STEPS
        self.finished = long_enough and self._quiet_steps >= QUIET_SHARE * self._n_steps_taken
        self._last_sound = self.data.snapshot(), self._plan
        return self._plan.q

    def recover(self) -> bool:
        if self._last_sound is None:
            return False
        data, self._plan = self._last_sound
        self.data = data.snapshot()
        self._tried = {}
        return True

    def policy_set_sizes(self) -> list[int]:
        return [self._n_plans]

    def _act(self, collector: Collector, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each sub-env's action, and the oracle's difference for it."""
        legal, levels = self.problem.actions.legal(collector.masks), self.problem.levels(collector)
        if self._plan is None:
            return draw_best(np.zeros(legal.shape), legal, rng), np.full(len(legal), np.inf)
        optimism = self._plan.optimism
        fitted, differences = self._plan.look_up(collector.features, levels)
        ceilings, rows = optimism.ceilings[levels, None], np.arange(len(legal))
        actions = draw_best(np.minimum(fitted + optimism.bonus(differences), ceilings), legal, rng)

        flagged = np.flatnonzero(differences[rows, actions] > optimism.threshold)
        keys = fingerprints(collector.features[flagged], legal[flagged], levels[flagged])
        for row, key in zip(flagged.tolist(), keys.tolist(), strict=True):
            tried = self._tried.setdefault(key, Counter())
            if tried[actions[row]]:
                # Sherman-Morrison: what is left of the difference after those tries. It sends the others elsewhere.
                left, counts = differences[row, None], np.bincount(list(tried), list(tried.values()), legal.shape[1])
                hopes = np.minimum(fitted[row] + optimism.bonus(left / (1 + counts * left)), ceilings[row])
                actions[row] = draw_best(hopes, legal[row, None], rng)[0]
            tried[actions[row]] += 1
        return actions, differences[rows, actions]

    def _note(self, differences: np.ndarray, n_steps: int, n_episodes: int) -> None:
        n_flags = int(np.count_nonzero(differences > (self._plan.optimism.threshold if self._plan else 0)))
        self.n_oracle_calls, self.n_flags = self.n_oracle_calls + len(differences), self.n_flags + n_flags
        self._n_steps_taken += n_steps
        self._quiet_steps = 0 if n_flags else self._quiet_steps + n_steps
        self._quiet_episodes = 0 if n_flags else self._quiet_episodes + n_episodes
