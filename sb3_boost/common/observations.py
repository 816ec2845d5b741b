"""Observations of any supported space as rows of one float64 matrix."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

#: Most numbers in one observation.
MAX_FEATURES = 32_768
#: The key of a Dict observation that says which actions are legal.
MASK_KEY = "action_mask"

_LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Field(NamedTuple):
    """
    One array of an observation.

    :param key: Its key in a Dict, its index in a Tuple, or None if it is the whole observation.
    :param space: Its space.
    :param columns: Where its entries stand in the feature matrix, in C order.
    """

    key: str | int | None
    space: spaces.Space
    columns: slice


class ObservationEncoder:
    """
    One column per number in the observation. A category becomes its index, counted from 0.

    float64 holds every float32 and every integer up to 2**53 exactly, so no unit or offset blurs two values into one.

    :param space: A Box, Discrete, MultiDiscrete or MultiBinary space, or a flat Dict or Tuple of them.
    :param feature_names: A name for each column. By default they come from the keys and positions.
    """

    def __init__(self, space: spaces.Space, feature_names: Sequence[str] | None = None):
        self.space = space
        self.fields = _fields(space)
        self.n_features = self.fields[-1].columns.stop
        #: Per column, the number of categories, or 0 for a numeric column.
        self.n_categories = np.zeros(self.n_features, np.int64)
        #: Per column, the value of the first category.
        self.starts = np.zeros(self.n_features, np.int64)
        for _, leaf, columns in self.fields:
            if isinstance(leaf, spaces.MultiBinary):
                self.n_categories[columns] = 2
            elif isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                self.n_categories[columns] = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)
                self.starts[columns] = np.ravel(leaf.start)
        self._categorical = np.flatnonzero(self.n_categories)
        #: The columns of the action mask, if the observation holds one.
        self.mask_columns = next((field.columns for field in self.fields if field.key == MASK_KEY), None)

        self.names = [name for field in self.fields for name in _default_names(field)]
        if feature_names is not None:
            if isinstance(feature_names, str) or len(feature_names) != self.n_features:
                raise ValueError(f"feature_names must be a list of {self.n_features} names, one for each of {self.names}.")
            self.names = [str(name) for name in feature_names]

    def encode(self, observation: Any, source: str = "The observation") -> tuple[np.ndarray, bool]:
        """
        :param observation: One observation or a batch.
        :param source: What an error message calls it.
        :return: A new matrix with a row per observation, and whether a batch was given.
        """
        if self.fields[0].key is None:
            features, batched = _as_rows(observation, self.fields[0], source)
        else:
            blocks = [_as_rows(self._part(observation, field, source), field, source) for field in self.fields]
            if len({len(rows) for rows, _ in blocks}) > 1:
                sizes = {field.key: len(rows) for field, (rows, _) in zip(self.fields, blocks, strict=True)}
                raise ValueError(
                    f"{source} mixes batches of different sizes: {sizes}. Give every part the same number of rows."
                )
            features, batched = np.hstack([rows for rows, _ in blocks]), any(batched for _, batched in blocks)

        if not all_finite(features):
            self._refuse(
                features, ~np.isfinite(features), source, "Observations must be finite: replace or clip it in the env."
            )
        if len(self._categorical):
            indices = features[:, self._categorical] - self.starts[self._categorical]
            outside = (indices < 0) | (indices >= self.n_categories[self._categorical]) | (indices != np.floor(indices))
            if outside.any():
                bad = np.zeros(features.shape, bool)
                bad[:, self._categorical] = outside
                self._refuse(features, bad, source, f"That is not a category of {self.space}: fix the value or the space.")
            features[:, self._categorical] = indices
        return features, batched

    def decode(self, features: np.ndarray) -> Any:
        """The batch of observations, as its space types it, that was encoded as ``features``."""
        values = features + self.starts
        parts = {
            key: values[:, at].astype(leaf.dtype).reshape(len(values), *(leaf.shape or ())) for key, leaf, at in self.fields
        }
        if isinstance(self.space, spaces.Dict):
            return parts
        return tuple(parts.values()) if isinstance(self.space, spaces.Tuple) else parts[None]

    def _part(self, observation: Any, field: Field, source: str) -> Any:
        if isinstance(self.space, spaces.Dict):
            if isinstance(observation, Mapping) and field.key in observation:
                return observation[field.key]
            raise ValueError(f"{source} must be a dict with the keys {list(self.space.spaces)}; '{field.key}' is missing.")
        if isinstance(observation, tuple) and len(observation) == len(self.fields):
            return observation[field.key]  # type: ignore[index]
        raise ValueError(f"{source} must be a tuple of {len(self.fields)} parts; in a batch, each part is an array.")

    def _refuse(self, features: np.ndarray, bad: np.ndarray, source: str, fix: str) -> None:
        row, column = np.argwhere(bad)[0]
        where = f" in row {row}" if len(features) > 1 else ""
        raise ValueError(
            f"{source} has the value {features[row, column]:g} for the feature '{self.names[column]}'{where}. {fix}"
        )


def all_finite(values: np.ndarray) -> bool:
    """On the few numbers of one step, counting takes a third of the time of ``all``."""
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)


def take_row(observations: Any, index: int) -> Any:
    """A copy of one observation of a batch."""
    if isinstance(observations, dict):
        return {key: take_row(part, index) for key, part in observations.items()}
    if isinstance(observations, tuple):
        return tuple(take_row(part, index) for part in observations)
    return observations[index].copy()


def same_observations(first: spaces.Space, second: spaces.Space) -> bool:
    """Whether two spaces are equal, but for SB3's transposing of images."""
    if isinstance(first, spaces.Dict) and isinstance(second, spaces.Dict):
        return first.keys() == second.keys() and all(same_observations(first[key], second[key]) for key in first.keys())  # noqa: SIM118
    return first == second or (_is_image(first) and _is_image(second) and _image_axes(second.shape, first) is not None)


def _is_image(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8


def _image_axes(shape: Any, space: spaces.Space) -> tuple[int, int] | None:
    """The axis to move, and where to, if ``shape`` is that of an image of ``space`` with its channels at the other end."""
    if _is_image(space) and len(shape) >= 3:
        first, second, third = shape[-3:]
        if (second, third, first) == space.shape:
            return -3, -1
        if (third, first, second) == space.shape:
            return -1, -3
    return None


def _fields(space: spaces.Space) -> list[Field]:
    leaves: dict[Any, spaces.Space] = {None: space}
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        leaves = dict(space.spaces) if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))
    fields, start = [], 0
    for key, leaf in leaves.items():
        if not isinstance(leaf, _LEAF_SPACES):
            raise ValueError(
                f"The observation space {leaf} is not supported. Use Box, Discrete, MultiDiscrete or MultiBinary, or one flat "
                "Dict or Tuple of them; gymnasium.wrappers.FilterObservation and FlattenObservation can help."
            )
        size = math.prod(leaf.shape or ())
        fields.append(Field(key, leaf, slice(start, start + size)))
        start += size
    if not 0 < start <= MAX_FEATURES:
        raise ValueError(
            f"An observation has {start:,} numbers, and must have from 1 to {MAX_FEATURES:,}. "
            "Resize it or extract features in a wrapper; for camera images, use PPO with a CnnPolicy."
        )
    return fields


def _default_names(field: Field) -> list[str]:
    stem = field.key if isinstance(field.key, str) else "obs" if field.key is None else f"obs[{field.key}]"
    shape = field.space.shape or ()
    if math.prod(shape) == 1:
        return [stem]
    return [f"{stem}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]


def _as_rows(value: Any, field: Field, source: str) -> tuple[np.ndarray, bool]:
    shape = field.space.shape or ()
    try:
        array = np.array(value, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{source} is not an array of numbers of shape {shape}. Gymnasium's reset() returns (obs, info): pass only obs."
        ) from error
    if array.shape != shape and array.shape[1:] != shape:
        if axes := _image_axes(array.shape, field.space):
            return _as_rows(np.moveaxis(array, *axes), field, source)
        part = "" if field.key is None else f" at {field.key!r}"
        raise ValueError(f"{source} has the shape {array.shape}{part}. Pass the shape {shape}, or a batch.")
    return array.reshape(-1, field.columns.stop - field.columns.start), array.shape != shape
