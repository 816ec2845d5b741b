"""
Real-valued actions: the return that ``learn(n)`` leaves on MuJoCo and Box2D, the cost on regulators, and a long run.

It needs ``pip install "gymnasium[mujoco]"``. Finished runs are kept in --out.
"""

import argparse
import io
import json
import multiprocessing
import resource
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from threadpoolctl import threadpool_limits

from benchmarks.exact import greedy, median_and_range
from sb3_boost import BoostedPolicyIteration
from sb3_boost.boosting.default.network import LEARNING_RATE, MINIBATCH, Network
from sb3_boost.compare import compare_policies
from sb3_boost.compare.contenders import Contender
from sb3_boost.compare.fingerprint import fingerprint
from sb3_boost.compare.tables import markdown_table
from sb3_boost.compare.task import Task
from sb3_boost.envs import Regulator

DEFAULT_STEPS = {
    **dict.fromkeys(["HalfCheetah-v5", "Walker2d-v5", "Hopper-v5", "BipedalWalker-v3"], 300_000),
    **dict.fromkeys(["InvertedDoublePendulum-v5", "Reacher-v5", "LunarLanderContinuous-v3"], 100_000),
}
ZOO_ENVS = ["HalfCheetah-v5", "Walker2d-v5", "Hopper-v5", "Ant-v5", "Swimmer-v5"]
#: States, inputs, the largest eigenvalue and the bound. Each seed has a system of its own.
REGULATORS = {
    "stable": (6, 2, 0.95, 5),
    "stable, wide bounds": (6, 3, 0.98, 100),
    "unstable": (4, 2, 1.05, 5),
    "unstable, wide bounds": (4, 2, 1.05, 100),
    "very unstable, wide bounds": (3, 1, 1.1, 100),
}


def final_return(env_id, model):
    n_episodes = 100 if gym.spec(env_id).max_episode_steps < 500 else 10
    return compare_policies(env_id, {"model": model}, n_episodes).mean_return("model").mean


def on_defaults(env_id, seed):
    model = BoostedPolicyIteration(env_id, seed=seed)
    return model, DEFAULT_STEPS[env_id], lambda: final_return(env_id, model)


def with_zoo_config(env_id, seed):
    task = Task.of(env_id, {})
    contender = Contender.configure("boost", task, None, {})
    model = contender.make_model(contender.make_envs(task.make_env), seed)
    return model, contender.steps, lambda: final_return(env_id, model)


def on_a_regulator(name, seed):
    env = Regulator(*REGULATORS[name], system_seed=seed)
    model = BoostedPolicyIteration(make_vec_env(lambda: Regulator(*REGULATORS[name], system_seed=seed), 8), seed=seed)
    return model, 100_000, lambda: env.cost(greedy(model)) / env.cost()


TABLES = {
    "defaults": (on_defaults, list(DEFAULT_STEPS), "return"),
    "zoo": (with_zoo_config, ZOO_ENVS, "return"),
    "regulators": (on_a_regulator, list(REGULATORS), "cost over the Riccati controller's"),
}


def run(job):
    table, name, seed, path = job
    if not path.exists():
        model, steps, measure = TABLES[table][0](name, seed)
        started = time.process_time()
        model.learn(steps)
        seconds = time.process_time() - started
        path.write_text(json.dumps([steps, measure(), seconds]))
    return json.loads(path.read_text())


def long_run(env_id="HalfCheetah-v5", seed=1000):
    print("| steps | training return | µs per step | trees | file, kB | peak MB |")
    model = BoostedPolicyIteration(env_id, seed=seed, trial_interval=0)
    for _ in range(8):
        started = time.process_time()
        model.learn(250_000, reset_num_timesteps=False)
        microseconds = (time.process_time() - started) * 4
        model.save(file := io.BytesIO())
        training_return = np.mean([episode["r"] for episode in model.ep_info_buffer])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        cells = model.num_timesteps, training_return, microseconds, model.policy.n_trees, file.tell() / 1000, peak
        print("|", " | ".join(f"{cell:,.0f}" for cell in cells), "|", flush=True)
    print(f"Greedy return: {final_return(env_id, model):,.0f}")


def network(n_inputs=23, width=128, n_updates=2000):
    """One update of the critic's network, in NumPy and in PyTorch."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(8192, n_inputs)).astype(np.float32)
    targets = np.sin(inputs[:, 0])
    ours = Network(n_inputs, width, 1)
    ours.initialize(rng)
    hidden = [
        [th.nn.Linear(size, width), th.nn.RMSNorm(width, elementwise_affine=False), th.nn.ReLU()] for size in (n_inputs, width)
    ]
    theirs = th.nn.Sequential(*hidden[0], *hidden[1], th.nn.Linear(width, 1))
    optimizer = th.optim.Adam(theirs.parameters(), LEARNING_RATE, fused=True)

    def fit_theirs(n_updates):
        for rows in rng.integers(len(inputs), size=(n_updates, MINIBATCH)):
            optimizer.zero_grad()
            th.nn.functional.mse_loss(theirs(th.from_numpy(inputs[rows]))[:, 0], th.from_numpy(targets[rows])).backward()
            optimizer.step()

    summed = np.ones((len(inputs), 1), np.float32)
    for name, fit in {"NumPy": lambda n: ours.fit(inputs, summed, targets, n, rng), "PyTorch": fit_theirs}.items():
        fit(10)
        started = time.process_time()
        fit(n_updates)
        print(f"{name}: {(time.process_time() - started) / n_updates * 1e6:.0f} µs an update")


def main():
    scripts = {"long_run": long_run, "network": network}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=[*TABLES, *scripts])
    parser.add_argument("names", nargs="*", help="the rows to run; all by default")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "logs" / "real_valued")
    arguments = parser.parse_args()
    th.set_num_threads(1)
    threadpool_limits(1)
    BoostedPolicyIteration("Pendulum-v1", booster_kwargs={"max_trees": 12}).learn(2000)  # Compiles before any clock starts.
    if arguments.table in scripts:
        return scripts[arguments.table]()
    _, names, measure = TABLES[arguments.table]
    folder = arguments.out / f"{arguments.table}-{fingerprint(BoostedPolicyIteration)}"
    folder.mkdir(parents=True, exist_ok=True)
    names = arguments.names or names
    seeds = range(1000, 1000 + arguments.seeds)
    jobs = [(arguments.table, name, seed, folder / f"{name}-{seed}.json") for seed in seeds for name in names]
    with multiprocessing.get_context("fork").Pool(arguments.jobs) as pool:
        results = np.reshape(pool.map(run, jobs, chunksize=1), (len(seeds), len(names), 3))
    rows = [
        {"task": name, "steps": f"{steps[0]:,.0f}", measure: median_and_range(values), "seconds": f"{np.median(seconds):.0f}"}
        for name, (steps, values, seconds) in zip(names, results.transpose(1, 2, 0), strict=True)
    ]
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
