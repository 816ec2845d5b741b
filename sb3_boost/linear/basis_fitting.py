"""Fitting a :class:`Basis` to the states that were seen, whatever their units and whatever bounds their space claims."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from sb3_boost.linear.feature_maps import Basis
from sb3_boost.linear.matrices import mean_square_norm
from sb3_boost.linear.ridge import make_ridge

#: A column of more categories than this is taken for a count, and gets no indicators.
MAX_INDICATED_CATEGORIES = 32
#: Most states that radial basis features (RBFs) are placed among.
SAMPLE_SIZE = 4096
#: An RBF's width, in distances from a center to its nearest neighbour.
WIDTH = 3.5
NARROW_WIDTH = 0.2
#: RBFs are needed if they cut a held-out squared error to this share of what it is without them.
NEEDED_GAIN = 0.8


def linear_basis(states: np.ndarray, n_categories: np.ndarray) -> Basis:
    """The columns at a common scale, a constant and the categories that occur; or just the columns, if they are one-hot."""
    low = states.min(axis=0)
    high = states.max(axis=0)
    varies = high > low
    rows, columns = np.divmod(np.flatnonzero(states != low), states.shape[1])
    if np.array_equal(rows, np.arange(len(states))) and np.all(states[rows, columns] == high[columns]):
        return Basis.affine(low, np.where(varies, high - low, 1.0), constant=0.0)

    # The range keeps a column that is seldom off its usual value from swamping the rest. z has a norm of about 1.
    spread = np.maximum(states.std(axis=0), (high - low) / 8) * np.sqrt(varies.sum())
    basis = Basis.affine(np.clip(states.mean(axis=0), low, high), np.where(varies, spread, 1.0))
    indicated = np.flatnonzero((n_categories > 2) & (n_categories <= MAX_INDICATED_CATEGORIES) & varies)
    pairs = [(column, category) for column in indicated for category in np.unique(states[:, column])]
    return replace(basis, indicators=np.array(pairs, np.int64).reshape(-1, 2))


def with_wide_rbfs(basis: Basis, states: np.ndarray, n_rbfs: int, rng: np.random.Generator) -> Basis:
    """Add up to ``n_rbfs`` RBFs, centred on states that are spread out by k-means++ seeding."""
    points = (states[rng.permutation(len(states))[:SAMPLE_SIZE]] - basis.center) / basis.scale
    norms = np.vecdot(points, points)
    chosen = [0]
    nearest = np.full(len(points), np.inf)
    while len(chosen) < n_rbfs:
        nearest = np.minimum(nearest, norms - 2 * (points @ points[chosen[-1]]) + norms[chosen[-1]])
        cumulative = np.cumsum(np.where(nearest > 1e-9, nearest, 0))
        if cumulative[-1] == 0:  # Every distinct state has its RBF.
            break
        chosen.append(int(cumulative.searchsorted(rng.random() * cumulative[-1], "right")))
    if len(chosen) < 2:
        return basis
    sharpness = _sharpness(WIDTH**2 * np.median(_nearest_distances(points[chosen])))
    return replace(basis, bump_centers=points[chosen], bump_sharpness=np.full(len(chosen), sharpness))


def with_narrow_rbfs(basis: Basis, states: np.ndarray) -> Basis:
    """Add an RBF on each of two or more distinct states, so narrow that it is nearly an indicator."""
    centers = (states - basis.center) / basis.scale
    return replace(basis, bump_centers=centers, bump_sharpness=_sharpness(NARROW_WIDTH**2 * _nearest_distances(centers)))


def predicts_better(richer: Basis, plain: Basis, states: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> bool:
    """Whether, with a regression per action, ``richer`` has a clearly lower leave-one-out error on some column of targets."""
    rows = np.arange(len(states))
    errors = []
    counts = np.zeros((len(states), actions.max() + 1))
    counts[rows, actions] = 1
    targets = targets - targets.mean(axis=0)
    for basis in (richer, plain):
        features = basis(states)
        ridge = make_ridge(features, counts, 1e-6 * mean_square_norm(features))
        weights = ridge.solve(counts[:, :, None] * targets[:, None])
        fitted = (features @ weights.reshape(len(weights), -1)).reshape(*counts.shape, -1)[rows, actions]
        leverage = ridge.leverages(features)[rows, actions]
        errors.append(((targets - fitted) / np.maximum(1 - leverage, 1e-9)[:, None]) ** 2)
    gains = NEEDED_GAIN * errors[1] - errors[0]
    significant = gains.mean(axis=0) > 2 * gains.std(axis=0) / np.sqrt(len(gains))
    return bool(np.any(significant & (errors[1].mean(axis=0) > 1e-8 * targets.var(axis=0))))


def _nearest_distances(points: np.ndarray) -> np.ndarray:
    """The squared distance from each point to the nearest other."""
    distances = cdist(points, points, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    return np.maximum(distances.min(axis=1), 1e-30)


def _sharpness(variance: np.ndarray) -> np.ndarray:
    """Near its center, q⁴ then falls off as a Gaussian of this variance does."""
    return 1 / (8 * variance)
