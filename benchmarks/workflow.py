"""From a rule to a small tree: starting from the rule, monotone trees, distilling PPO, and resolving a small difference."""

import argparse
import time
import warnings

import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.exact import BATTERY, INVENTORY, LOST_SALES, LOST_SALES_NAMES, greedy, lost_sales_cost, median_and_range
from sb3_boost import BoostedPolicyIteration, distill
from sb3_boost.compare import compare_policies
from sb3_boost.compare.tables import markdown_table
from sb3_boost.envs import LostSales

PROBLEMS = {"battery": BATTERY, "inventory": INVENTORY, "lost sales": LOST_SALES}
BUDGETS = (2000, 10_000, 30_000, 100_000)


class Batched:
    """A rule that takes a batch, as an SB3 model does. It acts as the rule itself would, in less time."""

    def __init__(self, rule):
        self.rule = rule

    def predict(self, observations, deterministic):
        return self.rule(observations), None


def from_the_rule(seeds):
    warnings.filterwarnings("ignore", "Too few steps")
    for name, problem in PROBLEMS.items():
        for start, rule in {"the rule": Batched(problem.rule), "scratch": None}.items():
            row = {
                "problem": f"{name}, {problem.unit}",
                "from": start,
                "0": f"{problem.value(problem.rule):.3g}" if rule else "",
            }
            for budget in BUDGETS:
                models = [
                    BoostedPolicyIteration(make_vec_env(problem.make_env, 8), initial_policy=rule, seed=seed) for seed in seeds
                ]
                row[f"{budget:,}"] = median_and_range([problem.value(greedy(model.learn(budget))) for model in models])
            yield row


def monotone(seeds):
    """The check covers every state with up to 30 on hand and up to 8 in each order."""
    pipelines = np.indices((31, 9, 9, 9)).transpose(1, 2, 3, 4, 0)
    states = np.concatenate([pipelines, pipelines.sum(axis=-1, keepdims=True)], axis=-1).reshape(-1, 5)
    runs = []
    for seed in seeds:
        model = BoostedPolicyIteration("sb3_boost/LostSales-v0", feature_names=LOST_SALES_NAMES, seed=seed).learn(200_000)
        started = time.process_time()
        small = model.distill(12, monotone=dict.fromkeys(LOST_SALES_NAMES, -1))
        seconds = time.process_time() - started
        orders = greedy(small)(states).reshape(pipelines.shape[:-1])
        n_violations = sum(np.count_nonzero(np.diff(orders, axis=axis) > 0) for axis in range(4))
        runs.append([lost_sales_cost(greedy(model)), lost_sales_cost(greedy(small)), n_violations, seconds])
    headings = "the model's cost", "the tree's cost", "violations", "seconds to distil"
    yield dict(zip(headings, map(median_and_range, np.transpose(runs)), strict=True))


def ppo(seeds):
    for env_id, steps, max_leaves in [("CartPole-v1", 50_000, 8), ("sb3_boost/LostSales-v0", 100_000, 12)]:
        runs = []
        for seed in seeds:
            env = VecNormalize(make_vec_env(env_id, 8, env_kwargs={"render_mode": None} if "CartPole" in env_id else None))
            teacher = PPO("MlpPolicy", env, n_steps=256, batch_size=256, learning_rate=1e-3, seed=seed).learn(steps)
            small = distill(teacher, env_id, max_leaves, max_steps=200_000, seed=seed)
            result = compare_policies(env_id, {"PPO": teacher, "tree": small}, 200)
            original = result.mean_return("PPO").mean
            runs.append([original, 100 * result.difference("tree").mean / abs(original)])
        returns, differences = map(median_and_range, np.transpose(runs))
        yield {"env": env_id, "leaves": str(max_leaves), "PPO's return": returns, "the tree's, % above": differences}


def resolution(seeds):
    rules = {f"up to {level}": lambda state, level=level: int(min(max(level - state[-1], 0), 5)) for level in (26, 27)}
    for seed in seeds:
        started = time.perf_counter()
        result = compare_policies(LostSales, rules, 200, seed=seed * 1000)
        low, high = 100 * np.array(result.difference("up to 27").interval) / abs(result.mean_return("up to 26").mean)
        yield {"95% interval, % of the return": f"{low:.2f} to {high:.2f}", "seconds": f"{time.perf_counter() - started:.1f}"}


def main():
    tables = {table.__name__: table for table in (from_the_rule, monotone, ppo, resolution)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=list(tables))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    th.set_num_threads(1)
    for name in arguments.tables:
        print(
            markdown_table(list(tables[name](range(arguments.first_seed, arguments.first_seed + arguments.seeds)))), flush=True
        )


if __name__ == "__main__":
    main()
