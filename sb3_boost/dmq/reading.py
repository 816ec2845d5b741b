"""DMQ's policy as arrays to export, and as weights to read."""

import numpy as np

from sb3_boost.common.env.normalization import Normalization
from sb3_boost.common.settings import check_integer
from sb3_boost.dmq.linear_q import LinearQ
from sb3_boost.dmq.policies import LinearQPolicy
from sb3_boost.export import LinearRule
from sb3_boost.export.units import Units
from sb3_boost.linear.feature_maps import Basis, UserFeatures


def _linear_q(policy: LinearQPolicy) -> LinearQ:
    if not isinstance(policy.decider, LinearQ):
        raise ValueError("This model's function_class has no weights. Call distill() for trees that can be read and exported.")
    return policy.decider


def linear_rule(policy: LinearQPolicy) -> LinearRule:
    """The arrays that decide, or a ValueError if the user's code has a part in it."""
    q = _linear_q(policy)
    if isinstance(q.feature_map, UserFeatures):
        raise ValueError(
            "This model's features= are Python code, which cannot be exported. "
            "Train with the built-in features, or port yours and use weights_by_name()."
        )
    return LinearRule(q.feature_map, q.weights, q.intercepts, q.actions.choices, policy.horizon is not None)


def weights_by_name(policy: LinearQPolicy, normalization: Normalization | None, step: int | None) -> dict[str, np.ndarray]:
    """Weights such that Q is the sum of each feature times its own. "constant" is the feature that is always 1."""
    if policy.horizon is not None and step is None:
        raise ValueError("This policy has a horizon, so its weights depend on the step. Pass step=0 for an episode's start.")
    q = _linear_q(policy)
    encoder = policy.encoder
    level = min(check_integer("step", step or 0, 0), len(q.weights) - 1)
    names = policy.weight_names()
    weights = q.weights[level].copy()
    constant = np.full(q.actions.n, q.intercepts[level])
    if isinstance(basis := q.feature_map, Basis):
        # Training sees standardised columns. A reader wants the change in Q per unit of the env's own.
        units = Units(encoder.fields, normalization)
        columns = slice(encoder.n_features)
        weights[columns] /= (basis.scale * units.std)[:, None]
        constant -= (units.restore(basis.center) + encoder.starts) @ weights[columns]
        weights[encoder.n_features] *= basis.constant
    if len(set(names)) < len(names):
        raise ValueError("Two features have the same name. Give feature_names that differ, and call none 'constant'.")
    named = dict(zip(names, weights, strict=True))
    named["constant"] = named.get("constant", 0) + constant
    return named
