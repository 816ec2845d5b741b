"""
Grow one tree with several outputs from gradient histograms.

A leaf with gradient sums G and Hessian sums H has the value G / (H + l2) and scores Σ G² / (H + l2).
With unit Hessians and no penalty that is a least-squares regression tree.
"""

import math
from typing import NamedTuple

import numpy as np

from sb3_boost._jit import kernel
from sb3_boost.trees.binning import BinnedData
from sb3_boost.trees.forest import NODE, Forest, on_grid

#: Most memory that growing one tree may take.
MAX_HISTOGRAM_BYTES = 2 * 2**30

# Columns of the table in which `_grow` describes each node.
_START, _STOP, _DEPTH, _SLOT, _FEATURE, _BIN, _LEFT = range(7)
_SUBSET_SPLIT = -1  # In place of a bin.


class TreeShape(NamedTuple):
    """
    :param max_depth: Most splits on a path.
    :param max_leaves: Most leaves. The split that gains most is made first.
    :param min_leaf: Fewest rows in a leaf.
    :param l2: Added to every leaf's Hessian.
    :param noise: The score that one free parameter gains on pure noise. A split into two sets of categories
        has many, and is charged for them, so that a column is split by order unless sets are really better.
    """

    max_depth: int
    max_leaves: int
    min_leaf: int = 1
    l2: float = 0.0
    noise: float = 0.0


def grow_tree(
    data: BinnedData, statistics: np.ndarray, shape: TreeShape, columns: np.ndarray | None = None
) -> tuple[Forest, np.ndarray]:
    """
    :param data: The binned rows.
    :param statistics: Per row, k gradients, k Hessians and a 1; float32, C-contiguous.
    :param shape: Limits and penalties.
    :param columns: The columns that may be split; all of them by default.
    :return: The tree, and the leaf of each row.
    """
    columns = np.flatnonzero(data.n_bins > 1) if columns is None else columns[data.n_bins[columns] > 1]
    n_rows = len(statistics)
    n_outputs = statistics.shape[1] // 2
    max_leaves = min(shape.max_leaves, 2**shape.max_depth, n_rows)
    first_bin = np.zeros(len(columns) + 1, np.int64)
    data.n_bins[columns].cumsum(out=first_bin[1:])
    most_categories = data.n_bins[data.categorical].max(initial=0)
    l2 = max(shape.l2, 1e-12)

    histogram_shape = (max_leaves, int(first_bin[-1]), statistics.shape[1])
    if (n_bytes := 4 * math.prod(histogram_shape)) > MAX_HISTOGRAM_BYTES:
        raise ValueError(
            f"A tree of {max_leaves} leaves over {len(columns):,} features and {n_outputs} outputs needs "
            f"{n_bytes / 2**30:.1f} GB to grow, and the limit is {MAX_HISTOGRAM_BYTES / 2**30:.0f} GB. "
            "Use a smaller max_depth, or fewer features or actions."
        )
    table = np.zeros((2 * max_leaves - 1, 7), np.int64)
    goes_right = np.zeros((len(table), most_categories), np.bool_)
    # One histogram per leaf that may still be split; untouched pages cost nothing.
    histograms = np.empty(histogram_shape, np.float32)
    leaves = np.empty(n_rows, np.uint32)
    limits = (shape.max_depth, shape.min_leaf, l2, float(shape.noise))
    n_nodes = _grow(data.bins, columns, first_bin, data.categorical, statistics, limits, histograms, table, goes_right, leaves)

    nodes = np.empty(n_nodes, NODE)
    by_subset, depth = _describe(table, data.edges, data.categorical, nodes)
    sums = sum_by_node(statistics, leaves, n_nodes)  # Zero at the splits.
    values = on_grid(sums[:, :n_outputs] / (sums[:, n_outputs:-1] + l2))
    subsets = np.packbits(goes_right[:n_nodes][by_subset], axis=1, bitorder="little")
    return Forest(nodes, values, np.array([0, n_nodes], np.int64), subsets, depth), leaves


@kernel
def _describe(table: np.ndarray, edges: np.ndarray, categorical: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, int]:
    """Fill ``nodes``, and return which of them split by a set of categories, and the depth of the tree."""
    by_subset = np.zeros(len(nodes), np.bool_)
    n_subsets = 0
    depth = 0
    for index in range(len(nodes)):
        node = nodes[index]
        feature = table[index, _FEATURE]
        last_left_bin = table[index, _BIN]
        node.threshold = np.inf
        node.feature = 0
        node.left = index
        node.subset = -1
        node.cover = (table[index, _STOP] - table[index, _START]) / table[0, _STOP]
        depth = max(depth, table[index, _DEPTH])
        if table[index, _LEFT] == 0:
            continue
        node.feature = feature
        node.left = table[index, _LEFT]
        if last_left_bin == _SUBSET_SPLIT:
            node.subset = n_subsets
            by_subset[index] = True
            n_subsets += 1
        else:
            node.threshold = last_left_bin + 0.5 if categorical[feature] else edges[feature, last_left_bin]
    return by_subset, depth


@kernel
def sum_by_node(statistics: np.ndarray, nodes: np.ndarray, n_nodes: int) -> np.ndarray:
    """Add up the rows of ``statistics`` that belong to each node, in float64."""
    sums = np.zeros((n_nodes, statistics.shape[1]))
    for row in range(len(nodes)):
        for entry in range(statistics.shape[1]):
            sums[nodes[row], entry] += statistics[row, entry]
    return sums


@kernel
def _grow(
    bins: np.ndarray,
    columns: np.ndarray,
    first_bin: np.ndarray,
    categorical: np.ndarray,
    statistics: np.ndarray,
    limits: tuple[int, int, float, float],
    histograms: np.ndarray,
    table: np.ndarray,
    goes_right: np.ndarray,
    leaves: np.ndarray,
) -> int:
    rows = np.empty(len(bins), np.uint32)
    spare = np.empty(len(bins), np.uint32)
    for row in range(len(rows)):
        rows[row] = row
    gains = np.zeros(len(table))
    table[0, _STOP] = len(rows)
    _fill_histogram(bins, columns, first_bin, statistics, rows, histograms[0])
    gains[0] = _best_split(histograms[0], columns, first_bin, categorical, limits, table[0], goes_right[0])

    n_nodes = 1
    while n_nodes < len(table):
        parent = 0
        for node in range(n_nodes):
            if gains[node] > gains[parent]:
                parent = node
        if gains[parent] <= 0:
            break
        gains[parent] = 0
        start = table[parent, _START]
        stop = table[parent, _STOP]
        left = n_nodes
        right = n_nodes + 1
        middle = start + _partition(bins, table[parent], goes_right[parent], rows[start:stop], spare)
        table[parent, _LEFT] = left
        table[left, _START] = start
        table[left, _STOP] = middle
        table[right, _START] = middle
        table[right, _STOP] = stop
        table[left, _DEPTH] = table[right, _DEPTH] = table[parent, _DEPTH] + 1
        n_nodes += 2
        if table[left, _DEPTH] == limits[0] or n_nodes == len(table):
            continue

        # Only the smaller child is counted; the larger is what remains of the parent.
        small, large = (left, right) if middle - start < stop - middle else (right, left)
        table[small, _SLOT] = n_nodes // 2
        table[large, _SLOT] = table[parent, _SLOT]
        counted = histograms[table[small, _SLOT]]
        remainder = histograms[table[large, _SLOT]]
        _fill_histogram(bins, columns, first_bin, statistics, rows[table[small, _START] : table[small, _STOP]], counted)
        _subtract(remainder.reshape(-1), counted.reshape(-1))
        for child in range(left, right + 1):
            histogram = histograms[table[child, _SLOT]]
            gains[child] = _best_split(histogram, columns, first_bin, categorical, limits, table[child], goes_right[child])

    for node in range(n_nodes):
        if table[node, _LEFT] == 0:
            for position in range(table[node, _START], table[node, _STOP]):
                leaves[rows[position]] = node
    return n_nodes


@kernel
def _subtract(whole: np.ndarray, part: np.ndarray) -> None:
    for entry in range(len(whole)):
        whole[entry] -= part[entry]


@kernel
def _fill_histogram(
    bins: np.ndarray,
    columns: np.ndarray,
    first_bin: np.ndarray,
    statistics: np.ndarray,
    rows: np.ndarray,
    histogram: np.ndarray,
) -> None:
    for slot in range(len(histogram)):
        for entry in range(histogram.shape[1]):
            histogram[slot, entry] = 0
    for position in range(len(rows)):
        row = rows[position]
        for index in range(len(columns)):
            at = np.uint32(first_bin[index] + bins[row, np.uint32(columns[index])])
            for entry in range(statistics.shape[1]):
                histogram[at, entry] += statistics[row, entry]


@kernel
def _partition(bins: np.ndarray, split: np.ndarray, goes_right: np.ndarray, rows: np.ndarray, spare: np.ndarray) -> int:
    """Move the rows that go left to the front, keeping their order, and count them."""
    feature = np.uint32(split[_FEATURE])
    last_left_bin = split[_BIN]
    n_left = n_right = 0
    for position in range(len(rows)):
        row = rows[position]
        right = goes_right[bins[row, feature]] if last_left_bin == _SUBSET_SPLIT else bins[row, feature] > last_left_bin
        rows[n_left] = spare[n_right] = row
        n_left += 1 - right
        n_right += right
    for position in range(n_right):
        rows[n_left + position] = spare[position]
    return n_left


@kernel
def _score(part: np.ndarray, total: np.ndarray, l2: float) -> float:
    """The score of two leaves, one that holds ``part`` and one that holds the rest of ``total``."""
    n_outputs = len(total) // 2
    score = 0.0
    for output in range(n_outputs):
        gradient = part[output]
        hessian = part[n_outputs + output]
        # Subtracting float32 histograms leaves dust where a Hessian should be zero.
        floor = l2 + 1e-6 * abs(total[n_outputs + output])
        score += gradient**2 / (abs(hessian) + floor)
        score += (total[output] - gradient) ** 2 / (abs(total[n_outputs + output] - hessian) + floor)
    return score


@kernel
def _best_split(
    histogram: np.ndarray,
    columns: np.ndarray,
    first_bin: np.ndarray,
    categorical: np.ndarray,
    limits: tuple[int, int, float, float],
    split: np.ndarray,
    goes_right: np.ndarray,
) -> float:
    """Write the node's best split to ``split`` and ``goes_right``, and return what it gains."""
    _, min_leaf, l2, _ = limits
    width = histogram.shape[1]
    total = np.zeros(width)
    part = np.zeros(width)
    for slot in range(first_bin[min(1, len(columns))]):
        for entry in range(width):
            total[entry] += histogram[slot, entry]
    if total[-1] < 2 * min_leaf:
        return 0.0
    unsplit = _score(part, total, l2)
    best = unsplit * (1 + 1e-5)  # Below this, a gain is rounding.
    to_beat = best

    for index in range(len(columns)):
        for entry in range(width):
            part[entry] = 0
        for slot in range(first_bin[index], first_bin[index + 1] - 1):
            if histogram[slot, -1] == 0:
                continue
            for entry in range(width):
                part[entry] += histogram[slot, entry]
            if min_leaf <= part[-1] <= total[-1] - min_leaf:
                score = _score(part, total, l2)
                if score > best:
                    best = score
                    split[_FEATURE] = columns[index]
                    split[_BIN] = slot - first_bin[index]
        if categorical[columns[index]]:
            score = _best_subset(histogram[first_bin[index] : first_bin[index + 1]], total, limits, best, goes_right)
            if score > best:
                best = score
                split[_FEATURE] = columns[index]
                split[_BIN] = _SUBSET_SPLIT
    return best - unsplit if best > to_beat else 0.0


@kernel
def _best_subset(
    histogram: np.ndarray, total: np.ndarray, limits: tuple[int, int, float, float], best: float, goes_right: np.ndarray
) -> float:
    """For each output, try sending right the categories that want more of it than the node does. Keep what beats ``best``."""
    _, min_leaf, l2, noise = limits
    n_outputs = len(total) // 2
    part = np.zeros(len(total))
    above = np.zeros(len(histogram), np.bool_)
    for output in range(n_outputs):
        hessian = total[n_outputs + output]
        value = total[output] / (hessian + l2)
        n_present = 0
        for entry in range(len(total)):
            part[entry] = 0
        for category in range(len(histogram)):
            present = histogram[category, -1] > 0
            n_present += present
            above[category] = present and histogram[category, output] > value * histogram[category, n_outputs + output]
            if above[category]:
                for entry in range(len(total)):
                    part[entry] += histogram[category, entry]
        if min_leaf <= part[-1] <= total[-1] - min_leaf:
            # Sorting noise by its sign captures 2/π of its variance; the penalty shrinks that as it shrinks a score.
            charge = noise * 2 / np.pi * (n_present - 2) * hessian / (hessian + 2 * l2)
            score = _score(part, total, l2) - charge
            if score > best:
                best = score
                for category in range(len(goes_right)):
                    goes_right[category] = category < len(above) and above[category]
    return best
