"""Learning curves."""

from pathlib import Path
from typing import Literal

import numpy as np

from sb3_boost.compare.report import Comparison
from sb3_boost.export.canvas import PLAIN
from sb3_boost.export.labels import one_line

#: Distinct with any common kind of colour blindness. An SBX port has a darker shade of its SB3 original.
COLORS = {"boost": "#009E73", "dmq": "#0072B2", "ppo": "#E69F00", "dqn": "#CC79A7", "sac": "#56B4E9", "ppo_mask": "#D55E00"}
COLORS |= {"sbx_ppo": "#7A5400", "sbx_dqn": "#6E3055", "sbx_sac": "#1B3F55"}


def plot_curves(comparison: Comparison, against: Literal["steps", "seconds"], path: Path) -> None:
    """Draw each run as a thin line, and each algorithm's median as a thick one."""
    # A bare Figure needs no display, and leaves pyplot's state to the user.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, runs in comparison.runs.items():
        curves = [(getattr(run, against), run.returns) for run in runs]
        for x, y in curves:
            axes.plot(x, y, ".-", color=COLORS[name], alpha=0.25, linewidth=0.8, markersize=3)
        # From when all runs have a score. One that has ended keeps its last.
        grid = np.unique(np.concatenate([x for x, _ in curves]))
        grid = grid[grid >= max(x[0] for x, _ in curves)]
        axes.plot(grid, np.median([np.interp(grid, x, y) for x, y in curves], axis=0), color=COLORS[name], lw=2.2, label=name)
    if comparison.rules.threshold is not None:
        axes.axhline(comparison.rules.threshold, color="0.4", linestyle="--", linewidth=1, label="threshold")
    for name, mean in comparison.baselines.items():
        axes.axhline(mean, color="0.1", linestyle=":", linewidth=1.2)
        axes.annotate(one_line(name), (0.01, mean), xycoords=axes.get_yaxis_transform(), va="bottom", **PLAIN)
    if against == "seconds":
        axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}" if against == "seconds" else EngFormatter(sep=""))
    axes.set(xlabel=f"training {against}", ylabel="evaluation return")
    axes.set_title(comparison.task.name, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    if comparison.runs:
        figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=150)
