"""The kinds of small policy that distilling can fit."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from sb3_boost.boosting.distillation.monotone import isotonic_values
from sb3_boost.boosting.gaussian import Gaussian
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.boosting.policies import TreePolicy
from sb3_boost.boosting.simplex import project
from sb3_boost.common.actions import ActionHeads
from sb3_boost.trees import Forest, TreeShape, bin_features, grow_tree
from sb3_boost.trees.binning import BinnedData

MAX_BINS = 128


class Examples(NamedTuple):
    """
    States, with what the teacher does there.

    :param features: As the student sees them.
    :param masks: What is legal.
    :param choices: The teacher's greedy choices.
    :param probabilities: Its probabilities, if it has any. Otherwise of shape (n_rows, 0).
    """

    features: np.ndarray
    masks: np.ndarray
    choices: np.ndarray
    probabilities: np.ndarray


class Student(ABC):
    """
    :param policy: The blank policy that is to get the trees.
    :param shape: The limits of a tree.
    :param n_trees: How many trees.
    :param signs: The monotone constraints, shape (n_features, n_heads).
    """

    def __init__(self, policy: TreePolicy, shape: TreeShape, n_trees: int, signs: np.ndarray):
        self.blank = policy.decider
        self.shape = shape
        self.n_trees = n_trees
        self.signs = np.pad(signs, [(0, len(policy.n_categories) - len(signs)), (0, 0)])
        # A constrained column is split by order.
        self.n_categories = np.where(self.signs.any(axis=1), 0, policy.n_categories)
        self.columns = np.arange(len(self.n_categories))
        if signs.any() and policy.encoder.mask_columns is not None:  # A mask may change along with a constrained feature.
            self.columns = np.delete(self.columns, policy.encoder.mask_columns)

    @abstractmethod
    def fit(self, examples: Examples, rng: np.random.Generator) -> Forest:
        """Trees that imitate the teacher."""

    @abstractmethod
    def decider(self, trees: Forest) -> Mixture | Gaussian:
        """The policy that such trees stand for."""

    def nudged(self, tree: Forest, features: np.ndarray, rng: np.random.Generator) -> Forest:
        """A lone tree with some of its numeric thresholds moved at random."""
        nodes = tree.nodes.copy()
        numeric = np.flatnonzero(~tree.is_leaf & (self.n_categories[nodes["feature"]] == 0))
        moved = rng.permutation(numeric)[: rng.integers(1, 4)]
        spreads = features.std(axis=0)[nodes["feature"][moved]] * 10 ** rng.uniform(-1.3, 0)
        nodes["threshold"][moved] += rng.normal(0, spreads)
        return replace(tree, nodes=nodes)

    def _bins(self, examples: Examples, rng: np.random.Generator) -> BinnedData:
        return bin_features(examples.features, self.n_categories, MAX_BINS, rng)

    def _grow(self, data: BinnedData, gradients: np.ndarray, hessians: np.ndarray | None = None) -> tuple[Forest, np.ndarray]:
        hessians = np.ones(gradients.shape) if hessians is None else hessians
        statistics = np.hstack([gradients, hessians, np.ones((len(gradients), 1))], dtype=np.float32)
        return grow_tree(data, statistics, self.shape, self.columns)


class Classifier(Student):
    """Boosts the projected scores towards the teacher's probabilities."""

    def fit(self, examples: Examples, rng: np.random.Generator) -> Forest:
        heads = cast(ActionHeads, self.blank.heads)
        targets = examples.probabilities
        # For a lone tree, another view of the teacher gives other trees to choose from.
        if not targets.size or (self.n_trees == 1 and rng.random() < 0.5):
            targets = heads.one_hot(examples.choices)
        data = self._bins(examples, rng)
        scores = np.zeros(targets.shape)
        trees = []
        for _ in range(self.n_trees):
            present = project(scores, examples.masks, heads.offsets)
            # A level that both policies rule out does not resist a change.
            tree, leaves = self._grow(data, targets - present, (present > 0) | (targets > 0))
            scores += tree.values[leaves]
            trees.append(tree)
        return Forest.concatenate(trees)

    def decider(self, trees: Forest) -> Mixture:
        return Mixture.single(cast(ActionHeads, self.blank.heads), trees)


class Overruler(Student):
    """One tree beside the initial policy. For each head, a leaf either follows that policy or names an action."""

    def fit(self, examples: Examples, rng: np.random.Generator) -> Forest:
        heads = cast(ActionHeads, self.blank.heads)
        agrees = examples.choices == examples.features[:, -heads.n_heads :]
        # How often each action would be right, less how often following would. Half a row settles a tie for following.
        gains = heads.one_hot(examples.choices) - agrees[:, heads.head_of]
        tree, _ = self._grow(self._bins(examples, rng), np.maximum(gains, 0))
        leaves = tree.apply(examples.features, 0)
        sums = np.zeros(tree.values.shape)
        np.add.at(sums, leaves, gains)
        return tree.with_values(heads.one_hot(heads.argmax(sums)) * (sums > 0.5))

    def decider(self, trees: Forest) -> Mixture:
        blank = cast(Mixture, self.blank)
        return Mixture.single(blank.heads, Forest.concatenate([blank.forest, trees]))


class Regressor(Student):
    """Least-squares trees for a real-valued action, each of which obeys the constraints."""

    def fit(self, examples: Examples, rng: np.random.Generator) -> Forest:
        residuals = self._targets(examples)
        data = self._bins(examples, rng)
        trees = []
        for _ in range(self.n_trees):
            # Centred and scaled, so that the penalty pulls a small leaf towards the mean and float32 is precise enough.
            mean = residuals.mean(axis=0)
            scale = (residuals - mean).std() or 1
            tree, leaves = self._grow(data, (residuals - mean) / scale)
            tree = self._constrained(tree, mean + scale * tree.values)
            residuals = residuals - tree.values[leaves]
            trees.append(tree)
        return Forest.concatenate(trees)

    def decider(self, trees: Forest) -> Mixture | Gaussian:
        return replace(cast(Gaussian, self.blank), forest=trees)

    def nudged(self, tree: Forest, features: np.ndarray, rng: np.random.Generator) -> Forest:
        """Move some thresholds, or the value of one leaf."""
        values = tree.values.astype(np.float64)
        if rng.random() < 0.5:
            tree = super().nudged(tree, features, rng)
        else:
            values[rng.choice(np.flatnonzero(tree.is_leaf))] += self._value_step(values[tree.is_leaf], rng)
        return self._constrained(tree, values)

    def _targets(self, examples: Examples) -> np.ndarray:
        blank = cast(Gaussian, self.blank)
        return blank.heads.to_unit(examples.choices) - blank.heads.to_unit(blank.action_scores(examples.features))

    def _value_step(self, leaf_values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(0, leaf_values.std(axis=0) / 4)

    def _constrained(self, tree: Forest, values: np.ndarray) -> Forest:
        return tree.with_values(isotonic_values(tree, values, self.signs))


class OrderedRegressor(Regressor):
    """Regresses the index of a categorical action, and plays the nearest legal level, which is monotone with the trees."""

    def decider(self, trees: Forest) -> Mixture:
        heads = cast(ActionHeads, self.blank.heads)
        indices = np.arange(heads.n_levels) - heads.offsets[heads.head_of]
        # -(index - g)² is 2 index g - index², plus a term that all levels share. Rounding g makes it exact in float32.
        largest = 4 * heads.sizes.max() * max(heads.sizes.max(), np.abs(trees.values).max())
        resolution = 1 if len(trees) == 1 else 2.0 ** np.ceil(np.log2(largest) - 24)
        scores = 2 * indices * (np.rint(trees.values / resolution) * resolution)[:, heads.head_of]
        scores[: trees.offsets[1]] -= indices**2
        return Mixture.single(heads, trees.with_values(scores))

    def _targets(self, examples: Examples) -> np.ndarray:
        return examples.choices.astype(np.float64)

    def _value_step(self, leaf_values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.choice([-1, 1], leaf_values.shape[1]) * np.maximum(np.abs(super()._value_step(leaf_values, rng)), 1)


def make_student(policy: TreePolicy, shape: TreeShape, n_trees: int, signs: np.ndarray) -> Student:
    """The kind that suits the policy's actions and the constraints."""
    keeps_rule = policy.initial_policy is not None
    if keeps_rule and (signs.any() or n_trees > 1):
        raise ValueError("keep_rule=True gives one tree beside a rule that is not constrained. Remove monotone and n_trees.")
    if isinstance(policy.decider, Gaussian):
        return Regressor(policy, shape, n_trees, signs)
    kind = Overruler if keeps_rule else OrderedRegressor if signs.any() else Classifier
    return kind(policy, shape, n_trees, signs)
