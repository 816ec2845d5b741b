"""
Pickles from another Python release.

cloudpickle stores the functions and classes of a script as bytecode, which crashes any other release.
They are looked up by name instead, as ``pickle`` does.
"""

import io
import pickle
import platform
import sys
from collections.abc import Callable
from functools import reduce
from typing import Any, NoReturn

#: The position of ``qualname`` among the arguments of ``types.CodeType``.
_QUALNAME = 12


class NotDefinedError(ValueError):
    """The running program does not define a function or class that the pickle holds."""


class _Undefined:
    """Stands in for a function that was not found. Most are helpers of a class that was found, and are dropped."""

    def __init__(self, name: str):
        self.name = name

    def error(self) -> NotDefinedError:
        return NotDefinedError(f"{self.name} was saved by another release of Python, and this program does not define it.")

    def __call__(self, *arguments: Any, **kwargs: Any) -> NoReturn:
        raise self.error()


def _find(module: str, qualname: str) -> Any:
    try:
        return reduce(getattr, qualname.split("."), sys.modules[module])
    except KeyError, AttributeError:
        return _Undefined(f"{module}.{qualname}")


def _required(found: Any) -> Any:
    if isinstance(found, _Undefined):
        raise found.error()
    return found


#: In place of cloudpickle's functions of these names, with their arguments.
_BY_NAME: dict[str, Callable[..., Any]] = {
    "_make_function": lambda qualname, scope, *_: _find(scope.get("__name__"), qualname),
    "_make_skeleton_class": lambda metaclass, name, bases, body, *_: _required(_find(body.get("__module__"), name)),
    "_make_skeleton_enum": lambda bases, name, qualname, members, module, *_: _required(_find(module, qualname)),
    "_function_setstate": lambda function, state: None,
    "_class_setstate": lambda cls, state: None,
}


class Unpickler(pickle.Unpickler):
    """
    :param payload: The pickle.
    :param system_info: SB3's description of the system that wrote it.
    """

    def __init__(self, payload: bytes, system_info: str):
        super().__init__(io.BytesIO(payload))
        major, minor, _ = platform.python_version_tuple()
        self._is_foreign = b"CodeType" in payload and f"Python: {major}.{minor}." not in system_info

    def load(self) -> Any:
        return _required(super().load())

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if not (self._is_foreign and module.startswith("cloudpickle.")):
            return found
        if name == "_builtin_type":
            # A code object is replaced by its name.
            return lambda kind: (lambda *fields: fields[_QUALNAME]) if kind == "CodeType" else found(kind)
        return _BY_NAME.get(name, found)
