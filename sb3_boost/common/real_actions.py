"""A float Box as real-valued actions."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_boost.common.actions import DEFAULT_FLOAT_LEVELS, MAX_LEVELS, ActionDistribution, check_bounded

#: The fix for whatever needs categorical actions.
USE_A_GRID = f"Pass action_levels={DEFAULT_FLOAT_LEVELS}, or another grid, in place of real-valued actions."


class RealActions(ActionDistribution):
    """
    Each head has one level, whose score is the action in units of half its range. A choice holds the action itself.

    :param space: A bounded float Box.
    """

    def __init__(self, space: spaces.Box):
        check_bounded(space)
        if not 0 < space.low.size <= MAX_LEVELS:
            raise ValueError(f"The action space has {space.low.size:,} entries, and must have from 1 to {MAX_LEVELS:,}.")
        super().__init__(space, np.ones(space.low.size, np.int64))
        self.dtype = np.dtype(space.dtype)
        #: All of shape (n_heads,).
        self.low = space.low.ravel().astype(np.float64)
        self.high = space.high.ravel().astype(np.float64)
        self.centre = self.low / 2 + self.high / 2
        self.half_range = self.high / 2 - self.low / 2

    def to_env(self, choices: np.ndarray) -> np.ndarray:
        return choices.astype(self.dtype).reshape(len(choices), *self._shape)

    def from_env(self, actions: Any) -> np.ndarray:
        values = np.asarray(actions, np.float64).reshape(-1, self.n_heads)
        if np.isnan(values).any():
            raise ValueError(f"the actions {actions} are not all in {self.space}")
        return self.clip(values)

    def random(self, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.clip(self.centre + self.half_range * rng.uniform(-1, 1, masks.shape))

    def check_masks(self, masks: Any, n_rows: int, source: str) -> np.ndarray:
        raise ValueError(f"{source} says which values of a grid are legal. {USE_A_GRID}")

    def level_names(self) -> list[str]:
        return self.head_names()

    def clip(self, values: np.ndarray) -> np.ndarray:
        """``values`` within the bounds."""
        return np.minimum(np.maximum(values, self.low), self.high)

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        """Actions as -1 at the lower bound and 1 at the upper. An entry whose bounds are equal becomes 0."""
        return (values - self.centre) / np.where(self.half_range > 0, self.half_range, 1)
