"""Train on CartPole until its threshold is confirmed, save, load and evaluate."""

import tempfile
import time
from pathlib import Path

from stable_baselines3.common.evaluation import evaluate_policy

from sb3_boost import BoostedPolicyIteration

started = time.perf_counter()
model = BoostedPolicyIteration("CartPole-v1").learn()
print(f"Stopped ({model.stop_reason}) after {model.num_timesteps:,} steps and {time.perf_counter() - started:.1f} s")

with tempfile.TemporaryDirectory() as folder:
    model.save(Path(folder) / "cartpole")
    model = BoostedPolicyIteration.load(Path(folder) / "cartpole", env="CartPole-v1")

mean, spread = evaluate_policy(model, model.get_env(), n_eval_episodes=24)
print(f"{model.policy.n_trees} trees score {mean:.0f} ± {spread:.0f}")
