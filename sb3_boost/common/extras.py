"""Optional dependencies."""

import importlib.util


def require(extra: str, *modules: str) -> None:
    """Raise an ``ImportError`` that says what to install, unless all ``modules`` are there."""
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise ImportError(f'This needs {", ".join(missing)}. In a clone of sb3_boost, run: pip install ".[{extra}]"')
