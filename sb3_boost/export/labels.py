"""Actions and splits in words."""

import math
from collections.abc import Sequence

import numpy as np

from sb3_boost.common.actions import ActionDistribution


def level_names(heads: ActionDistribution, action_names: Sequence[str] | None) -> list[str]:
    """A name for each value of each entry of the action, or for each real-valued entry: the user's, or a default."""
    default = heads.level_names()
    if action_names is None:
        return default
    if isinstance(action_names, str) or len(action_names) != heads.n_levels:
        raise ValueError(f"action_names must be a list of {heads.n_levels} names, one for each of {default}.")
    return [one_line(str(name)) for name in action_names]


def one_line(text: str) -> str:
    """``text`` with its line breaks and control characters spelled out, so that it cannot pass for structure."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def number(value: float, digits: int) -> str:
    """``value`` to ``digits`` significant digits, and never coarser than a whole number."""
    if math.isfinite(value) and 1 <= abs(value) < 1e16:
        digits = max(digits, len(str(int(abs(value)))) + 1)
    return f"{value:.{digits}g}"


def runs(values: np.ndarray) -> str:
    """Sorted integers as a set, such as ``{1, 4..9}``."""
    parts = np.split(values, np.flatnonzero(np.diff(values) != 1) + 1)
    return "{" + ", ".join(f"{part[0]}..{part[-1]}" if len(part) > 2 else ", ".join(map(str, part)) for part in parts) + "}"
