"""Observations of any supported space as rows of one float64 matrix."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_boost.common.env.normalization import Normalization, Scaler
from sb3_boost.common.settings import check_integer, suggest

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

    It reads an observation as the model's env would deliver it, which its *format* records: see :meth:`get_format`.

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

        if feature_names is not None and (isinstance(feature_names, str) or len(feature_names) != self.n_features):
            defaults = [name for field in self.fields for name in _default_names(field.key, field.space.shape or ())]
            raise ValueError(f"feature_names must be a list of {self.n_features} names, one for each of {defaults}.")
        self._given_names = None if feature_names is None else [str(name) for name in feature_names]
        self.set_format(
            dtypes=[leaf.dtype if isinstance(leaf, spaces.Box) else None for _, leaf, _ in self.fields],
            env_shapes=[leaf.shape or () for _, leaf, _ in self.fields],
            normalization=None,
            takes_raw=False,
        )

    def get_format(self) -> dict[str, Any]:
        """The arguments of :meth:`set_format`."""
        return {
            "dtypes": list(self.dtypes),
            "env_shapes": self.env_shapes,
            "normalization": self.normalization,
            "takes_raw": self.takes_raw,
        }

    def format_of_version_1(self) -> dict[str, Any]:
        """The format for a file that holds none. Its policy was fitted on observations as they came, and casts nothing."""
        return self.get_format() | {"dtypes": [None] * len(self.fields)}

    def set_format(
        self,
        dtypes: Sequence[np.dtype | None],
        env_shapes: Sequence[tuple[int, ...]],
        normalization: Normalization | None,
        takes_raw: bool,
    ) -> None:
        """
        :param dtypes: Per field, what the vector env casts it to, before any normalisation. None for no cast.
        :param env_shapes: Per field, its shape in the env itself, where an image may have its channels at the other end.
        :param normalization: The statistics that the features are normalised with, if any.
        :param takes_raw: Whether observations come without that normalisation, so that it is applied here.
        """
        self._scaler = Scaler(self.fields, normalization) if takes_raw else None
        self.dtypes = [None if dtype is None else np.dtype(dtype) for dtype, _ in zip(dtypes, self.fields, strict=True)]
        self.env_shapes = list(env_shapes)
        self.normalization = normalization
        self.takes_raw = takes_raw
        normalized_keys = () if normalization is None else normalization["mean"]
        self._is_normalized = [("" if key is None else key) in normalized_keys for key, _, _ in self.fields]

        #: Per column, its position in the env's own observation, flattened.
        self.env_positions = np.concatenate(
            [
                _as_laid_out(np.arange(field.columns.start, field.columns.stop).reshape(shape), field.space).ravel()
                for field, shape in zip(self.fields, self.env_shapes, strict=True)
            ]
        )
        defaults = [
            name
            for field, shape in zip(self.fields, self.env_shapes, strict=True)
            for name in _default_names(field.key, shape)
        ]
        self.names = self._given_names or [defaults[position] for position in self.env_positions]

        # Half way between what VecNormalize makes of 0 and of 1.
        self._mask_thresholds = None
        if normalization is not None and MASK_KEY in normalized_keys:
            size = np.size(normalization["mean"][MASK_KEY])
            field = MASK_KEY, spaces.Box(0, 1, np.shape(normalization["mean"][MASK_KEY])), slice(0, size)
            scaler = Scaler([field], normalization | {"mean": {MASK_KEY: normalization["mean"][MASK_KEY]}})
            self._mask_thresholds = scaler.normalize(np.array([[0.0], [1.0]])).mean(axis=0)

    @property
    def is_transposed(self) -> bool:
        """Whether the columns are in another order than the env's own observation."""
        return bool(np.any(self.env_positions != np.arange(self.n_features)))

    @property
    def env_names(self) -> list[str]:
        """The names in the order of the env's own observation."""
        return [self.names[column] for column in np.argsort(self.env_positions)]

    def column_of(self, feature: str | int) -> int:
        """The column that a user's name or position stands for."""
        if not isinstance(feature, str):
            return check_integer("A feature's position", feature, 0, self.n_features - 1)
        if feature not in self.names:
            raise ValueError(f"There is no feature '{feature}'. {suggest(feature, self.names)}")
        return self.names.index(feature)

    def observed_masks(self, features: np.ndarray) -> np.ndarray:
        """What the mask in the observation allows, shape (n_rows, n_levels)."""
        flags = features[:, self.mask_columns]
        return flags != 0 if self._mask_thresholds is None else flags > self._mask_thresholds[-flags.shape[1] :]

    def encode(self, observation: Any, source: str = "The observation", is_from_env: bool = False) -> tuple[np.ndarray, bool]:
        """
        :param observation: One observation or a batch. A DataFrame or Series that has the features' names is read by name.
        :param source: What an error message calls it.
        :param is_from_env: Whether the vector env returned it. It is then never rounded: :attr:`dtypes` widen to hold it.
        :return: A new matrix with a row per observation, and whether a batch was given.
        """
        if type(observation) is not np.ndarray and hasattr(observation, "iloc"):
            observation = self._by_name(observation, source)
        if self.fields[0].key is None:
            features, batched = self._read_field(observation, 0, source, is_from_env)
        else:
            parts = [self._part(observation, field, source) for field in self.fields]
            blocks = [self._read_field(part, index, source, is_from_env) for index, part in enumerate(parts)]
            if len({len(rows) for rows, _ in blocks}) > 1:
                sizes = {field.key: len(rows) for field, (rows, _) in zip(self.fields, blocks, strict=True)}
                raise ValueError(
                    f"{source} mixes batches of different sizes: {sizes}. Give every part the same number of rows."
                )
            features = np.hstack([rows for rows, _ in blocks])
            batched = any(batched for _, batched in blocks)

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
        return features if self._scaler is None else self._scaler.normalize(features), batched

    def decode(self, features: np.ndarray) -> Any:
        """The batch of observations that the policy was shown, normalised if it was, given their ``features``."""
        dtypes = [
            np.float32 if is_normalized else leaf.dtype if dtype is None else dtype
            for (_, leaf, _), dtype, is_normalized in zip(self.fields, self.dtypes, self._is_normalized, strict=True)
        ]
        values = features + self.starts
        return self._assemble(
            [values[:, field.columns].astype(dtype) for field, dtype in zip(self.fields, dtypes, strict=True)]
        )

    def from_columns(self, values: np.ndarray) -> Any:
        """The observation, or the batch, whose numbers stand along the last axis of ``values``. Nothing is cast."""
        return self._assemble([values[..., field.columns] for field in self.fields])

    def _assemble(self, blocks: list[np.ndarray]) -> Any:
        """An observation of the space's structure, from the columns of each field."""
        parts = {
            key: block.reshape((*block.shape[:-1], *(leaf.shape or ())))
            for (key, leaf, _), block in zip(self.fields, blocks, strict=True)
        }
        if isinstance(self.space, spaces.Dict):
            return parts
        return tuple(parts.values()) if isinstance(self.space, spaces.Tuple) else parts[None]

    def _by_name(self, table: Any, source: str) -> Any:
        """A pandas DataFrame or Series as an observation. It is read by position only if it names no feature."""
        labels = {str(label): label for label in table.keys()}  # noqa: SIM118  A Series iterates over its values.
        missing = [name for name in self.names if name not in labels]
        if len(missing) == self.n_features:
            return table
        if missing or len(labels) < len(table.keys()):
            problem = f"lacks {missing}" if missing else "has a column name twice"
            raise ValueError(f"{source} {problem}. Give it one column for each of {self.names}, or pass .to_numpy().")
        return self.from_columns(table[[labels[name] for name in self.names]].to_numpy())

    def _read_field(self, value: Any, index: int, source: str, is_from_env: bool) -> tuple[np.ndarray, bool]:
        rows, batched = _as_rows(value, self.fields[index], source)
        dtype = self.dtypes[index]
        is_normalized_already = self._is_normalized[index] and not self.takes_raw
        if dtype is None or is_normalized_already or (type(value) is np.ndarray and value.dtype == dtype):
            return rows, batched
        if is_from_env:
            self.dtypes[index] = np.promote_types(dtype, np.asarray(value).dtype)
            return rows, batched
        return _rounded(rows, dtype), batched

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


def map_arrays(function: Callable[[Any], Any], observations: Any) -> Any:
    """Apply ``function`` to each array of an observation or a batch."""
    if isinstance(observations, dict):
        return {key: function(part) for key, part in observations.items()}
    return tuple(map(function, observations)) if isinstance(observations, tuple) else function(observations)


def take_row(observations: Any, index: int) -> Any:
    """A copy of one observation of a batch."""
    return map_arrays(lambda part: part[index].copy(), observations)


def leaf_spaces(space: spaces.Space) -> dict[Any, spaces.Space]:
    """The parts of a Dict by key or of a Tuple by index. Any other space is its own only part, under None."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        return dict(space.spaces) if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))
    return {None: space}


def same_observations(first: spaces.Space, second: spaces.Space, is_normalized: bool = False) -> bool:
    """
    Whether two spaces are equal, but for SB3's transposing of images.

    :param is_normalized: Allow too for ``VecNormalize``, which gives an image a space of floats.
    """
    if isinstance(first, spaces.Dict) and isinstance(second, spaces.Dict):
        return first.keys() == second.keys() and all(
            same_observations(first[key], second[key], is_normalized) for key in first.spaces
        )
    if is_normalized and _is_image(second) and first.dtype == np.float32:
        return first.shape == second.shape
    return first == second or (_is_image(first) and _is_image(second) and _image_axes(second.shape, first) is not None)


def rounding_of(dtype: np.dtype | None) -> str | None:
    """What a cast to ``dtype`` does to a float64: "integer" drops the fraction, "float32" rounds, and None does nothing."""
    if dtype is None or dtype.kind == "b":
        return None
    if dtype.kind in "iu":
        return "integer"
    return "float32" if dtype.itemsize <= 4 else None


def _rounded(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    rounding = rounding_of(dtype)
    if rounding == "float32":
        with np.errstate(over="ignore"):  # The infinity is refused by name.
            return rows.astype(np.float32).astype(np.float64)
    return np.trunc(rows) if rounding == "integer" else rows


def _as_laid_out(array: np.ndarray, space: spaces.Space) -> np.ndarray:
    """``array`` with its axes in the order of ``space``."""
    if array.shape == (space.shape or ()):
        return array
    return np.moveaxis(array, -1, 0) if (array.shape[-1], *array.shape[:-1]) == space.shape else np.moveaxis(array, 0, -1)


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
    fields = []
    start = 0
    for key, leaf in leaf_spaces(space).items():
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


def _default_names(key: str | int | None, shape: tuple[int, ...]) -> list[str]:
    stem = key if isinstance(key, str) else "obs" if key is None else f"obs[{key}]"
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
