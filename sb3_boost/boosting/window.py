"""The latest steps, as flat columns that λ-advantages are computed over."""

from collections import deque

import numpy as np

from sb3_boost._jit import kernel
from sb3_boost.common.env.collector import Step


class Queue:
    """Rows that are added at the end and dropped from the front, and are one contiguous array meanwhile."""

    def __init__(self) -> None:
        self._buffer = np.zeros(0)
        self._start = self._stop = 0

    @property
    def rows(self) -> np.ndarray:
        """A view, which holds until the next change."""
        return self._buffer[self._start : self._stop]

    def append(self, rows: np.ndarray) -> None:
        if self._stop + len(rows) > len(self._buffer):
            held = self.rows
            if (needed := len(held) + len(rows)) * 5 // 4 > len(self._buffer):
                self._buffer = np.empty((2 * needed, *rows.shape[1:]), rows.dtype)
            self._start, self._stop = 0, len(held)
            if len(held):
                self._buffer[: len(held)] = held
        self._buffer[self._stop : self._stop + len(rows)] = rows
        self._stop += len(rows)

    def keep(self, n_rows: int) -> None:
        """Drop all but the last ``n_rows``."""
        self._start = max(self._start, self._stop - n_rows)


class Window:
    """
    A row per state, in stretches of one iteration each, oldest first. A stretch has its steps, in order of time and then of
    sub-env, and after them the states that were reached and not acted in there: those rows are not ``valid``.

    ``window[name]`` is a column: ``states``, ``masks``, ``choices``, ``rewards``, ``valid``, ``goes_on``,
    or one that was passed to :meth:`add`.
    """

    def __init__(self) -> None:
        self._columns: dict[str, Queue] = {}
        #: Per stretch, its rows, and how many of them are steps.
        self.stretches: deque[tuple[int, int]] = deque()
        #: Steps added so far, those dropped since included.
        self.n_seen = 0
        self._open_ends = np.zeros(0, bool)

    def __len__(self) -> int:
        return sum(n_rows for n_rows, _ in self.stretches)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name].rows

    def stretches_since(self, n_seen: int) -> list[slice]:
        """The rows of each stretch that came after :attr:`n_seen` had this value, oldest first."""
        newer, seen, stop = [], self.n_seen, len(self)
        for n_rows, n_steps in reversed(self.stretches):
            if seen > n_seen:
                newer.append(slice(stop - n_rows, stop))
                seen, stop = seen - n_steps, stop - n_rows
        return newer[::-1]

    def add(self, steps: Step, continues: bool, keep: int, **extra: np.ndarray) -> None:
        """
        :param steps: The newest, with a leading time axis.
        :param continues: Whether they follow directly on the last stretch.
        :param keep: Old stretches are dropped as long as this many steps remain.
        :param extra: More columns, with a row per step.
        """
        n_steps, n_envs = steps.done.size, steps.done.shape[1]
        if self.stretches and continues:
            gap = self.stretches[-1][0] - self.stretches[-1][1]
            self["to_next_step"][-gap - n_envs : -gap] = (gap + n_envs) * self._open_ends
        self._open_ends = ~steps.done[-1]
        has_next_row = ~steps.done
        has_next_row[-1] = False
        states = np.vstack([steps.features.reshape(n_steps, -1), steps.next_features[~has_next_row]])
        # Distances in rows, which stay true when old rows are dropped. 0 stands for none.
        to_next_step, ends = n_envs * has_next_row.ravel(), np.flatnonzero(~has_next_row)
        to_next_state = to_next_step.copy()
        to_next_state[ends] = np.arange(n_steps, len(states)) - ends
        columns = {
            "states": states,
            "masks": steps.masks.reshape(n_steps, -1),
            "choices": steps.choices.reshape(n_steps, -1),
            "rewards": steps.rewards.ravel(),
            "valid": steps.valid.ravel(),
            "goes_on": ~steps.terminated.ravel(),
            "to_next_step": to_next_step,
            "to_next_state": to_next_state,
        }
        self.stretches.append((len(states), n_steps))
        self.n_seen += n_steps
        while sum(size for _, size in self.stretches) - self.stretches[0][1] >= keep:
            self.stretches.popleft()
        for name, rows in (columns | extra).items():
            queue = self._columns.setdefault(name, Queue())
            queue.keep(len(self) - len(states))
            queue.append(np.concatenate([rows, np.zeros((len(states) - len(rows), *rows.shape[1:]), rows.dtype)]))

    def advantages(self, rewards: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float) -> np.ndarray:
        """The generalised advantage estimate of every row, given each row's reward and value. It is 0 where not valid."""
        links = self["valid"], self["goes_on"], self["to_next_state"], self["to_next_step"]
        return _advantages(rewards, values, *links, gamma, gae_lambda)


@kernel
def _advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    valid: np.ndarray,
    goes_on: np.ndarray,
    to_next_state: np.ndarray,
    to_next_step: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    advantages = np.zeros(len(values))
    for row in range(len(values) - 1, -1, -1):
        if valid[row]:
            error = rewards[row] + gamma * goes_on[row] * values[row + to_next_state[row]] - values[row]
            advantages[row] = error + gamma * gae_lambda * advantages[row + to_next_step[row]]
    return advantages
