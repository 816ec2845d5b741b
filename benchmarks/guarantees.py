"""
Theorem 7 at work on exact MDPs.

The picture has the gap to the optimum against N and T, for a weak learner whose edge is 0.25, with exact gains in place of
the M samples. The last lines printed are for the shipped config as it is sampled, with the built-in trees.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_boost import BoostedPolicyIteration
from sb3_boost.boosting import Batch, Sampler, WeakLearner
from sb3_boost.envs import FiniteMDP, FiniteMDPEnv
from sb3_boost.trees.building import interval_tree
from sb3_boost.zoo.config import FOLDER, ZOO_KEYS, read_entry

N_STATES = 5
N_ACTIONS = 3
EDGE = 0.25
GAMMA = 0.5
ROUNDS = (1, 4, 16, 64, 256)
N_ITERATIONS = 16


def summed_by_state(features, gains):
    return np.eye(N_STATES)[features[:, 0].astype(int)].T @ gains


class Feeble(WeakLearner):
    """Plays the best table with probability EDGE and at random otherwise: Definition 2 with α = EDGE, and no more."""

    def fit(self, features, gains, context):
        table = EDGE * np.eye(N_ACTIONS)[summed_by_state(features, gains).argmax(1)] + (1 - EDGE) / N_ACTIONS
        tree, state = interval_tree(0, np.arange(N_STATES - 1) + 0.5, N_ACTIONS)
        return tree.with_values(table[state])


def make_mdp(seed):
    """Random transitions. In each state, one action pays 1."""
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(N_STATES, 0.4), (N_STATES, N_ACTIONS))
    return FiniteMDP(transitions, np.eye(N_ACTIONS)[rng.integers(N_ACTIONS, size=N_STATES)], np.full(N_STATES, 1 / N_STATES))


def make_chain(seed):
    """One action leads on to the last state, which pays 1. The others lead back to the first, and pay a little at once."""
    rng = np.random.default_rng(seed)
    leads_on = np.eye(N_ACTIONS, dtype=bool)[rng.integers(N_ACTIONS, size=N_STATES)]
    following = np.where(leads_on, np.minimum(np.arange(1, N_STATES + 1), N_STATES - 1)[:, None], 0)
    rewards = np.where(leads_on, np.arange(N_STATES)[:, None] == N_STATES - 1, rng.uniform(0.1, 0.3, leads_on.shape))
    return FiniteMDP(np.eye(N_STATES)[following], rewards, np.full(N_STATES, 1 / N_STATES))


class ExactSampler(Sampler):
    """Algorithm 3 in the limit of many samples: states in proportion to d^π, each with its exact advantages."""

    def __init__(self, mdp):
        self.mdp = mdp

    def collect(self, collector, policy, context):
        collector.step(policy.sample(collector.features, collector.masks, context.rng))
        self.policy = policy.probabilities(np.arange(float(N_STATES))[:, None], np.ones((N_STATES, N_ACTIONS), bool))

    def estimate(self, context):
        values = self.mdp.values(self.policy, context.gamma)
        advantages = self.mdp.q_values(self.policy, context.gamma) - values[:, None]
        visits = self.mdp.visitation(self.policy, context.gamma)
        states = np.repeat(np.arange(N_STATES), np.ceil(100 * visits).astype(int))
        legal = np.ones((len(states), N_ACTIONS), bool)
        unused = self.policy[states]
        return Batch(states[:, None] * 1.0, legal, unused, unused, values[states], all_gains=advantages[states])


def gap(model, mdp):
    """(V* - V^π) / V*, exactly, for the policy as it is and not its greedy form."""
    return 1 - mdp.start @ mdp.values(model.action_probabilities(np.arange(N_STATES)), model.gamma) / mdp.optimal_value(
        model.gamma
    )


class Gaps(BaseCallback):
    def __init__(self, mdp, n_iterations):
        super().__init__()
        self.mdp = mdp
        self.n_iterations = n_iterations
        self.gaps = []

    def _on_rollout_start(self):
        self.gaps.append(gap(self.model, self.mdp))

    def _on_step(self):
        return len(self.gaps) <= self.n_iterations


def gaps_by_iteration(mdp, seed, n_iterations, booster_changes, **changes):
    """From T = 0 on, with the shipped config of the theorem's settings."""
    _, entry = read_entry(FOLDER / "boost_theorem_7.yml", None)
    settings = {key: value for key, value in entry.items() if key not in ZOO_KEYS} | changes
    settings["booster_kwargs"] |= booster_changes
    watch = Gaps(mdp, n_iterations)
    env = make_vec_env(lambda: FiniteMDPEnv(mdp), entry["n_envs"])
    BoostedPolicyIteration(env=env, trial_interval=0, seed=seed, **settings).learn(10**9, watch)
    return watch.gaps


def with_exact_gains(n_rounds, seed):
    mdp = make_chain(seed)
    booster = {"n_rounds": n_rounds, "alpha": EDGE if n_rounds > 1 else 1}
    parts = {"weak_learner": Feeble, "sampler": ExactSampler, "sampler_kwargs": {"mdp": mdp}}
    return gaps_by_iteration(mdp, seed, N_ITERATIONS, booster, **parts)


def as_sampled(n_rounds, seed):
    return gaps_by_iteration(make_mdp(seed), seed, 2, {"n_rounds": n_rounds}, gamma=GAMMA)[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, default=Path(__file__).parents[1] / "docs" / "images" / "theorem7.png")
    arguments = parser.parse_args()
    # Shape (N, seed, T).
    gaps = np.array([[with_exact_gains(n_rounds, seed) for seed in range(1000, 1005)] for n_rounds in ROUNDS])
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    left.plot(ROUNDS, gaps[:, :, -1], ".", color="C0", alpha=0.4)
    left.plot(ROUNDS, np.median(gaps[:, :, -1], axis=1), color="C0", label=f"after T = {N_ITERATIONS}")
    left.plot(ROUNDS, np.median(gaps[0, :, -1]) / np.sqrt(ROUNDS), ":", color="0.4", label="1/√N")
    left.set(xscale="log", yscale="log", xlabel="N, weak policies per iteration", ylabel="(V* - V) / V*")
    left.set_xticks(ROUNDS, map(str, ROUNDS))
    for n_rounds, runs in zip(ROUNDS, gaps, strict=True):
        right.plot(np.median(runs, axis=0), marker=".", label=f"N = {n_rounds}")
        right.fill_between(range(N_ITERATIONS + 1), runs.min(axis=0), runs.max(axis=0), alpha=0.15)
        print(f"N = {n_rounds}: {np.median(runs, axis=0)[[1, 2, 4, -1]].round(3)}")
    right.set(xlabel="T, iterations")
    for axes in (left, right):
        axes.legend(frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(arguments.picture, dpi=110)
    for n_rounds in ROUNDS[1:]:
        print(f"As sampled, N = {n_rounds}: {np.median([as_sampled(n_rounds, seed) for seed in range(1000, 1005)]):.3f}")


if __name__ == "__main__":
    main()
