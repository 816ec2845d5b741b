"""The paper's Algorithms 1-3."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from sb3_boost.common.env.collector import Collector
from sb3_boost.common.settings import check_integer, check_real
from sb3_boost.dmq.episodes import RANDOM, Episodes, Snapshots
from sb3_boost.dmq.explorer import Explorer, Problem
from sb3_boost.dmq.joint_actions import draw_best
from sb3_boost.dmq.linear_q import GeneralQ, LinearQ
from sb3_boost.dmq.transitions import Transitions
from sb3_boost.linear.matrices import Matrix, mean_square_norm
from sb3_boost.linear.oracle import FunctionClass, LinearClass

#: Random steps that the features are chosen on, and at most how many horizons those may take.
WARM_UP_STEPS = 2048
WARM_UP_EPISODES = 256
#: Most greedy episodes that a regression holds once exploring is over.
MAX_REFINING_EPISODES = 1024

# Algorithms 2 and 3 call each other to a depth that Python's stack cannot hold, and any step may be the last of a budget.
# So each is a generator that yields what it waits for: episodes to be played, or another call to return.
type _Call = Generator[Episodes | _Call]


class _Samples(NamedTuple):
    states: np.ndarray
    returns: np.ndarray


class RecursiveExplorer(Explorer):
    """
    Learns the last step first. Before it trusts later steps, it asks the oracle, and learns them again if that says True.

    :param n_trajectories: N, the episodes per policy in a check and in a regression.
    :param tolerance: ε_t / ε_s. Above 1, the share of episodes that reach a state may shrink by this factor at each step.
    :param oracle_penalty: λ_r, for features of norm 1.
    :param ridge_penalty: λ_ridge, likewise.
    :param function_class: The regression and the oracle; by default those of all linear functions.
    """

    is_level_by_level = True
    has_policy = False

    def __init__(
        self,
        n_trajectories: int = 32,
        tolerance: float = 1.5,
        oracle_penalty: float = 1e-3,
        ridge_penalty: float = 1e-6,
        function_class: FunctionClass | None = None,
    ):
        self.n_trajectories = check_integer("n_trajectories", n_trajectories, 1, 100_000)
        self.tolerance = check_real("tolerance", tolerance, 0, closed="()")
        self.oracle_penalty = check_real("oracle_penalty", oracle_penalty, 0, closed="()")
        self.ridge_penalty = check_real("ridge_penalty", ridge_penalty, 0, closed="()")
        if not isinstance(function_class, FunctionClass | None):
            raise ValueError(f"function_class must be an instance of a subclass of FunctionClass, not {function_class!r}.")
        self.function_class = function_class or LinearClass()

    def start(self, problem: Problem) -> None:
        super().start(problem)
        assert problem.horizon is not None
        self.horizon = problem.horizon
        #: Π_h. A policy is a rule per level: see :class:`Snapshots`.
        self.policy_sets = [[np.full(self.horizon, RANDOM)] for _ in range(self.horizon)]
        self._warm_up: Transitions | None = Transitions(WARM_UP_STEPS, problem.n_columns, problem.actions.n)
        self._n_warm_up_steps = 0
        # D_h^a. Its states also serve as D_h, so that a state counts as covered only if the regression has seen it.
        self._samples: dict[tuple[int, int], _Samples] = {}
        self._calls: list[_Call] = [self._algorithm_1()]
        self._awaited: Episodes | None = None

    def collect(self, collector: Collector, rng: np.random.Generator) -> None:
        if self._awaited is not None:
            self._awaited.play(collector, rng)
        while self._warm_up is not None and collector.remaining > 0:
            legal = self.problem.actions.legal(collector.masks)
            self.problem.step(collector, draw_best(np.zeros(legal.shape), legal, rng), self._warm_up)
            self._n_warm_up_steps += collector.n_envs
            if self._is_warm():
                break

    def fit(self, rng: np.random.Generator) -> LinearQ | GeneralQ | None:
        if self._warm_up is not None:
            if not self._is_warm():
                return None
            # Snapshots share the features, so these are chosen once.
            self._warm_up.merge()
            self._snapshots = Snapshots(self.problem, self.problem.choose_features(self._warm_up, rng))
            self._norm = mean_square_norm(self._snapshots.feature_map(self._warm_up.states))
            self._warm_up = None
        try:
            self._run_until_episodes_are_needed()
        except BaseException:
            # A generator that raised cannot resume. The policy sets stay, so starting over loses little.
            self._calls = [self._refine() if self.finished else self._algorithm_1()]
            self._awaited = None
            raise
        return self._snapshots.latest()

    def policy_set_sizes(self) -> list[int]:
        return [len(policies) for policies in self.policy_sets]

    def _run_until_episodes_are_needed(self) -> None:
        while self._awaited is None or self._awaited.are_complete:
            awaited = next(self._calls[-1], None)
            if awaited is None:
                self._calls.pop()
            elif isinstance(awaited, Episodes):
                self._awaited = awaited
            else:
                self._calls.append(awaited)

    def _is_warm(self) -> bool:
        assert self._warm_up is not None
        return self._n_warm_up_steps >= min(WARM_UP_STEPS, WARM_UP_EPISODES * self.horizon) or self._warm_up.is_overfull

    def _algorithm_1(self) -> _Call:
        for level in reversed(range(self.horizon)):
            yield self._algorithm_2(level)
        self.finished = True
        yield self._refine()

    def _algorithm_2(self, level: int) -> _Call:
        """Learn Q at one level."""
        for action in range(self.problem.actions.n):
            yield self._algorithm_3(level, action)
            # N episodes of each policy: the paper's uniform draw of N · |Π_h|, without its variance.
            policies = [self._policy(roll_in, level, action) for roll_in in self.policy_sets[level]]
            yield (episodes := Episodes(self._snapshots, policies, self.n_trajectories, range(level, level + 1)))
            self._samples[level, action] = _Samples(*episodes.samples(level, action))
        self._regress(level, self._samples)
        self.has_policy |= level == 0

    def _algorithm_3(self, level: int, action: int) -> _Call:
        """Make sure that later levels are known wherever this action leads."""
        if level == self.horizon - 1:
            return
        for roll_in in self.policy_sets[level]:
            policy = self._policy(roll_in, level, action)
            yield (episodes := Episodes(self._snapshots, [policy], self.n_trajectories, range(level + 1, self.horizon)))
            for later in reversed(episodes.levels):
                if self._oracle(later, *episodes.visits(later)):
                    self.policy_sets[later].append(policy)
                    yield self._algorithm_2(later)

    def _policy(self, roll_in: np.ndarray, level: int, action: int) -> np.ndarray:
        """π_h^a of equation 1. Later refits leave it as it is."""
        return np.concatenate([roll_in[:level], [action], self._snapshots.greedy_rules[level + 1 :]])

    def _oracle(self, level: int, states: np.ndarray, legal: np.ndarray) -> bool:
        """Algorithm 3, line 5, against the data of each action that is legal in some of the states."""
        if not len(states):
            return False
        feature_map = self._snapshots.feature_map
        n_policies = len(self.policy_sets[level])
        new = feature_map(states)
        settings = (1 / n_policies, self.tolerance, self.oracle_penalty * self._norm / n_policies)
        flagged = any(
            self.function_class.check(self._features_of(level, action), new if rows.all() else new[rows], *settings).flagged
            for action, rows in enumerate(legal.T)
            if rows.any()
        )
        self.n_oracle_calls = self.n_oracle_calls + 1
        self.n_flags = self.n_flags + flagged
        return flagged

    def _features_of(self, level: int, action: int) -> Matrix:
        return self._snapshots.feature_map(self._samples[level, action].states)

    def _regress(self, level: int, samples: dict[tuple[int, int], _Samples]) -> None:
        """Equation 2 for every action, shrunk towards the lowest return so that an untried action is not preferred."""
        feature_map = self._snapshots.feature_map
        data = [samples[level, action] for action in range(self.problem.actions.n)]
        lowest = min((returns.min() for _, returns in data if len(returns)), default=0.0)
        penalty = self.ridge_penalty * self._norm
        fits = [
            self.function_class.regress(feature_map(states), returns - lowest, penalty) if len(returns) else None
            for states, returns in data
        ]
        self._snapshots.update(level, fits, lowest)

    def _refine(self) -> _Call:
        """Play the greedy policy for ever, and add its latest returns to the regressions."""
        n_episodes = self.n_trajectories
        while True:
            self._snapshots.drop_old()
            policy = self._snapshots.greedy_rules.copy()
            yield (episodes := Episodes(self._snapshots, [policy], n_episodes, range(self.horizon)))
            samples = {
                key: _Samples(*map(np.concatenate, zip(explored, episodes.samples(*key), strict=True)))
                for key, explored in self._samples.items()
            }
            for level in range(self.horizon):
                self._regress(level, samples)
            n_episodes = max(n_episodes, min(2 * n_episodes, MAX_REFINING_EPISODES, Episodes.most(self.problem, self.horizon)))
