"""
Fit a few small trees to a large policy, on the states that the small policy visits itself.

This is DAgger (Ross, Gordon and Bagnell, "A Reduction of Imitation Learning and Structured Prediction to No-Regret
Online Learning"): a copy's own mistakes lead it to states that the original never shows it.
"""

import copy
from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

import numpy as np

from sb3_boost.boosting.mixture import Mixture
from sb3_boost.boosting.policies import TreePolicy
from sb3_boost.boosting.simplex import project
from sb3_boost.common.algorithm import ArrayAlgorithm
from sb3_boost.common.env.collector import Collector
from sb3_boost.common.env.vec_env import AnyEnv
from sb3_boost.common.selection.evaluation import DEFAULT_HORIZON, MIN_EPISODES, Candidate, States, mean_and_error
from sb3_boost.common.settings import check_integer
from sb3_boost.trees import Forest, TreeShape, bin_features, grow_tree

MAX_LEAVES, MAX_TREES, MAX_DEPTH = 4096, 10_000, 32
#: Most states that one batch of episodes adds, and most that one fit sees.
ROWS_PER_BATCH, ROWS_PER_FIT = 4000, 40_000
#: In multiples of ``n_eval_episodes``: how long a copy must keep up to become the best, and be flawless to end the search.
RACE_LENGTH, PROOF_LENGTH = 4, 12
#: Per iteration, the variants of the best lone tree that are tried.
N_NUDGES = 5
_MAX_BINS, _MIN_LEAF, _L2 = 128, 4, 1.0

Model = TypeVar("Model", bound=ArrayAlgorithm)


class Distillation(NamedTuple):
    """
    What ``distill`` measured, on greedy episodes that had no part in choosing the copy.

    :param mean_return: Of the distilled policy.
    :param standard_error: Of that mean.
    :param original_return: The mean of the policy that it was distilled from.
    :param original_error: The standard error of that mean.
    :param n_episodes: Episodes behind each mean.
    :param n_steps: Env steps that distilling took in all.
    """

    mean_return: float
    standard_error: float
    original_return: float
    original_error: float
    n_episodes: int
    n_steps: int

    def __str__(self) -> str:
        return (
            f"return {self.mean_return:.1f} ± {self.standard_error:.1f}, against the original's "
            f"{self.original_return:.1f} ± {self.original_error:.1f} ({self.n_episodes} episodes each)"
        )


def make_student(model: Model, env: AnyEnv | None) -> Model:
    """A model with no trees and the settings of ``model``, less those that put Python code in a policy."""
    if (env := model.env if env is None else env) is None:
        raise ValueError("Distilling plays episodes, and this model has no env. Pass env=...")
    settings = {name: getattr(model, name) for name in model._setting_names()}
    settings |= dict.fromkeys(["initial_policy", "weak_learner", "weak_learner_kwargs"])
    student = type(model)(model.policy_class, None, _init_setup_model=False, **settings)  # type: ignore[call-arg]
    student.observation_space, student.action_space = model.observation_space, model.action_space
    # It counts as trained, so that a later learn() defends its policy.
    student.normalization, student._n_updates = copy.deepcopy(model.normalization), 1
    student._setup_model()
    student.policy.encoder.set_format(**model.policy.encoder.get_format())
    student.set_env(env)
    if env is not model.env:
        student._seed_generators(model.seed)
    if model.policy.needs_masks and not student.policy.needs_masks:
        raise ValueError("This model was trained with env.action_masks(). Pass an env that has that method.")
    return student


class Distiller:
    """
    :param max_leaves: Most leaves in a tree.
    :param n_trees: The number of trees.
    :param n_iterations: Most rounds of fitting and playing.
    :param n_eval_episodes: Episodes behind each reported mean.
    :param max_episode_steps: Where an episode is cut, if not at the env's own limit.
    """

    def __init__(self, max_leaves: int, n_trees: int, n_iterations: int, n_eval_episodes: int, max_episode_steps: int | None):
        max_leaves = check_integer("max_leaves", max_leaves, 1, MAX_LEAVES)
        self.shape = TreeShape(MAX_DEPTH, max_leaves, _MIN_LEAF, _L2)
        self.n_trees = check_integer("n_trees", n_trees, 1, MAX_TREES)
        self.n_iterations = check_integer("n_iterations", n_iterations, 1)
        self.n_episodes = check_integer("n_eval_episodes", n_eval_episodes, 2)
        self.max_steps = None if max_episode_steps is None else check_integer("max_episode_steps", max_episode_steps, 1)

    def run(self, model: ArrayAlgorithm, student: ArrayAlgorithm) -> Distillation:
        """Give ``student`` the best copy of ``model``. The steps are taken in the student's env, and counted on it."""
        # The teacher reads observations as the student's env returns them.
        self._teacher = cast(TreePolicy, copy.copy(model.policy))
        self._teacher.encoder = student.policy.encoder
        self._rng = student._rng
        self._batches: list[States] = []
        self._collector = Collector(student, self._teacher, self._rng)
        lengths = [int(episode["l"]) for episode in model.ep_info_buffer or ()]
        self._horizon = self.max_steps or max([self._collector.time_limit or DEFAULT_HORIZON, *lengths])

        original = self._play(Candidate(self._teacher.decider), self.n_episodes)
        student.policy.decider = self._search(max(original.returns)).decider
        # Played afresh: the returns that a copy was chosen by flatter it.
        small = self._play(Candidate(student.policy.decider), self.n_episodes)
        measured = *mean_and_error(small.returns), *mean_and_error(original.returns)
        return Distillation(*measured, len(small.returns), student.num_timesteps)

    def _search(self, ceiling: float) -> Candidate:
        best = self._play(Candidate(self._fit()), MIN_EPISODES)
        # A lone tree cannot imitate closely, and which of its mistakes matter shows only in its return.
        for nudges in ([False] + [True] * N_NUDGES * (self.n_trees == 1)) * self.n_iterations:
            if self._is_flawless(best, ceiling):
                break
            best = self._race(Candidate(self._nudged(cast(Mixture, best.decider)) if nudges else self._fit()), best)
        return best

    def _is_flawless(self, candidate: Candidate, ceiling: float) -> bool:
        """Whether it reaches ``ceiling`` in so many episodes running that a rare failure would have shown."""
        while min(candidate.returns) >= ceiling:
            if len(candidate.returns) >= PROOF_LENGTH * self.n_episodes:
                return True
            self._play(candidate, len(candidate.returns) + self.n_episodes)
        return False

    def _race(self, challenger: Candidate, holder: Candidate) -> Candidate:
        """Double the challenger's episodes for as long as it keeps up, and return the better."""
        if challenger.decider is holder.decider:
            return holder
        n_episodes, finish = MIN_EPISODES, max(RACE_LENGTH * self.n_episodes, len(holder.returns))
        while self._play(challenger, n_episodes).mean >= self._play(holder, n_episodes).mean:
            if n_episodes >= finish:
                return challenger
            n_episodes = min(2 * len(challenger.returns), finish)
        return holder

    def _play(self, candidate: Candidate, n_episodes: int) -> Candidate:
        """Bring its returns up to ``n_episodes``, and keep some of the states that it visits."""
        states: list[States] = []
        while len(candidate.returns) < n_episodes:
            candidate.play_round(self._collector, self._horizon, visited=states)
        if states:
            self._batches.append(self._some_rows(states, ROWS_PER_BATCH))
        return candidate

    def _some_rows(self, batches: list[States], n_rows: int) -> States:
        features, masks = (np.concatenate(part) for part in zip(*batches, strict=True))
        rows = self._rng.permutation(len(features))[:n_rows]
        return features[rows], masks[rows]

    def _nudged(self, mixture: Mixture) -> Mixture:
        """A lone tree with some of its numeric thresholds moved at random."""
        tree, (features, _) = mixture.forest, self._batches[-1]
        nodes = tree.nodes.copy()
        numeric = np.flatnonzero(~tree.is_leaf & (self._teacher.n_categories[nodes["feature"]] == 0))
        if not len(numeric):
            return mixture
        moved = self._rng.permutation(numeric)[: self._rng.integers(1, 4)]
        spreads = features.std(axis=0)[nodes["feature"][moved]] * 10 ** self._rng.uniform(-1.3, 0)
        nodes["threshold"][moved] += self._rng.normal(0, spreads)
        return Mixture.single(mixture.heads, replace(tree, nodes=nodes))

    def _fit(self) -> Mixture:
        """Boost the projected scores towards the teacher's probabilities."""
        heads, encoder = self._teacher.heads, self._teacher.encoder
        features, masks = self._some_rows(self._batches, ROWS_PER_FIT)
        targets = self._teacher.decider.probabilities(features, masks)
        if self.n_trees == 1 and self._rng.random() < 0.5:  # Another view of the teacher gives other trees to choose from.
            targets = heads.one_hot(heads.argmax(targets))
        # Without the columns that an initial policy adds, which the copy has to do without.
        data = bin_features(features[:, : encoder.n_features], encoder.n_categories, _MAX_BINS, self._rng)
        scores, trees = np.zeros(targets.shape), []
        for _ in range(self.n_trees):
            present = project(scores, masks, heads.offsets)
            # A level that both policies rule out does not resist a change.
            curvatures = (present > 0) | (targets > 0)
            statistics = np.hstack([targets - present, curvatures, np.ones((len(targets), 1))], dtype=np.float32)
            tree, leaves = grow_tree(data, statistics, self.shape)
            scores += tree.values[leaves]
            trees.append(tree)
        return Mixture.single(heads, Forest.concatenate(trees))
