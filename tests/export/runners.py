"""Runs exported policies, and makes policies and observations that are hard to export."""

import ctypes
import subprocess
import uuid
from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_boost import DMQ, BoostedPolicyIteration
from sb3_boost.boosting.gaussian import Gaussian
from sb3_boost.boosting.mixture import Component, Mixture
from sb3_boost.common.env import normalization
from sb3_boost.common.env.observations import ObservationEncoder
from sb3_boost.dmq.linear_q import LinearQ
from sb3_boost.linear.feature_maps import Basis, Table
from sb3_boost.trees import Forest, TreeShape, bin_features, grow_tree

# The last two let the compiler fuse multiplications with additions, which the file must withstand.
FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-O2", "-march=native", "-ffp-contract=fast"]
BATCH = """
void run(long n, const %s *rows, const unsigned char *masks, const long *steps, policy_action *actions, int *codes) {
  (void)masks, (void)steps;
  for (long i = 0; i < n; i++)
    codes[i] = policy_predict(rows + i * POLICY_N_FEATURES, %s actions + i * POLICY_N_ACTIONS);
}
"""


def run_c(model, folder, rows, masks=None, steps=None, precision="float64"):
    """The actions for a matrix of raw observations, and the code that each call returned."""
    model.export(folder / "policy.c", precision=precision)
    extra = "masks + i * POLICY_N_LEVELS," * (masks is not None) + "(unsigned long)steps[i]," * (steps is not None)
    # Joined rather than included: compilers warn of more in the main file.
    (folder / "batch.c").write_text(
        (folder / "policy.c").read_text() + BATCH % ({"float64": "double", "float32": "float"}[precision], extra)
    )
    library = folder / f"{uuid.uuid4().hex}.so"
    no_doubles = ["-Wdouble-promotion", "-Wfloat-conversion"] * (precision == "float32")
    subprocess.run(["cc", *FLAGS, *no_doubles, "-shared", "-fPIC", "-o", library, folder / "batch.c"], check=True)
    actions, codes = np.zeros((len(rows), *model.action_space.shape), model.action_space.dtype), np.zeros(len(rows), np.intc)
    arrays = [np.ascontiguousarray(rows, precision), masks, steps, actions, codes]
    pointers = [None if array is None else ctypes.c_void_p(array.ctypes.data) for array in arrays]
    ctypes.CDLL(str(library)).run(ctypes.c_long(len(rows)), *pointers)
    return actions, codes


def run_onnx(model, folder, rows, masks=None, steps=None):
    """The actions for a matrix of raw observations, and which rows were invalid."""
    model.export(folder / "policy.onnx")
    onnx.checker.check_model(folder / "policy.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "policy.onnx", options)
    parts = observations(model, rows)
    parts = dict(enumerate(parts)) if isinstance(parts, tuple) else parts
    feed = {f"observation.{key}": part for key, part in parts.items()} if isinstance(parts, dict) else {"observation": parts}
    feed |= {name: value for name, value in [("action_masks", masks), ("step", steps)] if value is not None}
    batches = [{name: value[first : first + 4096] for name, value in feed.items()} for first in range(0, len(rows), 4096)]
    actions, valid = map(np.concatenate, zip(*(session.run(None, batch) for batch in batches), strict=True))
    return actions, ~valid


class Blank(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


def blank_model(algorithm, observation_space, action_space, rng, masked=False, normalized=False, **settings):
    env = DummyVecEnv([lambda: Blank(observation_space, action_space)])
    if normalized:
        keys = ["position"] if isinstance(observation_space, spaces.Dict) else None
        env = VecNormalize(env, training=False, clip_obs=1.5, norm_obs_keys=keys)
        statistics = env.obs_rms["position"] if keys else env.obs_rms
        statistics.mean, statistics.var = rng.normal(size=statistics.mean.shape), rng.uniform(0.3, 3, statistics.var.shape)
    model = algorithm(env, **settings)
    model.policy.needs_masks = masked
    model.normalization = normalization.statistics_of(env) if normalized else None
    return model


def random_trees(observation_space, action_space, n_components=1, n_trees=6, max_leaves=7, **settings):
    """Leaves of a few coarse values, so that scores often tie."""
    rng = np.random.default_rng(0)
    model = blank_model(BoostedPolicyIteration, observation_space, action_space, rng, **settings)
    encoder, heads = model.policy.encoder, model.policy.heads
    features = encoder.encode(as_seen(model, random_rows(model, 300, rng)))[0]

    def tree():
        statistics = np.hstack([rng.normal(size=(300, heads.n_levels)), np.ones((300, heads.n_levels + 1))], dtype=np.float32)
        grown, _ = grow_tree(bin_features(features, encoder.n_categories, 16, rng), statistics, TreeShape(12, max_leaves))
        if isinstance(model.policy.decider, Gaussian):
            return grown.with_values(rng.normal(0, 0.4, grown.values.shape))
        return grown.with_values(rng.integers(3, size=grown.values.shape) / 4)

    components = [Component(Forest.concatenate([tree() for _ in range(n_trees)])) for _ in range(n_components)]
    if isinstance(model.policy.decider, Gaussian):
        model.policy.decider = replace(model.policy.decider, forest=components[0].forest)
        return model
    if n_components > 1:
        components[0] = Component(Forest.empty(heads.n_levels))
    model.policy.decider = Mixture.of(heads, components, np.ones(n_components))
    return model


def random_linear(observation_space, action_space, **settings):
    """Most actions have weights that are equal or a rounding apart, so that any other order of arithmetic shows."""
    rng = np.random.default_rng(0)
    model = blank_model(DMQ, observation_space, action_space, rng, **settings)
    policy, n_steps = model.policy, model.horizon or 1
    sizes, n_columns = policy.encoder.n_categories, policy.encoder.n_features
    indicators = np.array([(column, 1) for column in np.flatnonzero(sizes)], np.int64).reshape(-1, 2)
    states = policy.encoder.encode(as_seen(model, random_rows(model, 300, rng)))[0]
    center, scale, bumps = states.mean(axis=0), rng.uniform(1, 9, n_columns), rng.normal(size=(5, n_columns))
    feature_map = Table(sizes) if sizes.all() else Basis(center, scale, 1.0, indicators, bumps, rng.uniform(0.01, 1, 5))
    shape = (n_steps, feature_map.n_features, policy.actions.n)
    weights = rng.normal(size=(*shape[:2], 1)) * (1 + rng.integers(3, size=shape) * np.finfo(float).eps)
    # The last action differs by an amount whose mean is zero, so that it wins in some states.
    mean, change = feature_map(states).mean(axis=0), rng.normal(size=shape[:2])
    weights[:, :, -1] += change - np.outer(change @ mean, mean) / (mean @ mean)
    policy.decider = LinearQ(policy.actions, feature_map, weights, rng.normal(size=n_steps) / 100)
    return model


def observations(model, rows):
    encoder = model.policy.encoder
    return ObservationEncoder(encoder.space).decode(rows - encoder.starts)


def as_seen(model, rows):
    """What the policy is shown, by SB3's own arithmetic."""
    normalizer, raw = model.get_vec_normalize_env(), observations(model, rows)
    return raw if normalizer is None else normalizer.normalize_obs(raw)


def random_masks(model, n_rows, rng):
    heads = model.policy.heads
    return (rng.random((n_rows, heads.n_levels)) < 0.6) | (heads.one_hot(np.zeros((n_rows, heads.n_heads), int)) > 0)


def random_rows(model, n_rows, rng, edges=()):
    """Raw observations, flattened. Half of a Box's values are one of ``edges``, (column, value) pairs, or next to one."""
    encoder = model.policy.encoder
    rows = (encoder.starts + rng.integers(np.maximum(encoder.n_categories, 1), size=(n_rows, encoder.n_features))) * 1.0
    for _, space, columns in encoder.fields:
        if not isinstance(space, spaces.Box):
            continue
        for column, low, high in zip(range(columns.start, columns.stop), space.low.flat, space.high.flat, strict=True):
            is_float = space.dtype.kind == "f"
            values = rng.normal(0, 2, n_rows) if is_float else rng.integers(int(low), int(high) + 1, n_rows)
            near = np.array([value for at, value in edges if at == column and np.isfinite(value)]).astype(space.dtype)
            if len(near) and space.dtype != bool:
                beside = [np.nextafter(near, -np.inf), np.nextafter(near, np.inf)] if is_float else [near + 1]
                values = np.where(rng.random(n_rows) < 0.5, rng.choice(np.concatenate([near, *beside]), n_rows), values)
            rows[:, column] = values.astype(space.dtype)
    if encoder.mask_columns is not None:
        rows[:, encoder.mask_columns] = random_masks(model, n_rows, rng)
    return rows
