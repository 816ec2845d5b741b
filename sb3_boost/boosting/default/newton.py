"""The default booster: one ensemble that grows from iteration to iteration, inside a trust region."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sb3_boost.boosting.default.interfaces import GradientBatch
from sb3_boost.boosting.default.regression import AdvantageRegression, DirectionRegression, Regression
from sb3_boost.boosting.default.tables import add_to_table, table_columns
from sb3_boost.boosting.gaussian import Gaussian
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
MAX_LEAD = 1.5
#: States that this median is taken over.
LEAD_SAMPLE_SIZE = 256
#: An old tree suits the present advantages less than a new one, so this many are refitted in place of each.
REFITS_PER_ROUND = 3
#: How far a real-valued mean may lie outside its bounds, in half ranges. Some room lets the action sit exactly on a bound.
OVERSHOOT = 0.2
#: No state's direction is longer than this, so that means which lie far outside do not use up the trust region.
MAX_DIRECTION = 3.0


class NewtonBooster(Booster):
    """
    Adds trees to the policy that regress the advantage on ``onehot(a) - μ``. That estimates the natural policy gradient
    (Kakade, "A Natural Policy Gradient"), and the sum over iterations averages out its noise.

    For real-valued actions the trees regress ∂Q/∂a, the deterministic policy gradient
    (Silver et al., "Deterministic Policy Gradient Algorithms").

    :param n_rounds: Trees per iteration, at first.
    :param max_depth: Their depth.
    :param max_kl: The most that an iteration may move the policy, as the KL divergence of a softmax over the same scores, or
        of the Gaussian.
    :param max_trees: Towards this many trees, iterations grow fewer and refit the leaves of old ones instead.
        A column with many categories may add one tree beyond that, its table.
    :param rule_weight: For categorical actions, the share of its head start that ``initial_policy`` keeps after the first
        update. With all of it, training stays near the rule, and finds better actions slowly.
    """

    takes_real_actions = True

    def __init__(
        self, n_rounds: int = 10, max_depth: int = 5, max_kl: float = 0.05, max_trees: int = 640, rule_weight: float = 0.25
    ):
        self.n_rounds = check_integer("n_rounds", n_rounds, 1)
        self.max_depth = check_integer("max_depth", max_depth, 1, 12)
        self.max_kl = check_real("max_kl", max_kl, 0, closed="()")
        self.max_trees = check_integer("max_trees", max_trees, 1, 100_000)
        self.rule_weight = check_real("rule_weight", rule_weight, 0, 1)
        self._spread = 0.0

    def improve(self, policy: Any, batch: Any, context: Context) -> Any:
        improve = self._improve_gaussian if isinstance(policy, Gaussian) else self._improve_mixture
        return improve(policy, batch, context)

    def _improve_mixture(self, policy: Mixture, batch: Batch, context: Context) -> Mixture:
        if len(policy.weights) > 1 or any(policy.others):
            raise ValueError(
                "booster='newton' extends one ensemble of trees. Train this policy on with the booster that made it."
            )
        spread = batch.values.std()
        if spread <= 1e-9 * np.abs(batch.values).max():
            return policy
        self._spread = max(spread, SPREAD_MEMORY * self._spread)
        forest = _with_bounded_lead(policy.forest, batch, context)
        if context.is_only_rule:
            forest = forest.scaled(self.rule_weight)

        regression = AdvantageRegression(batch, (batch.values - batch.values.mean()) / self._spread)
        n_categories = context.n_categories
        tables = {column: regression.fit_table(column, n_categories[column]) for column in table_columns(n_categories)}
        update = self._fit_trees(forest, regression, context)

        heads = context.heads
        size = self._step_size(_softmax_kl(regression.prediction, batch.behaviour, heads), context)
        # Near the uniform policy, Γ(scores / 2|A|) moves half as fast as a softmax of the scores.
        step = size / (2 * heads.sizes[heads.head_of])
        forest = update.applied_to(forest, step)
        for column, table in tables.items():
            if table.any():
                forest = add_to_table(forest, column, table * step)
        return Mixture.single(heads, forest)

    def _improve_gaussian(self, policy: Gaussian, batch: GradientBatch, context: Context) -> Gaussian:
        policy = replace(policy, noise=batch.noise)
        context.logger.record("train/std", batch.noise.mean())
        if not batch.values.any():
            return policy
        regression = DirectionRegression(batch.features, _directions(batch))
        update = self._fit_trees(policy.forest, regression, context)

        # The prediction is in units of the noise, in which the KL divergence is half its square.
        step = policy.noise * self._step_size(0.5 * float((regression.prediction**2).sum(axis=1).mean()), context)
        return replace(policy, forest=update.applied_to(policy.forest, step))

    def _fit_trees(self, forest: Forest, regression: Regression, context: Context) -> _TreeUpdate:
        """Refit the leaves of some old trees, and grow new ones: fewer as the ensemble fills up, to keep room for later."""
        room = max(self.max_trees - len(forest), 0)
        n_new = min(math.ceil(self.n_rounds * (room / self.max_trees) ** 2), room)
        refitted = context.rng.permutation(len(forest))[: REFITS_PER_ROUND * (self.n_rounds - n_new)]
        nodes, changes = regression.refit_leaves(forest, refitted)
        return _TreeUpdate(nodes, changes, regression.grow_trees(n_new, self.max_depth, context.n_categories, context.rng))

    def _step_size(self, kl: float, context: Context) -> float:
        """The factor that brings a change of this KL divergence to the edge of the trust region."""
        size = min(MAX_STEP, math.sqrt(self.max_kl / max(kl, 1e-12)))
        context.logger.record("train/approx_kl", kl * size**2)
        context.logger.record("train/step_size", size)
        return size


class _TreeUpdate(NamedTuple):
    """Changes to the values of some old nodes, and new trees."""

    nodes: np.ndarray
    changes: np.ndarray
    trees: Forest

    def applied_to(self, forest: Forest, step: np.ndarray) -> Forest:
        return Forest.concatenate([forest.add_to_values(self.nodes, self.changes * step), self.trees.scaled(step)])


def _softmax_kl(change: np.ndarray, probabilities: np.ndarray, heads: ActionHeads) -> float:
    """To second order, the KL divergence is half the variance of the change in logits."""
    weighted = probabilities * change
    return float((weighted * change).sum() - (heads.sum_per_head(weighted) ** 2).sum()) / (2 * len(weighted))


def _directions(batch: GradientBatch) -> np.ndarray:
    """Where each state's mean should go, in units of the noise: up Q's gradient, and no further than the bounds allow."""
    noise = batch.noise
    reach = np.clip(batch.means + noise * batch.values / 2, -1 - OVERSHOOT, 1 + OVERSHOOT)
    return np.clip(2 * (reach - batch.means) / noise, -MAX_DIRECTION, MAX_DIRECTION)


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
