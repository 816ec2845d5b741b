"""A map of the greedy action over two features."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import spaces

from sb3_boost.common.env.observations import ObservationEncoder
from sb3_boost.common.policies import ArrayPolicy
from sb3_boost.common.settings import check_integer, check_real, suggest
from sb3_boost.export.canvas import PLAIN, axes_or_new, light_colors
from sb3_boost.export.labels import level_names, one_line
from sb3_boost.export.units import Units

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Limits = tuple[float, float] | None

#: Most cells along an axis, and most actions in the legend.
RESOLUTION, MAX_ACTIONS = 200, 64
# A bound this large stands for "unbounded".
_NO_BOUND = 1e30


def plot_actions(
    policy: ArrayPolicy,
    units: Units,
    features: tuple[str | int, str | int],
    limits: tuple[Limits, Limits],
    at: Mapping[str | int, float],
    step: int,
    action_names: Sequence[str] | None,
    ax: "Axes | None",
) -> "Axes":
    """See ``ExportableAlgorithm.plot_actions``."""
    encoder, heads = policy.encoder, policy.heads
    names, step = level_names(heads, action_names), check_integer("step", step, 0)
    x, y = (_column(encoder, feature) for feature in features)
    if x == y:
        raise ValueError(f"x and y are both '{encoder.names[x]}'. Choose two features.")
    low, high, is_whole = _ranges(encoder)
    held = np.clip(0, low, high)
    if encoder.mask_columns is not None:
        held[encoder.mask_columns] = 1
    for feature, value in at.items():
        held[_column(encoder, feature)] = check_real(f"at[{feature!r}]", value, -np.inf)
    xs, ys = (
        _ticks(name, encoder.names[column], given or (low[column], high[column]), is_whole[column])
        for name, column, given in zip(("xlim", "ylim"), (x, y), limits, strict=True)
    )

    def levels_along(y_value: float) -> np.ndarray:
        raw = np.tile(held, (len(xs), 1))
        raw[:, x], raw[:, y] = xs, y_value
        seen = raw if encoder.takes_raw else units.normalize(raw)
        rows, masks, _ = policy.prepare(encoder.from_columns(seen), np.ones(heads.n_levels, bool))
        return policy.decider.greedy(rows, masks, np.full(len(xs), step)) + heads.offsets[:-1]

    actions, cells = np.unique(np.vstack([levels_along(y_value) for y_value in ys]), axis=0, return_inverse=True)
    if len(actions) > MAX_ACTIONS:
        raise ValueError(f"The map holds {len(actions)} actions, and its legend {MAX_ACTIONS}. Narrow xlim and ylim.")

    ax = axes_or_new(ax, (6.4, 4.0))
    from matplotlib.patches import Patch

    # With one head, an action has the same colour in every picture.
    colors = (
        np.array(light_colors(heads.n_levels))[actions[:, 0]] if heads.n_heads == 1 else np.array(light_colors(len(actions)))
    )
    ax.pcolormesh(xs, ys, colors[cells.reshape(len(ys), len(xs))], shading="nearest", rasterized=True)
    ax.set_xlabel(one_line(encoder.names[x]), **PLAIN)
    ax.set_ylabel(one_line(encoder.names[y]), **PLAIN)
    patches = [Patch(color=color) for color in colors]
    legend = ax.legend(patches, ["action"] * len(actions), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    for text, levels in zip(legend.get_texts(), actions, strict=True):
        text.set(text=", ".join(names[level] for level in levels), **PLAIN)
    return ax


def _column(encoder: ObservationEncoder, feature: str | int) -> int:
    if not isinstance(feature, str):
        return check_integer("A feature's position", feature, 0, encoder.n_features - 1)
    if feature not in encoder.names:
        raise ValueError(f"There is no feature '{feature}'. {suggest(feature, encoder.names)}")
    return encoder.names.index(feature)


def _ranges(encoder: ObservationEncoder) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per column, its bounds and whether it holds whole numbers."""
    low, is_whole = encoder.starts.astype(np.float64), np.ones(encoder.n_features, bool)
    high = low + encoder.n_categories - 1
    for _, space, columns in encoder.fields:
        if isinstance(space, spaces.Box):
            low[columns], high[columns] = space.low.ravel(), space.high.ravel()
            is_whole[columns] = not np.issubdtype(space.dtype, np.floating)
    return low, high, is_whole


def _ticks(setting: str, name: str, limits: tuple[float, float], is_whole: bool) -> np.ndarray:
    """The centres of the cells along one axis."""
    if np.shape(limits) != (2,) or not -_NO_BOUND < limits[0] < limits[1] < _NO_BOUND:
        raise ValueError(f"'{name}' needs a finite range to be drawn over. Pass {setting}=(low, high).")
    ticks = np.linspace(*limits, RESOLUTION)
    return np.unique(np.rint(ticks)) if is_whole else ticks
