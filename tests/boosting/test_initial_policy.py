from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from sb3_boost import BoostedPolicyIteration
from sb3_boost.boosting.default.newton import NewtonBooster
from sb3_boost.boosting.interfaces import Booster
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.trees import Forest
from tests.helpers import SIGN_STATES, same_parameters, sign_accuracy, vec
from tests.toy_envs import Sign


class Vandal(Booster):
    def improve(self, policy, batch, context):
        return Mixture.single(context.heads, Forest.constant(np.array([1.0, 0])))


def nearly_right(observation):
    return int(observation[0] > 0.5)


def test_an_untrained_model_follows_a_function_or_an_sb3_model():
    model = BoostedPolicyIteration(Sign(), initial_policy=nearly_right)
    np.testing.assert_array_equal(model.predict(SIGN_STATES, deterministic=True)[0], SIGN_STATES[:, 0] > 0.5)
    ppo = PPO("MlpPolicy", Sign(), seed=1, device="cpu")
    model = BoostedPolicyIteration(Sign(), initial_policy=ppo)
    np.testing.assert_array_equal(*(one.predict(SIGN_STATES, deterministic=True)[0] for one in (model, ppo)))


def test_the_rule_sees_observations_as_the_env_gives_them():
    seen = []
    model = BoostedPolicyIteration(
        "Blackjack-v1", initial_policy=lambda observation: seen.append(observation) or observation[0] < 17
    )
    assert model.predict((16, 3, 1), deterministic=True)[0] == 1 and seen == [(16, 3, 1)]
    model = BoostedPolicyIteration("Pendulum-v1", initial_policy=lambda observation: [0.8], action_levels=5)
    assert model.predict([1, 0, 0], deterministic=True)[0] == [1]


@pytest.mark.parametrize("booster", ["newton", "frank_wolfe"])
def test_boosting_corrects_the_rule_and_loads_with_it(booster, tmp_path):
    model = BoostedPolicyIteration(vec(Sign), booster=booster, initial_policy=nearly_right, gamma=0.5, seed=0).learn(8000)
    assert sign_accuracy(model) > 0.93
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="initial_policy: function"):
        BoostedPolicyIteration.load(tmp_path / "model")
    assert same_parameters(model, BoostedPolicyIteration.load(tmp_path / "model", initial_policy=nearly_right))


def test_it_ends_no_worse_than_the_rule_whatever_training_does():
    model = BoostedPolicyIteration(vec(Sign), booster=Vandal, initial_policy=lambda observation: observation[0] > 0, seed=0)
    with pytest.warns(UserWarning, match="Too few steps"):
        assert sign_accuracy(model.learn(100)) == 1
    assert sign_accuracy(model.learn(4000)) == 1


def test_a_confirmed_threshold_does_not_excuse_falling_below_the_rule():
    env = vec(lambda: gym.make(gym.envs.registration.EnvSpec("Sign-v0", Sign, reward_threshold=2)))
    model = BoostedPolicyIteration(env, booster=Vandal, initial_policy=lambda observation: observation[0] > 0, seed=0).learn()
    assert model.stop_reason == "reward_threshold" and sign_accuracy(model) == 1


def test_bad_rules_are_named():
    with pytest.raises(ValueError, match="must be a function"):
        BoostedPolicyIteration(Sign(), initial_policy="rule.zip")
    for rule in (lambda _: 2, lambda _: None, lambda _: [0, 1]):
        with pytest.raises(ValueError, match="one action of Discrete"):
            BoostedPolicyIteration(Sign(), initial_policy=rule).learn(10)
    with pytest.raises(ValueError, match="Remove VecNormalize"):
        BoostedPolicyIteration(VecNormalize(vec(Sign)), initial_policy=nearly_right).learn(10)


def test_a_file_of_version_1_opens_with_the_model_that_was_its_initial_policy():
    folder = Path(__file__).parents[1] / "fixtures" / "format_1"
    expected = np.load(folder / "nested.npz")
    model = BoostedPolicyIteration.load(folder / "nested.zip", env="CartPole-v1", trusted=True)
    np.testing.assert_array_equal(model.predict(expected["observations"], deterministic=True)[0], expected["actions"])
    assert model.learn(400).num_timesteps == 400


def test_a_poor_rule_gives_way_though_the_budget_cannot_pay_for_long_episodes():
    model = BoostedPolicyIteration("CartPole-v1", initial_policy=lambda observation: observation[2] > 0, seed=0)
    assert model.learn(10_000).selection.kept == "last"


def test_annotations_need_not_be_defined_when_the_program_runs():
    class Rule:
        def predict(self, observation: OnlyForTypeCheckers, deterministic=True):  # noqa: F821
            return np.zeros(len(observation), int), None

    class Booster(NewtonBooster):
        def __init__(self, max_kl: OnlyForTypeCheckers = 0.03):  # noqa: F821
            super().__init__(max_kl=max_kl)

    model = BoostedPolicyIteration("CartPole-v1", booster=Booster, booster_kwargs={"max_kl": 0.1}, initial_policy=Rule())
    assert model.predict(np.zeros(4), deterministic=True)[0] == 0
