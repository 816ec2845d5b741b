"""A digest of settings and envs that is the same in every process, and changes when they or the user's code for them do."""

import functools
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium as gym
import joblib
import numpy as np
from stable_baselines3.common.monitor import Monitor

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
# The parts of this package that have no say in what a model learns.
_BYSTANDERS = ("compare", "zoo", "export", "cli.py")


def fingerprint(value: Any) -> str:
    """Pickles will not do: they name importable code without showing it, and give other classes a random id."""
    return hashlib.sha256(repr(_describe(value, {})).encode()).hexdigest()[:16]


def _describe(value: Any, seen: dict[int, tuple[int, Any]]) -> Any:
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, tuple):
        return [_describe(item, seen) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe(item, dict(seen))) for item in value)
    if id(value) in seen:
        return "again", seen[id(value)][0]
    seen[id(value)] = len(seen), value  # Holding the value keeps its id from being reused.
    return _describe(_parts(value), seen)


def _parts(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(value)
    if isinstance(value, Mapping):
        return tuple(sorted(value.items(), key=lambda item: str(item[0])))
    if isinstance(value, ModuleType | type | FunctionType | MethodType | CodeType | property | staticmethod | classmethod):
        return _code_parts(value)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    # Each run seeds its generators anew, and a monitor holds only the time of day.
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None
    if isinstance(value, Monitor):
        return value.env
    if _release(type(value)) and not isinstance(value, gym.Env | gym.Space):
        with suppress(Exception):  # Whatever an object raises to say that it cannot be pickled.
            return joblib.hash(value)
    return type(value), getattr(value, "__dict__", None)


def _code_parts(code: Any) -> Any:
    if isinstance(code, CodeType):
        return code.co_code, code.co_consts, code.co_names
    if isinstance(code, property):
        return code.fget
    if isinstance(code, MethodType | staticmethod | classmethod):
        return code.__func__, getattr(code, "__self__", None)
    name = code.__name__
    release = _release(code)
    if isinstance(code, FunctionType):
        closure = tuple(inspect.getclosurevars(code).nonlocals.values())
        if release:
            return code.__qualname__, release, closure
        used = {name: code.__globals__[name] for name in _names(code.__code__) if name in code.__globals__}
        return code.__code__, code.__defaults__, code.__kwdefaults__, closure, used
    if release:
        return name, release
    members = {key: member for key, member in vars(code).items() if callable(member) or not key.startswith(("__", "_abc"))}
    return name, getattr(code, "__bases__", None), members


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _release(code: Any) -> str | None:
    """What identifies the code of an installed library. None for the user's own code."""
    module = code.__name__ if isinstance(code, ModuleType) else getattr(code, "__module__", "builtins")
    name = str(module).partition(".")[0]
    if name == _PACKAGE.name:
        return _own_source()
    package = sys.modules.get(name)
    if name in sys.stdlib_module_names or (
        name != "__main__" and str(getattr(package, "__file__", "")).startswith(_LIBRARIES)
    ):
        return f"{module} {getattr(package, '__version__', '')}"
    return None


@functools.cache
def _own_source() -> str:
    # In a clone, the code changes while the version number stays.
    paths = sorted(path for path in _PACKAGE.rglob("*.py") if path.relative_to(_PACKAGE).parts[0] not in _BYSTANDERS)
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
