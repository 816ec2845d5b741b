"""How a policy's outputs become actions: the interface, and its categorical form."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_boost._jit import kernel
from sb3_boost.common.settings import check_integer

#: Most levels over all heads. Every leaf and every histogram bin holds a number for each.
MAX_LEVELS = 1024
#: Levels per dimension of a float Box that needs a grid, unless ``action_levels`` says otherwise.
DEFAULT_FLOAT_LEVELS = 5
#: An integer Box keeps every value up to this many per dimension, unless ``action_levels`` says otherwise.
DEFAULT_INTEGER_LEVELS = 32

#: A grid for a Box: how many evenly spaced values each dimension has, one list of values for all, or a list for each.
type ActionLevels = int | Sequence[float] | Sequence[Sequence[float]] | np.ndarray


def is_float_box(space: spaces.Space | None) -> bool:
    """Whether the space's actions are real numbers."""
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)


def check_bounded(space: spaces.Box) -> None:
    """Refuse a Box whose actions have no scale."""
    if not space.is_bounded():
        raise ValueError(f"The action space {space} is unbounded. Give it a finite low and high, which may be generous.")


class ActionDistribution(ABC):
    """
    The layout of a policy's outputs for one action space.

    Each dimension of the action is a *head*, which owns some *levels*: columns of scores and masks, head after head.
    A *choice* is a row with a number per head, which :meth:`to_env` turns into the env's action.

    :param space: The action space.
    :param sizes: The number of levels of each head.
    """

    #: The dtype of the env's actions.
    dtype: np.dtype

    def __init__(self, space: spaces.Space, sizes: np.ndarray):
        self.space = space
        self.sizes = sizes
        #: Head ``h`` owns the columns from ``offsets[h]`` up to ``offsets[h + 1]``.
        self.offsets = np.concatenate([[0], np.cumsum(sizes)])
        self.n_heads = len(sizes)
        self.n_levels = int(self.offsets[-1])
        #: The head of each column.
        self.head_of = np.repeat(np.arange(self.n_heads), sizes)
        self._first_columns = self.offsets[:-1]
        self._shape = space.shape or ()

    @abstractmethod
    def to_env(self, choices: np.ndarray) -> np.ndarray:
        """The env's actions for a batch of choices."""

    @abstractmethod
    def from_env(self, actions: Any) -> np.ndarray:
        """The choices nearest to a batch of the env's actions. Raises a ValueError if they are no actions."""

    @abstractmethod
    def random(self, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A uniformly random legal choice for each row."""

    @abstractmethod
    def check_masks(self, masks: Any, n_rows: int, source: str) -> np.ndarray:
        """Return ``masks`` as a boolean matrix with a row per observation; a single mask serves every row."""

    @abstractmethod
    def level_names(self) -> list[str]:
        """A default name for each level."""

    def head_names(self) -> list[str]:
        """A default name for each head."""
        return ["action"] if self.n_heads == 1 else [f"action[{head}]" for head in range(self.n_heads)]


class ActionHeads(ActionDistribution):
    """
    Categorical actions: each head chooses one of its levels, and a choice holds the level's index within the head.

    ``Discrete`` is one head; ``MultiDiscrete``, ``MultiBinary`` and ``Box`` have one per entry. Masks are as in sb3-contrib.

    :param space: The action space.
    :param action_levels: For a Box, its grid. Evenly spaced values include both bounds.
    """

    def __init__(self, space: spaces.Space, action_levels: ActionLevels | None = None):
        if action_levels is not None and not isinstance(space, spaces.Box):
            raise ValueError(f"action_levels sets the grid of a Box action space. Remove it for {space}.")
        if isinstance(space, spaces.Box) and isinstance(action_levels, list | tuple | np.ndarray):
            values = _listed_levels(space, action_levels)
            sizes = _checked_sizes(space, np.array([len(listed) for listed in values]))
            levels = np.concatenate(values)
        else:
            sizes = _checked_sizes(space, _head_sizes(space, action_levels))
            levels = _levels(space, sizes)
        super().__init__(space, sizes)
        #: The value that each column stands for in the env.
        self.levels = levels
        self.dtype = levels.dtype

    def to_env(self, choices: np.ndarray) -> np.ndarray:
        return self.levels[choices + self._first_columns].reshape(len(choices), *self._shape)

    def from_env(self, actions: Any) -> np.ndarray:
        values = np.asarray(actions, np.float64).reshape(-1, self.n_heads)
        distance = np.abs(values[:, self.head_of] - self.levels)
        choices = self.argmax(-distance)
        if not (np.isfinite(values) if isinstance(self.space, spaces.Box) else self.contains(values)).all():
            raise ValueError(f"the actions {actions} are not all in {self.space}")
        return choices

    def contains(self, values: np.ndarray) -> np.ndarray:
        """Which entries of these actions, shape (n_rows, n_heads), are in the space. For a Box they may be off the grid."""
        if isinstance(self.space, spaces.Box):
            rounded = values.astype(self.space.dtype) if is_float_box(self.space) else values
            return (self.space.low.ravel() <= rounded) & (rounded <= self.space.high.ravel())
        return np.logical_or.reduceat(values[:, self.head_of] == self.levels, self._first_columns, axis=1)

    def random(self, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.sample(self.uniform(masks), rng)

    def level_names(self) -> list[str]:
        stems = self.head_names()
        joint = " " if isinstance(self.space, spaces.Discrete) else "="
        return [f"{stems[head]}{joint}{level!s}" for head, level in zip(self.head_of, self.levels, strict=True)]

    def one_hot(self, choices: np.ndarray) -> np.ndarray:
        """A 1 in the column of each chosen level."""
        indicators = np.zeros((len(choices), self.n_levels), np.float32)
        indicators[np.arange(len(choices))[:, None], choices + self._first_columns] = 1
        return indicators

    def sum_per_head(self, values: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n_heads)."""
        return np.add.reduceat(values, self._first_columns, axis=1)

    def uniform(self, masks: np.ndarray) -> np.ndarray:
        """Equal probabilities for the legal levels of each head."""
        return self.mix_with_uniform(np.zeros(masks.shape), masks, np.ones(len(masks)))

    def mix_with_uniform(self, probabilities: np.ndarray, masks: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """``probabilities``, with a share for each row given to the uniform policy."""
        return _mix_with_uniform(probabilities, masks, shares, self.offsets)

    def argmax(self, scores: np.ndarray) -> np.ndarray:
        """The best level of each head; of equal ones, the first."""
        return _argmax(np.ascontiguousarray(scores, np.float64), self.offsets)

    def sample(self, probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw a level for each head. One of probability zero is never drawn."""
        return _sample(probabilities, self.offsets, rng.random((len(probabilities), self.n_heads)))

    def check_masks(self, masks: Any, n_rows: int, source: str) -> np.ndarray:
        try:
            matrix = np.array(masks, bool, order="C")
        except ValueError:  # A list of flags for each entry of the action, of unequal lengths.
            matrix = _flatten(masks)
            matrix = matrix.reshape(n_rows, -1) if matrix.size == n_rows * self.n_levels else matrix
        if matrix.size == self.n_levels:
            matrix = np.tile(matrix.reshape(1, -1), (n_rows, 1))
        if matrix.size != n_rows * self.n_levels or matrix.shape[:1] != (n_rows,):
            raise ValueError(
                f"{source} has the shape {matrix.shape}. For each of the {n_rows} observation(s) "
                f"it needs {self.n_levels} flags, one per value of each entry of {self.space}."
            )
        matrix = matrix.reshape(n_rows, self.n_levels)
        has_choice = np.logical_or.reduceat(matrix, self._first_columns, axis=1)
        if not has_choice.all():
            row, head = np.argwhere(~has_choice)[0]
            entry = f" for entry {head} of the action" if self.n_heads > 1 else ""
            raise ValueError(
                f"{source} allows no action{entry} in row {row}. Keep one legal, or end the episode in that state."
            )
        return matrix


def _flatten(flags: Any) -> np.ndarray:
    if isinstance(flags, list | tuple) and any(isinstance(part, list | tuple | np.ndarray) for part in flags):
        return np.concatenate([_flatten(part) for part in flags])
    return np.ravel(flags).astype(bool)


def _head_sizes(space: spaces.Space, action_levels: Any) -> np.ndarray:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    if isinstance(space, spaces.MultiBinary):
        return np.full(math.prod(space.shape), 2)
    if not isinstance(space, spaces.Box):
        raise ValueError(
            f"The action space {space} is not supported. Use Discrete, MultiDiscrete, MultiBinary or a bounded Box."
        )
    check_bounded(space)
    span = (space.high.astype(np.float64) - space.low).ravel()
    default = DEFAULT_FLOAT_LEVELS if is_float_box(space) else DEFAULT_INTEGER_LEVELS
    wanted = default if action_levels is None else check_integer("action_levels", action_levels, 2, MAX_LEVELS)
    return np.where(span > 0, wanted, 1) if is_float_box(space) else np.minimum(span + 1, wanted)


def _checked_sizes(space: spaces.Space, sizes: np.ndarray) -> np.ndarray:
    total = sizes.sum(dtype=np.float64)
    if not 0 < total <= MAX_LEVELS:
        raise ValueError(
            f"The action space {space} has {total:,.0f} values over its entries, and must have from 1 to {MAX_LEVELS:,}. "
            "Lower action_levels, or factor the action into a MultiDiscrete of small choices."
        )
    return sizes.astype(np.int64)


def _listed_levels(space: spaces.Box, action_levels: Any) -> list[np.ndarray]:
    """The user's values for each dimension, in the space's dtype."""
    n_heads = math.prod(space.shape)
    is_one_list = all(np.ndim(entry) == 0 for entry in action_levels)
    lists = [action_levels] * n_heads if is_one_list else list(action_levels)
    if len(lists) != n_heads:
        raise ValueError(f"action_levels has {len(lists)} lists. Give one for each of the {n_heads} entries of {space}.")
    levels = []
    for head, listed in enumerate(lists):
        given = np.asarray(listed)
        low = space.low.flat[head]
        high = space.high.flat[head]
        is_list = given.ndim == 1 and given.dtype.kind in "iuf" and len(given) > 0 and np.isfinite(given).all()
        values = given.astype(space.dtype) if is_list else given
        fits = is_list and np.all((low <= values) & (values <= high)) and (is_float_box(space) or np.all(values == given))
        if not fits or np.any(values[1:] <= values[:-1]):
            raise ValueError(
                f"action_levels for entry {head} must be a rising list of {space.dtype} values from {low} to {high}, "
                f"not {listed!r}. For evenly spaced values, pass one number."
            )
        levels.append(values)
    return levels


def _levels(space: spaces.Space, sizes: np.ndarray) -> np.ndarray:
    if isinstance(space, spaces.Box):
        bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), sizes, strict=True)
        levels = np.concatenate([np.linspace(low, high, size) for low, high, size in bounds])
        return (levels if is_float_box(space) else np.rint(levels)).astype(space.dtype)
    starts = np.broadcast_to(np.ravel(getattr(space, "start", 0)), sizes.shape)
    return np.concatenate([start + np.arange(size) for start, size in zip(starts, sizes, strict=True)]).astype(space.dtype)


@kernel
def _mix_with_uniform(probabilities: np.ndarray, masks: np.ndarray, shares: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    mixed = np.zeros(masks.shape)
    for row in range(len(masks)):
        for head in range(len(offsets) - 1):
            n_legal = 0
            for level in range(offsets[head], offsets[head + 1]):
                n_legal += masks[row, level]
            for level in range(offsets[head], offsets[head + 1]):
                if masks[row, level]:
                    mixed[row, level] = (1 - shares[row]) * probabilities[row, level] + shares[row] / n_legal
    return mixed


@kernel
def _argmax(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    choices = np.empty((len(scores), len(offsets) - 1), np.int64)
    for row in range(len(scores)):
        for head in range(len(offsets) - 1):
            best = offsets[head]
            for level in range(best + 1, offsets[head + 1]):
                if scores[row, level] > scores[row, best]:
                    best = level
            choices[row, head] = best - offsets[head]
    return choices


@kernel
def _sample(probabilities: np.ndarray, offsets: np.ndarray, draws: np.ndarray) -> np.ndarray:
    choices = np.zeros((len(probabilities), len(offsets) - 1), np.int64)
    for row in range(len(probabilities)):
        for head in range(len(offsets) - 1):
            remaining = draws[row, head]
            for level in range(offsets[head], offsets[head + 1]):
                if probabilities[row, level] > 0:
                    choices[row, head] = level - offsets[head]
                    remaining -= probabilities[row, level]
                    if remaining < 0:
                        break
    return choices
