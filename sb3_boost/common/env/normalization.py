"""``VecNormalize``'s observation statistics, frozen: a threshold or a weight means one thing only while they stand still."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EventCallback
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, sync_envs_normalization, unwrap_vec_normalize

#: ``clip``, ``epsilon``, and ``mean`` and ``var`` as nested lists by Dict key ("" for a whole Box).
Normalization = dict[str, Any]

#: Steps that the statistics are gathered on before they are frozen.
WARM_UP_STEPS = 1024
# A Box bound this large stands for "unbounded".
_NO_BOUND = 1e9
# Clipping here only keeps a value finite as float32.
_NO_CLIP = float(np.finfo(np.float32).max)


def observation_normalizer(env: VecEnv | None) -> VecNormalize | None:
    """The env's ``VecNormalize``, if it has one that normalises observations."""
    normalizer = unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None
    return normalizer if normalizer is not None and normalizer.norm_obs else None


def statistics_of(env: VecNormalize) -> Normalization:
    """A copy of the present statistics."""
    return {
        "clip": float(env.clip_obs),
        "epsilon": float(env.epsilon),
        "mean": {key: running.mean.tolist() for key, running in _by_key(env.obs_rms).items()},
        "var": {key: running.var.tolist() for key, running in _by_key(env.obs_rms).items()},
    }


@contextmanager
def gathering(env: VecNormalize) -> Iterator[Callable[[], None]]:
    """
    Hold the statistics still, and give a function that records the env's latest observations.

    On leaving without an error, the statistics take in those records and are frozen.
    """
    gathered = copy.deepcopy(env.obs_rms)

    def record() -> None:
        for key, running in _by_key(gathered).items():
            running.update(_by_key(env.old_obs)[key])

    env.training = False
    try:
        yield record
    except BaseException:
        env.training = True
        raise
    # The first steps cover little of the space, and frozen statistics cannot follow a feature that drifts: clip nothing.
    # sync_envs_normalization does not copy clip_obs, so the variances are also widened to fit the space's bounds.
    raw = env.venv.observation_space
    for key, running in _by_key(gathered).items():
        box: Any = raw[key] if isinstance(raw, spaces.Dict) else raw
        bounds = np.array([box.low, box.high], np.float64)
        reach = np.where(np.abs(bounds) < _NO_BOUND, np.abs(bounds - running.mean), 0).max(axis=0)
        running.var = np.maximum(running.var, (reach / env.clip_obs) ** 2)
    env.obs_rms = gathered
    env.clip_obs = _NO_CLIP


@contextmanager
def frozen(env: VecEnv | None) -> Iterator[None]:
    """Hold the statistics of the env's ``VecNormalize`` still, if it has one."""
    normalizer = unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None
    if normalizer is None or not normalizer.training:
        yield
        return
    normalizer.training = False
    try:
        yield
    finally:
        normalizer.training = True


def impose(normalization: Normalization, env: VecNormalize) -> None:
    """Give ``env`` the statistics that a model was fitted on, and stop them."""
    shapes = {key: np.shape(mean) for key, mean in normalization["mean"].items()}
    if {key: running.mean.shape for key, running in _by_key(env.obs_rms).items()} != shapes:
        raise ValueError(
            f"This model was trained under a VecNormalize with statistics of the shapes {shapes}, and this env's differ. "
            "Give it the same norm_obs_keys, and the same place among the wrappers."
        )
    env.training = False
    env.clip_obs = normalization["clip"]
    env.epsilon = normalization["epsilon"]
    for key, running in _by_key(env.obs_rms).items():
        running.mean = np.array(normalization["mean"][key])
        running.var = np.array(normalization["var"][key])


def has_statistics(env: VecNormalize) -> bool:
    """Whether it has seen any observation."""
    return any(running.count >= 1 for running in _by_key(env.obs_rms).values())


def identity_for(env: VecNormalize) -> Normalization:
    """Statistics under which ``env`` changes nothing, for a model that was fitted on raw observations."""
    if has_statistics(env):
        raise ValueError(
            "This model was trained on raw observations, and this VecNormalize has statistics of its own. "
            "Pass an env without VecNormalize, or give it norm_obs=False."
        )
    return statistics_of(env) | {"clip": _NO_CLIP, "epsilon": 0.0}


def sync_normalization(env: VecEnv, eval_env: VecEnv) -> None:
    """SB3's ``sync_envs_normalization``, and ``clip_obs`` too."""
    sync_envs_normalization(env, eval_env)
    source = observation_normalizer(env)
    target = observation_normalizer(eval_env)
    if source is not None and target is not None:
        target.clip_obs = source.clip_obs


def share_with_callbacks(normalization: Normalization, callback: BaseCallback | None) -> None:
    """Impose the statistics on the env of every ``EvalCallback``, which would copy them without ``clip_obs``."""
    if normalizer := observation_normalizer(getattr(callback, "eval_env", None)):
        impose(normalization, normalizer)
    if isinstance(callback, CallbackList):
        for child in callback.callbacks:
            share_with_callbacks(normalization, child)
    elif isinstance(callback, EventCallback):
        share_with_callbacks(normalization, callback.callback)


def _by_key(parts: Any) -> dict[str, Any]:
    return parts if isinstance(parts, dict) else {"": parts}


class Scaler:
    """
    ``VecNormalize``'s arithmetic on a feature matrix: a normalised column is ``float32(clip((raw - mean) / std))``.

    :param fields: The key, the space and the columns of each array of the observation.
    :param normalization: The frozen statistics, if there are any.
    :raises ValueError: If they do not describe these arrays.
    """

    def __init__(self, fields: Sequence[tuple[Any, spaces.Space, slice]], normalization: Normalization | None):
        n_features = fields[-1][2].stop
        self.normalized = np.zeros(n_features, bool)
        self.mean = np.zeros(n_features)
        self.std = np.ones(n_features)
        self.clip = math.inf if normalization is None else normalization["clip"]
        if normalization is None:
            return
        layout = {("" if key is None else key, space.shape): columns for key, space, columns in fields}
        for key, mean in normalization["mean"].items():
            columns = layout.get((key, np.shape(mean)))
            if columns is None:
                raise ValueError(
                    f"VecNormalize's statistics have the shape {np.shape(mean)}, and the policy sees {list(layout)}, so a "
                    "wrapper such as VecFrameStack stands between them. Keep the env wrapped in VecNormalize as it was in "
                    "training. To export or read a policy, train it with VecNormalize as the outermost wrapper."
                )
            self.normalized[columns] = True
            self.mean[columns] = np.ravel(mean)
            self.std[columns] = np.sqrt(np.ravel(normalization["var"][key]) + normalization["epsilon"])

    def normalize(self, raw: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """What the policy sees for ``raw``, whose last axis holds values of ``columns``."""
        with np.errstate(over="ignore"):
            seen = np.clip((raw - self.mean[columns]) / self.std[columns], -self.clip, self.clip).astype(np.float32)
        return np.where(self.normalized[columns], seen, raw)

    def restore(self, features: np.ndarray) -> np.ndarray:
        """The raw values behind ``features``, but for clipping and rounding."""
        return features * self.std + self.mean
