"""The default booster and sampler, end to end."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation, TransformReward

from sb3_boost import BoostedPolicyIteration
from sb3_boost.boosting.default.newton import MAX_LEAD
from tests.helpers import SIGN_STATES, same_parameters, score, sign_accuracy, vec
from tests.toy_envs import Sign


def cartpole(observation=lambda obs: obs, reward_unit=1.0):
    size = len(observation(np.zeros(4)))
    env = TransformObservation(gym.make("CartPole-v1"), observation, gym.spaces.Box(-np.inf, np.inf, (size,), np.float64))
    return TransformReward(env, lambda reward: reward * reward_unit)


def test_the_headline_call_solves_cartpole():
    model = BoostedPolicyIteration("CartPole-v1", seed=100).learn()
    assert model.stop_reason == "reward_threshold" and score(model, "CartPole-v1") >= 475


def test_one_env_is_enough():
    assert score(BoostedPolicyIteration(gym.make("CartPole-v1"), seed=100).learn(25_000), "CartPole-v1") >= 475


def test_units_do_not_change_the_policy():
    # Powers of two rescale floats without rounding, so the runs must agree to the last bit.
    units = 2.0 ** np.array([40, -40, 7, 0])
    plain = BoostedPolicyIteration(vec(cartpole), seed=0).learn(3000)
    scaled = BoostedPolicyIteration(vec(lambda: cartpole(lambda obs: obs * units, 2.0**-60)), seed=0).learn(3000)
    states = np.random.default_rng(0).normal(0, 0.1, (200, 4))
    np.testing.assert_array_equal(scaled.action_probabilities(states * units), plain.action_probabilities(states))


def test_offsets_noise_and_constant_columns_are_survived():
    rng = np.random.default_rng(0)

    def make_env():
        return cartpole(lambda obs: np.concatenate([1e9 + 1e3 * obs.astype(float), rng.normal(size=12), [0, 7]]), 1e20)

    assert score(BoostedPolicyIteration(vec(make_env, 8), seed=100).learn(60_000), make_env) >= 475e20


def test_at_the_cap_the_trees_stay_and_their_leaves_learn_on():
    model = BoostedPolicyIteration(vec(Sign), seed=0, booster_kwargs={"max_trees": 30}, trial_interval=0).learn(6000)
    splits = model.policy.decider.forest.nodes.copy()
    assert model.policy.n_trees == 30 and sign_accuracy(model) > 0.95
    model.set_env(vec(lambda: TransformReward(Sign(), lambda reward: -reward)))
    model.learn(20_000)
    np.testing.assert_array_equal(model.policy.decider.forest.nodes, splits)
    assert sign_accuracy(model) < 0.1


@pytest.mark.parametrize("max_trees", [1, 5, 100])
def test_growth_slows_towards_the_cap_and_ends_there(max_trees):
    model = BoostedPolicyIteration(vec(Sign), seed=0, booster_kwargs={"max_trees": max_trees}, trial_interval=0)
    added = np.diff([0] + [model.learn(320, reset_num_timesteps=False).policy.n_trees for _ in range(60)])
    assert added[0] == min(10, max_trees) and (np.diff(added) <= 0).all() and added.sum() == max_trees
    assert max_trees < 100 or np.count_nonzero(added) > 2 * max_trees / 10


def test_an_offset_of_the_reward_does_not_change_the_policy_where_episodes_have_one_length():
    plain = BoostedPolicyIteration(vec(Sign), seed=0, trial_interval=0).learn(3000)
    shifted = BoostedPolicyIteration(vec(lambda: TransformReward(Sign(), lambda r: r + 1024)), seed=0, trial_interval=0)
    np.testing.assert_allclose(shifted.learn(3000).action_scores(SIGN_STATES), plain.action_scores(SIGN_STATES), atol=1e-4)


def test_a_budget_cut_into_whole_rollouts_gives_the_same_policy():
    whole = BoostedPolicyIteration("CartPole-v1", seed=0, trial_interval=0).learn(1920)
    cut = BoostedPolicyIteration("CartPole-v1", seed=0, trial_interval=0)
    for _ in range(3):
        cut.learn(640, reset_num_timesteps=False)
    assert same_parameters(whole, cut)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1"])
def test_the_critic_and_the_exploration_come_back_from_a_file(env_id, tmp_path):
    model = BoostedPolicyIteration(env_id, seed=0).learn(1000)
    model.save(tmp_path / "model")
    saved = model._training_state()
    assert {"coefficients", "bonus", "n_seen"} <= saved.keys()
    np.testing.assert_equal(BoostedPolicyIteration.load(tmp_path / "model")._training_state(), saved)


def test_gamma_is_used_from_the_first_step_unless_a_warm_up_is_asked_for():
    def are_same(**settings):
        return same_parameters(
            *(BoostedPolicyIteration("CartPole-v1", gamma=g, seed=0, **settings).learn(640) for g in (0.995, 0.999))
        )

    assert not are_same()
    assert are_same(sampler_kwargs={"warm_up": True})


def test_the_scores_of_a_solved_task_stay_bounded():
    model = BoostedPolicyIteration(vec(Sign), seed=0, gamma=0.5, trial_interval=0).learn(15_000)
    assert np.median(np.ptp(model.action_scores(SIGN_STATES), axis=1)) < MAX_LEAD + 1


def test_without_any_reward_or_bonus_the_policy_stays_uniform():
    env = vec(lambda: TransformReward(Sign(), lambda _: 0.0))
    model = BoostedPolicyIteration(env, sampler_kwargs={"bonus": 0}, seed=0).learn(2000)
    assert model.policy.n_trees == 0
    np.testing.assert_array_equal(model.action_probabilities(SIGN_STATES), 0.5)


def test_predict_draws_from_the_action_probabilities():
    model = BoostedPolicyIteration("CartPole-v1", seed=0).learn(600)
    state = np.array([0, 0, 0.02, 0.1])
    probabilities = model.action_probabilities(state)
    assert probabilities.sum() == pytest.approx(1) and 0.02 < probabilities[1] < 0.98
    assert model.predict(np.tile(state, (40_000, 1)))[0].mean() == pytest.approx(probabilities[1], abs=0.01)
    assert model.predict(state, deterministic=True)[0] == probabilities.argmax()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"booster": "newtn"}, "Did you mean 'newton'"),
        ({"booster_kwargs": {"max_dept": 3}}, "Did you mean 'max_depth'"),
        ({"booster_kwargs": {"max_depth": 0}}, "max_depth must be"),
        ({"booster_kwargs": "max_depth=3"}, "must be a dict"),
        ({"sampler_kwargs": {"epsilon": 2}}, "epsilon must be"),
        ({"n_steps": 8, "sampler_kwargs": {"n_steps": 8}}, "Keep one"),
        ({"learning_rate": 1e-3}, "nearest equivalent is booster_kwargs"),
    ],
)
def test_bad_parts_are_refused_at_construction(settings, message):
    with pytest.raises(ValueError, match=message):
        BoostedPolicyIteration("CartPole-v1", **settings)


@pytest.mark.expensive
def test_a_long_run_keeps_its_return_and_its_size():
    model = BoostedPolicyIteration("CartPole-v1", seed=100, trial_interval=0).learn(2_000_000)
    assert model.policy.n_trees == 640 and score(model, "CartPole-v1") >= 475
