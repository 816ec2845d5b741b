"""
Episodes against size, for both explorers of DMQ and for PPO and DQN: draws the figure of docs/dmq-paper.md.

    python -m benchmarks.dmq_deep_sea docs/images/dmq_episodes.png
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import torch as th
from stable_baselines3 import DQN, PPO
from threadpoolctl import threadpool_limits

from benchmarks.dmq_results import SEEDS, Watch, explore, first_optimal, make_hard, report
from sb3_boost.envs.combination_lock import CombinationLock
from sb3_boost.envs.deep_sea import DeepSea

#: The episodes that PPO and DQN get. The zoo has no settings for DeepSea: these are SB3's, with more frequent updates.
BUDGET = 1000
PEERS = {"PPO": (PPO, {"n_steps": 128}), "DQN": (DQN, {"learning_rate": 1e-3, "target_update_interval": 100})}


def dmq_episodes(env_class, size, seed, explorer):
    episodes, _, regret = explore(env_class, size, seed, explorer)
    return episodes if regret < 1e-6 else np.inf


def peer_episodes(name, size, seed):
    (algorithm, settings), (env, regret) = PEERS[name], make_hard(DeepSea, size, seed, n_envs=1)
    watch = Watch(lambda model: regret(model) < 1e-6, 20 * size, enough=bool)
    algorithm("MlpPolicy", env, seed=seed, device="cpu", **settings).learn(BUDGET * size, watch)
    steps, _, solved = watch.notes[-1]
    return steps / size if solved and steps <= BUDGET * size else np.inf


def curve(name, episodes_of, sizes):
    """The episodes of each seed by size, up to the first size that no seed solves."""
    results = {}
    for size in sizes:
        results[size] = np.array([episodes_of(size, seed) for seed in SEEDS])
        report(f"{name} | {size} | {np.isfinite(results[size]).sum()} solved", results[size][:, None], ",.0f")
        if np.isinf(results[size]).all():
            break
    return results


def draw(axes, name, results, fit=False, shift=0.0):
    sizes, episodes = np.array(list(results)), np.array(list(results.values()))
    medians = np.median(episodes, axis=1)
    if fit:
        name += f": slope {np.polyfit(np.log(sizes), np.log(medians), 1)[0]:.1f}"
    (line,) = axes.plot(sizes + shift, medians, label=name)
    axes.plot(sizes + shift, episodes, ".", color=line.get_color(), alpha=0.5)
    for size, n_unsolved in zip(sizes + shift, np.isinf(episodes).sum(axis=1), strict=True):
        axes.plot([size] * n_unsolved, BUDGET * (1.03 + 0.03 * np.arange(n_unsolved)), "x", color=line.get_color())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    output = parser.parse_args().output
    th.set_num_threads(1)
    threadpool_limits(1)
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")

    planning = curve("planning", first_optimal, (4, 8, 12, 16, 20, 30, 40, 50))
    draw(left, "DMQ", planning)
    for name, shift in zip(PEERS, (-0.4, 0.4), strict=True):
        results = curve(name, lambda size, seed, name=name: peer_episodes(name, size, seed), (4, 8, 12))
        draw(left, name, results, shift=shift)
    left.axhline(BUDGET, color="grey", linestyle=":")
    left.plot([], "kx", label=f"a seed unsolved in {BUDGET:,} episodes")
    left.set(
        title='DeepSea, explorer="planning", until first optimal', xlabel="size", ylabel="episodes", ylim=(0, 1.2 * BUDGET)
    )

    for env_class, sizes in {DeepSea: (4, 6, 8, 10), CombinationLock: (4, 6, 8)}.items():
        results = curve(
            env_class.__name__, lambda size, seed, cls=env_class: dmq_episodes(cls, size, seed, "recursive"), sizes
        )
        draw(right, env_class.__name__, results, fit=True)
    right.set(
        title='explorer="recursive", until it stops, optimal', xlabel="horizon", ylabel="episodes", xscale="log", yscale="log"
    )
    right.set_xticks([4, 6, 8, 10], ["4", "6", "8", "10"])
    right.set_xticks([], minor=True)
    left.legend(loc="upper right", bbox_to_anchor=(1, 0.82), fontsize="small")
    right.legend()
    figure.savefig(output, dpi=110)


if __name__ == "__main__":
    main()
