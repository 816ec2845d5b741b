"""DMQ on logged steps, beside the logged rule without its noise and fitted Q-iteration with scikit-learn's trees."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from sklearn.ensemble import ExtraTreesRegressor

from benchmarks.exact import BATTERY, INVENTORY, LOST_SALES, Problem, greedy, median_and_range
from sb3_boost import DMQ
from sb3_boost.compare.tables import markdown_table

NAMES = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")
FQI_ITERATIONS = 30


class Case(NamedTuple):
    problem: Problem
    n_steps: int


CASES = {"battery": Case(BATTERY, 5000), "inventory": Case(INVENTORY, 20_000), "lost sales": Case(LOST_SALES, 20_000)}


def stack(rows):
    return {key: np.array([row[key] for row in rows]) for key in rows[0]} if isinstance(rows[0], dict) else np.array(rows)


def record(env, rule, n_steps, epsilon, seed, max_episode_steps=None):
    """A log of ``rule``, with this share of random legal actions."""
    # Not the env's own seed, whose random numbers would tie the logged actions to what happens next.
    rng = np.random.default_rng([seed, 1])
    env.action_space.seed(int(rng.integers(2**31)))
    observation, _ = env.reset(seed=seed)
    rows = []
    length = 0
    for _ in range(n_steps):
        mask = observation["action_mask"] if isinstance(observation, dict) else None
        action = env.action_space.sample(mask) if rng.random() < epsilon else int(rule(observation))
        following, reward, terminated, truncated, _ = env.step(action)
        length += 1
        truncated = truncated or length == max_episode_steps
        rows.append((observation, action, reward, following, terminated, truncated))
        observation = following
        if terminated or truncated:
            observation, _ = env.reset()
            length = 0
    return dict(zip(NAMES, map(stack, zip(*rows, strict=True)), strict=True))


def fitted_q_iteration(log, action_space: spaces.Discrete, seed, gamma=0.99) -> Callable:
    """Ernst, Geurts and Wehenkel, "Tree-Based Batch Mode Reinforcement Learning": extra trees on the state and the action."""

    def columns(observations):
        return (
            np.column_stack([observations["stock"], observations["weekday"]])
            if isinstance(observations, dict)
            else observations
        )

    def q_values(observations):
        states, inverse = np.unique(columns(observations), axis=0, return_inverse=True)
        values = [trees.predict(np.column_stack([states, np.full(len(states), action)])) for action in range(action_space.n)]
        legal = observations["action_mask"] > 0 if isinstance(observations, dict) else True
        return np.where(legal, np.transpose(values)[inverse], -np.inf)

    trees = ExtraTreesRegressor(10, min_samples_leaf=5, random_state=seed)
    inputs = np.column_stack([columns(log["observations"]), log["actions"]])
    targets = log["rewards"]
    for _ in range(FQI_ITERATIONS):
        trees.fit(inputs, targets)
        targets = log["rewards"] + gamma * ~log["terminations"] * q_values(log["next_observations"]).max(axis=1)
    return lambda observations: q_values(observations).argmax(axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    rows = []
    for name, (problem, n_steps) in CASES.items():
        for epsilon in (0.2, 0):
            ours = []
            theirs = []
            for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
                env = problem.make_env()
                log = record(env, problem.rule, n_steps, epsilon, seed)
                ours.append(problem.value(greedy(DMQ(env, seed=seed).learn_offline(log))))
                theirs.append(problem.value(fitted_q_iteration(log, env.action_space, seed)))
            rows.append(
                {
                    "problem": f"{name}, {problem.unit}",
                    "log": f"{n_steps:,} steps, {epsilon:.0%} random",
                    "the rule": f"{problem.value(problem.rule):.3g}",
                    "`learn_offline`": median_and_range(ours),
                    "fitted Q-iteration": median_and_range(theirs),
                }
            )
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
