"""How the time of a training step grows with the features and with the actions."""

import time

import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from threadpoolctl import threadpool_limits

from benchmarks.dmq_results import Drift
from sb3_boost import DMQ, BoostedPolicyIteration

STEPS, SEEDS = 3000, (1000, 1001, 1002)


def microseconds_per_step(algorithm: type, size: tuple[int, int], seed: int) -> float:
    started = time.process_time()
    algorithm(make_vec_env(lambda: Drift(*size), 8), seed=seed, trial_interval=0).learn(STEPS)
    return (time.process_time() - started) * 1e6 / STEPS


def main() -> None:
    threadpool_limits(1)
    algorithms = (BoostedPolicyIteration, DMQ)
    for algorithm in algorithms:
        microseconds_per_step(algorithm, (10, 2), 0)  # Loads every kernel.
    print("| features | actions | boosting | DMQ |\n| --- | --- | --- | --- |")
    for size in [(10, 2), (100, 2), (1000, 2), (10, 20), (10, 200)]:
        times = [np.median([microseconds_per_step(algorithm, size, seed) for seed in SEEDS]) for algorithm in algorithms]
        print(f"| {size[0]:,} | {size[1]} | {times[0]:,.0f} µs | {times[1]:,.0f} µs |", flush=True)


if __name__ == "__main__":
    main()
