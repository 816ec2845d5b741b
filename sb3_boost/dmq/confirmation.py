"""Retrying every state and action, since one outcome, or sixteen, says nothing about a rare one."""

import numpy as np

#: Each stage asks for this many times the visits of the last.
STAGE_FACTOR = 4
#: Confirming is done at this many visits, or after this many steps of it: a second or two on a quick env.
ENOUGH_VISITS = 4096
ENOUGH_STEPS = 40_000
#: A step of few envs takes nearly as long as one of many, so their steps are limited too.
ENOUGH_STEPS_PER_ENV = 10_000
#: Its share of all steps while the oracle still flags other things, and its share for ever once it is done.
EARLY_SHARE = 0.5
LATE_SHARE = 0.1
#: A stage is complete once fewer episodes than this share meet a pair that lacks visits, though they all look for one.
RARE_SHARE = 0.1
#: For that count, an episode is at most this long.
LONGEST_EPISODE = 100


class Confirmation:
    """Says when to spend a batch on visits alone, and keeps count of how far that has come."""

    def __init__(self) -> None:
        #: Visits that every pair within reach is known to have.
        self.min_visits = 0
        self.n_steps = 0
        self._enough_steps = ENOUGH_STEPS

    @property
    def target(self) -> int:
        """The visits that the present stage asks for."""
        return STAGE_FACTOR * max(self.min_visits, 1)

    @property
    def is_done(self) -> bool:
        return self.min_visits >= ENOUGH_VISITS or self.n_steps >= self._enough_steps

    def is_due(self, n_steps_in_all: int, is_quiet: bool) -> bool:
        """:param is_quiet: Whether the oracle flags nothing else."""
        if self.is_done:
            allowance = LATE_SHARE * n_steps_in_all
            return self.n_steps < self._enough_steps + allowance and self.target < allowance
        return is_quiet or self.n_steps < EARLY_SHARE * n_steps_in_all

    def record(self, n_steps: int, n_episodes: int, n_flags: int, n_envs: int) -> None:
        """Take note of a batch."""
        self.n_steps += n_steps
        self._enough_steps = min(ENOUGH_STEPS, ENOUGH_STEPS_PER_ENV * n_envs)
        if n_flags < RARE_SHARE * max(n_episodes, n_steps / LONGEST_EPISODE):
            self.min_visits = self.target

    def to_array(self) -> np.ndarray:
        return np.array([self.min_visits, self.n_steps], np.int64)
