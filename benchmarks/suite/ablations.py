"""How to switch off each mechanism of the default learner."""

import math
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.suite.tasks import MUJOCO_TASKS
from sb3_boost.boosting.default import (
    action_value_critic,
    exploration,
    newton,
    noise,
    q_network,
    regression,
    sampler,
    value_critic,
    value_function,
)
from sb3_boost.linear.tanh_features import TanhFeatures


class Study(NamedTuple):
    """Mechanisms, and the problems that each is switched off on. None of those is set aside."""

    #: By the mechanism's name, the patches that remove it.
    mechanisms: dict[str, list]
    #: Tasks, each with its steps.
    steps: dict[str, int]
    #: Probes, each with a poor result and a good one.
    probes: dict[str, tuple[float, float]]
    #: The tasks whose Box of actions is cut into a grid.
    on_a_grid: tuple[str, ...] = ()


_draw_features = TanhFeatures.draw


def _features_without_guide(states, values, n_units, rng, relevance=None):
    return _draw_features(states, np.zeros(len(states)), n_units, rng)


def _no_tables(module):
    return patch.object(module, "table_columns", lambda n_categories: [])


def _uniform_sample(rows, size, rng):
    return np.sort(rng.choice(rows, min(size, len(rows)), replace=False))


def _with_even_mean_length(gains, caution):
    return gains / (np.sqrt((gains**2).mean(axis=1)).mean() or 1)


_DISCRETE = {
    "Reward centring": [patch.object(sampler, "_offset", lambda rewards: 0.0)],
    "Importance ratios": [patch.object(exploration, "_importance_ratios", lambda target, *_: np.ones(len(target)))],
    "Level shift": [patch.object(value_function, "_level_shift", lambda errors, level_effect: 0.0)],
    "Guided features": [patch.object(TanhFeatures, "draw", _features_without_guide)],
    "Category tables": [_no_tables(value_function), _no_tables(newton)],
    "Exploring rare categories": [_no_tables(exploration)],
    "Novelty bonus": [patch.object(value_function.ValueFunction, "uncertainty", lambda self, rows: np.ones(len(rows)))],
    "Revisit bonus": [
        patch.object(exploration.BonusExploration, "_revisit_factors", lambda _, steps, __: np.ones(steps.done.size))
    ],
    "Entropy term": [patch.object(exploration, "ENTROPY_WEIGHT", 0)],
    "Recent steps first": [patch.object(value_critic, "recent_sample", _uniform_sample)],
    "Honest trees": [patch.object(regression, "_halves", lambda n_rows, rng: [np.arange(n_rows)] * 2)],
    "Penalty by kurtosis": [patch.object(regression, "_penalty", lambda advantages: 3.0 * regression.PENALTY_PER_KURTOSIS)],
    "Spread memory": [patch.object(newton, "SPREAD_MEMORY", 0)],
    "Bounded lead": [patch.object(newton, "MAX_LEAD", math.inf)],
}
_REAL_VALUED = {
    "First size of the noise": [patch.object(noise, "_first_noise", lambda *arguments: noise.USUAL_NOISE)],
    "Adaptive noise": [patch.object(noise, "NOISE_PER_DISTANCE", 1e9)],
    "Warm-up of γ": [patch.object(sampler, "WARM_UP_STEPS", 1e-9)],
    "Target noise": [patch.object(action_value_critic, "TARGET_NOISE", 0)],
    "Even gradients": [patch.object(action_value_critic, "with_even_lengths", _with_even_mean_length)],
    "Caution": [patch.object(q_network, "MAX_CAUTION", 1)],
}
ABLATIONS = _DISCRETE | _REAL_VALUED

DISCRETE = Study(
    _DISCRETE,
    {
        "CartPole": 6000,
        "Pendulum": 15_000,
        "MountainCar": 12_000,
        "MountainCarContinuous": 15_000,
        "FrozenLake": 30_000,
        "Taxi": 60_000,
        "KeyCorridorS3R1": 20_000,
        "Battery": 5000,
    },
    {
        "offset_in_episodes_of_fixed_length": (0.5, 1),
        "rare_loss": (0.5, 1),
        "reversal_in_a_new_env": (0, 1),
        "cartpole_with_20_noise_columns": (20, 500),
    },
    on_a_grid=("Pendulum", "MountainCarContinuous"),
)
REAL_VALUED = Study(
    _REAL_VALUED,
    {"Pendulum": 5000, "MountainCarContinuous": 15_000} | {name: task.steps for name, task in MUJOCO_TASKS.items()},
    {
        "rare_prize,_real_valued": (0.5, 1),
        "cartpole_with_a_tiny_column,_real_valued": (20, 500),
        "regulator_with_wide_bounds": (0, 1),
    },
)
