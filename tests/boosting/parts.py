"""Stand-ins for testing one part of boosting by itself."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.logger import Logger

from sb3_boost.boosting.interfaces import Context
from sb3_boost.common.actions import ActionHeads
from sb3_boost.common.env.collector import Step
from sb3_boost.trees.building import interval_tree


def context_for(action_space, n_features=1, iteration=1, gamma=0.9, seed=0):
    space = spaces.Discrete(action_space) if isinstance(action_space, int) else action_space
    return Context(
        ActionHeads(space), np.zeros(n_features, int), gamma, iteration, np.random.default_rng(seed), Logger(None, [])
    )


def steps_of(states, rewards, next_states, terminated=None, done=None):
    """Steps with one feature and two actions, from arrays of the shape (n_times, n_envs)."""
    legal, choices, never = (
        np.ones((*rewards.shape, 2), bool),
        np.zeros((*rewards.shape, 1), int),
        np.zeros(rewards.shape, bool),
    )
    terminated, done = (never if flags is None else flags for flags in (terminated, done))
    return Step(states[..., None], legal, choices, rewards, next_states[..., None], legal, terminated, done, ~never)


def table_tree(table):
    """A tree that looks up the row of `table` that the first feature names."""
    tree, state = interval_tree(0, np.arange(len(table) - 1) + 0.5, table.shape[1])
    return tree.with_values(table[state])
