"""From the user's request to the runs that are still to do, and from those to the report."""

import functools
import math
import os
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sb3_boost.common.extras import require
from sb3_boost.common.settings import check_flag, check_integer, check_real
from sb3_boost.compare.contenders import Contender
from sb3_boost.compare.plots import plot_curves
from sb3_boost.compare.policies import compare_policies
from sb3_boost.compare.report import Comparison
from sb3_boost.compare.store import Store
from sb3_boost.compare.task import EnvFactory, Rules, Task
from sb3_boost.compare.training import Run, train
from sb3_boost.compare.workers import spread
from sb3_boost.zoo.launcher import require_zoo

_WRITERS: dict[str, Any] = {
    "report.txt": Comparison.write_text,
    "results.csv": Comparison.write_results,
    "curves.csv": Comparison.write_curves,
    "steps.png": functools.partial(plot_curves, against="steps"),
    "seconds.png": functools.partial(plot_curves, against="seconds"),
}


def compare(
    env: str | EnvFactory,
    algos: Sequence[str] = ("boost", "dmq", "ppo", "dqn"),
    *,
    baselines: Mapping[str, Any] | None = None,
    seeds: int | Iterable[int] = 5,
    steps: int | None = 50_000,
    out: str | os.PathLike = "report",
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    threshold: float | None = None,
    n_in_a_row: int = 1,
    stop_at_threshold: bool = False,
    max_seconds: float | None = None,
    n_eval_episodes: int = 20,
    eval_interval: int | None = None,
    eval_growth: float = 0.0,
    screen: float | None = None,
    deterministic: bool = True,
    n_jobs: int | None = None,
    dask: str | None = None,
    progress_bar: bool = True,
) -> Comparison:
    """
    Train each algorithm on each seed, and write a report, CSV files and learning curves.

    :param env: An id, or a function that makes an env.
    :param algos: Any of ``"boost"``, ``"dmq"``, ``"ppo"``, ``"dqn"``, ``"sac"`` and ``"ppo_mask"``, and with the ``sbx`` extra
        ``"sbx_ppo"``, ``"sbx_dqn"`` and ``"sbx_sac"``.
    :param baselines: Fixed policies by name, as :func:`compare_policies` takes them. They play the same evaluation episodes.
    :param seeds: The seeds, or their number.
    :param steps: Training steps per run. With None, each algorithm has the budget in its config.
    :param out: The folder to write to. Finished runs in it with the same env and settings are not repeated.
    :param settings: Changes to the configs, by algorithm, as in ``{"boost": {"gamma": 0.99}}``.
    :param env_kwargs: Arguments for the env.
    :param threshold: The return that counts as solved. By default, the env's registered one, unless the task was changed.
    :param n_in_a_row: How many evaluations in a row must reach it. The cost of solving is that of the first of them.
    :param stop_at_threshold: End each run when it is solved.
    :param max_seconds: End each run after this much training.
    :param n_eval_episodes: Episodes per evaluation.
    :param eval_interval: Steps between evaluations. By default, a twentieth of the run.
    :param eval_growth: Widen that interval to this share of the steps so far.
    :param screen: Save time by ending an evaluation after two episodes if neither has this return.
    :param deterministic: Evaluate greedy actions, rather than sampled ones.
    :param n_jobs: The number of local processes. By default, one per physical core.
    :param dask: The address of a Dask scheduler, whose workers then do the runs.
    :param progress_bar: Show the progress.
    :return: The runs, and what was skipped or failed. A failed run does not raise.
    """
    require_zoo()
    import rl_zoo3.import_envs  # noqa: F401  The same envs as for train.

    if n_jobs is not None and dask is not None:
        raise ValueError("A Dask cluster has its own number of workers. Give either its address or a number of jobs.")
    if dask is not None:
        require("dask", "distributed")
    n_jobs = _optional(check_integer, "n_jobs", n_jobs, 1)
    seeds = _read_seeds(seeds)
    task = Task.of(env, env_kwargs or {})
    threshold = _optional(check_real, "threshold", task.threshold if threshold is None else threshold, -math.inf)
    if stop_at_threshold and threshold is None:
        raise ValueError(f"{task.name} has no registered threshold to stop at, or is not as it was registered. Give one.")
    rules = Rules(
        threshold=threshold,
        n_in_a_row=check_integer("n_in_a_row", n_in_a_row, 1),
        stop_at_threshold=check_flag("stop_at_threshold", stop_at_threshold),
        max_seconds=_optional(check_real, "max_seconds", max_seconds, 0, math.inf, "()"),
        n_eval_episodes=check_integer("n_eval_episodes", n_eval_episodes, 1),
        eval_interval=_optional(check_integer, "eval_interval", eval_interval, 1),
        eval_growth=check_real("eval_growth", eval_growth, 0),
        screen=_optional(check_real, "screen", screen, -math.inf, math.inf if threshold is None else threshold),
        deterministic=check_flag("deterministic", deterministic),
    )
    contenders, skipped = _enter(task, algos, _optional(check_integer, "steps", steps, 1), settings or {})
    fixed = {}
    if baselines:
        played = compare_policies(task.make_env, baselines, max(rules.n_eval_episodes, 2))
        fixed = {name: float(returns[: rules.n_eval_episodes].mean()) for name, returns in played.returns.items()}

    folder = Path(out)
    if not (folder / "runs").is_dir() and (taken := [name for name in _WRITERS if (folder / name).exists()]):
        raise FileExistsError(f"{folder / taken[0]} is not from a comparison, and would be overwritten. Use another folder.")
    store = Store(folder / "runs", task, rules, contenders)
    # Seed by seed, so that an interrupted comparison has something on everyone.
    calls = [(task, rules, each, seed) for seed in seeds for each in contenders if store.get(each.name, seed) is None]
    failures = _run_all(calls, len(seeds) * len(contenders), store, n_jobs, dask, task.name if progress_bar else None)

    runs = {each.name: list(filter(None, (store.get(each.name, seed) for seed in seeds))) for each in contenders}
    finished = {name: done for name, done in runs.items() if done}
    comparison = Comparison(task, rules, contenders, finished, skipped, failures, fixed)
    for name, write in _WRITERS.items():
        write(comparison, path=folder / name)
    return comparison


def _optional(check: Any, name: str, value: Any, *bounds: Any) -> Any:
    return None if value is None else check(name, value, *bounds)


def _read_seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(check_integer("seeds", seeds, 1)))
    seeds = sorted({check_integer("A seed", seed, 0, 2**32 - 1) for seed in seeds})
    if not seeds:
        raise ValueError("seeds is empty. Give at least one.")
    return seeds


def _enter(
    task: Task, algos: Sequence[str], steps: int | None, settings: Mapping[str, Mapping[str, Any]]
) -> tuple[list[Contender], dict[str, str]]:
    """The contenders, and the reason for each algorithm that cannot be one."""
    names = [algos] if isinstance(algos, str) else list(dict.fromkeys(algos))
    if stray := settings.keys() - set(names):
        raise ValueError(f"There are settings for {', '.join(stray)}, but the algorithms are {', '.join(names)}. Correct one.")
    contenders = []
    skipped = {}
    for contender in [Contender.configure(name, task, steps, settings.get(name, {})) for name in names]:
        name = contender.name
        obstacle = contender.obstacle(task)
        if obstacle is None:
            contenders.append(contender)
        elif name in settings and Contender.configure(name, task, steps, {}).obstacle(task) is None:
            raise ValueError(f"Correct the settings for {name}: {obstacle}")
        else:
            skipped[name] = obstacle
    if not contenders:
        reasons = "".join(f" {name}: {reason}" for name, reason in skipped.items())
        raise ValueError(f"None of the algorithms can take {task.name}. Choose others.{reasons}")
    return contenders, skipped


def _attempt(task: Task, rules: Rules, contender: Contender, seed: int) -> tuple[str, int, Run | str]:
    try:
        return contender.name, seed, train(task, rules, contender, seed)
    except Exception:  # The other runs go on, and the report shows this one's error.
        return contender.name, seed, traceback.format_exc().rstrip()


def _run_all(
    calls: list[tuple], total: int, store: Store, n_jobs: int | None, dask: str | None, label: str | None
) -> dict[tuple[str, int], str]:
    """Store each run as it finishes, and return the failures."""
    from tqdm import tqdm

    failures = {}
    with tqdm(desc=label, total=total, initial=total - len(calls), unit="run", disable=label is None) as progress:
        for name, seed, outcome in spread(_attempt, calls, n_jobs, dask):
            if isinstance(outcome, Run):
                store.add(outcome)
            else:
                failures[name, seed] = outcome
            progress.set_postfix_str(f"{name} on seed {seed} {'is done' if isinstance(outcome, Run) else 'failed'}", False)
            progress.update()
    return dict(sorted(failures.items()))
