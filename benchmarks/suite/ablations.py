"""How to switch off each mechanism of the default learner."""

import math
from unittest.mock import patch

import numpy as np

from sb3_boost.boosting.default import exploration, newton, regression, sampler, value_critic, value_function
from sb3_boost.linear.tanh_features import TanhFeatures

#: The tasks that the ablations run, each for fewer steps than in the table of tasks. None of them is set aside.
ABLATION_STEPS = {
    "CartPole": 6000,
    "Pendulum": 15_000,
    "MountainCar": 12_000,
    "MountainCarContinuous": 15_000,
    "FrozenLake": 30_000,
    "Taxi": 60_000,
    "KeyCorridorS3R1": 20_000,
    "Battery": 5000,
}
#: The probes that they run, each with a poor result and a good one.
ABLATION_PROBES = {
    "offset_in_episodes_of_fixed_length": (0.5, 1),
    "rare_loss": (0.5, 1),
    "reversal_in_a_new_env": (0, 1),
    "cartpole_with_20_noise_columns": (20, 500),
}

_draw_features = TanhFeatures.draw


def _features_without_guide(states, values, n_units, rng, relevance=None):
    return _draw_features(states, np.zeros(len(states)), n_units, rng)


def _no_tables(module):
    return patch.object(module, "table_columns", lambda n_categories: [])


def _uniform_sample(rows, size, rng):
    return np.sort(rng.choice(rows, min(size, len(rows)), replace=False))


#: By the mechanism's name, the patches that remove it.
ABLATIONS = {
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
