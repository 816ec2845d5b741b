"""A model under VecNormalize acts rightly on whatever env it is given afterwards."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_boost import BoostedPolicyIteration
from tests.helpers import ALGORITHMS, vec
from tests.toy_envs import Sign

both = pytest.mark.parametrize("algorithm", ALGORITHMS)


def shifted():
    return gym.wrappers.TransformObservation(Sign(), lambda observation: 50 + 9 * observation, spaces.Box(41, 59, (2,)))


def file_of(model):
    file = io.BytesIO()
    model.save(file)
    return file


def mean_return(model, env):
    env.seed(1)
    return evaluate_policy(model, env, 20)[0]


@both
def test_a_loaded_model_takes_what_its_new_env_returns(algorithm, tmp_path):
    env = VecNormalize(vec(shifted))
    model = algorithm(env, gamma=0.5, seed=0).learn(2000)
    expected = mean_return(model, env)
    assert expected > 9
    for new in (VecNormalize(vec(shifted)), VecNormalize(vec(shifted), training=False), vec(shifted)):
        loaded = algorithm.load(file_of(model), env=new)
        assert mean_return(loaded, new) == expected
        assert mean_return(algorithm.load(file_of(loaded)), new) == expected
        loaded.policy.save(tmp_path / "policy.pth")
        assert mean_return(type(loaded.policy).load(tmp_path / "policy.pth"), new) == expected
        fresh = algorithm(new)
        fresh.set_parameters(file_of(model))
        assert mean_return(fresh, new) == expected
        assert mean_return(loaded.learn(600), new) > 9
    assert mean_return(algorithm.load(file_of(model)), env) == expected


@both
def test_a_model_of_raw_observations_keeps_them_under_a_fresh_vecnormalize(algorithm):
    model = algorithm(vec(shifted), gamma=0.5, seed=0).learn(1000)
    expected = mean_return(model, vec(shifted))
    model.set_env(VecNormalize(vec(shifted)))
    assert mean_return(model, model.get_env()) == expected

    used = VecNormalize(vec(shifted))
    used.reset()
    env = model.get_env()
    with pytest.raises(ValueError, match="has statistics of its own"):
        model.set_env(used)
    assert model.get_env() is env and used.training


@both
def test_statistics_inside_a_frame_stack_cannot_be_applied_outside_it(algorithm):
    model = algorithm(VecFrameStack(VecNormalize(vec(shifted)), 2), seed=0).learn(200)
    with pytest.raises(ValueError, match="Keep the env wrapped in VecNormalize"):
        model.set_env(VecFrameStack(vec(shifted), 2))


class Drift(gym.Env):
    """A price rises for 500 steps. The right action changes long after the statistics are frozen."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([100]), {}

    def step(self, action):
        reward = 0.2 * (action == (self.time >= 300))
        self.time += 1
        return np.float32([100 + self.time]), float(reward), self.time == 500, False, {}


@both
def test_a_drifting_feature_is_clipped_neither_in_training_nor_in_a_callbacks_env(algorithm):
    callback = EvalCallback(VecNormalize(vec(Drift, 1)), n_eval_episodes=1, eval_freq=999, verbose=0)
    algorithm(VecNormalize(vec(Drift, 16)), gamma=0.5, trial_interval=0, seed=0).learn(16_000, [callback])
    assert callback.last_mean_reward > 90


def test_an_initial_policy_sees_normalised_integers_unrounded():
    def make_env():
        return gym.wrappers.TransformObservation(
            Sign(), lambda obs: np.int32(100 * obs), spaces.Box(-100, 100, (2,), np.int32)
        )

    env = VecNormalize(vec(make_env), training=False)
    env.obs_rms.var[:] = 200**2
    model = BoostedPolicyIteration(env, initial_policy=lambda observation: int(observation[0] > 0.1))
    raw = np.column_stack([np.arange(-99, 100, 2), np.zeros(100)])
    np.testing.assert_array_equal(model.predict(env.normalize_obs(raw), deterministic=True)[0], raw[:, 0] > 20)


@both
def test_a_normalised_image_model_takes_the_raw_image(algorithm):
    def make_env():
        def draw(observation):
            return np.full((4, 4, 3), 128 + 100 * observation[0], np.uint8)

        return gym.wrappers.TransformObservation(Sign(), draw, spaces.Box(0, 255, (4, 4, 3), np.uint8))

    env = VecNormalize(vec(make_env))
    model = algorithm(env, gamma=0.5, seed=0).learn(1000)
    assert mean_return(algorithm.load(file_of(model), env=vec(make_env)), vec(make_env)) == mean_return(model, env) > 8
