"""One run: a contender trains on one seed, against a clock that stops for evaluations."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from threadpoolctl import threadpool_limits

from sb3_boost.compare.contenders import KNOWN, Contender
from sb3_boost.compare.evaluation import Evaluator
from sb3_boost.compare.task import Rules, Task

N_EVALUATIONS = 20
# SB3 seeds the global generators, so two runs in threads of one Dask worker would disturb each other.
_ONE_RUN_PER_PROCESS = threading.Lock()


@dataclass(frozen=True)
class Run:
    """
    The result of one algorithm on one seed.

    :param algorithm: Its name, such as ``"boost"``.
    :param seed: The seed of the model and its training envs.
    :param steps: The training steps before each evaluation.
    :param seconds: The training time before each evaluation.
    :param returns: The mean return at each evaluation. The last is that of the final policy.
    :param env_seconds: The part of the training time that went into the env's steps.
    :param model_bytes: The size of the policy's parameters.
    :param predict_seconds: The time of ``predict`` for one observation.
    """

    algorithm: str
    seed: int
    steps: list[int]
    seconds: list[float]
    returns: list[float]
    env_seconds: float
    model_bytes: int
    predict_seconds: float

    def cost(self, threshold: float | None, n_in_a_row: int = 1) -> tuple[float, float]:
        """The steps and seconds to the first of so many evaluations in a row that reached ``threshold``, or infinity."""
        first = _first_of_streak(self.returns, threshold, n_in_a_row)
        return (math.inf, math.inf) if first is None else (self.steps[first], self.seconds[first])


def _first_of_streak(returns: list[float], threshold: float | None, length: int) -> int | None:
    starts = range(len(returns) - length + 1)
    return next(
        (start for start in starts if threshold is not None and min(returns[start : start + length]) >= threshold), None
    )


class _Referee(BaseCallback):
    """Keeps the clock, evaluates on schedule, and ends the run."""

    def __init__(self, evaluator: Evaluator, rules: Rules, budget: int):
        super().__init__()
        self.evaluator = evaluator
        self.rules = rules
        self.budget = budget
        self.interval = rules.eval_interval or max(budget // N_EVALUATIONS, 1)
        self.curve: list[tuple[int, float, float]] = []
        self.won = False
        self._due = float(self.interval)
        self._evaluated_updates: int | None = None
        self._started = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def evaluate(self, may_screen: bool) -> None:
        seconds = self.seconds
        score = self.evaluator.score(self.model, may_screen)
        self.curve.append((int(self.model.num_timesteps), seconds, score))
        latest = [score for _, _, score in self.curve[-self.rules.n_in_a_row :]]
        self.won = self.rules.stop_at_threshold and _first_of_streak(latest, self.rules.threshold, self.rules.n_in_a_row) == 0
        self._started = time.perf_counter() - seconds

    def _on_step(self) -> bool:
        # An evaluation that is due waits until the policy has changed.
        if self._due <= self.num_timesteps < self.budget and self.model._n_updates != self._evaluated_updates:
            self._evaluated_updates = self.model._n_updates
            while self._due <= self.num_timesteps:
                self._due += max(self.interval, self.rules.eval_growth * self._due)
            self.evaluate(may_screen=True)
        # PPO would finish its rollout, which can be thousands of steps past the budget.
        out_of_steps = self.num_timesteps >= self.budget + self.model.n_envs
        return not (self.won or out_of_steps or self.seconds >= (self.rules.max_seconds or math.inf))


def train(task: Task, rules: Rules, contender: Contender, seed: int) -> Run:
    """Warm up, and then train and measure one model."""
    with _ONE_RUN_PER_PROCESS, _one_thread():
        _warm_up(task, contender)
        env: Any = contender.make_envs(task.make_env)
        with closing(env), closing(Evaluator(task, rules, contender, env)) as evaluator:
            referee = _Referee(evaluator, rules, contender.steps)
            model = contender.make_model(env, seed).learn(contender.steps, referee)
            if not referee.won:
                referee.evaluate(may_screen=False)
            steps, seconds, returns = map(list, zip(*referee.curve, strict=True))
            size = _parameter_bytes(model.policy)
            latency = evaluator.predict_seconds(model)
            return Run(contender.name, seed, steps, seconds, returns, env.unwrapped.seconds, size, latency)


def _parameter_bytes(policy: BasePolicy) -> int:
    arrays = {name: np.asarray(value) for name, value in policy.state_dict().items()}
    # SBX keeps its parameters in Flax's train states.
    return len(cloudpickle.dumps(arrays or [part.params for part in vars(policy).values() if hasattr(part, "params")]))


def _warm_up(task: Task, contender: Contender) -> None:
    """Pay for compiling kernels and for PyTorch's lazy imports before the clock starts."""
    changes, steps = KNOWN[contender.name].warm_up
    if contender.name == "boost" and contender.settings.get("booster", "newton") == "newton":
        # A full ensemble is refitted, by kernels of its own.
        changes = {"booster_kwargs": {**(contender.settings.get("booster_kwargs") or {}), "max_trees": 12}}
    with closing(contender.make_envs(task.make_env)) as env:
        contender.make_model(env, 0, **changes).learn(min(steps, contender.steps))


@contextmanager
def _one_thread() -> Iterator[None]:
    n_threads = th.get_num_threads()
    th.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        th.set_num_threads(n_threads)
