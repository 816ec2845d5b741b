"""predict, the vector env and the exports all read an observation alike."""

import io
import subprocess

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnvWrapper, VecTransposeImage

from sb3_boost import BoostedPolicyIteration
from tests.export.runners import FLAGS, random_linear, random_trees, run_c
from tests.helpers import ALGORITHMS, SIGN_STATES, sign_accuracy, vec
from tests.toy_envs import Sign

both = pytest.mark.parametrize("algorithm", ALGORITHMS)


@pytest.mark.parametrize("make", [random_trees, random_linear])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_predict_and_c_cast_as_a_vector_env_does(make, dtype, tmp_path):
    model = make(spaces.Box(-9, 9, (2,), dtype), spaces.Discrete(3))
    rows = np.random.default_rng(0).uniform(-9, 9, (2000, 2))
    if make is random_trees:  # Just above each threshold, where float32 may round down onto it.
        nodes = model.policy.decider.forest.nodes[~model.policy.decider.forest.is_leaf]
        rows[np.arange(len(nodes)), nodes["feature"]] = np.nextafter(nodes["threshold"], np.inf)
    expected, _ = model.predict(rows.astype(dtype), deterministic=True)
    np.testing.assert_array_equal(model.predict(rows, deterministic=True)[0], expected)
    np.testing.assert_array_equal(model.predict(rows.tolist(), deterministic=True)[0], expected)
    np.testing.assert_array_equal(run_c(model, tmp_path, rows)[0], expected)


@both
def test_fractions_that_a_vec_wrapper_puts_in_an_integer_space_are_kept(algorithm):
    class Mislabelled(VecEnvWrapper):
        def __init__(self, env):
            super().__init__(env, spaces.Box(-1, 1, (2,), np.int8))

        def reset(self):
            return self.venv.reset()

        def step_wait(self):
            return self.venv.step_wait()

    file = io.BytesIO()
    algorithm(Mislabelled(vec(Sign)), gamma=0.5, seed=0).learn(1000).save(file)
    assert sign_accuracy(algorithm.load(file)) > 0.85


@both
def test_a_dataframe_is_read_by_name(algorithm):
    model = algorithm(vec(Sign), feature_names=["price", "volume"], gamma=0.5, seed=0).learn(600)
    expected, _ = model.predict(SIGN_STATES, deterministic=True)
    frame = pd.DataFrame(SIGN_STATES, columns=["price", "volume"])
    for table in (frame[["volume", "price"]], frame.assign(note="text"), pd.DataFrame(SIGN_STATES)):
        np.testing.assert_array_equal(model.predict(table, deterministic=True)[0], expected)
    assert [model.predict(row[::-1], deterministic=True)[0] for _, row in frame[:20].iterrows()] == expected[:20].tolist()
    with pytest.raises(ValueError, match=r"lacks \['volume'\]"):
        model.predict(frame.rename(columns={"volume": "Volume"}))
    with pytest.raises(ValueError, match="twice"):
        model.predict(frame[["price", "volume", "price"]])


def test_a_dataframe_stands_for_a_dict_observation():
    space = spaces.Dict(kind=spaces.Discrete(4), position=spaces.Box(-9, 9, (2,)))
    model = random_trees(space, spaces.Discrete(3))
    kinds = np.arange(500) % 4
    frame = pd.DataFrame({"position[1]": SIGN_STATES[:, 1], "kind": kinds, "position[0]": SIGN_STATES[:, 0]})
    expected = model.action_scores({"kind": kinds, "position": SIGN_STATES})
    np.testing.assert_array_equal(model.action_scores(frame), expected)


@both
def test_exports_take_the_envs_own_image_under_vectransposeimage(algorithm, tmp_path):
    import onnxruntime

    def draw(observation):
        image = np.zeros((5, 4, 3), np.uint8)
        image[1, 2, 0] = 128 + 100 * observation[0]
        return image

    def make_env():
        return gym.wrappers.TransformObservation(Sign(), draw, spaces.Box(0, 255, (5, 4, 3), np.uint8))

    algorithm(VecTransposeImage(vec(make_env)), gamma=0.5, seed=0).learn(1000).save(tmp_path / "model")
    model = algorithm.load(tmp_path / "model")
    images = np.array([draw(state) for state in SIGN_STATES])
    expected, _ = model.predict(images, deterministic=True)
    assert np.mean(expected == (SIGN_STATES[:, 0] > 0)) > 0.85
    np.testing.assert_array_equal(run_c(model, tmp_path, images.reshape(len(images), -1))[0], expected)
    model.export(tmp_path / "policy.onnx")
    actions, _ = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": images})
    np.testing.assert_array_equal(actions, expected)
    if algorithm is BoostedPolicyIteration:
        assert next(iter(model.feature_importances())) == "obs[1,2,0]"


@pytest.mark.parametrize("flag", ["-ffast-math", "-ffinite-math-only", "-Ofast"])
def test_the_c_file_refuses_arithmetic_that_would_drop_its_checks(flag, tmp_path):
    random_trees(spaces.Box(-9, 9, (2,)), spaces.Discrete(2)).export(tmp_path / "policy.c")
    result = subprocess.run(["cc", *FLAGS, flag, "-c", "policy.c"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode and "IEEE 754 arithmetic" in result.stderr
