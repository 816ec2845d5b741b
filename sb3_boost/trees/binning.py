"""Turn a feature matrix into the small integers that histograms are indexed by."""

from typing import NamedTuple

import numpy as np

from sb3_boost._jit import kernel
from sb3_boost._threads import over_rows

#: A column with more categories than this is split by order only, as a number is.
MAX_CATEGORIES = 4096
#: Rows that the bin edges are estimated from.
EDGE_SAMPLE_SIZE = 1024
_WORK_PER_VALUE = 8


class BinnedData(NamedTuple):
    """
    :param bins: The bin of each value, shape (n_rows, n_features). A category is its own bin.
    :param n_bins: Bins per column; 1 for a column that cannot be split.
    :param edges: For numeric columns, a value is in bin ``b`` or lower if and only if it is at most ``edges[column, b]``.
    :param categorical: Which columns hold category indices.
    """

    bins: np.ndarray
    n_bins: np.ndarray
    edges: np.ndarray
    categorical: np.ndarray


def bin_features(features: np.ndarray, n_categories: np.ndarray, max_bins: int, rng: np.random.Generator) -> BinnedData:
    """
    Bin each column at its quantiles, shifted at random so that successive calls offer different thresholds.

    :param features: Shape (n_rows, n_features), float64.
    :param n_categories: Per column, its number of categories, or 0 if it is numeric.
    :param max_bins: Most bins for a numeric column.
    :param rng: Draws the rows and the shift.
    """
    categorical = (n_categories > 0) & (n_categories <= MAX_CATEGORIES)
    sample = features
    if len(features) > EDGE_SAMPLE_SIZE:
        # The extremes keep a rare value, such as a flag that is seldom set, separable.
        sample = np.vstack([features[rng.integers(len(features), size=EDGE_SAMPLE_SIZE)], features.min(0), features.max(0)])
    ordered = np.sort(np.ascontiguousarray(sample.T), axis=1)

    edges = np.full((features.shape[1], max_bins - 1), np.inf)
    n_bins = np.empty(features.shape[1], np.int64)
    _find_edges(ordered, rng.random(), edges, n_bins)
    n_bins = np.where(categorical & (n_bins > 1), n_categories, n_bins)

    bins = np.zeros(features.shape, np.uint16)
    work = features.shape[1] * _WORK_PER_VALUE
    over_rows(_assign_bins, len(features), work, np.ascontiguousarray(features), edges, n_bins, categorical, bins)
    return BinnedData(bins, n_bins, edges, categorical)


@kernel
def _find_edges(ordered: np.ndarray, shift: float, edges: np.ndarray, n_bins: np.ndarray) -> None:
    n_rows = ordered.shape[1]
    max_edges = edges.shape[1]
    for column in range(len(ordered)):
        values = ordered[column]
        n_gaps = 0
        for row in range(1, n_rows):
            n_gaps += values[row] > values[row - 1]
        found = 0
        due = shift
        for row in range(1, n_rows):
            low = values[row - 1]
            high = values[row]
            position = row * max_edges / n_rows
            if high > low and found < max_edges and (n_gaps <= max_edges or position >= due):
                middle = low / 2 + high / 2
                edges[column, found] = middle if low <= middle < high else low
                found += 1
                due = np.floor(position - shift) + 1 + shift
        n_bins[column] = found + 1


@kernel
def _assign_bins(
    features: np.ndarray,
    edges: np.ndarray,
    n_bins: np.ndarray,
    categorical: np.ndarray,
    bins: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for row in range(start, stop):
        for column in range(features.shape[1]):
            value = features[row, column]
            if categorical[column]:
                bins[row, column] = min(max(int(value), 0), n_bins[column] - 1)
            else:
                below = 0
                for edge in range(n_bins[column] - 1):
                    below += value > edges[column, edge]
                bins[row, column] = below
