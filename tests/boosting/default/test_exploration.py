import io
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformReward

from sb3_boost import BoostedPolicyIteration
from sb3_boost.boosting.default.buffer import Buffer
from sb3_boost.boosting.default.exploration import RARE_VISITS, BonusExploration
from sb3_boost.boosting.default.ridge import BufferRidge
from sb3_boost.boosting.default.value_function import ValueFunction
from tests.boosting.parts import steps_of
from tests.helpers import score, vec
from tests.toy_envs import Sign


def exploration(n_categories=0):
    buffer = Buffer()
    n_categories = np.array([n_categories])
    return BonusExploration(0.05, 1, buffer, ValueFunction(BufferRidge(buffer, 8), n_categories), n_categories)


def walk(states, done=None):
    """One env's steps through `states`, with truncations where `done`."""
    states = np.array(states, float)[:, None]
    return steps_of(states[:-1], np.zeros(states[1:].shape), states[1:], done=done)


def play(explorer, steps, continues):
    rng = np.random.default_rng(0)
    policy = explorer.prepare(BoostedPolicyIteration(Sign()).policy.decider, None, rng)
    for features in steps.features:
        explorer.choose(policy, features, np.ones((1, 2), bool), rng)
    return explorer.record(steps, continues)["bonuses"]


def test_revisits_are_counted_within_an_episode_and_across_calls():
    record = partial(play, exploration())
    np.testing.assert_allclose(1 / record(walk([0, 1, 2, 1, 1]), False), [1, 1, 2, 3])
    ends_second = np.array([[False], [True], [False], [False]])
    np.testing.assert_allclose(1 / record(walk([1, 2, 1, 2, 1], done=ends_second), True), [2, 1, 1, 1])
    np.testing.assert_allclose(1 / record(walk([1, 2]), False), [1])


def test_uniform_actions_become_rarer_with_the_visits_to_a_category():
    explorer = exploration(n_categories=12)
    play(explorer, walk(np.repeat([1, 2], [4 * RARE_VISITS, 110 * RARE_VISITS])), False)
    np.testing.assert_allclose(explorer.uniform_shares(np.array([[0.0], [1], [2]])), [0.5, 0.25, 0.05])


def weight_after(model, n_steps):
    return model.learn(n_steps, log_interval=None).logger.name_to_value["train/bonus_weight"]


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1, 1000), (3, -50)])
def test_the_bonus_fades_alike_for_any_unit_and_offset_of_the_reward(unit, offset):
    def make_env():
        return TransformReward(Sign(), lambda reward: unit * reward + offset)

    model = BoostedPolicyIteration(vec(make_env), trial_interval=0, seed=0)
    assert weight_after(model, 640) == pytest.approx(1 - 320 / 2000)


def test_it_finds_a_goal_that_noise_does_not():
    def returns(**sampler_kwargs):
        settings = {"action_levels": 5, "sampler_kwargs": sampler_kwargs}
        models = (BoostedPolicyIteration("MountainCarContinuous-v0", seed=seed, **settings) for seed in range(3))
        return [score(model.learn(15_000), "MountainCarContinuous-v0", 2) for model in models]

    assert np.median(returns()) > 80 and np.median(returns(bonus=0)) < 10


def test_while_it_searches_an_action_that_seems_useless_stays_in_use(monkeypatch):
    class Dial(gym.Env):
        """Action 0 turns a dial, and action 1 does nothing. Nothing is ever paid."""

        observation_space = gym.spaces.Box(0, 7, (1,))
        action_space = gym.spaces.Discrete(2)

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
    monkeypatch.setattr("sb3_boost.boosting.default.exploration.ENTROPY_WEIGHT", 0)
    assert with_entropy > idle_share() + 0.05


def test_exploring_goes_on_from_a_file_and_a_distilled_policy_gets_no_bonus_unless_asked():
    def silent():
        return TransformReward(Sign(), lambda _: 0.0)

    def reloaded(model, **settings):
        file = io.BytesIO()
        model.save(file)
        return BoostedPolicyIteration.load(file, vec(silent), **settings)

    searching = BoostedPolicyIteration(vec(silent), seed=0)
    assert weight_after(searching, 400) == weight_after(reloaded(searching), 400) == 1
    searching.set_env(vec(silent))
    assert weight_after(searching, 400) == 1

    trained = BoostedPolicyIteration(vec(Sign), seed=0).learn(4000)
    assert weight_after(reloaded(trained), 400) == 0
    assert weight_after(reloaded(trained, sampler_kwargs={"bonus": 0.5}), 400) == 0.5
    assert weight_after(BoostedPolicyIteration(vec(silent), initial_policy=lambda _: 0, trial_interval=0), 400) == 1
    assert weight_after(reloaded(trained.distill(2, n_iterations=1, n_eval_episodes=2)), 400) == 0
