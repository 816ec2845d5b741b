"""The policy for real-valued actions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from sb3_boost.common.real_actions import RealActions
from sb3_boost.linear.feature_maps import checked_array
from sb3_boost.trees import Forest

#: The noise of a policy that has not been trained, in units of half the action's range.
INITIAL_NOISE = 0.1


@dataclass(frozen=True, eq=False)
class Gaussian:
    """
    A Gaussian around ``base + half_range * (sum of the trees)``, clipped to the bounds. Never modified.

    :param heads: The bounds.
    :param forest: The trees.
    :param noise: The standard deviation of each head, in units of half its range.
    :param follows_rule: Whether the base is a rule's action, held in the last features, rather than the centre of the range.
    """

    heads: RealActions
    forest: Forest
    noise: np.ndarray
    follows_rule: bool

    @classmethod
    def blank(cls, heads: RealActions, follows_rule: bool = False) -> Self:
        """The policy whose mean is the base."""
        noise = np.full(heads.n_heads, INITIAL_NOISE)
        return cls(heads, Forest.empty(heads.n_heads), noise, follows_rule)

    def action_scores(self, features: np.ndarray) -> np.ndarray:
        """The mean before it is clipped, in the env's units, shape (n_rows, n_heads)."""
        base = features[:, -self.heads.n_heads :] if self.follows_rule else self.heads.centre
        return base + self.heads.half_range * self.forest.predict(features)

    def greedy(self, features: np.ndarray, masks: np.ndarray | None = None, steps: np.ndarray | None = None) -> np.ndarray:
        """The mean."""
        return self.heads.clip(self.action_scores(features))

    def sample(self, features: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw for each row."""
        return self.perturb(self.greedy(features), rng.normal(size=masks.shape))

    def perturb(self, means: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """The choices that standard normal ``draws`` stand for."""
        return self.heads.clip(means + self.heads.half_range * self.noise * draws)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The parameters, from which :meth:`from_arrays` rebuilds the policy."""
        return {**self.forest.to_arrays(), "noise": self.noise}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], heads: RealActions, n_features: int, follows_rule: bool) -> Self:
        """
        Rebuild a policy from arrays of unknown origin.

        :raises ValueError: If they are malformed.
        """
        if "groups" in arrays:
            n_levels = np.shape(arrays["values"])[-1] // heads.n_heads
            raise ValueError(f"they are for a grid of actions, so build this model with action_levels={n_levels}")
        noise = checked_array(arrays, "noise", np.float64, heads.n_heads)
        if np.any(noise <= 0):
            raise ValueError("the array 'noise' is not positive")
        return cls(heads, Forest.from_arrays(arrays, n_features, heads.n_heads), noise, follows_rule)
