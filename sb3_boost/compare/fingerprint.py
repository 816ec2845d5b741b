"""A digest of settings and envs that is the same in every process, and changes when they or the code for them do."""

import sys
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from joblib.hashing import NumpyHasher
from stable_baselines3.common.monitor import Monitor


def fingerprint(value: Any) -> str:
    """The hash of ``value``'s pickle, with a stand-in for each class, function and module."""
    return _Hasher().hash(value)[:16]


class _Hasher(NumpyHasher):
    """
    Code that can be imported is never looked into: it stands for the files of its package, and of those that its module
    imports. Only code from a script or a notebook is read itself, so the work is bounded by the size of that.
    """

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[int, Any] = {}
        self._stamps: dict[str, str] = {}

    def save(self, value: Any) -> None:
        try:
            super().save(self._stand_in(value))
        except Exception:  # Whatever an object raises to say that it cannot be pickled.
            super().save(type(value).__qualname__)

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, ModuleType | type | FunctionType):
            is_new = id(value) not in self._seen
            self._seen[id(value)] = value
            return value.__name__, self._content(value) if is_new else None
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, frozenset):  # joblib sorts only a set.
            return set(value)
        if isinstance(value, CellType):
            return (value.cell_contents,)
        if isinstance(value, property | staticmethod | classmethod):
            return (value.fget if isinstance(value, property) else value.__func__,)
        if isinstance(value, Monitor):  # It holds the time of day.
            return (value.env,)
        # Each run seeds its generators anew.
        return None if isinstance(value, np.random.Generator | np.random.RandomState) else value

    def _content(self, code: Any) -> Any:
        module = code if isinstance(code, ModuleType) else sys.modules.get(code.__module__)
        if module is not None and _is_importable(code, module):
            imported = [other for other in vars(module).values() if isinstance(other, ModuleType | type | FunctionType)]
            packages = {_package_of(other) for other in [module, *imported]}
            return [self._stamp(package) for package in sorted(packages)]
        if isinstance(code, FunctionType):
            used = {name: code.__globals__[name] for name in _names(code.__code__) if name in code.__globals__}
            return code.__code__, code.__defaults__, code.__kwdefaults__, code.__closure__, used
        members = {key: member for key, member in vars(code).items() if callable(member) or not key.startswith(("__", "_abc"))}
        return getattr(code, "__bases__", None), members

    def _stamp(self, package: str) -> str:
        """A hash of the size and the time of change of each of the package's source files."""
        if package not in self._stamps:
            file = None if package in sys.stdlib_module_names else getattr(sys.modules.get(package), "__file__", None)
            paths = [] if file is None else Path(file).parent.rglob("*.py") if file.endswith("__init__.py") else [Path(file)]
            self._stamps[package] = _Hasher().hash(
                sorted(f"{stat.st_size} {stat.st_mtime_ns}" for stat in map(Path.stat, paths))
            )
        return self._stamps[package]


def _is_importable(code: Any, module: ModuleType) -> bool:
    return module.__name__ != "__main__" and (code is module or vars(module).get(code.__name__) is code)


def _package_of(code: Any) -> str:
    return str(code.__name__ if isinstance(code, ModuleType) else code.__module__).partition(".")[0]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
