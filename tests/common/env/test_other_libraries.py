"""Vector envs and masks in the forms that other libraries give them."""

import gymnasium as gym
import numpy as np
import pytest
import supersuit
from gymnasium import spaces
from pettingzoo import ParallelEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_boost import BoostedPolicyIteration
from sb3_boost.zoo.wrappers import MaskInObservation
from tests.helpers import ALGORITHMS, vec

both = pytest.mark.parametrize("algorithm", ALGORITHMS)
NOTHING = spaces.Box(0, 1, (1,))
TWO = spaces.Discrete(2)


class Pair(ParallelEnv):
    """Pays each of two agents its action."""

    def __init__(self):
        self.metadata = {"name": "pair"}
        self.possible_agents = ["a", "b"]
        self.render_mode = None

    def observation_space(self, agent):
        return NOTHING

    def action_space(self, agent):
        return TWO

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return dict.fromkeys("ab", np.zeros(1, np.float32)), {"a": {}, "b": {}}

    def step(self, actions):
        observations, infos = self.reset()
        self.agents = []
        return observations, actions, dict.fromkeys("ab", True), dict.fromkeys("ab", False), infos


@both
def test_pettingzoo_through_supersuit(algorithm):
    env = supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(Pair()), 2, base_class="stable_baselines3")
    assert algorithm(env, seed=0).learn(600).predict([0], deterministic=True)[0] == 1


class Minimal(VecEnv):
    """Has no sub-envs, answers None to any name, and returns columns."""

    def __init__(self):
        super().__init__(3, NOTHING, TWO)

    def reset(self):
        return np.zeros((3, 1))

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        return self.reset(), self.actions[:, None], np.ones((3, 1), np.uint8), [{}] * 3

    def get_attr(self, name, indices=None):
        return [None] * 3

    close = set_attr = env_method = env_is_wrapped = None


@both
def test_a_vec_env_that_does_the_least(algorithm):
    assert algorithm(Minimal(), seed=0).learn(600).predict([0], deterministic=True)[0] == 1


class Entries(gym.Env):
    """Pays the sum of the action, whose best values are illegal."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.MultiDiscrete([3, 2])
    flags = ([1, 1, 0], [1, 0])

    def reset(self, *, seed=None, options=None):
        return 0, {"legal": self.flags}

    def step(self, action):
        assert action[0] < 2 and action[1] < 1
        return 0, float(sum(action)), True, False, {}


class EntriesWithMethod(Entries):
    def action_masks(self):
        return self.flags


@both
def test_a_mask_may_be_a_list_per_entry(algorithm):
    model = algorithm(vec(EntriesWithMethod), seed=0).learn(600)
    assert model.predict(0, deterministic=True, action_masks=Entries.flags)[0].tolist() == [1, 0]
    batch = [Entries.flags, [np.array([1, 0, 0]), np.array([0, 1])]]
    assert model.predict([0, 0], deterministic=True, action_masks=batch)[0].tolist() == [[1, 0], [0, 1]]


@both
def test_a_mask_in_the_info_is_moved_into_the_observation(algorithm):
    env = MaskInObservation(Entries(), info_key="legal")
    model = algorithm(env, seed=0).learn(600)
    assert model.predict(env.reset()[0], deterministic=True)[0].tolist() == [1, 0]
    with pytest.raises(ValueError, match="info_key="):
        MaskInObservation(Entries()).reset()

    observation, info = MaskInObservation(gym.make("Taxi-v4")).reset(seed=0)
    np.testing.assert_array_equal(observation["action_mask"], info["action_mask"])


def test_rollouts_are_cut_underneath_gymnasiums_vector_wrappers():
    statistics = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", 4, "sync"), buffer_length=10**4)
    model = BoostedPolicyIteration(gym.wrappers.vector.NormalizeObservation(statistics), sampler="rollout", gamma=0.5, seed=0)
    model.learn(1200)
    # A sample has two geometric parts, of 1 step each on average, and one step more.
    assert np.mean(statistics.length_queue) == pytest.approx(3, abs=0.4)


def test_a_reset_distribution_ends_with_learn():
    env = vec(lambda: gym.make("CartPole-v1"))
    BoostedPolicyIteration(env, reset_distribution={"low": 0.1, "high": 0.11}, trial_interval=0).learn(100)
    assert np.abs(env.reset()).max() <= 0.05
