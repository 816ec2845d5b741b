"""The latest steps, laid out for computing λ-advantages."""

from collections import deque
from collections.abc import Callable

import numpy as np

from sb3_boost._jit import kernel
from sb3_boost.common.collector import Step


class Stretch:
    """
    The steps of one iteration. Rows are in order of time, then of sub-env.

    :param steps: With a leading time axis.
    :param behaviour: The probabilities that each row's choice was drawn with.
    """

    def __init__(self, steps: Step, behaviour: np.ndarray):
        n_rows, n_envs = steps.done.size, steps.done.shape[1]
        self.rewards, self.goes_on, self.breaks = steps.rewards, ~steps.terminated, steps.done.copy()
        self.masks, self.choices = steps.masks.reshape(n_rows, -1), steps.choices.reshape(n_rows, -1)
        self.behaviour, self.valid = behaviour, steps.valid.ravel()
        has_no_next_row = steps.done.copy()
        has_no_next_row[-1] = True
        #: The state of each row, followed by the next states that are not the state of a row.
        self.states = np.vstack([steps.features.reshape(n_rows, -1), steps.next_features[has_no_next_row]])
        #: Where each step's next state stands in ``states``.
        self.following = np.arange(n_rows).reshape(steps.done.shape) + n_envs
        self.following[has_no_next_row] = np.arange(n_rows, len(self.states))
        #: What the sampler adds to the rewards for exploring.
        self.bonus: np.ndarray | float = 0.0
        #: The critic's V and features for ``states``, and the features' Gram matrix over the valid rows.
        self.values = np.zeros(len(self.states))
        self.units = self.gram = np.zeros((0, 0), np.float32)

    def __len__(self) -> int:
        return self.rewards.size


class Window:
    """Consecutive stretches, oldest first."""

    def __init__(self) -> None:
        self.stretches: deque[Stretch] = deque()
        #: Rows added so far, those dropped since included.
        self.n_seen = 0

    def __len__(self) -> int:
        return sum(map(len, self.stretches))

    def add(self, stretch: Stretch, continues: bool, keep: int) -> None:
        """
        :param stretch: The newest steps.
        :param continues: Whether they follow directly on the last stretch.
        :param keep: Old stretches are dropped as long as this many rows remain.
        """
        if self.stretches and not continues:
            self.stretches[-1].breaks[-1] = True
        self.stretches.append(stretch)
        self.n_seen += len(stretch)
        while len(self) - len(self.stretches[0]) >= keep:
            self.stretches.popleft()

    def gather(self, field: Callable[[Stretch], np.ndarray], rows: np.ndarray | None = None) -> np.ndarray:
        """A field of every row, or of the sorted ``rows``."""
        if rows is None:
            return np.concatenate([field(stretch)[: len(stretch)] for stretch in self.stretches])
        starts = np.cumsum([0, *map(len, self.stretches)])
        shares = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        return np.concatenate(
            [field(one)[share - start] for one, share, start in zip(self.stretches, shares, starts, strict=False)]
        )

    def advantages(self, gamma: float, gae_lambda: float) -> np.ndarray:
        """The generalised advantage estimate of every row, from the stretches' present values."""
        parts: list[np.ndarray] = []
        later = np.zeros(self.stretches[-1].rewards.shape[1])
        for stretch in reversed(self.stretches):
            errors = stretch.rewards + stretch.bonus + gamma * stretch.goes_on * stretch.values[stretch.following]
            errors -= stretch.values[: len(stretch)].reshape(errors.shape)
            _accumulate(errors, stretch.breaks, gamma * gae_lambda, later)
            later = errors[0]
            parts.append(errors.ravel())
        return np.concatenate(parts[::-1])


@kernel
def _accumulate(errors: np.ndarray, breaks: np.ndarray, decay: float, later: np.ndarray) -> None:
    for step in range(len(errors) - 1, -1, -1):
        for env in range(errors.shape[1]):
            if not breaks[step, env]:
                errors[step, env] += decay * (later[env] if step == len(errors) - 1 else errors[step + 1, env])
