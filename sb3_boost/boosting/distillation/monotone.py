"""Isotonic regression over the leaves of a tree."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_boost.common.env.observations import ObservationEncoder
from sb3_boost.trees import Forest


def read_monotone(monotone: Any, encoder: ObservationEncoder, n_heads: int) -> np.ndarray:
    """The user's constraints as signs, shape (n_features, n_heads)."""
    signs = np.zeros((encoder.n_features, n_heads), np.int64)
    if not isinstance(monotone, Mapping | None):
        raise ValueError(f"monotone must be a dict such as {{'{encoder.names[0]}': -1}}, not {monotone!r}.")
    for feature, sign in (monotone or {}).items():
        if np.shape(sign) not in ((), (n_heads,)) or not all(entry in (-1, 0, 1) for entry in np.ravel(sign).tolist()):
            raise ValueError(
                f"monotone[{feature!r}] must be 1 if the action may only rise with the feature, -1 if it may only fall, "
                f"or 0; or a list of those for the {n_heads} entries of the action. It is {sign!r}."
            )
        signs[encoder.column_of(feature)] = sign
    return signs


def isotonic_values(tree: Forest, values: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """
    Leaf values near ``values``, weighted by cover, under which the tree is monotone.

    It pools adjacent violators in a topological order (Burdakov et al., "An O(n²) algorithm for isotonic regression").

    :param tree: One tree, with no split into sets on a constrained feature.
    :param values: Shape (n_nodes, n_outputs).
    :param signs: Shape (n_features, n_outputs): 1 for rising, -1 for falling, 0 for free.
    """
    result = np.array(values, np.float64)
    weights = np.maximum(tree.nodes["cover"], 1e-9).astype(np.float64)
    for output, own_signs in enumerate(signs.T):
        if own_signs.any():
            order, lower_leaves = _partial_order(tree, own_signs)
            result[order, output] = _pool(order, lower_leaves, result[:, output], weights)
    return result


def _partial_order(tree: Forest, signs: np.ndarray) -> tuple[list[int], dict[int, set[int]]]:
    """The leaves in a topological order, and for each the leaves that it may not fall below."""
    nodes = tree.nodes
    columns, column_of_node = np.unique(nodes["feature"], return_inverse=True)
    low = np.full((len(nodes), len(columns)), -np.inf)
    high = np.full(low.shape, np.inf)
    lower_leaves: dict[int, set[int]] = {}

    def visit(node: int) -> list[int]:
        left = int(nodes["left"][node])
        if left == node:
            lower_leaves[node] = set()
            return [node]
        column = column_of_node[node]
        low[left : left + 2] = low[node]
        high[left : left + 2] = high[node]
        if nodes["subset"][node] < 0:  # Ignoring the sets of categories only adds constraints.
            high[left, column] = min(high[node, column], nodes["threshold"][node])
            low[left + 1, column] = max(low[node, column], nodes["threshold"][node])
        sign = signs[nodes["feature"][node]]
        below = visit(left + (sign < 0))
        above = visit(left + (sign >= 0))
        for leaf in above if sign else []:
            # This feature alone leads from one leaf to the other if their boxes overlap in all the rest.
            overlaps = np.maximum(low[below], low[leaf]) < np.minimum(high[below], high[leaf])
            overlaps[:, column] = True
            lower_leaves[leaf].update(np.compress(overlaps.all(axis=1), below).tolist())
        return below + above

    return visit(0), lower_leaves


def _pool(order: list[int], lower_leaves: dict[int, set[int]], values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The value of each leaf of ``order``. A block of pooled leaves is named after the last that joined it."""
    values = values.copy()
    weights = weights.copy()
    block_of = np.arange(len(values))
    for leaf in order:
        while lower := set(block_of[list(lower_leaves[leaf])].tolist()) - {leaf}:
            highest = max(lower, key=lambda block: values[block])
            if values[highest] <= values[leaf]:
                break
            pair = [leaf, highest]
            # Clipped, so that rounding cannot lift the pool above a leaf that comes after it.
            values[leaf] = np.clip(np.average(values[pair], weights=weights[pair]), *values[pair])
            weights[leaf] += weights[highest]
            lower_leaves[leaf] |= lower_leaves[highest]
            block_of[block_of == highest] = leaf
    return values[block_of[order]]
