"""Many linear weak policies evaluated at once. A call of a scikit-learn estimator costs more than a step of most envs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sb3_boost.common.actions import ActionHeads


@dataclass(frozen=True, eq=False)
class LinearPolicies:
    """
    A weighted sum of policies, each of which plays the level with the highest linear score.

    :param heads: The layout of the outputs.
    :param slopes: Shape (n_policies, n_features, n_levels).
    :param intercepts: Shape (n_policies, 1, n_levels).
    :param weights: Shape (n_policies,).
    """

    heads: ActionHeads
    slopes: np.ndarray
    intercepts: np.ndarray
    weights: np.ndarray

    @classmethod
    def combine(cls, terms: Sequence[tuple[float, LinearPolicies]]) -> Self:
        """The weighted sum of ``terms``."""
        return cls(
            terms[0][1].heads,
            np.concatenate([policies.slopes for _, policies in terms]),
            np.concatenate([policies.intercepts for _, policies in terms]),
            np.concatenate([weight * policies.weights for weight, policies in terms]),
        )

    def predict(self, features: np.ndarray) -> np.ndarray:
        scores = (features @ self.slopes + self.intercepts).reshape(-1, self.heads.n_levels)
        played = self.heads.one_hot(self.heads.argmax(scores))
        return (self.weights @ played.reshape(len(self.weights), -1)).reshape(len(features), -1)
