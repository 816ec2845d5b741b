"""The steps that were taken, with each distinct state and each distinct transition stored once."""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np

from sb3_boost.common.env.collector import Step
from sb3_boost.common.fingerprints import fingerprints, observation_fingerprints
from sb3_boost.linear.feature_maps import checked_array

#: Most numbers in the stored states and in what planning holds for each of them.
MAX_NUMBERS = 2**25
#: In place of the next state, where the episode ended for good.
END = -1
_SAVED = ("states", "legal", "levels", "sources", "actions", "successors", "counts", "rewards", "reward_variances")


class Transitions:
    """
    A state is an observation with its legal actions and its level. After :meth:`merge`, both are in the order of the levels.

    :param capacity: Most distinct transitions that :meth:`shrink` leaves.
    :param n_columns: The numbers in an observation.
    :param n_actions: The size of the joint action set.
    """

    def __init__(self, capacity: int, n_columns: int, n_actions: int):
        self.capacity = capacity
        self.n_actions = n_actions
        self.max_states = MAX_NUMBERS // (n_columns + 4 * n_actions)
        #: Per state. A row of ``legal`` is all False where the mask is not known.
        self.states = np.zeros((0, n_columns))
        self.legal = np.zeros((0, n_actions), bool)
        self.levels = np.zeros(0, np.int64)
        self._keys = np.zeros(0, np.uint64)
        #: Per transition: indices of states and actions, how often it was taken, and its reward's mean and variance.
        self.sources, self.actions, self.successors = np.zeros((3, 0), np.int64)
        self.counts, self.rewards, self.reward_variances = np.zeros((3, 0))
        self._index_of: dict[int, int] = {}
        self._new_states: list[tuple[np.ndarray, ...]] = []
        self._new_steps: list[tuple[np.ndarray, ...]] = []

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def is_overfull(self) -> bool:
        """Whether so many states await :meth:`merge` that it should not be put off."""
        return len(self._index_of) > 1.5 * self.max_states

    def add(self, step: Step, keep: np.ndarray, actions: np.ndarray, legal: np.ndarray, levels: np.ndarray) -> None:
        """
        :param step: A step of every sub-env.
        :param keep: The sub-envs to store.
        :param actions: The joint actions.
        :param legal: The legal joint actions before and after the step, shape (2, n_envs, n_actions).
        :param levels: The levels before and after it, shape (2, n_envs). A level of ``END`` ends the episode.
        """
        sources = self._intern(step.features, legal[0], levels[0], keep)
        successors = self._intern(step.next_features, legal[1], levels[1], keep & ~step.terminated & (levels[1] != END))
        self._new_steps.append((sources[keep], actions[keep], successors[keep], step.rewards[keep]))

    def merge(self) -> None:
        """Take in what was added."""
        if not self._new_steps:
            return
        held = self.states, self.legal, self.levels, self._keys
        self.states, self.legal, self.levels, self._keys = (
            np.concatenate(parts) for parts in zip(held, *self._new_states, strict=True)
        )
        known = self.sources, self.actions, self.successors, self.rewards
        sources, actions, successors, rewards = (np.concatenate(parts) for parts in zip(known, *self._new_steps, strict=True))
        counts = np.ones(len(rewards))
        variances = np.zeros(len(rewards))
        counts[: len(self)] = self.counts
        variances[: len(self)] = self.reward_variances

        codes = (sources * self.n_actions + actions) * (len(self.states) + 1) + successors + 1
        _, first, group = np.unique(codes, return_index=True, return_inverse=True)
        totals = np.bincount(group, counts).astype(np.float64)
        # Measured from the first of the group, so that equal rewards have a variance of exactly 0.
        means = rewards[first] + np.bincount(group, counts * (rewards - rewards[first][group])) / totals
        self.reward_variances = np.bincount(group, counts * (variances + (rewards - means[group]) ** 2)) / totals
        self.sources = sources[first]
        self.actions = actions[first]
        self.successors = successors[first]
        self.counts = totals
        self.rewards = means
        self._new_states = []
        self._new_steps = []
        self._tidy()

    def shrink(self, priorities: np.ndarray, rng: np.random.Generator) -> None:
        """
        Come back within the limits, after :meth:`merge`.

        :param priorities: Per transition. If they depend on its state and action alone, forgetting biases no regression.
        """
        room = min(self.capacity, len(self) * self.max_states // max(len(self.states), 1))
        if len(self) > room:
            self.counts = thin(self.counts, priorities, room, rng)
            self._tidy()

    def snapshot(self) -> Self:
        """A copy, after :meth:`merge`. It shares the arrays, which are replaced and never written to."""
        twin = copy.copy(self)
        twin._index_of = self._index_of.copy()
        twin._new_states = []
        twin._new_steps = []
        return twin

    def indices_of(self, states: np.ndarray, legal: np.ndarray) -> list[int]:
        """Where stored states of the first level are."""
        return [self._index_of[key] for key in fingerprints(states, legal, np.zeros(len(states), np.int64)).tolist()]

    def without_rewards(self) -> Self:
        """A view, after :meth:`merge`, in which every reward is zero."""
        view = copy.copy(self)
        view.rewards = np.zeros(len(self))
        view.reward_variances = view.rewards
        return view

    def to_arrays(self) -> dict[str, np.ndarray]:
        """All of it, after :meth:`merge`."""
        return {name: getattr(self, name) for name in _SAVED}

    def load_arrays(self, arrays: Mapping[str, np.ndarray], n_levels: int, n_categories: np.ndarray) -> bool:
        """
        Take the transitions of :meth:`to_arrays`, of unknown origin, unless they are for another horizon.

        :raises ValueError: If they are malformed.
        """
        states = checked_array(arrays, "states", np.float64, None, self.states.shape[1])
        loaded = {"states": states, "legal": checked_array(arrays, "legal", bool, len(states), self.n_actions)}
        loaded["levels"] = checked_array(arrays, "levels", np.int64, len(states))
        for name in _SAVED[3:]:
            loaded[name] = checked_array(arrays, name, getattr(self, name).dtype.type, len(arrays["counts"]))
        ranges = {"sources": (0, len(states)), "successors": (END, len(states)), "actions": (0, self.n_actions)}
        ranges |= {"counts": (1, np.inf), "reward_variances": (0, np.inf), "levels": (0, np.inf)}  # type: ignore[dict-item]
        for name, (low, stop) in ranges.items():
            if np.any((loaded[name] < low) | (loaded[name] >= stop)):
                raise ValueError(f"the array '{name}' is out of range")
        if np.any((n_categories > 0) & ((states < 0) | (states >= n_categories))):
            raise ValueError("the array 'states' is out of range")
        if int(checked_array(arrays, "n_levels", np.int64)) != n_levels or np.any(loaded["levels"] >= n_levels):
            return False
        vars(self).update(loaded, _keys=fingerprints(states, loaded["legal"], loaded["levels"]))
        self._tidy()
        return True

    def distinct_observations(self) -> np.ndarray:
        """The index of one state for each observation, whatever its level and mask."""
        keys = observation_fingerprints(self.states)
        return np.sort(np.unique(keys, return_index=True)[1])

    def n_unusual_steps(self) -> float:
        """The steps that ended an episode for good, or paid more than the median."""
        return self.counts @ ((self.successors == END) | (self.rewards > np.median(self.rewards)))

    def look_deterministic(self) -> bool:
        """Whether some state and action were tried again, and every such repeat had the same outcome."""
        # A truncated episode's last state may differ from its twin by its unknown mask alone.
        comparable = (self.successors == END) | self.legal[self.successors].any(axis=1)
        pairs = (self.sources * self.n_actions + self.actions)[comparable]
        return bool(np.any(self.counts > 1) and not self.reward_variances.any() and len(np.unique(pairs)) == len(pairs))

    def _tidy(self) -> None:
        """Drop the transitions of count 0 and the states that only they used, and sort by level."""
        kept = np.flatnonzero(self.counts)
        is_used = np.zeros(len(self.states) + 1, bool)
        is_used[self.sources[kept]] = is_used[self.successors[kept]] = True
        used = np.flatnonzero(is_used[:END])
        used = used[np.argsort(self.levels[used], kind="stable")]
        renumbered = np.full(len(is_used), END)
        renumbered[used] = np.arange(len(used))
        kept = kept[np.argsort(renumbered[self.sources[kept]], kind="stable")]

        self.states = self.states[used]
        self.legal = self.legal[used]
        self.levels = self.levels[used]
        self._keys = self._keys[used]
        self.sources = renumbered[self.sources[kept]]
        self.successors = renumbered[self.successors[kept]]
        self.actions = self.actions[kept]
        self.counts = self.counts[kept]
        self.rewards = self.rewards[kept]
        self.reward_variances = self.reward_variances[kept]
        self._index_of = dict(zip(self._keys.tolist(), range(len(used)), strict=True))

    def _intern(self, states: np.ndarray, legal: np.ndarray, levels: np.ndarray, keep: np.ndarray) -> np.ndarray:
        keys = fingerprints(states, legal, levels)
        index_of = self._index_of
        new = []
        indices = [END] * len(keys)
        for row, (key, wanted) in enumerate(zip(keys.tolist(), keep.tolist(), strict=True)):
            if wanted:
                if key not in index_of:
                    index_of[key] = len(index_of)
                    new.append(row)
                indices[row] = index_of[key]
        if new:
            rows = np.array(new)
            self._new_states.append((states[rows], legal[rows], levels[rows], keys[rows]))
        return np.array(indices)


def thin(counts: np.ndarray, priorities: np.ndarray, n_kept: int, rng: np.random.Generator) -> np.ndarray:
    """The counts after keeping each step with probability min(1, c · priority), for the c that leaves ``n_kept`` above 0."""
    # Give each step a uniform draw and keep it if that is below its probability. A transition survives by its least draw.
    least = -np.expm1(np.log1p(-rng.random(len(counts))) / counts)
    order = np.argpartition(least / priorities, n_kept)
    kept = order[:n_kept]
    first_lost = order[n_kept]
    probabilities = least[first_lost] / priorities[first_lost] * priorities[kept]
    thinned = np.zeros(len(counts))
    thinned[kept] = 1 + rng.binomial(
        counts[kept].astype(np.int64) - 1, np.clip((probabilities - least[kept]) / (1 - least[kept]), 0, 1)
    )
    return thinned
