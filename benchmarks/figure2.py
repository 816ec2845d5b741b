"""Redraw Figure 2 of the boosting paper: N boosted depth-3 trees against one, with η = 0.9 and the last three kept."""

import argparse
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from stable_baselines3.common.callbacks import BaseCallback

from sb3_boost import BoostedPolicyIteration
from sb3_boost.common.selection.evaluation import Estimate

ROOT = Path(__file__).parents[1]
N_ITERATIONS = 20
N_EPISODES = 10
SEEDS = range(1000, 1005)
BOOSTERS = {"one tree": {"n_rounds": 1, "alpha": 1}, **{f"N = {n}": {"n_rounds": n} for n in (20, 100)}}
#: Steps per iteration.
STEPS = {"CartPole-v1": 2048, "LunarLander-v3": 8192}
#: What the picture shows. A few iterates fly off, and lose thousands.
RETURN_RANGES = {"CartPole-v1": (0, 520), "LunarLander-v3": (-700, 200)}


class Curve(BaseCallback):
    """Scores each iterate on the same greedy episodes."""

    def __init__(self, env_id: str):
        super().__init__()
        self.envs, self.returns, self.steps, self.n_started = [gym.make(env_id) for _ in range(N_EPISODES)], [], 0, 0

    def _on_rollout_start(self) -> None:
        self.n_started += 1
        if self.n_started > 1:
            self.returns.append(self.score())
            self.steps = self.num_timesteps

    def _on_step(self) -> bool:
        return len(self.returns) < N_ITERATIONS

    def score(self) -> float:
        total, playing = 0.0, {env: env.reset(seed=seed)[0] for seed, env in enumerate(self.envs)}
        while playing:
            actions, _ = self.model.predict(list(playing.values()), deterministic=True)
            for env, action in zip(list(playing), actions, strict=True):
                playing[env], reward, terminated, truncated, _ = env.step(action)
                total += reward
                if terminated or truncated:
                    del playing[env]
        return float(total / N_EPISODES)


def run(env_id: str, booster: str, seed: int) -> dict:
    curve, booster_kwargs = Curve(env_id), {"step_size": 0.9, "max_components": 3, **BOOSTERS[booster]}
    settings = {"booster": "frank_wolfe", "booster_kwargs": booster_kwargs, "trial_interval": 0, "n_steps": STEPS[env_id] // 8}
    BoostedPolicyIteration(env_id, seed=seed, **settings).learn(10**9, curve)
    return {"returns": curve.returns, "steps": curve.steps}


def draw(results: dict, path: Path) -> None:
    figure, iterations = Figure(figsize=(10, 3.8), layout="constrained"), np.arange(1, N_ITERATIONS + 1)
    for axes, (env_id, boosters) in zip(figure.subplots(1, 2), results.items(), strict=True):
        for (booster, runs), color in zip(boosters.items(), ["0.3", "C0", "C1"], strict=True):
            returns = np.array([one["returns"] for one in runs])
            mean, error = returns.mean(axis=0), stats.t.ppf(0.975, len(returns) - 1) * stats.sem(returns)
            axes.plot(iterations, mean, color=color, label=booster, marker=".")
            axes.fill_between(iterations, mean - error, mean + error, color=color, alpha=0.15, linewidth=0)
            late = Estimate.of(returns[:, N_ITERATIONS // 2 :].mean(axis=1))
            print(f"{env_id}, {booster}: later half {late.mean:.0f} ({late.interval[0]:.0f} to {late.interval[1]:.0f})")
        title = f"{env_id}, {STEPS[env_id]:,} steps an iteration"
        axes.set(title=title, xlabel="iteration", ylabel="greedy return: mean and 95% interval", xticks=iterations[1::2])
        axes.set_ylim(RETURN_RANGES[env_id])
        axes.title.set_fontsize(10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "logs" / "figure2.json")
    parser.add_argument("--picture", type=Path, default=ROOT / "docs" / "images" / "figure2.png")
    arguments = parser.parse_args()
    results = {env_id: {booster: [run(env_id, booster, seed) for seed in SEEDS] for booster in BOOSTERS} for env_id in STEPS}
    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    arguments.results.write_text(json.dumps(results), encoding="utf-8")
    draw(results, arguments.picture)


if __name__ == "__main__":
    main()
