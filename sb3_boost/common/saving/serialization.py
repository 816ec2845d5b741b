"""Settings and spaces as JSON, in a form whose reading runs no code."""

import os
import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

_TAG = ":kind:"


class NotJsonError(TypeError):
    """The value is, or holds, a Python object of the user's."""


class BuiltInClasses(Mapping[str, type]):
    """
    The classes that a file may name.

    :param classes: Each is a class, or for one whose module is slow to import, ``"module:name"``.
    """

    def __init__(self, *classes: type | str):
        self._by_name = {cls.partition(":")[2] if isinstance(cls, str) else cls.__name__: cls for cls in classes}

    def __getitem__(self, name: str) -> type:
        cls = self._by_name[name]
        return pkgutil.resolve_name(cls) if isinstance(cls, str) else cls

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)


def to_json(value: Any, built_in: Mapping[str, type]) -> Any:
    """
    :param value: Plain data, a space, or one of the ``built_in`` classes.
    :param built_in: Classes that are saved by name. A scikit-learn estimator of such a class is saved by its parameters.
    :raises NotJsonError: For anything else.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, spaces.Space):
        return {_TAG: "space", "name": _space_class(value).__name__, "arguments": to_json(_space_arguments(value), built_in)}
    if isinstance(value, np.ndarray | np.dtype):
        return _numpy_to_json(value)
    if type(value) in (list, tuple):
        items = [to_json(item, built_in) for item in value]
        return items if type(value) is list else {_TAG: "tuple", "items": items}
    if isinstance(value, dict):
        if all(type(key) is str for key in value) and _TAG not in value:
            return {key: to_json(item, built_in) for key, item in value.items()}
        return {_TAG: "dict", "items": to_json(list(value.items()), built_in)}
    if isinstance(value, type) and built_in.get(value.__name__) is value:
        return {_TAG: "class", "name": value.__name__}
    if built_in.get(type(value).__name__) is type(value) and hasattr(value, "get_params"):
        return {_TAG: "estimator", "name": type(value).__name__, "arguments": to_json(value.get_params(deep=False), built_in)}
    raise NotJsonError(f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__)


def from_json(data: Any, built_in: Mapping[str, type]) -> Any:
    """The inverse of :func:`to_json`."""
    if isinstance(data, list):
        return [from_json(item, built_in) for item in data]
    if not isinstance(data, dict):
        return data
    fields = {key: from_json(item, built_in) for key, item in data.items()}
    readers = {
        None: lambda: fields,
        "tuple": lambda: tuple(fields["items"]),
        "dict": lambda: dict(fields["items"]),
        "dtype": lambda: np.dtype(fields["name"]),
        "array": lambda: np.array(fields["items"], fields["dtype"]).reshape(fields["shape"]),
        "space": lambda: _SPACES[fields["name"]](**fields["arguments"]),
        "class": lambda: built_in[fields["name"]],
        "estimator": lambda: built_in[fields["name"]](**fields["arguments"]),
    }
    return readers[fields.get(_TAG)]()


def _numpy_to_json(value: np.ndarray | np.dtype) -> dict[str, Any]:
    dtype = value if isinstance(value, np.dtype) else value.dtype
    if dtype.kind not in "biufU":
        raise NotJsonError(f"array of {dtype}")
    if isinstance(value, np.dtype):
        return {_TAG: "dtype", "name": dtype.str}
    return {_TAG: "array", "dtype": dtype.str, "shape": list(value.shape), "items": value.ravel().tolist()}


_SPACES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Dict, spaces.Tuple)
}


def _space_class(space: spaces.Space) -> type:
    for cls in _SPACES.values():
        if isinstance(space, cls):
            return cls
    raise NotJsonError(type(space).__name__)


def _space_arguments(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"spaces": list(space.spaces.items())}  # As pairs, which Gymnasium does not sort.
    names = {
        spaces.Box: ("low", "high", "shape", "dtype"),
        spaces.Discrete: ("n", "start", "dtype"),
        spaces.MultiDiscrete: ("nvec", "start", "dtype"),
        spaces.MultiBinary: ("n",),
        spaces.Tuple: ("spaces",),
    }
    return {name: getattr(space, name) for name in names[_space_class(space)]}
