import gymnasium as gym
import numpy as np
import pytest

from sb3_boost import BoostedPolicyIteration
from sb3_boost.boosting.bonus import LONGEST_EPISODE, Bonus
from tests.boosting.parts import steps_of
from tests.helpers import score, vec
from tests.toy_envs import Sign


def walk(states, rewards=0.0, done=None):
    """One env's steps through `states`, with truncations where `done`."""
    states = np.array(states, float)[:, None]
    return steps_of(states[:-1], np.zeros(states[1:].shape) + np.reshape(rewards, (-1, 1)), states[1:], done=done)


def test_a_state_far_from_all_others_earns_most():
    rng, bonus = np.random.default_rng(0), Bonus(1, np.zeros(1, int))
    bonus(walk(rng.normal(size=900)), False, rng)
    usual, rare, unseen = bonus(walk([0, 0.1, 2.5, 9]), True, rng)
    assert usual < 1 < rare < unseen


def test_revisits_are_counted_within_an_episode_and_across_calls():
    rng, bonus = np.random.default_rng(0), Bonus(1, np.zeros(1, int))
    bonus.evidence = 10  # The oracle's factor has faded.
    np.testing.assert_allclose(1 / bonus(walk([0, 1, 2, 1, 1]), False, rng), [1, 1, 2, 3])
    ends_second = np.array([[False], [True], [False], [False]])
    np.testing.assert_allclose(1 / bonus(walk([1, 2, 1, 2, 1], done=ends_second), True, rng), [2, 4, 1, 1])
    np.testing.assert_allclose(1 / bonus(walk([1, 2]), False, rng), [1])


@pytest.mark.parametrize("episodes_end", [True, False])
@pytest.mark.parametrize(("returns", "weight"), [([-3, -3, -3], 2), ([0, 0, 0], 2), ([10, 10, 9], 1.846), ([0, 1, 0], 0)])
def test_it_fades_as_returns_differ(returns, weight, episodes_end):
    rng, bonus, length = np.random.default_rng(0), Bonus(2, np.zeros(1, int)), 10 if episodes_end else LONGEST_EPISODE
    done = np.arange(3 * length)[:, None] % length == length - 1
    bonus(walk(rng.normal(size=3 * length + 1), np.repeat(returns, length) / length, done & episodes_end), False, rng)
    assert bonus.weight == pytest.approx(weight, abs=1e-3)


def test_it_finds_a_goal_that_noise_does_not():
    def returns(**sampler_kwargs):
        models = (BoostedPolicyIteration("MountainCarContinuous-v0", sampler_kwargs=sampler_kwargs, seed=s) for s in range(3))
        return [score(model.learn(15_000), "MountainCarContinuous-v0", 2) for model in models]

    assert np.median(returns()) > 80 and np.median(returns(bonus=0)) < 10


def test_while_it_searches_an_action_that_seems_useless_stays_in_use(monkeypatch):
    class Dial(gym.Env):
        """Action 0 turns a dial, and action 1 does nothing. Nothing is ever paid."""

        observation_space, action_space = gym.spaces.Box(0, 7, (1,)), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.state = np.zeros(1, np.float32)
            return self.state, {}

        def step(self, action):
            self.state = (self.state + (action == 0)) % 8
            return self.state, 0.0, False, False, {}

    def idle_share():
        model = BoostedPolicyIteration(vec(lambda: gym.wrappers.TimeLimit(Dial(), 40)), seed=0, trial_interval=0)
        return model.learn(10_000).action_probabilities(np.arange(8)[:, None])[:, 1].mean()

    with_entropy = idle_share()
    monkeypatch.setattr("sb3_boost.boosting.critic_sampler.ENTROPY_WEIGHT", 0)
    assert with_entropy > idle_share() + 0.05


def test_a_policy_that_has_learned_gets_no_bonus_unless_asked(tmp_path):
    def weight(model):
        return model.learn(400, log_interval=None).logger.name_to_value["train/bonus_weight"]

    def silent():
        return gym.wrappers.TransformReward(Sign(), lambda _: 0.0)

    model = BoostedPolicyIteration(vec(silent), seed=0)
    assert weight(model) == 1
    model.save(tmp_path / "model.zip")
    assert weight(BoostedPolicyIteration.load(tmp_path / "model.zip", vec(silent))) == 0
    assert weight(BoostedPolicyIteration.load(tmp_path / "model.zip", vec(silent), sampler_kwargs={"bonus": 0.5})) == 0.5
    assert weight(BoostedPolicyIteration(vec(silent), initial_policy=lambda _: 0, trial_interval=0)) == 0
