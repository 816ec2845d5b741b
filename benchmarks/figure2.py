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

ROOT = Path(__file__).parents[1]
N_ITERATIONS, N_EPISODES, SEEDS = 10, 100, (1000, 1001, 1002)
BOOSTERS = {"one tree": {"n_rounds": 1, "alpha": 1}, **{f"N = {n}": {"n_rounds": n} for n in (20, 50, 100)}}
SAMPLERS = {
    "CartPole-v1": ("Algorithm 3, 5,000 samples an iteration", {"sampler": "rollout", "n_envs": 64}),
    "LunarLander-v3": (
        "critic, 16,000 steps an iteration",
        {"n_steps": 2000, "sampler_kwargs": {"epsilon": 0.2, "batch_size": 16_000, "bonus": 0}},
    ),
}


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
    settings = {"booster": "frank_wolfe", "booster_kwargs": booster_kwargs, "trial_interval": 0, **SAMPLERS[env_id][1]}
    BoostedPolicyIteration(env_id, seed=seed, **settings).learn(10**9, curve)
    return {"returns": curve.returns, "steps": curve.steps}


def draw(results: dict, path: Path) -> None:
    figure, iterations = Figure(figsize=(10, 3.8), layout="constrained"), np.arange(1, N_ITERATIONS + 1)
    for axes, (env_id, boosters) in zip(figure.subplots(1, 2), results.items(), strict=True):
        for (booster, runs), color in zip(boosters.items(), ["0.3", "C0", "C1", "C2"], strict=True):
            returns = np.array([one["returns"] for one in runs])
            mean, error = returns.mean(axis=0), stats.sem(returns)
            axes.plot(iterations, mean, color=color, label=booster, marker=".")
            axes.fill_between(iterations, mean - error, mean + error, color=color, alpha=0.15, linewidth=0)
            best, steps = returns.max(axis=1).mean(), np.mean([one["steps"] for one in runs])
            print(f"{env_id}, {booster}: best {best:.0f}, last five {returns[:, -5:].mean():.0f}, {steps:,.0f} steps")
        axes.set(title=f"{env_id} ({SAMPLERS[env_id][0]})", xlabel="iteration", ylabel="greedy return: mean ± standard error")
        axes.title.set_fontsize(10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "logs" / "figure2.json")
    parser.add_argument("--picture", type=Path, default=ROOT / "docs" / "images" / "figure2.png")
    arguments = parser.parse_args()
    results = {
        env_id: {booster: [run(env_id, booster, seed) for seed in SEEDS] for booster in BOOSTERS} for env_id in SAMPLERS
    }
    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    arguments.results.write_text(json.dumps(results), encoding="utf-8")
    draw(results, arguments.picture)


if __name__ == "__main__":
    main()
