"""The latest steps, as flat columns that λ-advantages are computed over."""

from collections import deque

import numpy as np

from sb3_boost._jit import kernel
from sb3_boost.common.env.collector import Step

#: Steps of one sub-env that are sampled together. A λ-return has little weight left after so many.
SEGMENT_LENGTH = 32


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
    ``segments``, or one that was passed to :meth:`add`.

    :param n_seen: Steps that were taken before it was made.
    """

    def __init__(self, n_seen: int = 0) -> None:
        self._columns: dict[str, Queue] = {}
        #: Per rollout, its rows, and how many of them are steps.
        self.rollouts: deque[tuple[int, int]] = deque()
        #: Steps so far, those dropped since included.
        self.n_seen = n_seen
        self._open_ends = np.zeros(0, bool)
        self._n_rows = 0

    def __len__(self) -> int:
        return self._n_rows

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
        clock = self.n_seen // n_envs + np.arange(len(steps.done))
        columns = {
            "states": states,
            "masks": steps.masks.reshape(n_steps, -1),
            "choices": steps.choices.reshape(n_steps, -1),
            "rewards": steps.rewards.ravel(),
            "valid": steps.valid.ravel(),
            "terminated": steps.terminated.ravel(),
            "times": times.ravel(),
            "segments": (clock[:, None] // SEGMENT_LENGTH * n_envs + np.arange(n_envs)).ravel(),
            "to_next_step": to_next_step,
            "to_next_state": to_next_state,
        }
        self.rollouts.append((len(states), n_steps))
        self.n_seen += n_steps
        while sum(size for _, size in self.rollouts) - self.rollouts[0][1] >= keep:
            self.rollouts.popleft()
        self._n_rows = sum(n_rows for n_rows, _ in self.rollouts)
        for name, rows in (columns | extra).items():
            queue = self._columns.setdefault(name, Queue())
            queue.keep(len(self) - len(states))
            queue.append(np.concatenate([rows, np.zeros((len(states) - len(rows), *rows.shape[1:]), rows.dtype)]))

    def sample_segments(self, n_steps: int, rng: np.random.Generator) -> np.ndarray:
        """The valid rows of about ``n_steps`` steps in whole segments: the newest, and others with a preference for recent."""
        valid = self["valid"]
        segments = self["segments"]
        first = segments[0]
        n_segments = segments.max() - first + 1
        # Segments at the ends of the buffer may be short, and with many sub-envs all are.
        n_wanted = n_steps * n_segments // max(np.count_nonzero(valid), 1) + 1
        is_drawn = np.zeros(n_segments, bool)
        is_drawn[recent_sample(np.arange(n_segments), n_wanted, rng)] = True
        is_drawn[segments[self.newest_steps] - first] = True
        return np.flatnonzero(valid & is_drawn.take(segments - first, mode="clip"))

    def returns(
        self, rows: np.ndarray, rewards: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float
    ) -> np.ndarray:
        """The λ-returns of some valid rows, through those rows alone. ``values`` is needed there and one step on."""
        is_included = np.zeros(len(self), bool)
        is_included[rows] = True
        links = is_included, self["terminated"], np.ones(len(self)), self["to_next_state"], self["to_next_step"]
        return values[rows] + _advantages(rewards, values, *links, gamma, gae_lambda)[rows]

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


def recent_sample(rows: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """At most ``size`` of the rows, none twice, drawn with a density of 1/√age."""
    if len(rows) <= size:
        return rows
    ages = np.unique((rng.random(size) ** 2 * len(rows)).astype(int))
    return rows[len(rows) - 1 - ages[::-1]]
