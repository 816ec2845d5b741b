"""
Search for the small policy with the best return, fitted on the states that small policies visit themselves.

This is DAgger (Ross, Gordon and Bagnell, https://arxiv.org/abs/1011.0686): a copy's own mistakes lead it to states that
the original never shows it.
"""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from sb3_boost.boosting.distillation.monotone import read_monotone
from sb3_boost.boosting.distillation.students import Examples, make_student
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.boosting.policies import TreePolicy
from sb3_boost.common.algorithm import ArrayAlgorithm
from sb3_boost.common.env.collector import Collector
from sb3_boost.common.env.vec_env import AnyEnv
from sb3_boost.common.external_policy import ExternalPolicy
from sb3_boost.common.selection.evaluation import DEFAULT_HORIZON, MIN_EPISODES, Candidate, Estimate, States
from sb3_boost.common.settings import check_integer
from sb3_boost.trees import Forest, TreeShape

MAX_LEAVES = 4096
MAX_TREES = 10_000
MAX_DEPTH = 32
#: Most states that one batch of episodes adds, and most that one fit sees.
ROWS_PER_BATCH = 4000
ROWS_PER_FIT = 40_000
#: In multiples of ``n_eval_episodes``: how long a copy must keep up to become the best, and be flawless to end the search.
RACE_LENGTH = 4
PROOF_LENGTH = 12
#: Per iteration, the variants of the best lone tree that are tried.
N_NUDGES = 5
#: The share of ``max_steps`` that the report may take, if that is more than one round for each policy.
REPORT_SHARE = 0.25
_MIN_LEAF = 4
_L2 = 1.0


class Distillation(NamedTuple):
    """
    What ``distill`` measured. Both policies played the same greedy episodes, which had no part in choosing the copy.

    :param mean_return: Of the distilled policy.
    :param standard_error: Of that mean.
    :param original_return: The mean of the policy that it was distilled from.
    :param original_error: The standard error of that mean.
    :param n_episodes: Episodes behind each mean.
    :param n_steps: Env steps that distilling took in all.
    :param difference_error: The standard error of :attr:`difference`. None in a model that release 0.1 distilled.
    """

    mean_return: float
    standard_error: float
    original_return: float
    original_error: float
    n_episodes: int
    n_steps: int
    difference_error: float | None = None

    @property
    def difference(self) -> float:
        """The copy's mean return less the original's."""
        return self.mean_return - self.original_return

    def __str__(self) -> str:
        error = (
            math.hypot(self.standard_error, self.original_error) if self.difference_error is None else self.difference_error
        )
        return (
            f"return {self.mean_return:.4g} ± {self.standard_error:.2g}, against the original's {self.original_return:.4g} "
            f"± {self.original_error:.2g}: a difference of {self.difference:+.3g} ± {error:.2g} "
            f"on the same {self.n_episodes} episodes"
        )


class Teacher(NamedTuple):
    """
    The policy to imitate, on the features that the student sees.

    :param decider: Anything with a decider's ``greedy``.
    :param initial_policy: A rule whose choices it expects as further columns, if the student does not add them.
    """

    decider: Any
    initial_policy: ExternalPolicy | None = None

    def greedy(self, features: np.ndarray, masks: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return self.decider.greedy(self._extended(features, masks), masks, steps)

    def label(self, features: np.ndarray, masks: np.ndarray, steps: np.ndarray) -> Examples:
        """What it does in unrelated states."""
        if isinstance(self.decider, ExternalPolicy) and self.decider.has_memory:
            raise ValueError("The teacher has a memory, and a tree has none. Train one without, on VecFrameStack if needed.")
        extended = self._extended(features, masks)
        has_probabilities = isinstance(self.decider, Mixture)
        probabilities = self.decider.probabilities(extended, masks) if has_probabilities else np.zeros((len(masks), 0))
        return Examples(features, masks, self.decider.greedy(extended, masks, steps), probabilities)

    def _extended(self, features: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return features if self.initial_policy is None else np.hstack([features, self.initial_policy.choices(features, masks)])


def adopt_env(student: ArrayAlgorithm, model: ArrayAlgorithm, env: AnyEnv | None) -> None:
    """Set up a model that has no env or policy yet, to read observations as ``model`` does, in ``env`` or in its env."""
    if (env := model.env if env is None else env) is None:
        raise ValueError("Distilling plays episodes, and this model has no env. Pass env=...")
    student.observation_space = model.observation_space
    student.action_space = model.action_space
    student.normalization = copy.deepcopy(model.policy.encoder.normalization)
    # It counts as trained, so that a later learn() defends its policy.
    student._n_updates = 1
    student._setup_model()
    student.policy.encoder.set_format(**model.policy.encoder.get_format())
    student.set_env(env)
    if env is model.env:
        model._collector = None
    if model.policy.needs_masks and not student.policy.needs_masks:
        raise ValueError("This model was trained with env.action_masks(). Pass an env that has that method.")


class Distiller:
    """See ``BoostedPolicyIteration.distill`` for the settings."""

    def __init__(
        self,
        max_leaves: int = 8,
        n_trees: int = 1,
        *,
        monotone: Mapping[str | int, Any] | None = None,
        max_steps: int | None = None,
        n_iterations: int = 20,
        n_eval_episodes: int = 32,
        max_episode_steps: int | None = None,
    ):
        self.shape = TreeShape(MAX_DEPTH, check_integer("max_leaves", max_leaves, 1, MAX_LEAVES), _MIN_LEAF, _L2)
        self.n_trees = check_integer("n_trees", n_trees, 1, MAX_TREES)
        self.monotone = monotone
        self.max_steps = math.inf if max_steps is None else check_integer("max_steps", max_steps, 1)
        self.n_iterations = check_integer("n_iterations", n_iterations, 1)
        self.n_episodes = check_integer("n_eval_episodes", n_eval_episodes, 2)
        self.horizon = None if max_episode_steps is None else check_integer("max_episode_steps", max_episode_steps, 1)

    def run(self, teacher: Teacher, model: ArrayAlgorithm, known_episodes: Any = None) -> Distillation:
        """
        Give ``model`` the best copy of ``teacher``. The steps are taken in its env, and counted on it.

        :param known_episodes: The teacher's ``ep_info_buffer``, which says how long episodes may be.
        """
        policy = cast(TreePolicy, model.policy)
        signs = read_monotone(self.monotone, policy.encoder, policy.heads.n_heads)
        self._student = make_student(policy, self.shape, self.n_trees, signs)
        self._teacher = teacher
        self._rng = model._rng
        self._batches: list[Examples] = []
        self._collector = Collector(model, policy, self._rng)
        lengths = [int(episode["l"]) for episode in known_episodes or ()]
        self._horizon = self.horizon or max([self._collector.time_limit or DEFAULT_HORIZON, *lengths])
        self._seed = int(self._rng.integers(2**30))

        self._end = self.max_steps / 3
        original = self._play(Candidate(teacher), 1)
        if not original.returns:
            raise self._too_few_steps()
        # Both policies play the report's rounds, and the copy's episodes may be longer.
        round_cost = min(2 * model.num_timesteps, model.n_envs * self._horizon)
        n_rounds = math.ceil(self.n_episodes / model.n_envs)
        self._end = self.max_steps - max(min(2 * n_rounds * round_cost, REPORT_SHARE * self.max_steps), 2 * round_cost)
        self._play(original, self.n_episodes if self.max_steps == math.inf else MIN_EPISODES)
        policy.decider = self._search(max(original.returns))
        return self._report(policy.decider)

    def _too_few_steps(self) -> ValueError:
        needed = 4 * self._collector.n_envs * self._horizon
        return ValueError(
            f"max_steps={self.max_steps:,} leaves no room for whole episodes in every sub-env. {needed:,} would."
        )

    def _report(self, decider: Any) -> Distillation:
        """Play both afresh: the returns that a copy was chosen by flatter it."""
        small = Candidate(decider)
        original = Candidate(self._teacher)
        end = self.max_steps - self._collector.n_envs + 1
        has_steps = True
        while has_steps and len(original.returns) < self.n_episodes:
            has_steps = all(
                candidate.play_round(self._collector, self._horizon, self._seed + 2**30, end, visited=[])
                for candidate in (small, original)
            )
        if not (n_episodes := len(original.returns)):
            raise self._too_few_steps()
        means_and_errors = *Estimate.of(small.returns[:n_episodes])[:2], *Estimate.of(original.returns)[:2]
        n_steps = self._collector.model.num_timesteps
        return Distillation(*means_and_errors, n_episodes, n_steps, small.difference(original).error)

    def _search(self, ceiling: float) -> Any:
        student = self._student
        best_trees = self._fit()
        best = self._play(Candidate(student.decider(best_trees)), MIN_EPISODES)
        # A lone tree cannot imitate closely, and which of its mistakes matter shows only in its return.
        for nudges in ([False] + [True] * N_NUDGES * (self.n_trees == 1)) * self.n_iterations:
            if self._is_spent() or self._is_flawless(best, ceiling):
                break
            trees: Forest = student.nudged(best_trees, self._batches[-1].features, self._rng) if nudges else self._fit()
            challenger = Candidate(student.decider(trees))
            if self._differ(challenger, best) and self._wins(challenger, best):
                best = challenger
                best_trees = trees
        return best.decider

    def _is_spent(self) -> bool:
        return self._collector.model.num_timesteps + self._collector.n_envs > self._end

    def _differ(self, first: Candidate, second: Candidate) -> bool:
        """Whether they choose differently in any of the latest states."""
        features, masks, *_ = self._batches[-1]
        return not np.array_equal(*(one.decider.greedy(features, masks, None) for one in (first, second)))

    def _is_flawless(self, candidate: Candidate, ceiling: float) -> bool:
        """Whether it reaches ``ceiling`` in so many episodes running that a rare failure would have shown."""
        while not self._is_spent() and min(candidate.returns) >= ceiling:
            if len(candidate.returns) >= PROOF_LENGTH * self.n_episodes:
                return True
            self._play(candidate, len(candidate.returns) + self.n_episodes)
        return False

    def _wins(self, challenger: Candidate, holder: Candidate) -> bool:
        """Double the challenger's episodes for as long as it keeps up, until it is clearly ahead or has played as many."""
        finish = max(RACE_LENGTH * self.n_episodes, len(holder.returns))
        n_episodes = MIN_EPISODES
        while True:
            self._play(holder, n_episodes)
            self._play(challenger, n_episodes)
            reward_bounds = self._collector.reward_bounds
            if self._is_spent():
                return challenger.lead_over(holder, 1, reward_bounds) > 0
            if challenger.difference(holder).mean < 0:
                return False
            if n_episodes >= finish or (n_episodes >= 2 * MIN_EPISODES and challenger.lead_over(holder, 3, reward_bounds) > 0):
                return True
            n_episodes = min(2 * len(challenger.returns), finish)

    def _play(self, candidate: Candidate, n_episodes: int) -> Candidate:
        """Bring its returns up to ``n_episodes`` if the steps last, and label some of the states that it visits."""
        states: list[States] = []
        while len(candidate.returns) < n_episodes and not self._is_spent():
            candidate.play_round(self._collector, self._horizon, self._seed, self._end - self._collector.n_envs + 1, states)
        if states:
            self._batches.append(self._teacher.label(*self._some_rows(states, ROWS_PER_BATCH)))
        return candidate

    def _some_rows(self, batches: list[Any], n_rows: int) -> list[np.ndarray]:
        parts = [np.concatenate(part) for part in zip(*batches, strict=True)]
        rows = self._rng.permutation(len(parts[0]))[:n_rows]
        return [part[rows] for part in parts]

    def _fit(self) -> Forest:
        return self._student.fit(Examples(*self._some_rows(self._batches, ROWS_PER_FIT)), self._rng)
