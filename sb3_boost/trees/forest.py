"""A sum of decision trees, stored as flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sb3_boost._jit import kernel
from sb3_boost._threads import over_rows

# Fixed widths, so that files are portable; unsigned indices spare the kernels a wrap-around check.
NODE = np.dtype(
    [
        ("threshold", np.float64),  # A row goes right if its value is greater. Infinite at leaves and category splits.
        ("feature", np.uint32),
        ("left", np.uint32),  # The right child is the next node. A leaf points at itself.
        ("subset", np.int32),  # For a category split, its row of `Forest.subsets`; otherwise -1.
        ("cover", np.float32),  # The share of the tree's training rows that reached the node.
    ]
)
#: Leaf values are multiples of this, so their float64 sum is exact in any order and in any runtime.
VALUE_RESOLUTION = 2.0**-24
# Pairs of a row and a tree that are walked together, and the most rows among them.
_WALKS = 512
_ROWS = 32


def on_grid(values: np.ndarray) -> np.ndarray:
    """``values`` as a leaf holds them."""
    return (np.rint(np.asarray(values, np.float64) / VALUE_RESOLUTION) * VALUE_RESOLUTION).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Forest:
    """
    Trees with a vector in each leaf. Instances are never modified, so holding one is holding a snapshot.

    :param nodes: The nodes of all trees, of dtype ``NODE``. Children come after their parent.
    :param values: Shape (n_nodes, n_outputs), float32; zero except at leaves.
    :param offsets: Tree ``t`` owns the nodes from ``offsets[t]``, its root, up to ``offsets[t + 1]``.
    :param subsets: One bit per category, in little-endian bit order. Categories whose bit is set go right.
    :param depth: The most splits on a path from a root to a leaf.
    """

    nodes: np.ndarray
    values: np.ndarray
    offsets: np.ndarray
    subsets: np.ndarray
    depth: int

    @classmethod
    def empty(cls, n_outputs: int) -> Self:
        """A forest of no trees, whose output is zero."""
        return cls(
            np.zeros(0, NODE), np.zeros((0, n_outputs), np.float32), np.zeros(1, np.int64), np.zeros((0, 0), np.uint8), 0
        )

    @classmethod
    def from_tree(cls, nodes: np.ndarray, values: np.ndarray, subsets: np.ndarray | None = None) -> Self:
        """A forest of one tree. Values at its splits are ignored."""
        subsets = np.zeros((0, 0), np.uint8) if subsets is None else subsets
        return cls(nodes, values, np.array([0, len(nodes)], np.int64), subsets, _depth(nodes)).with_values(values)

    @classmethod
    def constant(cls, value: np.ndarray) -> Self:
        """A forest of one leaf."""
        return cls.from_tree(np.array([(np.inf, 0, 0, -1, 1.0)], NODE), value[None])

    @classmethod
    def concatenate(cls, forests: Sequence[Forest]) -> Self:
        """The sum of ``forests``, with their trees in order."""
        # Joined as bytes: NumPy copies records field by field, several times more slowly.
        nodes = np.concatenate([forest.nodes.view(np.uint8) for forest in forests]).view(NODE)
        width = max(forest.subsets.shape[1] for forest in forests)
        subsets = np.zeros((sum(len(forest.subsets) for forest in forests), width), np.uint8)
        offsets = [np.zeros(1, np.int64)]
        n_nodes = 0
        n_subsets = 0
        for forest in forests:
            own = nodes[n_nodes : n_nodes + len(forest.nodes)]
            own["left"] += n_nodes
            if len(forest.subsets):
                own["subset"][own["subset"] >= 0] += n_subsets
                subsets[n_subsets : n_subsets + len(forest.subsets), : forest.subsets.shape[1]] = forest.subsets
            offsets.append(forest.offsets[1:] + n_nodes)
            n_nodes = n_nodes + len(own)
            n_subsets = n_subsets + len(forest.subsets)
        values = np.concatenate([forest.values for forest in forests])
        return cls(nodes, values, np.concatenate(offsets), subsets, max(forest.depth for forest in forests))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def is_leaf(self) -> np.ndarray:
        """Which nodes are leaves."""
        return self.nodes["left"] == np.arange(len(self.nodes))

    def slice(self, start: int, stop: int) -> Self:
        """The trees from ``start`` up to ``stop``."""
        first = self.offsets[start]
        last = self.offsets[stop]
        nodes = self.nodes[first:last].copy()
        nodes["left"] -= np.uint32(first)
        splits_categories = nodes["subset"] >= 0
        subsets = self.subsets[nodes["subset"][splits_categories]]
        nodes["subset"][splits_categories] = np.arange(len(subsets))
        return type(self)(
            nodes, self.values[first:last].copy(), self.offsets[start : stop + 1] - first, subsets, _depth(nodes)
        )

    def with_values(self, values: np.ndarray) -> Self:
        """The same splits with other leaf values, given per node."""
        return replace(self, values=on_grid(values * self.is_leaf[:, None]))

    def add_to_values(self, nodes: np.ndarray, change: np.ndarray) -> Self:
        """The same splits, with ``change`` added to the distinct leaves ``nodes``."""
        values = self.values.copy()
        values[nodes] = on_grid(values[nodes] + change)
        return replace(self, values=values)

    def scaled(self, factor: float | np.ndarray) -> Self:
        """The forest times ``factor``, which may differ by output."""
        return self.with_values(self.values * np.asarray(factor, np.float64))

    def predict(self, features: np.ndarray) -> np.ndarray:
        """The sum of all trees, shape (n_rows, n_outputs), for a C-contiguous float64 matrix."""
        return self.predict_groups(features, np.array([0, len(self)], np.int64))[0]

    def predict_groups(self, features: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """For each ``g``, the sum of the trees from ``groups[g]`` up to ``groups[g + 1]``."""
        sums = np.zeros((len(groups) - 1, len(features), self.values.shape[1]))
        arrays = features, self.nodes, self.values, self.offsets, self.subsets, self.depth, groups, sums
        over_rows(_add_leaves, len(features), len(self.offsets) * (self.depth + sums.shape[2]), *arrays)
        return sums

    def apply(self, features: np.ndarray, tree: int) -> np.ndarray:
        """The leaf that each row reaches in one tree, as an index into ``nodes``."""
        leaves = np.full(len(features), self.offsets[tree], np.uint32)
        _descend(features, np.arange(len(features), dtype=np.uint32), leaves, self.nodes, self.subsets, self.depth)
        return leaves

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain numeric arrays, from which :meth:`from_arrays` rebuilds the forest."""
        fields: dict[str, np.ndarray] = {name: self.nodes[name].astype(dtype) for name, dtype in _SAVED_FIELDS.items()}
        return {**fields, "values": self.values, "offsets": self.offsets, "subsets": self.subsets}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], n_features: int, n_outputs: int) -> Self:
        """
        Rebuild a forest from arrays of unknown origin.

        :raises ValueError: If they are not well-formed trees, which a kernel could read out of bounds.
        """
        n_nodes = arrays["left"].size
        layout: dict[str, tuple[type, tuple[int, ...]]] = {name: (dtype, (n_nodes,)) for name, dtype in _SAVED_FIELDS.items()}
        layout["values"] = (np.float32, (n_nodes, n_outputs))
        layout["offsets"] = (np.int64, (max(arrays["offsets"].size, 1),))
        layout["subsets"] = (np.uint8, (*arrays["subsets"].shape, 0, 0)[:2])
        for name, (dtype, shape) in layout.items():
            if arrays[name].dtype != dtype or arrays[name].shape != shape:
                found = f"{arrays[name].dtype} of shape {arrays[name].shape}"
                raise ValueError(f"the tree array '{name}' is {found}, not {np.dtype(dtype)} of shape {shape}")
        _check_structure(arrays, n_features)
        nodes = np.empty(n_nodes, NODE)
        for name in _SAVED_FIELDS:
            nodes[name] = arrays[name]
        values, offsets, subsets = (np.array(arrays[name], order="C") for name in ("values", "offsets", "subsets"))
        return cls(nodes, values, offsets, subsets, _depth(nodes))


# Signed, because PyTorch's support for unsigned tensors is partial.
_SAVED_FIELDS: dict[str, type] = {
    "threshold": np.float64,
    "feature": np.int32,
    "left": np.int32,
    "subset": np.int32,
    "cover": np.float32,
}


def _check_structure(arrays: Mapping[str, np.ndarray], n_features: int) -> None:
    left = arrays["left"].astype(np.int64)
    offsets = arrays["offsets"]
    subset = arrays["subset"]
    if offsets[0] != 0 or offsets[-1] != len(left) or np.any(offsets[1:] <= offsets[:-1]):
        raise ValueError("the tree array 'offsets' does not divide the nodes into trees")
    index = np.arange(len(left))
    tree_end = np.repeat(offsets[1:], np.diff(offsets))
    is_leaf = left == index
    reached = np.concatenate([offsets[:-1], left[~is_leaf], left[~is_leaf] + 1])
    checks = {
        "left": np.all(is_leaf | ((left > index) & (left + 1 < tree_end))) and np.array_equal(np.sort(reached), index),
        "feature": np.all((arrays["feature"] >= 0) & (arrays["feature"] < n_features)),
        "subset": np.all((subset >= -1) & (subset < len(arrays["subsets"]))) and np.all(subset[is_leaf] == -1),
        "threshold": np.all(
            np.where(is_leaf | (subset >= 0), arrays["threshold"] == np.inf, np.isfinite(arrays["threshold"]))
        ),
        "values": np.isfinite(arrays["values"]).all(),
        "cover": np.all((arrays["cover"] >= 0) & (arrays["cover"] <= 1)),
    }
    for name, holds in checks.items():
        if not holds:
            raise ValueError(f"the tree array '{name}' holds an impossible value")


@kernel
def _depth(nodes: np.ndarray) -> int:
    depths = np.zeros(len(nodes), np.int64)
    deepest = 0
    for node in range(len(nodes)):
        left = nodes[node].left
        if left != node:
            depths[left] = depths[left + 1] = depths[node] + 1
            deepest = max(deepest, depths[left])
    return deepest


@kernel
def _descend(
    features: np.ndarray, rows: np.ndarray, at: np.ndarray, nodes: np.ndarray, subsets: np.ndarray, depth: int
) -> None:
    """Move each walk, of row ``rows[i]`` from node ``at[i]``, down to its leaf."""
    # Level by level and without a branch on the data, so that the processor overlaps the walks.
    for _ in range(depth):
        for walk in range(len(at)):
            node = nodes[at[walk]]
            value = features[rows[walk], node.feature]
            right = np.uint32(value > node.threshold)
            if len(subsets) > 0 and node.subset >= 0 and 0 <= value < 8 * subsets.shape[1]:
                right = np.uint32(subsets[node.subset, int(value) >> 3] >> (int(value) & 7) & 1)
            at[walk] = node.left + right


@kernel
def _add_leaves(
    features: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    subsets: np.ndarray,
    depth: int,
    groups: np.ndarray,
    sums: np.ndarray,
    start: int,
    stop: int,
) -> None:
    rows = np.empty(_WALKS, np.uint32)
    at = np.empty(_WALKS, np.uint32)
    for first_row in range(start, stop, _ROWS):
        n_rows = min(_ROWS, stop - first_row)
        n_trees = _WALKS // n_rows
        for walk in range(n_trees * n_rows):
            rows[walk] = first_row + walk % n_rows
        for group in range(len(groups) - 1):
            for first_tree in range(groups[group], groups[group + 1], n_trees):
                n_walks = 0
                for tree in range(first_tree, min(first_tree + n_trees, groups[group + 1])):
                    for _ in range(n_rows):
                        at[np.uint32(n_walks)] = offsets[tree]
                        n_walks += 1
                _descend(features, rows, at[:n_walks], nodes, subsets, depth)
                for walk in range(n_walks):
                    row = rows[walk]
                    leaf = at[walk]
                    for output in range(values.shape[1]):
                        sums[group, row, output] += values[leaf, output]
