"""Trees whose splits are given rather than grown."""

from dataclasses import replace
from typing import Any

import numpy as np

from sb3_boost.trees.forest import NODE, Forest


def interval_tree(feature: int, edges: np.ndarray, n_outputs: int) -> tuple[Forest, np.ndarray]:
    """
    A balanced tree with a leaf, of value zero, for each interval between the sorted ``edges`` of one feature.

    :return: The tree, and for each node the first interval that it covers.
    """
    spans = [(0, len(edges) + 1)]
    nodes = []
    for index, (first, stop) in enumerate(spans):
        middle = (first + stop) // 2
        cover = (stop - first) / (len(edges) + 1)
        if stop - first == 1:
            nodes.append((np.inf, 0, index, -1, cover))
        else:
            nodes.append((edges[middle - 1], feature, len(spans), -1, cover))
            spans += [(first, middle), (middle, stop)]
    return Forest.from_tree(np.array(nodes, NODE), np.zeros((len(nodes), n_outputs))), np.array(spans)[:, 0]


def from_sklearn(tree: Any, values: np.ndarray) -> Forest:
    """
    The splits of a fitted scikit-learn tree, sending every float64 row the way that it does.

    :param tree: The estimator's ``tree_``.
    :param values: The leaf values to use, a row per node of ``tree``.
    """
    order = [0]
    left = []
    for index, node in enumerate(order):  # Breadth first, which puts siblings side by side.
        is_leaf = tree.children_left[node] < 0
        left.append(index if is_leaf else len(order))
        order += [] if is_leaf else [tree.children_left[node], tree.children_right[node]]
    is_split = tree.children_left[order] >= 0
    nodes = np.empty(len(order), NODE)
    nodes["threshold"] = np.where(is_split, _undo_float32_rounding(tree.threshold[order]), np.inf)
    nodes["feature"] = tree.feature[order] * is_split
    nodes["left"] = left
    nodes["subset"] = -1
    nodes["cover"] = tree.n_node_samples[order] / tree.n_node_samples[0]
    return Forest.from_tree(nodes, values[order])


def with_ranks_as_values(forest: Forest, ranked_values: list[np.ndarray]) -> Forest:
    """Trees that were fitted on the ranks of each column's sorted, distinct values, as trees on the values."""
    nodes = forest.nodes.copy()
    for node in np.flatnonzero(~forest.is_leaf):
        low, high = ranked_values[nodes["feature"][node]][int(nodes["threshold"][node]) :][:2]
        middle = low / 2 + high / 2
        nodes["threshold"][node] = middle if low <= middle < high else low
    return replace(forest, nodes=nodes)


def _undo_float32_rounding(thresholds: np.ndarray) -> np.ndarray:
    """scikit-learn rounds its input to float32 before comparing. These are the largest float64 that it would send left."""
    below = thresholds.astype(np.float32)
    below = np.where(below > thresholds, np.nextafter(below, np.float32(-np.inf)), below)
    halfway = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
    return np.where(halfway.astype(np.float32) == below, halfway, np.nextafter(halfway, -np.inf))
