"""The latest steps, as flat columns that λ-advantages are computed over."""

from collections import deque

import numpy as np

from sb3_boost._jit import kernel
from sb3_boost.common.env.collector import Step


class Queue:
    """Rows that are added at the end and dropped from the front, and are one contiguous array meanwhile."""

    def __init__(self) -> None:
        self._storage = np.zeros(0)
        self._start = 0
        self._stop = 0

    @property
    def rows(self) -> np.ndarray:
        """A view, which holds until the next change."""
        return self._storage[self._start : self._stop]

    def append(self, rows: np.ndarray) -> None:
        if self._stop + len(rows) > len(self._storage):
            held = self.rows
            if (needed := len(held) + len(rows)) * 5 // 4 > len(self._storage):
                self._storage = np.empty((2 * needed, *rows.shape[1:]), rows.dtype)
            self._start = 0
            self._stop = len(held)
            if len(held):
                self._storage[: len(held)] = held
        self._storage[self._stop : self._stop + len(rows)] = rows
        self._stop += len(rows)

    def keep(self, n_rows: int) -> None:
        """Drop all but the last ``n_rows``."""
        self._start = max(self._start, self._stop - n_rows)


class Buffer:
    """
    A row per state, in rollouts of one iteration each, oldest first. A rollout has its steps, in order of time and then of
    sub-env, and after them the states that were reached and not acted in there: those rows are not ``valid``.

    ``buffer[name]`` is a column: ``states``, ``masks``, ``choices``, ``rewards``, ``valid``, ``terminated``, ``times``,
    or one that was passed to :meth:`add`.

    :param n_seen: Steps that were taken before it was made.
    """

    def __init__(self, n_seen: int = 0) -> None:
        self._columns: dict[str, Queue] = {}
        #: Per rollout, its rows, and how many of them are steps.
        self.rollouts: deque[tuple[int, int]] = deque()
        #: Steps so far, those dropped since included.
        self.n_seen = n_seen
        self._open_ends = np.zeros(0, bool)

    def __len__(self) -> int:
        return sum(n_rows for n_rows, _ in self.rollouts)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name].rows

    @property
    def newest_steps(self) -> np.ndarray:
        """The rows of the last rollout's steps."""
        n_rows, n_steps = self.rollouts[-1]
        return len(self) - n_rows + np.arange(n_steps)

    @property
    def early_terminations(self) -> np.ndarray:
        """The rows at which an episode terminated, though another has lasted longer."""
        return self["terminated"] & (self["times"] < self["times"].max())

    def rollouts_since(self, n_seen: int) -> list[slice]:
        """The rows of each rollout that came after :attr:`n_seen` had this value, oldest first."""
        newer = []
        seen = self.n_seen
        stop = len(self)
        for n_rows, n_steps in reversed(self.rollouts):
            if seen > n_seen:
                newer.append(slice(stop - n_rows, stop))
                seen -= n_steps
                stop -= n_rows
        return newer[::-1]

    def add(self, steps: Step, times: np.ndarray, continues: bool, keep: int, **extra: np.ndarray) -> None:
        """
        :param steps: The newest, with a leading time axis.
        :param times: How long each step's episode had lasted, of the same shape.
        :param continues: Whether they follow directly on the last rollout.
        :param keep: Old rollouts are dropped as long as this many steps remain.
        :param extra: More columns, with a row per step.
        """
        n_steps = steps.done.size
        n_envs = steps.done.shape[1]
        if self.rollouts and continues:
            gap = self.rollouts[-1][0] - self.rollouts[-1][1]
            self["to_next_step"][-gap - n_envs : -gap] = (gap + n_envs) * self._open_ends
        self._open_ends = ~steps.done[-1]
        has_next_row = ~steps.done
        has_next_row[-1] = False
        states = np.vstack([steps.features.reshape(n_steps, -1), steps.next_features[~has_next_row]])
        # Distances in rows, which stay true when old rows are dropped. 0 stands for none.
        to_next_step = n_envs * has_next_row.ravel()
        ends = np.flatnonzero(~has_next_row)
        to_next_state = to_next_step.copy()
        to_next_state[ends] = np.arange(n_steps, len(states)) - ends
        columns = {
            "states": states,
            "masks": steps.masks.reshape(n_steps, -1),
            "choices": steps.choices.reshape(n_steps, -1),
            "rewards": steps.rewards.ravel(),
            "valid": steps.valid.ravel(),
            "terminated": steps.terminated.ravel(),
            "times": times.ravel(),
            "to_next_step": to_next_step,
            "to_next_state": to_next_state,
        }
        self.rollouts.append((len(states), n_steps))
        self.n_seen += n_steps
        while sum(size for _, size in self.rollouts) - self.rollouts[0][1] >= keep:
            self.rollouts.popleft()
        for name, rows in (columns | extra).items():
            queue = self._columns.setdefault(name, Queue())
            queue.keep(len(self) - len(states))
            queue.append(np.concatenate([rows, np.zeros((len(states) - len(rows), *rows.shape[1:]), rows.dtype)]))

    def advantages(self, rewards: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float) -> np.ndarray:
        """
        The generalised advantage estimate (https://arxiv.org/abs/1506.02438) of every row. It is 0 where not valid.

        The trace through each later step is weighted by that step's entry in the column ``ratios``.

        :param rewards: Shape (n_rows,).
        :param values: V, shape (n_rows,).
        """
        links = self["valid"], self["terminated"], self["ratios"], self["to_next_state"], self["to_next_step"]
        return _advantages(rewards, values, *links, gamma, gae_lambda)


@kernel
def _advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    valid: np.ndarray,
    terminated: np.ndarray,
    ratios: np.ndarray,
    to_next_state: np.ndarray,
    to_next_step: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    advantages = np.zeros(len(values))
    for row in range(len(values) - 1, -1, -1):
        if valid[row]:
            error = rewards[row] + gamma * (1 - terminated[row]) * values[row + to_next_state[row]] - values[row]
            following = row + to_next_step[row]
            advantages[row] = error + gamma * gae_lambda * ratios[following] * advantages[following]
    return advantages
