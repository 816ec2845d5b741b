"""A map of the greedy action over two features."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_boost.common.actions import ActionDistribution
from sb3_boost.common.env.observations import ObservationEncoder
from sb3_boost.common.policies import ArrayPolicy
from sb3_boost.common.real_actions import RealActions
from sb3_boost.common.settings import check_integer, check_real
from sb3_boost.export.canvas import PLAIN, axes_or_new, light_colors
from sb3_boost.export.labels import level_names, one_line
from sb3_boost.export.units import Units

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Limits = tuple[float, float] | None

#: Most cells along an axis, and most actions in the legend.
RESOLUTION = 200
MAX_ACTIONS = 64
#: A real-valued action overrules the initial policy where they differ by this share of the range.
NOTABLE_CHANGE = 0.05
_SIZE = (6.4, 4.0)
# A bound this large stands for "unbounded".
_NO_BOUND = 1e30


class ActionMap(NamedTuple):
    """
    :param heads: The layout of the action.
    :param labels: The names of the two features.
    :param ticks: Their values.
    :param choices: Shape (n_y, n_x, n_heads).
    :param initial_choices: Those of the initial policy, if there is one.
    """

    heads: ActionDistribution
    labels: tuple[str, str]
    ticks: tuple[np.ndarray, np.ndarray]
    choices: np.ndarray
    initial_choices: np.ndarray | None


def map_actions(
    policy: ArrayPolicy,
    units: Units,
    features: tuple[str | int, str | int],
    limits: tuple[Limits, Limits],
    at: Mapping[str | int, float],
    step: int,
) -> ActionMap:
    """See ``ExportableAlgorithm.plot_actions``."""
    encoder = policy.encoder
    step = check_integer("step", step, 0)
    x, y = (encoder.column_of(feature) for feature in features)
    if x == y:
        raise ValueError(f"x and y are both '{encoder.names[x]}'. Choose two features.")
    low, high, is_whole = _ranges(encoder)
    held = np.clip(0, low, high)
    if encoder.mask_columns is not None:
        held[encoder.mask_columns] = 1
    for feature, value in at.items():
        held[encoder.column_of(feature)] = check_real(f"at[{feature!r}]", value, -np.inf)
    xs, ys = (
        _ticks(name, encoder.names[column], given or (low[column], high[column]), is_whole[column])
        for name, column, given in zip(("xlim", "ylim"), (x, y), limits, strict=True)
    )

    choices = []
    extra_columns = []
    all_legal = np.ones((len(xs), policy.heads.n_levels), bool)
    for y_value in ys:
        raw = np.tile(held, (len(xs), 1))
        raw[:, x] = xs
        raw[:, y] = y_value
        rows, _ = encoder.encode(encoder.from_columns(raw if encoder.takes_raw else units.normalize(raw)))
        rows = policy.extend(rows, all_legal)
        choices.append(policy.decider.greedy(rows, all_legal, np.full(len(xs), step)))
        extra_columns.append(rows[:, encoder.n_features :])
    initial_choices = np.array(extra_columns) if extra_columns[0].shape == choices[0].shape else None
    return ActionMap(policy.heads, (encoder.names[x], encoder.names[y]), (xs, ys), np.array(choices), initial_choices)


def draw_map(action_map: ActionMap, entry: int, action_names: Sequence[str] | None, ax: Axes | None) -> Axes:
    """Categorical actions get a colour each and a legend, and one entry of a real-valued action gets a colour bar."""
    heads = action_map.heads
    names = level_names(heads, action_names)
    if isinstance(heads, RealActions):
        ax = _draw_entry(action_map, heads, check_integer("entry", entry, 0, heads.n_heads - 1), names, ax)
    else:
        ax = _draw_categories(action_map, names, ax)
    ax.set_xlabel(one_line(action_map.labels[0]), **PLAIN)
    ax.set_ylabel(one_line(action_map.labels[1]), **PLAIN)
    return ax


def _draw_entry(action_map: ActionMap, heads: RealActions, entry: int, names: list[str], ax: Axes | None) -> Axes:
    ax = axes_or_new(ax, _SIZE)
    values = action_map.choices[..., entry]
    mesh = ax.pcolormesh(*action_map.ticks, values, cmap="coolwarm", shading="nearest", rasterized=True)
    ax.figure.colorbar(mesh, ax=ax).set_label(names[entry], **PLAIN)
    if action_map.initial_choices is not None:
        change = np.abs(values - action_map.initial_choices[..., entry])
        _hatch(action_map, change > NOTABLE_CHANGE * 2 * heads.half_range[entry], ax)
    return ax


def _draw_categories(action_map: ActionMap, names: list[str], ax: Axes | None) -> Axes:
    heads = action_map.heads
    levels = action_map.choices.reshape(-1, heads.n_heads) + heads.offsets[:-1]
    actions, cells = np.unique(levels, axis=0, return_inverse=True)
    if len(actions) > MAX_ACTIONS:
        raise ValueError(f"The map holds {len(actions)} actions, and its legend {MAX_ACTIONS}. Narrow xlim and ylim.")

    ax = axes_or_new(ax, _SIZE)
    from matplotlib.patches import Patch

    # With one head, an action has the same colour in every picture.
    colors = (
        np.array(light_colors(heads.n_levels))[actions[:, 0]] if heads.n_heads == 1 else np.array(light_colors(len(actions)))
    )
    ax.pcolormesh(*action_map.ticks, colors[cells.reshape(action_map.choices.shape[:2])], shading="nearest", rasterized=True)
    patches = [Patch(color=color) for color in colors]
    legend = ax.legend(patches, ["action"] * len(actions), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    for text, shown in zip(legend.get_texts(), actions, strict=True):
        text.set(text=", ".join(names[level] for level in shown), **PLAIN)
    if action_map.initial_choices is not None:
        _hatch(action_map, np.any(action_map.choices != action_map.initial_choices, axis=2), ax)
    return ax


def _hatch(action_map: ActionMap, is_overruled: np.ndarray, ax: Axes) -> None:
    marked = np.ma.masked_array(np.zeros(is_overruled.shape), ~is_overruled)
    ax.pcolor(*action_map.ticks, marked, hatch="////", facecolor="none", edgecolor="0.25", linewidth=0, shading="nearest")
    ax.set_title("Hatched: the model overrules the rule", fontsize="medium")


def _ranges(encoder: ObservationEncoder) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per column, its bounds and whether it holds whole numbers."""
    low = encoder.starts.astype(np.float64)
    is_whole = np.ones(encoder.n_features, bool)
    high = low + encoder.n_categories - 1
    for _, space, columns in encoder.fields:
        if isinstance(space, spaces.Box):
            low[columns] = space.low.ravel()
            high[columns] = space.high.ravel()
            is_whole[columns] = not np.issubdtype(space.dtype, np.floating)
    return low, high, is_whole


def _ticks(setting: str, name: str, limits: tuple[float, float], is_whole: bool) -> np.ndarray:
    """The centres of the cells along one axis."""
    if np.shape(limits) != (2,) or not -_NO_BOUND < limits[0] < limits[1] < _NO_BOUND:
        raise ValueError(f"'{name}' needs a finite range to be drawn over. Pass {setting}=(low, high).")
    ticks = np.linspace(*limits, RESOLUTION)
    return np.unique(np.rint(ticks)) if is_whole else ticks
