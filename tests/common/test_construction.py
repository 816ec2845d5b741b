import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy

from tests.helpers import ALGORITHMS, vec
from tests.toy_envs import Sign

pytestmark = pytest.mark.parametrize("algorithm", ALGORITHMS)


def test_every_call_shape(algorithm):
    policy_class = algorithm.policy_aliases["MlpPolicy"]
    models = [
        algorithm("CartPole-v1"),
        algorithm(gym.make("CartPole-v1")),
        algorithm(env="CartPole-v1"),
        algorithm("MlpPolicy", "CartPole-v1"),
        algorithm("MultiInputPolicy", make_vec_env("CartPole-v1", 2)),
        algorithm(policy_class.__name__, "CartPole-v1"),
        algorithm(policy_class, "CartPole-v1"),
        algorithm(policy="MlpPolicy", env="CartPole-v1", tensorboard_log=None, seed=2**32 - 2, verbose=0, device="auto"),
    ]
    for model in models:
        assert isinstance(model, BaseAlgorithm) and isinstance(model.policy, BasePolicy)
        assert model.predict(np.zeros(4))[0] in model.action_space


def test_an_id_makes_several_envs_that_do_not_render(algorithm):
    assert algorithm("CartPole-v1").get_env().get_attr("render_mode") == [None] * 8
    assert algorithm("CartPole-v1", n_envs=3).n_envs == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 0.9}, "no setting 'gama'. Did you mean 'gamma'"),
        ({"gamma": 1.5}, r"gamma must be a number in \[0, 1\]"),
        ({"gamma": "0.9"}, "gamma must be a number"),
        ({"gamma": float("nan")}, "gamma must be a number"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"n_envs": 0}, "n_envs must be a whole number"),
        ({"n_steps": 1.5}, "n_steps must be a whole number"),
        ({"truncation_is_terminal": "false"}, "must be True or False"),
        ({"clip_range": 0.2}, "'clip_range' configures a neural network"),
        ({"policy_kwargs": {"net_arch": [64]}}, "'net_arch' configures a neural network.*nearest equivalent"),
        ({"feature_names": ["x"]}, "list of 4 names"),
        ({"action_levels": 3}, "grid of a Box"),
    ],
)
def test_bad_settings_are_refused_by_name(algorithm, settings, message):
    with pytest.raises(ValueError, match=message):
        algorithm("CartPole-v1", **settings)


def test_bad_policies_and_envs_are_refused(algorithm):
    for arguments, message in [
        (("CnnPolicy", "CartPole-v1"), "not a policy"),
        ((ActorCriticPolicy, "CartPole-v1"), "not a policy"),
        (("MlpPolicy",), "needs an env"),
        (("MlpPolicy", Sign), "env must be an id"),
    ]:
        with pytest.raises(ValueError, match=message):
            algorithm(*arguments)
    with pytest.raises(ValueError, match="needs an env id"):
        algorithm(vec(Sign, 2), n_envs=4)


def test_predict_has_sb3s_shapes(algorithm):
    model = algorithm("CartPole-v1")
    single, state = model.predict(np.zeros(4, np.float32))
    assert isinstance(single, np.ndarray) and single.shape == () and state is None
    assert model.predict(np.zeros((1, 4)))[0].shape == (1,)
    assert model.predict([[0, 0, 0, 0]] * 5, deterministic=True)[0].shape == (5,)
    assert model.policy._predict(model.policy.obs_to_tensor(np.zeros((3, 4)))[0]).shape == (3,)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.zeros(3), r"shape \(3,\). Pass the shape \(4,\)"),
        (np.zeros((2, 2, 4)), "Pass the shape"),
        ((np.zeros(4), {}), r"returns \(obs, info\)"),
        ([0, 0, np.nan, 0], r"nan for the feature 'obs\[2\]'"),
    ],
)
def test_predict_refuses_bad_observations(algorithm, observation, message):
    with pytest.raises(ValueError, match=message):
        algorithm("CartPole-v1").predict(observation)
