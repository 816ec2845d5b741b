"""How long each feature takes, on a small problem and on a large one, beside PPO where it has the same."""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from threadpoolctl import threadpool_limits

from benchmarks.dmq_results import Drift
from benchmarks.offline import record
from benchmarks.suite.probe_envs import AsRealValued
from sb3_boost import DMQ, BoostedPolicyIteration
from sb3_boost.compare import compare, compare_policies
from sb3_boost.compare.tables import markdown_table

PROBLEMS = {"small": partial(gym.make, "CartPole-v1"), "large": lambda: gym.wrappers.TimeLimit(Drift(200, 20), 100)}
STEPS, BATCH, SEEDS = 16_384, 10_000, (1000, 1001, 1002)
LEARNERS = {
    "boosting": BoostedPolicyIteration,
    "DMQ": DMQ,
    "PPO": partial(PPO, "MlpPolicy"),
    "`newton`, `rollout`": partial(BoostedPolicyIteration, sampler="rollout"),
    "`frank_wolfe`, `critic`": partial(BoostedPolicyIteration, booster="frank_wolfe"),
    "`frank_wolfe`, `rollout`": partial(BoostedPolicyIteration, booster="frank_wolfe", sampler="rollout"),
    "`online`, `critic`": partial(BoostedPolicyIteration, booster="online"),
    "`online`, `rollout`": partial(BoostedPolicyIteration, booster="online", sampler="rollout"),
    "DMQ, `recursive`": partial(DMQ, explorer="recursive", horizon=20),
}
Figures = Iterator[tuple[str, float]]


def once(call: Callable[[], object]) -> float:
    return timeit.timeit(call, number=1)


def usually(call: Callable[[], object]) -> float:
    """The median seconds of calls that take a fifth of a second together, after one that loads what they need."""
    call()
    return float(np.median([once(call) for _ in range(int(np.clip(0.2 / once(call), 1, 2000)))]))


def measure(make_env: Callable[[], gym.Env], seed: int, folder: Path) -> Figures:
    models = {}
    for name, learner in LEARNERS.items():
        # Rollouts are fitted only every few hundred thousand steps.
        steps = 12 * STEPS if "rollout" in name else STEPS
        models[name] = learner(make_vec_env(make_env, 8), seed=seed)
        yield f"`learn`, per step: {name}", once(partial(models[name].learn, steps)) / steps
    real_valued = BoostedPolicyIteration(make_vec_env(make_env, 8, wrapper_class=AsRealValued), seed=seed)
    yield "`learn`, per step: boosting, one real-valued action", once(partial(real_valued.learn, STEPS)) / STEPS
    batch = np.random.default_rng(seed).uniform(-0.2, 0.2, (BATCH, *make_env().observation_space.shape))
    for name in ("boosting", "DMQ", "PPO"):
        model = models[name]
        yield f"`predict` one: {name}", usually(partial(model.predict, batch[0], deterministic=True))
        yield f"`predict` {BATCH:,}: {name}", usually(partial(model.predict, batch, deterministic=True))
        with threadpool_limits(2):
            yield f"`predict` {BATCH:,} on two cores: {name}", usually(partial(model.predict, batch, deterministic=True))
        yield f"`save`: {name}", usually(partial(model.save, folder / "model.zip"))
        yield f"`load`: {name}", usually(partial(type(model).load, folder / "model.zip"))
        for suffix in (".c", ".onnx") if name != "PPO" else ():
            yield f"`export` as `{suffix}`: {name}", usually(partial(model.export, folder / f"policy{suffix}"))
    boosting = models["boosting"]
    yield "`rules`", usually(boosting.rules)
    yield "`feature_importances`", usually(boosting.feature_importances)
    yield "`explain` 100", usually(partial(boosting.explain, batch[:100]))
    yield "`distill`, 100,000 steps", once(partial(boosting.distill, max_steps=100_000))
    yield "`compare_policies`, 2 × 25 episodes", once(partial(compare_policies, make_env, {"a": boosting, "b": boosting}, 25))
    log = record(make_env(), None, STEPS, 1, seed)
    yield f"`learn_offline`, {STEPS:,} rows", once(partial(DMQ(make_env(), seed=seed).learn_offline, log))
    comparison = partial(compare, make_env, ["boost", "dmq"], seeds=[seed], steps=4000, n_jobs=1, progress_bar=False)
    yield "`compare` boosting and DMQ, 4,000 steps", once(partial(comparison, out=folder / "report"))


def start_up(folder: Path) -> Figures:
    def python(*arguments: str) -> None:
        environment = os.environ | {"NUMBA_CACHE_DIR": str(folder)}
        subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)

    yield "`sb3-boost --help`", usually(partial(python, "-m", "sb3_boost", "--help"))
    yield "Python, to import SB3", usually(partial(python, "-c", "import stable_baselines3"))
    for name in ("BoostedPolicyIteration", "DMQ"):
        yield f"Python, to import `{name}`", usually(partial(python, "-c", f"from sb3_boost import {name}"))
        learn = partial(python, "-c", f"from sb3_boost import {name}; {name}('CartPole-v1', seed=0).learn(2000)")
        yield "... and to learn 2,000 steps, compiling", once(learn)
        yield "... once compiled", once(learn)


def show(seconds: float) -> str:
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * factor:.2g}'):g} {unit}"


def main() -> None:
    with threadpool_limits(1), tempfile.TemporaryDirectory() as name:
        rows: dict[str, dict[str, str]] = {}
        for size, make_env in PROBLEMS.items():
            # The median also drops the first run's loading of kernels.
            runs = [dict(measure(make_env, seed, Path(tempfile.mkdtemp(dir=name)))) for seed in SEEDS]
            for what in runs[0]:
                rows.setdefault(what, {"what": what})[size] = show(np.median([run[what] for run in runs]))
        cold = [{"what": what, "small": show(seconds), "large": ""} for what, seconds in start_up(Path(name))]
    print(markdown_table([*rows.values(), *cold]))


if __name__ == "__main__":
    main()
