"""Γ, the Euclidean projection on the probability simplex (Definition 3)."""

import numpy as np

from sb3_boost._jit import kernel

_ONE_COMPONENT = np.ones(1)


def project(scores: np.ndarray, masks: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Project each head of each row on the simplex over its legal levels. Adding a constant to a head changes nothing."""
    return mix_projections(np.ascontiguousarray(scores, np.float64)[None], _ONE_COMPONENT, masks, offsets)


@kernel
def mix_projections(scores: np.ndarray, weights: np.ndarray, masks: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Σ_c ``weights[c]`` Γ(``scores[c]``), for scores of shape (n_components, n_rows, n_levels)."""
    mixed = np.zeros(masks.shape)
    for component in range(len(weights)):
        for row in range(len(masks)):
            for head in range(len(offsets) - 1):
                # Michelot's method: lower the levels that are above water equally until they sum to 1, and repeat.
                water = -np.inf
                n_above = -1
                for _ in range(offsets[head], offsets[head + 1]):
                    total = 0.0
                    count = 0
                    for level in range(offsets[head], offsets[head + 1]):
                        if masks[row, level] and scores[component, row, level] > water:
                            total = total + scores[component, row, level]
                            count = count + 1
                    if count == n_above:
                        break
                    water = (total - 1) / count
                    n_above = count
                for level in range(offsets[head], offsets[head + 1]):
                    if masks[row, level] and scores[component, row, level] > water:
                        mixed[row, level] += weights[component] * (scores[component, row, level] - water)
    return mixed
