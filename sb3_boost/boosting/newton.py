"""The default booster: one ensemble that grows from iteration to iteration, inside a trust region."""

import math

import numpy as np

from sb3_boost._jit import kernel
from sb3_boost.boosting.interfaces import Batch, Booster, Context
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.boosting.tables import add_to_table, table_columns
from sb3_boost.common.settings import check_integer, check_real
from sb3_boost.trees import Forest, TreeShape, bin_features, grow_tree, sum_by_node

MAX_BINS = 32
#: The share of the columns that a tree may split, and of its Newton step that it takes.
COLUMN_SHARE, SHRINKAGE = 0.7, 0.33
#: As shares of the batch: the penalty on leaf values, and the smallest leaf.
L2_SHARE, LEAF_SHARE = 0.003, 0.003
#: The most that the trust region may enlarge an iteration's trees.
MAX_STEP = 3.0
#: Advantages are measured against the largest recent spread, which fades at this rate per iteration.
#: When a solved task leaves only noise, the steps then shrink.
SPREAD_MEMORY = 0.9
#: An old tree suits the present gains less than a new one, so this many are refitted in place of each.
REFITS_PER_ROUND = 3
#: Growth slows once this share of ``max_trees`` is left, which keeps room for states that are found late.
SLOWING_SHARE = 0.7
#: The weight of the smoothed gradient beside the raw one, and its ridge penalty per √row.
SMOOTH_WEIGHT, SMOOTH_PENALTY = 1.5, 0.77


class NewtonBooster(Booster):
    """
    Adds trees to the policy that regress the advantage on ``onehot(a) - μ``, which estimates the natural policy gradient.

    :param n_rounds: Trees per iteration, at first.
    :param max_depth: Their depth.
    :param max_kl: The most that an iteration may move the policy, as the KL divergence of a softmax over the same scores.
    :param max_trees: Towards this many trees, iterations grow fewer and refit the leaves of old ones instead.
        A column with many categories may add one tree beyond that, its table.
    """

    def __init__(self, n_rounds: int = 9, max_depth: int = 5, max_kl: float = 0.03, max_trees: int = 640):
        self.n_rounds = check_integer("n_rounds", n_rounds, 1)
        self.max_depth = check_integer("max_depth", max_depth, 1, 12)
        self.max_kl = check_real("max_kl", max_kl, 0, closed="()")
        self.max_trees = check_integer("max_trees", max_trees, 1, 100_000)
        self._spread = 0.0

    def improve(self, policy: Mixture, batch: Batch, context: Context) -> Mixture:
        if len(policy.weights) > 1 or any(policy.others):
            raise ValueError(
                "booster='newton' extends one ensemble of trees. Train this policy on with the booster that made it."
            )
        spread = batch.values.std()
        if spread <= 1e-9 * np.abs(batch.values).max():
            return policy
        self._spread = max(spread, SPREAD_MEMORY * self._spread)
        fit = _Regression(batch, (batch.values - batch.values.mean()) / self._spread)
        forest, heads = policy.forest, context.heads
        tables = {
            column: fit.take_table(batch.features[:, column].astype(np.uint32), context.n_categories[column])
            for column in table_columns(context.n_categories)
        }
        room = max(self.max_trees - len(forest), 0)
        n_new = min(self.n_rounds, room, math.ceil(self.n_rounds * (room / (SLOWING_SHARE * self.max_trees)) ** 2))
        n_refitted = min(REFITS_PER_ROUND * (self.n_rounds - n_new), len(forest))
        if n_refitted:
            nodes, change = self._refit(fit, batch, forest, n_refitted, context)
        if n_new:
            trees = self._grow(fit, batch, n_new, context)
        step = self._step(fit, batch, context)
        if n_refitted:
            forest = forest.add_to_values(nodes, change * SHRINKAGE * step)
        if n_new:
            forest = Forest.concatenate([forest, trees.scaled(SHRINKAGE * step)])
        for column, table in tables.items():
            if table.any():
                forest = add_to_table(forest, column, table * step)
        return Mixture.single(heads, forest)

    def _grow(self, fit: "_Regression", batch: Batch, n_trees: int, context: Context) -> Forest:
        rng, (n_rows, n_features) = context.rng, batch.features.shape
        data = bin_features(batch.features, context.n_categories, MAX_BINS, rng)
        shape = TreeShape(self.max_depth, 2**self.max_depth, max(5, int(LEAF_SHARE * n_rows)), fit.l2, fit.residual.var())
        trees = []
        for _ in range(n_trees):
            allowed = np.less(rng.random(n_features), COLUMN_SHARE)
            allowed[np.argmax(rng.random(n_features) * (data.n_bins > 1))] = True
            tree, leaves = grow_tree(data, fit.statistics, shape, np.flatnonzero(allowed))
            fit.take(tree.values, leaves, SHRINKAGE)
            trees.append(tree)
        return Forest.concatenate(trees)

    def _refit(
        self, fit: "_Regression", batch: Batch, forest: Forest, n_trees: int, context: Context
    ) -> tuple[np.ndarray, np.ndarray]:
        """Some of the forest's nodes, and a Newton step for each."""
        nodes, changes, n_levels = [], [], context.heads.n_levels
        for tree in context.rng.permutation(len(forest))[:n_trees]:
            start, stop = forest.offsets[tree : tree + 2]
            leaves = forest.apply(batch.features, tree) - np.uint32(start)
            sums = sum_by_node(fit.statistics, leaves, stop - start)
            changes.append((sums[:, :n_levels] / (sums[:, n_levels:-1] + fit.l2)).astype(np.float32))
            nodes.append(np.arange(start, stop))
            fit.take(changes[-1], leaves, SHRINKAGE)
        return np.concatenate(nodes), np.vstack(changes)

    def _step(self, fit: "_Regression", batch: Batch, context: Context) -> np.ndarray:
        """Per level, the factor from a tree's Newton step to what is added to the policy."""
        heads, weighted = context.heads, batch.behaviour * fit.prediction
        kl = float((weighted * fit.prediction).sum() - (heads.sum_per_head(weighted) ** 2).sum()) / (2 * len(weighted))
        size = min(MAX_STEP, np.sqrt(self.max_kl / max(kl, 1e-12)))
        context.logger.record("train/approx_kl", kl * size**2)
        context.logger.record("train/step_size", size)
        # Near the uniform policy, Γ(scores / 2|A|) moves half as fast as a softmax of the scores.
        return size / (2 * heads.sizes[heads.head_of])


class _Regression:
    """
    Least squares of the advantage on ``prediction(s) · (onehot(a) - μ)``, one tree at a time.

    Centring by μ keeps a tree from taking the value of a state for the advantage of the action that is usual there.
    """

    def __init__(self, batch: Batch, advantages: np.ndarray):
        n_rows, self._n_levels = batch.chosen.shape
        self.l2 = L2_SHARE * n_rows
        self.residual = advantages.astype(np.float32)
        self.prediction = np.zeros(batch.chosen.shape, np.float32)
        self._centred = (batch.chosen - batch.behaviour).astype(np.float32)
        columns = [self._centred * self.residual[:, None], batch.behaviour * (1 - batch.behaviour), np.ones((n_rows, 1))]
        self._offset = np.zeros_like(self._centred)
        if batch.smooth_basis is not None:
            # With a smoothed copy added to the gradient, a leaf of few rows learns from the states around it too.
            self._offset = SMOOTH_WEIGHT * _smoothed(columns[0], batch.smooth_basis)
        self.statistics = np.hstack([columns[0] + self._offset, *columns[1:]], dtype=np.float32)

    def take(self, values: np.ndarray, leaves: np.ndarray, share: float) -> None:
        """Add a share of a tree to the prediction."""
        _take(values * np.float32(share), leaves, self._centred, self._offset, self.prediction, self.residual, self.statistics)

    def take_table(self, categories: np.ndarray, n_categories: int) -> np.ndarray:
        """Fit a row per category, add it to the prediction, and return it: zero if they differ by no more than noise."""
        gradients = sum_by_node(self._centred * self.residual[:, None], categories, n_categories)
        curvatures = sum_by_node(self._centred**2, categories, n_categories)
        # Empirical Bayes: E[G²] = noise H + signal H², and the best penalty is noise / signal.
        noise = self.residual.var()
        signal = max((gradients**2).sum() - noise * curvatures.sum(), 0) / max((curvatures**2).sum(), 1e-12)
        table = (signal * gradients / (signal * curvatures + noise + 1e-12)).astype(np.float32)
        self.take(table, categories, 1.0)
        return table


def _smoothed(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The ridge fit of each column on ``basis``."""
    gram = basis.T @ basis + SMOOTH_PENALTY * np.sqrt(len(basis)) * np.eye(basis.shape[1])
    return basis @ np.linalg.solve(gram, basis.T @ values).astype(np.float32)


@kernel
def _take(
    values: np.ndarray,
    leaves: np.ndarray,
    centred: np.ndarray,
    offset: np.ndarray,
    prediction: np.ndarray,
    residual: np.ndarray,
    statistics: np.ndarray,
) -> None:
    for row in range(len(leaves)):
        left = residual[row]
        for level in range(centred.shape[1]):
            prediction[row, level] += values[leaves[row], level]
            left -= values[leaves[row], level] * centred[row, level]
        residual[row] = left
        for level in range(centred.shape[1]):
            statistics[row, level] = left * centred[row, level] + offset[row, level]
