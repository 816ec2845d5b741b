"""What the pictures share."""

from typing import TYPE_CHECKING, Any

from sb3_boost.common.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Text settings under which a name is drawn as it is written, never as mathtext or TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes_or_new(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """``ax``, or the axes of a new pyplot figure of ``size`` inches."""
    if ax is not None:
        return ax
    require("plots", "matplotlib")
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def light_colors(n_colors: int) -> list[Any]:
    """Distinct colours that black text can be read on."""
    import matplotlib

    if n_colors <= 8:
        return [matplotlib.colormaps["Set2"](index) for index in range(n_colors)]
    return [matplotlib.colormaps["Spectral"](0.1 + 0.8 * index / n_colors) for index in range(n_colors)]
