"""The final return over 200 episodes, with the settings and the budget of each algorithm's zoo config."""

import argparse
from pathlib import Path

import numpy as np

from sb3_boost.compare import compare
from sb3_boost.compare.tables import markdown_table

ENVS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1", "LunarLander-v3"]
NEVER = 10**9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=ENVS)
    parser.add_argument("--algos", nargs="+", default=["boost", "ppo"])
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "logs" / "returns")
    arguments = parser.parse_args()
    rows = []
    for env_id in arguments.envs:
        result = compare(
            env_id,
            arguments.algos,
            seeds=range(1000, 1005),
            steps=None,
            out=arguments.out / env_id,
            n_eval_episodes=200,
            eval_interval=NEVER,
            n_jobs=arguments.jobs,
            progress_bar=False,
        )
        for contender in result.contenders:
            returns = [run.returns[-1] for run in result.runs[contender.name]]
            row = {"task": env_id, "algorithm": contender.name, "steps": f"{contender.steps:,}"}
            row["final return"] = f"{np.median(returns):.1f} ({min(returns):.1f} to {max(returns):.1f})"
            rows.append(row | {"seconds": result.summary(contender.name)["seconds in all"]})
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
