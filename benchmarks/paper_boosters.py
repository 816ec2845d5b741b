"""The return that the paper's boosters leave, on their defaults with the critic."""

import time

from benchmarks.exact import median_and_range
from sb3_boost import BoostedPolicyIteration
from sb3_boost.compare import compare_policies

STEPS = {"CartPole-v1": 100_000, "Acrobot-v1": 100_000, "LunarLander-v3": 1_000_000}
ENVS = {"frank_wolfe": list(STEPS), "online": ["CartPole-v1", "Acrobot-v1"]}


def main():
    print("| booster | env | steps | return | seconds |")
    for booster, env_ids in ENVS.items():
        for env_id in env_ids:
            started = time.process_time()
            models = {str(seed): BoostedPolicyIteration(env_id, booster=booster, seed=seed) for seed in range(1000, 1005)}
            for model in models.values():
                model.learn(STEPS[env_id])
            seconds = (time.process_time() - started) / len(models)
            returns = [episodes.mean() for episodes in compare_policies(env_id, models, 50).returns.values()]
            print(f"| {booster} | {env_id} | {STEPS[env_id]:,} | {median_and_range(returns)} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
