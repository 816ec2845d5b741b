"""Boosted least squares: of the advantage on the action that was taken, or of a direction for the action."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sb3_boost._jit import kernel
from sb3_boost.boosting.interfaces import Batch
from sb3_boost.trees import Forest, TreeShape, bin_features, grow_tree, sum_by_node
from sb3_boost.trees.binning import BinnedData

MAX_BINS = 32
#: The share of its Newton step that a tree takes, so that several trees share each effect.
SHRINKAGE = 0.3
#: The L2 penalty on leaf values, in rows per unit of the advantages' kurtosis. With heavy tails a mean needs more rows.
PENALTY_PER_KURTOSIS = 2
#: For directions, which have little noise, it is this share of the rows.
PENALTY_SHARE = 0.01
#: Fewest rows in a leaf.
MIN_LEAF = 10


class Regression(ABC):
    """
    Newton boosting of a prediction for each row and level, which starts at zero.

    :param features: The states.
    :param gradients: The loss's negative gradient there, shape (n_rows, n_levels).
    :param hessians: The diagonal of its Hessian.
    :param penalty: The L2 penalty on leaf values.
    """

    def __init__(self, features: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, penalty: float):
        #: Shape (n_rows, n_levels).
        self.prediction = np.zeros(gradients.shape, np.float32)
        self._n_levels = gradients.shape[1]
        self._features = features
        self._penalty = penalty
        self._statistics = np.hstack([gradients, hessians, np.ones((len(features), 1))], dtype=np.float32)

    @abstractmethod
    def _add(self, values: np.ndarray, leaves: np.ndarray) -> None:
        """Add ``values[leaves]`` to the prediction, and bring the gradients up to date."""

    @abstractmethod
    def _grow(self, n_trees: int, data: BinnedData, shape: TreeShape, rng: np.random.Generator) -> Iterator[Forest]:
        """Grow trees on the binned rows, and add each to the prediction."""

    def refit_leaves(self, forest: Forest, trees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes of these trees of ``forest``, and what to add to each, shape (n_nodes, n_levels)."""
        nodes = [np.zeros(0, np.int64)]
        changes = [np.zeros((0, self._n_levels), np.float32)]
        for tree in trees:
            start, stop = forest.offsets[tree : tree + 2]
            leaves = forest.apply(self._features, tree) - np.uint32(start)
            nodes.append(np.arange(start, stop))
            changes.append(self._leaf_values(self._statistics, leaves, stop - start))
            self._add(changes[-1], leaves)
        return np.concatenate(nodes), np.vstack(changes)

    def grow_trees(self, n_trees: int, max_depth: int, n_categories: np.ndarray, rng: np.random.Generator) -> Forest:
        """New trees, each fitted to what the others have left."""
        trees = [Forest.empty(self._n_levels)]
        if n_trees:
            data = bin_features(self._features, n_categories, MAX_BINS, rng)
            trees += self._grow(n_trees, data, TreeShape(max_depth, 2**max_depth, MIN_LEAF, self._penalty), rng)
        return Forest.concatenate(trees)

    def _leaf_values(self, statistics: np.ndarray, leaves: np.ndarray, n_nodes: int) -> np.ndarray:
        """A shrunken Newton step per node, from some or all of the rows. It is zero at a node that has none."""
        sums = sum_by_node(statistics, leaves, n_nodes)
        penalty = self._penalty * len(leaves) / len(self._features)
        return (SHRINKAGE * sums[:, : self._n_levels] / (sums[:, self._n_levels : -1] + penalty)).astype(np.float32)


class AdvantageRegression(Regression):
    """
    Fits ``advantage ≈ prediction(s) · (onehot(a) - μ)``, one table or tree at a time.

    Centring by μ keeps a tree from taking the value of a state for the advantage of the action that is usual there.

    :param batch: The states, the actions and their probabilities μ.
    :param advantages: Shape (n_rows,), with mean zero.
    """

    def __init__(self, batch: Batch, advantages: np.ndarray):
        self._residual = advantages.astype(np.float32)
        self._centred = (batch.chosen - batch.behaviour).astype(np.float32)
        gradients = self._centred * self._residual[:, None]
        hessians = batch.behaviour * (1 - batch.behaviour)
        super().__init__(batch.features, gradients, hessians, _penalty(advantages))

    def fit_table(self, column: int, n_categories: int) -> np.ndarray:
        """Fit a value per category and level. All are zero if the categories differ by no more than noise."""
        categories = self._features[:, column].astype(np.uint32)
        gradients = sum_by_node(self._centred * self._residual[:, None], categories, n_categories)
        hessians = sum_by_node(self._centred**2, categories, n_categories)
        # Empirical Bayes: E[G²] = noise H + signal H², and the best penalty is noise / signal.
        noise = self._residual.var()
        signal = max((gradients**2).sum() - noise * hessians.sum(), 0) / max((hessians**2).sum(), 1e-12)
        table = (signal * gradients / (signal * hessians + noise + 1e-12)).astype(np.float32)
        self._add(table, categories)
        return table

    def _grow(self, n_trees: int, data: BinnedData, shape: TreeShape, rng: np.random.Generator) -> Iterator[Forest]:
        """
        Honest trees (Athey and Imbens, "Recursive Partitioning for Heterogeneous Causal Effects"): half of the rows choose the
        splits, and the other half give the leaf values. Otherwise a tree fences off each rare loss, and the rest looks safe.
        """
        halves = _halves(len(self._features), rng)
        binned_halves = [data._replace(bins=data.bins[half]) for half in halves]
        shape = shape._replace(l2=shape.l2 / 2, noise=float(self._residual.var()))
        for index in range(n_trees):
            splitting = index % 2
            estimating = halves[1 - splitting]
            tree, _ = grow_tree(binned_halves[splitting], self._statistics.take(halves[splitting], axis=0), shape)
            leaves = tree.apply(self._features, 0)
            values = self._leaf_values(self._statistics.take(estimating, axis=0), leaves[estimating], len(tree.nodes))
            self._add(values, leaves)
            yield replace(tree, values=values)

    def _add(self, values: np.ndarray, leaves: np.ndarray) -> None:
        _add_to_prediction(values, leaves, self._centred, self.prediction, self._residual, self._statistics)


class DirectionRegression(Regression):
    """
    Fits ``direction ≈ prediction(s)``.

    :param features: The states.
    :param directions: Shape (n_rows, n_heads).
    """

    def __init__(self, features: np.ndarray, directions: np.ndarray):
        super().__init__(features, directions, np.ones(directions.shape), PENALTY_SHARE * len(features))

    def _grow(self, n_trees: int, data: BinnedData, shape: TreeShape, rng: np.random.Generator) -> Iterator[Forest]:
        for _ in range(n_trees):
            tree, leaves = grow_tree(data, self._statistics, shape)
            tree = tree.scaled(SHRINKAGE)
            self._add(tree.values, leaves)
            yield tree

    def _add(self, values: np.ndarray, leaves: np.ndarray) -> None:
        change = values.take(leaves, axis=0)
        self.prediction += change
        self._statistics[:, : self._n_levels] -= change


def _penalty(advantages: np.ndarray) -> float:
    squares = (advantages / advantages.std()) ** 2
    return PENALTY_PER_KURTOSIS * float(np.mean(squares**2))


def _halves(n_rows: int, rng: np.random.Generator) -> list[np.ndarray]:
    return [np.sort(half) for half in np.array_split(rng.permutation(n_rows), 2)]


@kernel
def _add_to_prediction(
    values: np.ndarray,
    leaves: np.ndarray,
    centred: np.ndarray,
    prediction: np.ndarray,
    residual: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Add each row's leaf to its prediction, and bring its residual and its gradients up to date."""
    for row in range(len(leaves)):
        left = residual[row]
        for level in range(centred.shape[1]):
            prediction[row, level] += values[leaves[row], level]
            left -= values[leaves[row], level] * centred[row, level]
        residual[row] = left
        for level in range(centred.shape[1]):
            statistics[row, level] = left * centred[row, level]
