"""Steps that boosting takes to a threshold on tasks with other spaces, and with the paper's own parts."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
from minigrid.wrappers import ImgObsWrapper

from sb3_boost.compare import compare
from sb3_boost.compare.report import markdown_table


class Task(NamedTuple):
    env: Any
    threshold: float
    steps: int
    n_episodes: int = 20
    settings: dict | None = None


def minigrid(env_id: str) -> gym.Env:
    return ImgObsWrapper(gym.make(f"minigrid:{env_id}"))


PAPER = {"booster": "frank_wolfe", "sampler": "rollout", "gamma": 0.95}
TASKS = {
    "DoorKey-5x5": Task(partial(minigrid, "MiniGrid-DoorKey-5x5-v0"), 0.9, 30_000),
    "Unlock": Task(partial(minigrid, "MiniGrid-Unlock-v0"), 0.9, 100_000),
    "Taxi": Task("Taxi-v4", 7.5, 500_000, n_episodes=300),
    "Pendulum": Task("Pendulum-v1", -200, 20_000),
    "LunarLanderContinuous": Task("LunarLanderContinuous-v3", 200, 500_000),
    "CartPole-paper": Task("CartPole-v1", 475, 10_000_000, settings=PAPER),
    "CartPole-paper-64-envs": Task("CartPole-v1", 475, 10_000_000, settings={**PAPER, "n_envs": 64}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "logs" / "tasks")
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
            eval_interval=min(task.steps // 20, 100_000),
            n_jobs=1,
            progress_bar=False,
        )
        summary = result.summary("boost")
        row = {"task": name, "threshold": f"{task.threshold:g}", "budget": f"{task.steps:,}"}
        rows.append(row | {key: summary[key] for key in ("solved", "steps to solve", "seconds to solve")})
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
