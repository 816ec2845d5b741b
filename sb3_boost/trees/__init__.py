"""Histogram trees with several outputs per leaf: arrays in, arrays out."""

from sb3_boost.trees.binning import BinnedData, bin_features
from sb3_boost.trees.forest import Forest
from sb3_boost.trees.growing import TreeShape, grow_tree, sum_by_node

__all__ = ["BinnedData", "Forest", "TreeShape", "bin_features", "grow_tree", "sum_by_node"]
