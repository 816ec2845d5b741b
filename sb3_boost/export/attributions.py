"""How much each feature matters to a policy made of trees: on the whole, and to one decision."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sb3_boost.common.extras import require
from sb3_boost.export.labels import level_names
from sb3_boost.export.program import LinearRule, Program, RealRule, TreeRule
from sb3_boost.trees import Forest

if TYPE_CHECKING:
    import shap

# In place of a share of zero, which TreeSHAP would divide by.
_LEAST_COVER = 1e-12


def feature_importances(program: Program) -> dict[str, float]:
    """
    Each feature's share of the variance that the splits give to the differences between the actions' scores, or to a
    real-valued action. The trees that follow an initial policy are left out.
    """
    rule = _trees(program)
    heads = program.heads
    forest = rule.forest
    is_counted = ~forest.is_leaf
    if isinstance(rule, RealRule):
        means, covers = _node_means(forest, forest.values)
    else:
        means, covers = _node_means(forest, rule.scores())
        means -= (np.add.reduceat(means, heads.offsets[:-1], axis=1) / heads.sizes)[:, heads.head_of]
        is_counted &= ~_follows_initial_policy(program, forest)
    splits = forest.nodes[is_counted]
    left = splits["left"]
    right = left + 1
    variances = covers[left] * covers[right] / (covers[left] + covers[right]) * np.sum((means[left] - means[right]) ** 2, 1)
    totals = np.bincount(splits["feature"], variances, len(program.column_names))
    shares: dict[str, float] = {}
    for name, total in zip(program.column_names, totals / (totals.sum() or 1), strict=True):
        shares[name] = shares.get(name, 0.0) + float(total)
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _follows_initial_policy(program: Program, forest: Forest) -> np.ndarray:
    """Which nodes belong to a tree that asks only what the initial policy chose."""
    reads_observation = ~forest.is_leaf & (forest.nodes["feature"] < program.encoder.n_features)
    tree_of_node = np.repeat(np.arange(len(forest)), np.diff(forest.offsets))
    return ~np.isin(tree_of_node, tree_of_node[reads_observation])


def explain(program: Program, features: np.ndarray, action_names: Sequence[str] | None) -> shap.Explanation:
    """Exact SHAP values of shape (n_rows, n_features, n_levels), against the rows that the policy was fitted on."""
    require("shap", "shap")
    import shap

    rule = _trees(program)
    forest = rule.forest
    names = level_names(program.heads, action_names)
    means, covers = _node_means(forest, rule.scores())
    values = np.zeros((*features.shape, len(names)))
    is_leaf = forest.is_leaf
    by_category = np.flatnonzero(forest.nodes["subset"] >= 0)
    spans = [slice(*span) for span in itertools.pairwise(forest.offsets) if span[1] - span[0] > 1]

    # shap has no split into sets. TreeSHAP asks only which way a row goes, so for rows that agree on that,
    # an infinite threshold stands in for the set.
    ways, kinds = np.unique(_in_subsets(forest, by_category, features), axis=0, return_inverse=True)
    for kind, goes_right in enumerate(ways if spans else []):
        thresholds = forest.nodes["threshold"].copy()
        thresholds[by_category[goes_right]] = -np.inf
        trees = []
        for span in spans:
            left = forest.nodes["left"][span].astype(np.int64) - span.start
            left, right = np.where(is_leaf[span], -1, [left, left + 1])
            trees.append(
                {
                    "children_left": left,
                    "children_right": right,
                    "children_default": left,
                    "features": forest.nodes["feature"][span],
                    "thresholds": thresholds[span],
                    "values": means[span].copy(),
                    "node_sample_weight": covers[span].copy(),
                }
            )
        explainer = shap.TreeExplainer({"trees": trees, "input_dtype": np.float64, "internal_dtype": np.float64})
        rows = kinds.ravel() == kind
        values[rows] = np.reshape(explainer.shap_values(features[rows], check_additivity=False), values[rows].shape)

    base_value = means[forest.offsets[:-1]].sum(axis=0)
    if isinstance(rule, RealRule):
        heads = rule.heads
        base_value = base_value + heads.centre
        if program.has_initial_policy:
            values[:, -heads.n_heads :] += (features[:, -heads.n_heads :] - heads.centre)[:, None] * np.eye(heads.n_heads)
    mean, std = program.units.padded(features.shape[1])
    data = features * std + mean
    data[:, : program.encoder.n_features] += program.encoder.starts
    base_values = np.tile(base_value, (len(features), 1))
    return shap.Explanation(values, base_values, data, feature_names=program.column_names, output_names=names)


def _trees(program: Program) -> TreeRule | RealRule:
    assert not isinstance(program.rule, LinearRule)
    return program.rule


def _node_means(forest: Forest, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per node, the mean score of the training rows that reached it, and their share."""
    covers = np.maximum(forest.nodes["cover"], _LEAST_COVER).astype(np.float64)
    sums = scores * covers[:, None]
    splits = np.flatnonzero(~forest.is_leaf)
    left = forest.nodes["left"][splits]
    for _ in range(forest.depth):  # Each pass makes one more level right.
        sums[splits] = sums[left] + sums[left + 1]
        covers[splits] = covers[left] + covers[left + 1]
    return sums / covers[:, None], covers


def _in_subsets(forest: Forest, splits: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Shape (n_rows, n_splits): whether each row goes right at each of these category splits."""
    nodes = forest.nodes[splits]
    bits = np.pad(np.unpackbits(forest.subsets, axis=1, bitorder="little"), [(0, 0), (0, 1)])
    return bits[nodes["subset"], np.clip(features[:, nodes["feature"]], 0, bits.shape[1] - 1).astype(np.int64)] > 0
