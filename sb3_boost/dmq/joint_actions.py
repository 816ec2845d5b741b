"""Every combination of the entries of an action, as one flat set."""

import math

import numpy as np
from gymnasium import spaces

from sb3_boost.common.actions import ActionHeads

#: Most combinations. Each has its own weights and its own covariance.
MAX_ACTIONS = 1024
#: Most combinations of a grid that is coarsened because the usual one is past that limit.
COARSE_ACTIONS = 128


def default_levels(space: spaces.Space) -> int | None:
    """The ``action_levels`` for a Box whose usual grid has too many combinations; otherwise None."""
    if not isinstance(space, spaces.Box) or math.prod((sizes := ActionHeads(space).sizes).tolist()) <= MAX_ACTIONS:
        return None
    fitting = [levels for levels in range(3, sizes.max()) if math.prod(np.minimum(sizes, levels).tolist()) <= COARSE_ACTIONS]
    return max(fitting, default=2)


class JointActions:
    """
    Numbers the combinations with the last entry running fastest.

    :param heads: The entries of the action, and their levels.
    """

    def __init__(self, heads: ActionHeads):
        self.n = math.prod(heads.sizes.tolist())
        if self.n > MAX_ACTIONS:
            raise ValueError(
                f"DMQ fits a function for each combination of the entries of an action. {heads.space} has "
                f"about 10^{math.log10(self.n):.1f}, and the limit is {MAX_ACTIONS:,}. "
                "Lower action_levels, or use BoostedPolicyIteration, which treats each entry by itself."
            )
        self._strides = self.n // np.cumprod(heads.sizes)
        #: Per action, the level of each head.
        self.choices = np.arange(self.n)[:, None] // self._strides % heads.sizes
        self._mask_columns = self.choices + heads.offsets[:-1]

    def index(self, choices: np.ndarray) -> np.ndarray:
        """The action that each row of levels stands for."""
        return choices @ self._strides

    def legal(self, masks: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n). An action is legal if each of its entries is."""
        return masks if self._mask_columns.shape[1] == 1 else np.logical_and.reduce(masks[:, self._mask_columns], axis=2)


def draw_best(values: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Per row, one of the legal actions of the highest value, each as likely as the others."""
    values = np.where(legal, values, -np.inf)
    return np.where(legal & (values == values.max(axis=1, keepdims=True)), rng.random(values.shape), -1).argmax(axis=1)
