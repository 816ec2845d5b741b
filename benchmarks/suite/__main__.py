"""
Run a part of the suite, and print its table.

Finished runs are kept in --out. PPO's are reused as they are; ours are repeated whenever the package changes.
"""

import argparse
import json
import multiprocessing
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch as th
from threadpoolctl import threadpool_limits

from benchmarks.suite.ablations import ABLATIONS, DISCRETE, REAL_VALUED
from benchmarks.suite.probes import PROBES
from benchmarks.suite.tasks import ALL_TASKS, TASKS, run_task
from sb3_boost import BoostedPolicyIteration
from sb3_boost.compare.fingerprint import fingerprint
from sb3_boost.compare.tables import markdown_table

FULL = "Nothing"


class Job(NamedTuple):
    name: str
    seed: int
    algorithm: str = "boost"
    #: The mechanism that is switched off.
    without: str = FULL
    steps: int | None = None
    on_a_grid: bool = False

    def run(self):
        with ExitStack() as stack:
            for patch in ABLATIONS.get(self.without, []):
                stack.enter_context(patch)
            if self.name in PROBES:
                return {"return": float(PROBES[self.name].run(self.seed))}
            return run_task(self.name, self.algorithm, self.seed, {"action_levels": 5} if self.on_a_grid else {}, self.steps)


class Runner:
    """Runs jobs in processes of one thread each, and stores their results."""

    def __init__(self, arguments):
        self.arguments = arguments
        self.code = fingerprint(BoostedPolicyIteration)

    def path(self, job):
        folder = "ppo" if job.algorithm == "ppo" else f"boost-{self.code}/{job.without}-{job.steps}-{job.on_a_grid}"
        return self.arguments.out / folder / f"{job.name}-{job.seed}.json"

    def store(self, job):
        result = job.run()
        self.path(job).parent.mkdir(parents=True, exist_ok=True)
        self.path(job).write_text(json.dumps(result))

    def results(self, groups, n_seeds):
        """For each job without a seed, an array over the seeds of each thing that it measures."""
        seeds = range(self.arguments.first_seed, self.arguments.first_seed + (self.arguments.seeds or n_seeds))
        jobs = [group._replace(seed=seed) for seed in seeds for group in groups]
        th.set_num_threads(1)
        with threadpool_limits(1):
            # Compile before any clock starts.
            BoostedPolicyIteration("Taxi-v4").learn(2000)
            with multiprocessing.get_context("fork").Pool(self.arguments.jobs) as pool:
                pool.map(self.store, [job for job in jobs if not self.path(job).exists()], chunksize=1)
        runs = {group: [json.loads(self.path(group._replace(seed=seed)).read_text()) for seed in seeds] for group in groups}
        return {group: {key: np.array([run[key] for run in done]) for key in done[0]} for group, done in runs.items()}


def number(value):
    return np.format_float_positional(value, 4 if abs(value) >= 1000 else 3, fractional=False, trim="-")


def median_and_range(values):
    return f"{number(np.median(values))} ({number(values.min())} to {number(values.max())})"


def probes_table(runner, names):
    results = runner.results([Job(name, 0) for name in names or PROBES], n_seeds=10)
    for job, result in results.items():
        probe = PROBES[job.name]
        yield {
            "probe": job.name.replace("_", " "),
            "measure": probe.measure,
            "bar": number(probe.bar),
            "result": median_and_range(result["return"]),
            "holds": f"{np.sum(result['return'] >= probe.bar)}/{len(result['return'])}",
        }


def tasks_table(runner, names):
    names = names or list(TASKS)
    results = runner.results([Job(name, 0, algorithm) for name in names for algorithm in ("boost", "ppo")], n_seeds=5)
    for name in names:
        ours = results[Job(name, 0)]
        theirs = results[Job(name, 0, "ppo")]
        yield {
            "task": f"{name} †" if TASKS[name].is_set_aside else name,
            "steps": f"{TASKS[name].steps // 1000}k",
            "boosting": median_and_range(ours["return"]),
            "PPO": median_and_range(theirs["return"]),
            "share of PPO's CPU time": f"{np.median(ours['seconds']) / np.median(theirs['seconds']):.0%}",
        }


def ablations_table(study, runner, names):
    """Each score is the median over seeds, from 0 for a poor result to 1 for a good one."""
    scales = {name: ALL_TASKS[name].scale for name in study.steps} | study.probes
    mechanisms = [FULL, *(names or study.mechanisms)]
    jobs = {
        without: [Job(name, 0, "boost", without, study.steps.get(name), name in study.on_a_grid) for name in scales]
        for without in mechanisms
    }
    results = runner.results([job for group in jobs.values() for job in group], n_seeds=5)
    medians = {without: np.array([np.median(results[job]["return"]) for job in group]) for without, group in jobs.items()}
    poor, good = np.array(list(scales.values())).T
    scores = {without: np.clip((values - poor) / (good - poor), 0, 1) for without, values in medians.items()}
    labels = [name.replace("_", " ") for name in scales]
    for without in mechanisms:
        losses = scores[FULL] - scores[without]
        worst = [index for index in np.argsort(-losses)[:3] if losses[index] >= 0.1]
        changes = [f"{labels[index]} {number(medians[FULL][index])} → {number(medians[without][index])}" for index in worst]
        yield {"switched off": without, "mean score": f"{scores[without].mean():.2f}", "largest losses": "; ".join(changes)}


#: By name, what makes a table, and its rows.
TABLES = {
    "probes": (probes_table, PROBES),
    "tasks": (tasks_table, TASKS),
    "ablations": (partial(ablations_table, DISCRETE), DISCRETE.mechanisms),
    "real_valued_ablations": (partial(ablations_table, REAL_VALUED), REAL_VALUED.mechanisms),
}


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("names", nargs="*", help="the rows to run; all by default")
    parser.add_argument("--seeds", type=int, help="how many: by default 10 for probes, and otherwise 5")
    parser.add_argument("--first-seed", type=int, default=1000, help="tune on seeds below 100")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[2] / "logs" / "suite")
    arguments = parser.parse_args(argv)
    make_rows, known = TABLES[arguments.table]
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"'{unknown[0]}' is none of {', '.join(known)}")
    print(markdown_table(list(make_rows(Runner(arguments), arguments.names))))


if __name__ == "__main__":
    main()
