"""
A number per category, for columns whose categories differ in more ways than small trees or smooth features can tell apart.

In the policy, a table is an ordinary tree with a leaf for each category, so it is saved and exported like the others.
"""

import numpy as np

from sb3_boost.trees import Forest
from sb3_boost.trees.binning import MAX_CATEGORIES
from sb3_boost.trees.building import interval_tree

#: Columns with fewer categories than this need no table.
MIN_CATEGORIES = 10


def table_columns(n_categories: np.ndarray) -> list[int]:
    """The columns that may get a table."""
    return np.flatnonzero((n_categories >= MIN_CATEGORIES) & (n_categories <= MAX_CATEGORIES)).tolist()


def add_to_table(forest: Forest, column: int, change: np.ndarray) -> Forest:
    """Add a row of ``change`` per category to the column's table, which is appended to the forest on first use."""
    table, category = interval_tree(column, np.arange(len(change) - 1) + 0.5, change.shape[1])
    leaves = np.flatnonzero(table.is_leaf)
    for start in forest.offsets[:-1][np.diff(forest.offsets) == len(table.nodes)]:
        nodes = forest.nodes[start : start + len(table.nodes)]
        if all(np.array_equal(nodes[field], table.nodes[field]) for field in ("feature", "threshold")):
            return forest.add_to_values(start + leaves, change[category[leaves]])
    return Forest.concatenate([forest, table.with_values(change[category])])
