"""Steps that boosting takes to a threshold on tasks with other spaces or a rare reward, and with the paper's own parts."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from minigrid.wrappers import ImgObsWrapper

from sb3_boost.compare import compare
from sb3_boost.compare.report import markdown_table


class Task(NamedTuple):
    env: Any
    threshold: float
    steps: int
    n_episodes: int = 20
    settings: dict | None = None


def minigrid(layout: str) -> Callable[[], gym.Env]:
    """A function has no entry in the zoo config, so it gets the defaults."""
    return lambda: ImgObsWrapper(gym.make(f"minigrid:MiniGrid-{layout}-v0"))


PAPER = {"booster": "frank_wolfe", "sampler": "rollout", "gamma": 0.95}
TASKS = {
    "DoorKey-5x5": Task(minigrid("DoorKey-5x5"), 0.9, 30_000),
    "Unlock": Task(minigrid("Unlock"), 0.9, 100_000),
    "KeyCorridorS3R1": Task(minigrid("KeyCorridorS3R1"), 0.9, 300_000),
    "DoorKey-8x8": Task(minigrid("DoorKey-8x8"), 0.9, 300_000),
    "DoorKey-8x8-zoo": Task("MiniGrid-DoorKey-8x8-v0", 0.9, 300_000),
    "KeyCorridorS3R2-zoo": Task("MiniGrid-KeyCorridorS3R2-v0", 0.9, 1_000_000),
    "KeyCorridorS3R3": Task(minigrid("KeyCorridorS3R3"), 0.9, 1_000_000),
    "DoorKey-16x16": Task(minigrid("DoorKey-16x16"), 0.9, 1_000_000),
    "MultiRoom-N4-S5": Task(minigrid("MultiRoom-N4-S5"), 0.9, 300_000),
    "Taxi": Task("Taxi-v4", 7.5, 500_000, n_episodes=300),
    "Pendulum": Task(lambda: gym.make("Pendulum-v1"), -200, 20_000),
    "LunarLanderContinuous": Task("LunarLanderContinuous-v3", 200, 500_000),
    "CartPole-paper": Task("CartPole-v1", 475, 10_000_000, settings=PAPER),
    "CartPole-paper-64-envs": Task("CartPole-v1", 475, 10_000_000, settings={**PAPER, "n_envs": 64}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "logs" / "tasks")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    rows = []
    for name in arguments.tasks:
        task = TASKS[name]
        result = compare(
            task.env,
            ["boost"],
            seeds=range(1000, 1005),
            steps=task.steps,
            out=arguments.out / name,
            settings={"boost": task.settings or {}},
            threshold=task.threshold,
            stop_at_threshold=True,
            n_eval_episodes=task.n_episodes,
            eval_interval=min(task.steps // 30, 100_000),
            n_jobs=arguments.jobs,
            progress_bar=False,
        )
        summary = result.summary("boost")
        row = {"task": name, "threshold": f"{task.threshold:g}", "budget": f"{task.steps:,}"}
        row |= {key: summary[key] for key in ("solved", "steps to solve", "seconds to solve")}
        rows.append(row | {"last return": f"{np.median([run.returns[-1] for run in result.runs['boost']]):.3g}"})
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
