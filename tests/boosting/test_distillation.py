import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sklearn.neighbors import KNeighborsRegressor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_boost import BoostedPolicyIteration
from sb3_boost.envs import FiniteMDP, FiniteMDPEnv
from tests.helpers import SIGN_STATES, same_parameters, score, sign_accuracy, vec
from tests.toy_envs import Sign

QUICK = {"n_iterations": 2, "n_eval_episodes": 8}


def trained(env=None, **settings):
    return BoostedPolicyIteration(env or vec(Sign), gamma=0.5, seed=0, **settings).learn(2000)


@pytest.mark.parametrize(("max_leaves", "n_trees"), [(2, 1), (3, 4)])
def test_the_copy_is_small_good_and_a_model_like_any_other(max_leaves, n_trees, tmp_path):
    small = trained().distill(max_leaves, n_trees, **QUICK)
    forest = small.policy.decider.forest
    assert len(forest) == n_trees and np.diff(forest.offsets).max() <= 2 * max_leaves - 1
    assert sign_accuracy(small) > 0.95
    assert small.distillation.mean_return == pytest.approx(score(small, Sign), abs=0.7)
    assert small.distillation.original_return > 9 and small.distillation.n_episodes == 8

    small.save(tmp_path / "small")
    loaded = BoostedPolicyIteration.load(tmp_path / "small", env=vec(Sign))
    assert same_parameters(loaded, small) and loaded.distillation == small.distillation
    assert sign_accuracy(loaded.learn(1000)) > 0.9 and loaded.distillation is None


def test_the_return_is_the_copys_own():
    report = trained().distill(max_leaves=1, **QUICK).distillation
    assert report.mean_return < 7 < 9 < report.original_return


def test_the_original_is_left_as_it_was():
    model, untouched = trained(), trained()
    first, second = (model.distill(2, env=vec(Sign), **QUICK) for _ in range(2))
    assert same_parameters(first, second) and model.distillation is None
    for one in (model, untouched):
        one.learn(1000, reset_num_timesteps=False)
    assert same_parameters(model, untouched) and model.num_timesteps == untouched.num_timesteps
    np.testing.assert_array_equal(model.predict(SIGN_STATES)[0], untouched.predict(SIGN_STATES)[0])


def test_the_original_trains_on_after_lending_its_env():
    model = trained()
    before = model.policy.decider, model.num_timesteps, list(model.ep_info_buffer)
    model.distill(2, **QUICK)
    assert (model.policy.decider, model.num_timesteps, list(model.ep_info_buffer)) == before
    env, stale = model.get_env(), []

    def check(local, _):
        stale.append((local["self"]._collector.episode_steps + 1 != env.get_attr("elapsed")) & ~local["dones"])
        return True

    env.step(np.zeros(4, int))  # Wherever distilling leaves the episodes, the model must not take them for its own.
    assert sign_accuracy(model.learn(1000, check, reset_num_timesteps=False)) > 0.9 and not np.any(stale)


@pytest.mark.parametrize(
    "settings",
    [
        {"initial_policy": lambda observation: int(observation[0] > 0)},
        {"booster": "frank_wolfe", "weak_learner": KNeighborsRegressor(), "trial_interval": 0},
    ],
)
def test_the_copy_needs_no_python_code(settings, tmp_path):
    small = trained(**settings).distill(2, **QUICK)
    small.export(tmp_path / "policy.c")
    small.save(tmp_path / "small")
    assert sign_accuracy(BoostedPolicyIteration.load(tmp_path / "small")) > 0.9


def test_masks_are_honoured():
    mdp = FiniteMDP(np.zeros((2, 3, 2)), [[0, 1, 2], [0, 1, 2]], [0.5, 0.5], legal=[[1, 1, 1], [1, 1, 0]])
    model = trained(vec(lambda: FiniteMDPEnv(mdp)))
    small = model.distill(1, **QUICK)
    assert small.policy.needs_masks
    assert small.predict([0, 1], deterministic=True, action_masks=mdp.legal)[0].tolist() == [2, 1]


def test_normalisation_travels_with_the_copy():
    def make_env():
        return gym.wrappers.TransformObservation(Sign(), lambda obs: 50 + 9 * obs, spaces.Box(41, 59, (2,)))

    model = trained(VecNormalize(vec(make_env)))
    small = model.distill(2, env=VecNormalize(vec(make_env)), **QUICK)
    assert small.normalization == model.normalization and small.distillation.mean_return > 9
    assert float(small.rules().split()[3].rstrip(":")) == pytest.approx(50, abs=0.7)
    on_raw = model.distill(2, env=vec(make_env), **QUICK)
    assert on_raw.distillation.mean_return > 9 and score(on_raw, make_env) > 9


def test_episodes_that_never_end_are_cut():
    small = trained().distill(2, env=vec(lambda: Sign(length=-1), 2), n_iterations=1, n_eval_episodes=2)
    assert 900 < small.distillation.mean_return <= 1000
    assert 45 < small.distill(2, max_episode_steps=50, **QUICK).distillation.original_return <= 50


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_leaves": 0}, "max_leaves must be"),
        ({"n_trees": 1e9}, "n_trees must be"),
        ({"env": "CartPole-v1"}, "spaces do not match"),
    ],
)
def test_bad_requests(settings, message):
    with pytest.raises(ValueError, match=message):
        BoostedPolicyIteration(Sign()).distill(**settings)


def test_a_loaded_model_asks_for_an_env(tmp_path):
    BoostedPolicyIteration(Sign()).save(tmp_path / "model")
    with pytest.raises(ValueError, match="Pass env="):
        BoostedPolicyIteration.load(tmp_path / "model").distill()


@pytest.mark.expensive
@pytest.mark.parametrize(("env_id", "max_leaves", "goal"), [("CartPole-v1", 4, 500), ("Acrobot-v1", 8, -90)])
def test_one_small_tree_solves_classic_control(env_id, max_leaves, goal):
    assert score(BoostedPolicyIteration(env_id, seed=1).learn().distill(max_leaves), env_id, 100) >= goal
