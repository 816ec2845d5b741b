"""
DMQ on its defaults, on five seeds from 1000: prints the tables of docs/benchmarks.md.

    python -m benchmarks.dmq_results hard rare toy_text control mountain_car long_run

Seconds are those of the CPU, on one thread, without evaluation.
"""

import argparse
import resource
import time
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from threadpoolctl import threadpool_limits

from sb3_boost import DMQ
from sb3_boost.envs import FiniteMDP
from sb3_boost.envs.combination_lock import CombinationLock
from sb3_boost.envs.deep_sea import TOTAL_COST, DeepSea
from sb3_boost.envs.inventory import N_DAYS, Inventory

SEEDS = range(1000, 1005)
# The steps that a return is counted over.
TOY_TEXT = {"FrozenLake-v1": 100, "Taxi-v4": 200, "CliffWalking-v1": 200}


class Watch(BaseCallback):
    """Notes the steps, the seconds and ``measure(model)`` every ``interval`` steps, and stops once ``enough`` says so."""

    def __init__(self, measure, interval, enough=lambda _: False):
        super().__init__()
        self.measure, self.interval, self.enough = measure, interval, enough
        self.notes, self.origin = [], time.process_time()

    def seconds(self):
        return time.process_time() - self.origin

    def _on_step(self):
        if self.num_timesteps < (len(self.notes) + 1) * self.interval:
            return True
        seconds = self.seconds()
        self.notes.append((self.num_timesteps, seconds, self.measure(self.model)))
        self.origin = time.process_time() - seconds
        return not self.enough(self.notes[-1][2])


def deep_sea_regret(model, env):
    """The exact loss of the greedy policy against the optimum."""
    size, slip, values = env.size, env.stochastic / env.size, np.zeros(env.size + 1)
    for row in reversed(range(size)):
        columns = np.arange(row + 1)
        grids = (np.arange(size**2) == row * size + columns[:, None]).reshape(-1, size, size).astype(np.float32)
        right = model.predict(grids, (np.full(row + 1, row),), deterministic=True)[0] == env.right[row, columns]
        onwards = (columns == size - 1) - TOTAL_COST / size + (1 - slip) * values[columns + 1] + slip * values[columns]
        values = np.where(right, onwards, values[np.maximum(columns - 1, 0)])
    return env.optimal_value - values[0]


def lock_regret(model, env):
    """The loss over 100 greedy episodes."""
    copies = make_vec_env(CombinationLock, 20, seed=0, env_kwargs={"length": env.length, "layout_seed": model.seed})
    return env.optimal_value - evaluate_policy(model, copies, 100)[0]


def make_hard(env_class, size, seed, n_envs=8, **kwargs):
    """Several copies of a DeepSea or a lock whose layout follows the seed, and the regret of a model on them."""
    env = make_vec_env(lambda: env_class(size, layout_seed=seed, **kwargs), n_envs)
    regret = deep_sea_regret if env_class is DeepSea else lock_regret
    return env, lambda model: regret(model, env.envs[0].unwrapped)


def explore(env_class, size, seed, explorer="planning", episodes=None, **kwargs):
    """Train until exploring is over, or for some episodes. Returns the episodes, the seconds and the regret."""
    env, regret = make_hard(env_class, size, seed, 8 if explorer == "planning" else 32, **kwargs)
    started = time.process_time()
    model = DMQ(env, explorer=explorer, horizon=size, seed=seed).learn(episodes and episodes * size)
    return model.num_timesteps / size, time.process_time() - started, regret(model)


def report(name, runs, *formats):
    """A row of a table: the median and the range of each column of ``runs``."""
    columns = zip(np.array(runs, float).T, formats, strict=True)
    cells = [f"{np.median(x):{spec}} ({x.min():{spec}} to {x.max():{spec}})" for x, spec in columns]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def first_optimal(size, seed):
    """The episodes after which planning's greedy policy is first optimal on DeepSea."""
    env, regret = make_hard(DeepSea, size, seed)
    watch = Watch(lambda model: regret(model) < 1e-6, 8 * size, enough=bool)
    DMQ(env, horizon=size, seed=seed, trial_interval=0).learn(2000 * size, watch)
    steps, _, is_optimal = watch.notes[-1]
    return steps / size if is_optimal else np.inf


class RareOutcome(gym.Env):
    """After ``depth`` steps to the right, action 0 pays ``safe``, and action 1 ``usual`` or, one time in 100, ``rare``."""

    action_space = spaces.Discrete(2)

    def __init__(self, safe, usual, rare, depth=0):
        self.observation_space = spaces.Discrete(depth + 1)
        self.pay = safe, usual, rare

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        if self.state < self.observation_space.n - 1:
            self.state += int(action)
            return self.state, 0.0, not action, False, {}
        return self.state, self.pay[action and 1 + (self.np_random.random() < 0.01)], True, False, {}


def rare():
    print("| problem | call | right | steps | seconds |")
    problems = {
        "a prize": ((1, 0, 300, 0), 1),
        "a catastrophe": ((0, 1, -300, 0), 0),
        "a prize 5 steps in": ((1, 0, 300, 5), 1),
    }
    for name, (settings, best) in problems.items():
        for budget in (None, 50_000):
            runs = []
            for seed in range(1000, 1020):
                started = time.process_time()
                model = DMQ(make_vec_env(partial(RareOutcome, *settings), 8), seed=seed).learn(budget)
                is_right = model.predict(np.arange(settings[3] + 1), deterministic=True)[0].tolist() == [1] * settings[3] + [
                    best
                ]
                runs.append((is_right, model.num_timesteps, time.process_time() - started))
            n_right = sum(run[0] for run in runs)
            report(f"{name} | learn({budget or ''}) | {n_right}/20", [run[1:] for run in runs], ",.0f", ".1f")


def mountain_car():
    test_env = make_vec_env("MountainCar-v0", 20, seed=0, env_kwargs={"render_mode": None})
    returns = [evaluate_policy(DMQ("MountainCar-v0", seed=seed).learn(30_000), test_env, 40)[0] for seed in range(1000, 1020)]
    report(f"{np.sum(np.array(returns) >= -120)}/20 at -120 or better", np.c_[returns], ".0f")


def hard():
    print("| problem | episodes | seconds | regret |")
    formats = ",.0f", ".1f", "z.4f"
    report("DeepSea-50, until first optimal", [[first_optimal(50, seed)] for seed in SEEDS], ",.0f")
    report("DeepSea-50", [explore(DeepSea, 50, seed) for seed in SEEDS], *formats)
    print(f"The process has peaked at {peak_megabytes():.0f} MB.")
    report("stochastic DeepSea-20", [explore(DeepSea, 20, seed, episodes=10_000, stochastic=True) for seed in SEEDS], *formats)
    report("lock of length 30", [explore(CombinationLock, 30, seed) for seed in SEEDS], *formats)


def toy_text():
    print("| env | call | exact return | steps | seconds |")
    problems = {name: (FiniteMDP.from_toy_text(name), steps) for name, steps in TOY_TEXT.items()}
    for name, (mdp, horizon) in (problems | {"sb3_boost/Inventory-v0": (Inventory.mdp(), N_DAYS)}).items():
        states = np.arange(mdp.n_states) if name in problems else Inventory.states()
        for budget in (200_000, None):
            runs, reasons = [], set()
            for seed in SEEDS:
                started = time.process_time()
                model = DMQ(name, seed=seed).learn(budget)
                value = mdp.start @ mdp.values(model.predict(states, deterministic=True)[0], horizon=horizon)
                runs.append((value, model.num_timesteps, time.process_time() - started))
                reasons.add(model.stop_reason)
            optimum = mdp.optimal_value(horizon=horizon)
            report(f"{name}, {optimum:.3f} | learn({budget or ''}): {sorted(reasons)}", runs, ".3f", ",.0f", ".1f")


def control():
    print("| env | steps to the threshold | seconds to it | return after learn(100_000) | seconds in all |")
    for name, threshold in {"CartPole-v1": 475, "Acrobot-v1": -100, "MountainCar-v0": -120}.items():
        runs = []
        for seed in SEEDS:
            test_env, reached = make_vec_env(name, 20, seed=0, env_kwargs={"render_mode": None}), []

            def measure(model, test_env=test_env, reached=reached, threshold=threshold):
                if not reached and evaluate_policy(model, test_env, 20)[0] >= threshold:
                    reached.append(model.num_timesteps)
                return bool(reached)

            watch = Watch(measure, 2000)
            model = DMQ(name, seed=seed).learn(100_000, watch)
            first, seconds = next((note[:2] for note in watch.notes if note[2]), (np.inf, np.inf)), watch.seconds()
            runs.append((*first, evaluate_policy(model, test_env, 100)[0], seconds))
        report(f"{name}, {threshold}", runs, ",.0f", ".1f", ".0f", ".0f")


class Drift(gym.Env):
    """A cheap env of any size that never ends or repeats a state, and whose reward is not linear."""

    def __init__(self, n_features=4, n_actions=2):
        self.observation_space, self.action_space = spaces.Box(-1, 1, (n_features,), np.float64), spaces.Discrete(n_actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, self.observation_space.shape)
        return self.state, {}

    def step(self, action):
        reward = -((self.state[0] - 2 * action / self.action_space.n + 1) ** 2)
        self.state = 0.5 * self.state + self.np_random.uniform(-0.5, 0.5, self.state.shape)
        return self.state, reward, False, False, {}


def long_run():
    print("| steps | microseconds per step | peak MB |")
    watch = Watch(lambda _: peak_megabytes(), 250_000)
    DMQ(make_vec_env(Drift, 8), seed=SEEDS[0]).learn(2_000_000, watch)
    for (_, before, _), (steps, seconds, megabytes) in zip([(0, 0, 0), *watch.notes], watch.notes, strict=False):
        print(f"| {steps:,} | {(seconds - before) * 4:.0f} | {megabytes:.0f} |")


def main():
    parts = {part.__name__: part for part in (hard, rare, toy_text, control, mountain_car, long_run)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    names = parser.parse_args().parts
    threadpool_limits(1)
    for name in ("CartPole-v1", "FrozenLake-v1"):  # Loads every kernel.
        DMQ(name, seed=0).learn(1000)
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
