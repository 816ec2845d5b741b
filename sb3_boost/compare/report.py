"""The outcome of a comparison, as text and as CSV."""

import csv
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sb3_boost.common.selection.evaluation import Estimate
from sb3_boost.compare.contenders import Contender
from sb3_boost.compare.evaluation import EPISODE_LIMIT
from sb3_boost.compare.tables import digits, markdown_table
from sb3_boost.compare.task import Rules, Task
from sb3_boost.compare.training import Run
from sb3_boost.export.labels import one_line


@dataclass(frozen=True)
class Comparison:
    """
    What :func:`compare` found. Print it for the report.

    :param task: The env.
    :param rules: How the runs were measured.
    :param contenders: The algorithms that could take the env, each with its ``name`` and ``settings``.
    :param runs: The finished runs of each algorithm that has any, by seed.
    :param skipped: For each algorithm that cannot take the env, the reason.
    :param failures: For each algorithm and seed whose run raised an error, the traceback.
    :param baselines: The mean return of each fixed policy, by name.
    """

    task: Task
    rules: Rules
    contenders: list[Contender]
    runs: dict[str, list[Run]]
    skipped: dict[str, str]
    failures: dict[tuple[str, int], str]
    baselines: dict[str, float] = field(default_factory=dict)

    def costs(self, algorithm: str) -> np.ndarray:
        """Two rows: each run's steps to the threshold, and its seconds. Both are infinite for a run that fell short."""
        return np.array([run.cost(self.rules.threshold, self.rules.n_in_a_row) for run in self.runs[algorithm]], float).T

    def summary(self, algorithm: str) -> dict[str, str]:
        """The algorithm's row of the table, by heading."""
        runs = self.runs[algorithm]
        (steps, seconds) = self.costs(algorithm)
        row = {"algorithm": algorithm, "final return": _mean_and_interval([run.returns[-1] for run in runs])}
        if self.rules.threshold is not None:
            row["solved"] = f"{np.isfinite(steps).sum()}/{len(runs)}"
            row["steps to solve"] = _median_and_range(steps, lambda x: f"{digits(x / 1e3)}k" if x >= 1e3 else f"{x:.0f}")
            row["seconds to solve"] = _median_and_range(seconds, digits)
        return row | {
            "seconds in all": digits(np.median([run.seconds[-1] for run in runs])),
            "in the env": f"{np.median([run.env_seconds / run.seconds[-1] for run in runs]):.0%}",
            "model size": f"{digits(np.median([run.model_bytes for run in runs]) / 1e3)} kB",
            "predict": f"{digits(np.median([run.predict_seconds for run in runs]) * 1e6)} us",
        }

    def __str__(self) -> str:
        rules = self.rules
        method = [
            f"A return is the mean of {rules.n_eval_episodes} {'greedy' if rules.deterministic else 'sampled'} episodes, the "
            "same for all. The final one is the mean over seeds, with its 95% interval.",
            "The rest are medians over seeds, with the range in brackets. Seconds are for training alone, on one thread.",
            "There is no threshold to solve." if rules.threshold is None else f"Solved means a return of {rules.threshold:g}.",
        ]
        if rules.threshold is not None and rules.n_in_a_row > 1:
            method.append(f"It must be reached in {rules.n_in_a_row} evaluations in a row, and counts from the first.")
        if not self.task.has_time_limit:
            method.append(f"The env states no time limit, so evaluation episodes are cut at {EPISODE_LIMIT:,} steps.")
        settings = [f"{each.name} had {each.source}: {each.settings}" for each in self.contenders]
        problems = [f"{name} was skipped: {reason}" for name, reason in self.skipped.items()]
        problems += [f"{name} failed on seed {seed}: {text.splitlines()[-1]}" for (name, seed), text in self.failures.items()]
        rows = [self.summary(name) for name in self.runs]
        blank = dict.fromkeys(rows[0] if rows else (), "")
        for name, mean in self.baselines.items():
            rows.append(blank | {"algorithm": one_line(name).replace("|", r"\|"), "final return": digits(mean, 4)})
        table = markdown_table(rows)
        return "\n\n".join(filter(None, [self.task.name, table, *map("\n".join, [method, settings, problems])]))

    def write_text(self, path: Path) -> None:
        """The report, and the traceback of each failure."""
        path.write_text("\n\n".join([str(self), *self.failures.values()]) + "\n", encoding="utf-8")

    def write_results(self, path: Path) -> None:
        """A CSV row for each run. It holds no text of the user's, so a spreadsheet finds no formula in it."""
        header = (
            "algorithm seed final_return steps seconds steps_to_solve seconds_to_solve env_seconds model_bytes predict_seconds"
        )
        rows = (
            [
                *(run.algorithm, run.seed, run.returns[-1], run.steps[-1], run.seconds[-1]),
                *(cost if math.isfinite(cost) else "" for cost in run.cost(self.rules.threshold, self.rules.n_in_a_row)),
                *(run.env_seconds, run.model_bytes, run.predict_seconds),
            ]
            for runs in self.runs.values()
            for run in runs
        )
        _write_csv(path, header.split(), rows)

    def write_curves(self, path: Path) -> None:
        """A CSV row for each evaluation."""
        rows = (
            [run.algorithm, run.seed, *point]
            for runs in self.runs.values()
            for run in runs
            for point in zip(run.steps, run.seconds, run.returns, strict=True)
        )
        _write_csv(path, ["algorithm", "seed", "steps", "seconds", "return"], rows)


def _write_csv(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def _mean_and_interval(values: Sequence[float]) -> str:
    estimate = Estimate.of(values)
    mean = digits(estimate.mean, 4)
    return mean if len(values) < 2 else f"{mean} +/- {digits(estimate.interval[1] - estimate.mean, 2)}"


def _median_and_range(costs: np.ndarray, show: Callable[[float], str]) -> str:
    # Runs that fell short count as infinite. Leaving them out would flatter whoever fails most.
    median, low, high = (show(x) if math.isfinite(x) else "unsolved" for x in (np.median(costs), costs.min(), costs.max()))
    return median if low == high else f"{median} ({low} to {high})"
