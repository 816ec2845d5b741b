"""Numbers and tables as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def markdown_table(rows: Sequence[dict[str, str]]) -> str:
    """Rows with the same keys as a table, padded to read well as plain text too."""
    if not rows:
        return ""
    widths = {key: max(len(key), *(len(row[key]) for row in rows)) for key in rows[0]}
    lines = [{key: key for key in widths}, {key: "-" * width for key, width in widths.items()}, *rows]
    return "\n".join(f"| {' | '.join(line[key].ljust(width) for key, width in widths.items())} |" for line in lines)


def digits(value: Any, precision: int = 3) -> str:
    """``value`` to so many significant digits, without an exponent."""
    return np.format_float_positional(value, precision, fractional=False, trim="-")
