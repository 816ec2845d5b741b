"""
Race to a return threshold against PPO, DQN and SAC of SB3 and of SBX, each with the settings and the budget of its zoo config.

Finished runs are kept in --out, so the race can be interrupted, or run a part at a time.
"""

import argparse
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sb3_boost.compare import Comparison, compare
from sb3_boost.compare.plots import COLORS
from sb3_boost.compare.tables import markdown_table


class Course(NamedTuple):
    #: For the mean of 20 greedy episodes.
    threshold: float
    #: A policy that misses this twice running is far from the threshold, and is spared the other 18 episodes.
    screen: float
    #: Steps between evaluations, until a tenth of the steps so far is more.
    interval: int
    #: Where a run is given up.
    max_seconds: float = 30


COURSES = {
    "CartPole-v1": Course(475, 400, 500),
    "Acrobot-v1": Course(-100, -130, 1000),
    "Pendulum-v1": Course(-200, -400, 1000),
    "MountainCar-v0": Course(-110, -140, 2000),
    "LunarLander-v3": Course(200, 120, 10_000, max_seconds=120),
}
#: Run only on request, since a peer may take a quarter of an hour on one seed.
LONG_COURSES = {
    "HalfCheetah-v5": Course(4000, 3000, 10_000, max_seconds=900),
    "Walker2d-v5": Course(2500, 1500, 10_000, max_seconds=900),
    "Hopper-v5": Course(2500, 1500, 10_000, max_seconds=900),
    "BipedalWalker-v3": Course(250, 150, 10_000, max_seconds=900),
}
LABELS = {"boost": "Boosting", "dmq": "DMQ", "ppo": "PPO", "dqn": "DQN", "sac": "SAC"}
LABELS |= {f"sbx_{name}": f"SBX {LABELS[name]}" for name in ("ppo", "dqn", "sac")}
#: Boosting runs on its defaults, whatever its zoo config tunes for the final return.
UNTUNED = dict.fromkeys(["booster_kwargs", "sampler_kwargs", "gamma", "gae_lambda", "n_steps"]) | {"n_envs": 8}
COLUMNS = ("algorithm", "solved", "steps to solve", "seconds to solve", "in the env")
#: Lower seeds are for tuning.
FIRST_SEED = 1000
ROOT = Path(__file__).parents[1]


def race(env_id: str, arguments: argparse.Namespace) -> Comparison:
    course = (COURSES | LONG_COURSES)[env_id]
    return compare(
        env_id,
        arguments.algos,
        seeds=range(FIRST_SEED, FIRST_SEED + arguments.seeds),
        steps=arguments.steps,
        out=arguments.out / env_id,
        settings={"boost": UNTUNED} if "boost" in arguments.algos else {},
        threshold=course.threshold,
        n_in_a_row=2,
        stop_at_threshold=True,
        max_seconds=arguments.max_seconds or course.max_seconds,
        eval_interval=course.interval,
        eval_growth=0.1,
        screen=course.screen,
        n_jobs=arguments.jobs,
    )


def tabulate(results: list[Comparison]) -> str:
    rows, notes = [], []
    for result in results:
        task = f"{result.task.name} to {result.rules.threshold:g}"
        rows += [{"task": task} | {key: result.summary(name)[key] for key in COLUMNS} for name in result.runs]
        notes += [f"- {name} cannot take {result.task.name}." for name in result.skipped]
        notes += [f"- {name} raised an error on {result.task.name}, seed {seed}." for name, seed in result.failures]
    method = "Medians over seeds, with the range in brackets. A run is unsolved if it used up its steps or its time."
    return "\n\n".join(filter(None, [markdown_table(rows), method, "\n".join(notes)]))


def draw(results: list[Comparison], path: Path) -> None:
    n_rows = [max(len(result.runs), 1) for result in results]
    figure = Figure(figsize=(8.5, 1.35 + 0.235 * sum(n_rows) + 0.08 * len(results)), layout="constrained")
    panels = figure.subplots(len(results), squeeze=False, sharex=True, height_ratios=n_rows)[:, 0]
    for axes, result in zip(panels, results, strict=True):
        for row, name in enumerate(result.runs):
            draw_row(axes, row, result, name)
        axes.set_yticks(range(len(result.runs)), [LABELS[name] for name in result.runs])
        axes.set(xscale="log", ylim=(len(result.runs) - 0.4, -0.6), facecolor="0.96")
        label = f"{result.task.name.rpartition('-')[0]}\nto {result.rules.threshold:g}"
        axes.set_ylabel(label, rotation=0, ha="right", va="center", weight="bold", labelpad=12)
        axes.grid(axis="x", color="white", linewidth=1.5)
        axes.set_axisbelow(True)
        axes.tick_params(which="both", length=0)
        axes.spines[:].set_visible(False)
    # Wide enough for two powers of ten, which are the labelled ticks.
    low, high = np.log10(panels[-1].get_xlim())
    panels[-1].set_xlim(10 ** min(low, math.floor(high) - 1), 10**high)
    panels[-1].xaxis.set_major_formatter("{x:g} s")
    panels[-1].tick_params(which="minor", labelbottom=False)
    figure.align_ylabels()
    figure.suptitle("Training time to solve each task, on one CPU core (log scale)", weight="bold")
    keys = {"one seed": "o", "median": "|", "unsolved when its steps or its time ran out": "x"}
    handles = [
        Line2D([], [], color="0.3", marker=marker, ls="", ms=11 if marker == "|" else 5, mew=1.5, label=label)
        for label, marker in keys.items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def draw_row(axes: Axes, row: int, result: Comparison, name: str) -> None:
    seconds, spent = result.costs(name)[1], np.array([run.seconds[-1] for run in result.runs[name]])
    solved, median = np.isfinite(seconds), np.median(seconds)
    heights = row + (np.linspace(-0.2, 0.2, len(seconds)) if len(seconds) > 1 else np.zeros(1))
    axes.scatter(seconds[solved], heights[solved], s=26, color=COLORS[name], alpha=0.8, linewidths=0)
    axes.scatter(spent[~solved], heights[~solved], s=26, color=COLORS[name], marker="x")
    share = f"{solved.sum()} of {len(solved)} solved"
    verdict = share if solved.any() else "unsolved"
    if math.isfinite(median):
        axes.vlines(median, row - 0.38, row + 0.38, color="0.15", linewidth=1.5)
        verdict = f"{float(f'{median:.2g}'):g} s" + ("" if solved.all() else f" ({share})")
    axes.text(1.015, row, verdict, transform=axes.get_yaxis_transform(), va="center")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=list(COURSES), choices=[*COURSES, *LONG_COURSES])
    parser.add_argument("--algos", nargs="+", default=list(LABELS), choices=list(LABELS))
    parser.add_argument("--seeds", type=int, default=5, help=f"how many, from {FIRST_SEED} on")
    parser.add_argument("--jobs", type=int, default=1, help="processes; more than one makes the clock less exact")
    parser.add_argument("--max-seconds", type=float, help="where to give up on a run, in place of each task's own limit")
    parser.add_argument("--steps", type=int, help="one budget for all, in place of those in the configs")
    parser.add_argument("--out", type=Path, default=ROOT / "logs" / "race")
    parser.add_argument("--picture", type=Path, default=ROOT / "docs" / "images" / "race.png")
    arguments = parser.parse_args(argv)

    results = [race(env_id, arguments) for env_id in arguments.envs]
    table = tabulate(results)
    (arguments.out / "race.md").write_text(f"{table}\n", encoding="utf-8")
    draw(results, arguments.picture)
    print(table)
    return int(any(result.failures for result in results))


if __name__ == "__main__":
    raise SystemExit(main())
