"""The paper's Policy Tree (Definition 4)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from sb3_boost.boosting.simplex import mix_projections
from sb3_boost.common.actions import ActionHeads
from sb3_boost.trees import Forest


@dataclass(frozen=True, eq=False)
class Mixture:
    """
    π = Σ_c ``weights[c]`` Γ(sum of the trees of component c). Never modified.

    A component without trees is the uniform policy.

    :param heads: The layout of the outputs.
    :param forest: The trees of all components.
    :param groups: Component ``c`` owns the trees from ``groups[c]`` up to ``groups[c + 1]``.
    :param weights: Positive, and 1 in all.
    """

    heads: ActionHeads
    forest: Forest
    groups: np.ndarray
    weights: np.ndarray

    @classmethod
    def single(cls, heads: ActionHeads, forest: Forest) -> Self:
        """The projection of one ensemble."""
        return cls(heads, forest, np.array([0, len(forest)], np.int64), np.ones(1))

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Each component before its projection, shape (n_components, n_rows, n_levels)."""
        return self.forest.predict_groups(features, self.groups)

    def probabilities(self, features: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n_levels); each head sums to 1 over its legal levels."""
        return mix_projections(self.scores(features), self.weights, masks, self.heads.offsets)

    def greedy(self, features: np.ndarray, masks: np.ndarray, steps: np.ndarray | None = None) -> np.ndarray:
        """The likeliest level of each head."""
        return self.heads.argmax(self.probabilities(features, masks))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The parameters, from which :meth:`from_arrays` rebuilds the mixture."""
        return {**self.forest.to_arrays(), "groups": self.groups, "weights": self.weights}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], heads: ActionHeads, n_features: int) -> Self:
        """
        Rebuild a mixture from arrays of unknown origin.

        :raises ValueError: If they are malformed.
        """
        forest = Forest.from_arrays(arrays, n_features, heads.n_levels)
        groups, weights = np.array(arrays["groups"]), np.array(arrays["weights"])
        if weights.dtype != np.float64 or weights.ndim != 1 or not (np.all(weights > 0) and np.isclose(weights.sum(), 1)):
            raise ValueError("the array 'weights' is not a probability vector")
        well_shaped = groups.dtype == np.int64 and groups.shape == (len(weights) + 1,)
        if not well_shaped or groups[0] != 0 or groups[-1] != len(forest) or np.any(groups[1:] < groups[:-1]):
            raise ValueError("the array 'groups' does not divide the trees into components")
        return cls(heads, forest, groups, weights)
