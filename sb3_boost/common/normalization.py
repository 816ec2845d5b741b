"""``VecNormalize``'s observation statistics, frozen: a threshold or a weight means one thing only while they stand still."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

#: ``clip``, ``epsilon``, and ``mean`` and ``var`` as nested lists by Dict key ("" for a whole Box).
Normalization = dict[str, Any]

#: Steps that the statistics are given to settle before they are frozen.
WARM_UP_STEPS = 1024
# A Box bound this large stands for "unbounded".
_NO_BOUND = 1e9


def _statistics(env: VecNormalize) -> dict[str, RunningMeanStd]:
    return env.obs_rms if isinstance(env.obs_rms, dict) else {"": env.obs_rms}


def freeze(env: VecNormalize) -> Normalization:
    """Stop the statistics of ``env`` and return them."""
    if env.training:
        # The first steps cover little of the space: widen the variances until no value within its bounds is clipped.
        raw = env.venv.observation_space
        for key, running in _statistics(env).items():
            box: Any = raw[key] if isinstance(raw, spaces.Dict) else raw
            bounds = np.array([box.low, box.high], np.float64)
            reach = np.where(np.abs(bounds) < _NO_BOUND, np.abs(bounds - running.mean), 0).max(axis=0)
            running.var = np.maximum(running.var, (reach / env.clip_obs) ** 2)
    env.training = False
    return {
        "clip": float(env.clip_obs),
        "epsilon": float(env.epsilon),
        "mean": {key: running.mean.tolist() for key, running in _statistics(env).items()},
        "var": {key: running.var.tolist() for key, running in _statistics(env).items()},
    }


def impose(normalization: Normalization, env: VecNormalize | None) -> None:
    """Give ``env`` the statistics that a model was fitted on, and stop them."""
    if env is None or not env.norm_obs or _statistics(env).keys() != normalization["mean"].keys():
        raise ValueError("This model was trained on normalised observations. Wrap the env in VecNormalize as it was then.")
    env.training, env.clip_obs, env.epsilon = False, normalization["clip"], normalization["epsilon"]
    for key, running in _statistics(env).items():
        running.mean, running.var = np.array(normalization["mean"][key]), np.array(normalization["var"][key])
