"""The default booster: one ensemble that grows from iteration to iteration, inside a trust region."""

import math

import numpy as np

from sb3_boost.boosting.default.regression import AdvantageRegression
from sb3_boost.boosting.default.tables import add_to_table, table_columns
from sb3_boost.boosting.interfaces import Batch, Booster, Context
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.common.actions import ActionHeads
from sb3_boost.common.settings import check_integer, check_real
from sb3_boost.trees import Forest

#: The most that the trust region may enlarge an iteration's trees. Where they hold only noise, the step stays small.
MAX_STEP = 3.0
#: Advantages are measured against the largest recent spread, which fades at this rate per iteration. A batch that happens to
#: hold no rare outcome, or a task that is solved, then gives a small step.
SPREAD_MEMORY = 0.95
#: The most that the best action's score leads the next in the median state. At a lead of 1 the policy is deterministic,
#: and more only delays a change of mind.
MAX_LEAD = 3.0
#: States that this median is taken over.
LEAD_SAMPLE_SIZE = 256
#: An old tree suits the present advantages less than a new one, so this many are refitted in place of each.
REFITS_PER_ROUND = 3


class NewtonBooster(Booster):
    """
    Adds trees to the policy that regress the advantage on ``onehot(a) - μ``. That estimates the natural policy gradient
    (Kakade, "A Natural Policy Gradient"), and the sum over iterations averages out its noise.

    :param n_rounds: Trees per iteration, at first.
    :param max_depth: Their depth.
    :param max_kl: The most that an iteration may move the policy, as the KL divergence of a softmax over the same scores.
    :param max_trees: Towards this many trees, iterations grow fewer and refit the leaves of old ones instead.
        A column with many categories may add one tree beyond that, its table.
    """

    def __init__(self, n_rounds: int = 10, max_depth: int = 5, max_kl: float = 0.05, max_trees: int = 640):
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
        forest = _with_bounded_lead(policy.forest, batch, context)

        # Fit the advantages with tables, the leaves of old trees, and new trees, each on what the others left.
        regression = AdvantageRegression(batch, (batch.values - batch.values.mean()) / self._spread)
        n_categories = context.n_categories
        tables = {column: regression.fit_table(column, n_categories[column]) for column in table_columns(n_categories)}
        n_new = self._n_new_trees(len(forest))
        refitted = context.rng.permutation(len(forest))[: REFITS_PER_ROUND * (self.n_rounds - n_new)]
        nodes, changes = regression.refit_leaves(forest, refitted)
        trees = regression.grow_trees(n_new, self.max_depth, n_categories, context.rng)

        # Add the fit to the policy, scaled to the trust region.
        step = self._step(regression.prediction, batch, context)
        forest = Forest.concatenate([forest.add_to_values(nodes, changes * step), trees.scaled(step)])
        for column, table in tables.items():
            if table.any():
                forest = add_to_table(forest, column, table * step)
        return Mixture.single(context.heads, forest)

    def _n_new_trees(self, n_trees: int) -> int:
        """Fewer as the ensemble fills up, which keeps room for states that are found late."""
        room = max(self.max_trees - n_trees, 0)
        return min(math.ceil(self.n_rounds * (room / self.max_trees) ** 2), room)

    def _step(self, prediction: np.ndarray, batch: Batch, context: Context) -> np.ndarray:
        """Per level, the factor from the fitted advantages, shape (n_rows, n_levels), to what is added to the scores."""
        heads = context.heads
        weighted = batch.behaviour * prediction
        # To second order, the KL divergence is half the variance of the change in logits under μ.
        kl = float((weighted * prediction).sum() - (heads.sum_per_head(weighted) ** 2).sum()) / (2 * len(weighted))
        size = min(MAX_STEP, np.sqrt(self.max_kl / max(kl, 1e-12)))
        context.logger.record("train/approx_kl", kl * size**2)
        context.logger.record("train/step_size", size)
        # Near the uniform policy, Γ(scores / 2|A|) moves half as fast as a softmax of the scores.
        return size / (2 * heads.sizes[heads.head_of])


def _with_bounded_lead(forest: Forest, batch: Batch, context: Context) -> Forest:
    """Scale all scores down if the median lead is above ``MAX_LEAD``. No greedy action changes."""
    rows = context.rng.integers(len(batch.features), size=LEAD_SAMPLE_SIZE)
    leads = _leads(forest.predict(batch.features[rows]), batch.masks[rows], context.heads)
    lead = np.median(leads) if len(leads) else 0
    return forest.scaled(MAX_LEAD / lead) if lead > MAX_LEAD else forest


def _leads(scores: np.ndarray, masks: np.ndarray, heads: ActionHeads) -> np.ndarray:
    """The best legal score less the second best, for each row and action dimension that has a choice."""
    scores = np.where(masks, scores, -np.inf)
    best = np.arange(len(scores))[:, None], heads.argmax(scores) + heads.offsets[:-1]
    highest = scores[best]
    scores[best] = -np.inf
    leads = highest - np.maximum.reduceat(scores, heads.offsets[:-1], axis=1)
    return leads[np.isfinite(leads)]
