"""Learning, choosing and stopping follow one reward, and the logs follow the monitor."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

from sb3_boost import BoostedPolicyIteration
from sb3_boost.common.env.sub_envs import SubEnvs
from sb3_boost.common.env.vec_env import as_vec_env
from sb3_boost.compare.task import Task
from tests.common.env.test_random_stacks import Reward
from tests.helpers import ALGORITHMS, sign_accuracy, vec
from tests.toy_envs import Sign

both = pytest.mark.parametrize("algorithm", ALGORITHMS)


class Negated(gym.RewardWrapper):
    def reward(self, reward):
        return -reward


def test_checkpoints_are_chosen_by_the_wrapped_reward_and_logged_by_the_monitors():
    model = BoostedPolicyIteration(make_vec_env(Sign, 4), seed=0).learn(1000)
    model.set_env(make_vec_env(Sign, 4, wrapper_class=Negated))
    assert sign_accuracy(model.learn(12_000)) < 0.1
    assert min(episode["r"] for episode in model.ep_info_buffer) >= 0


@both
def test_a_callback_may_edit_or_replace_the_rewards(algorithm):
    def in_place(variables, _):
        variables["rewards"] *= -1
        return True

    def replacing(variables, _):
        variables["rewards"] = -variables["rewards"]
        return True

    for callback in (in_place, replacing):
        assert (
            sign_accuracy(algorithm(VecNormalize(vec(Sign), norm_obs=False), gamma=0.5, seed=0).learn(1500, callback)) < 0.15
        )


@both
def test_vecnormalize_goes_on_scaling_for_others(algorithm):
    env = VecNormalize(vec(Sign))
    algorithm(env, seed=0).learn(400)
    assert env.norm_reward


def cartpole(**kwargs):
    return gym.make("CartPole-v1", **kwargs)


class Peek(gym.ObservationWrapper):
    def observation(self, observation):
        return observation

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward / 2, *rest


class OtherStart(gym.Wrapper):
    def reset(self, **kwargs):
        return self.env.reset(options={"low": 0.1, "high": 0.2})


def unchanged_observations(env):
    return TransformObservation(env, lambda observation: observation, env.observation_space)


@pytest.mark.parametrize(
    ("make_env", "time_limit", "threshold"),
    [
        (lambda: "CartPole-v1", 500, 475),
        (lambda: make_vec_env("CartPole-v1", 2), 500, 475),
        (lambda: VecFrameStack(VecNormalize(VecMonitor(DummyVecEnv([cartpole]))), 2), 500, 475),
        (lambda: SubprocVecEnv([lambda: unchanged_observations(cartpole())], "fork"), 500, 475),
        (lambda: gym.make_vec("CartPole-v1", 2), 500, 475),
        (lambda: gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", 2, "sync")), 500, 475),
        (lambda: cartpole(max_episode_steps=200), 200, None),
        (lambda: TimeLimit(cartpole(), 80), 80, None),
        (lambda: TimeLimit(cartpole(max_episode_steps=80), 500), 80, None),
        (lambda: cartpole().unwrapped, None, None),
        (lambda: cartpole(sutton_barto_reward=True), 500, None),
        (lambda: gym.make_vec("CartPole-v1", 2, max_episode_steps=80), 80, None),
        (lambda: Peek(cartpole()), 500, None),
        (lambda: OtherStart(cartpole()), 500, None),
        (lambda: DummyVecEnv([cartpole, lambda: Negated(cartpole())]), 500, None),
        (lambda: SubprocVecEnv([lambda: TransformReward(cartpole(), lambda reward: reward / 10)], "fork"), 500, None),
        (lambda: Reward(DummyVecEnv([cartpole]), np.negative), 500, None),
        (lambda: gym.wrappers.vector.ClipReward(gym.make_vec("CartPole-v1", 2), 0, 0.5), 500, None),
    ],
)
def test_the_threshold_holds_only_for_the_task_as_registered(make_env, time_limit, threshold):
    env = as_vec_env(make_env())
    description = SubEnvs(env).description
    env.close()
    assert (description.time_limit, description.reward_threshold) == (time_limit, threshold)


def test_compare_has_no_threshold_for_a_changed_task():
    assert Task.of("MountainCar-v0", {}).threshold == -110
    assert Task.of("MountainCar-v0", {"max_episode_steps": 80}).threshold is None


def test_a_callback_that_edits_rewards_voids_the_threshold():
    def inflate(variables, _):
        variables["rewards"] += 100
        return True

    spec = gym.envs.registration.EnvSpec("Sign-v0", Sign, reward_threshold=9)
    model = BoostedPolicyIteration(vec(lambda: gym.make(spec)), seed=0)
    model.max_timesteps = 7000
    assert model.learn(callback=inflate).stop_reason == "max_timesteps"


class Lives(gym.Env):
    """Three lives of 10 steps, at 1 point a step."""

    observation_space = gym.spaces.Box(0, 99, (1,))
    action_space = gym.spaces.Discrete(2)
    ale = property(lambda self: self)

    def lives(self):
        return 3 - self.time // 10

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 1.0, self.time == 30, False, {}


@both
def test_the_logs_have_whole_games_where_episodes_are_lives(algorithm):
    model = algorithm(make_vec_env(Lives, wrapper_class=EpisodicLifeEnv), trial_interval=0).learn(300)
    assert [episode["r"] for episode in model.ep_info_buffer] == [30] * 10


@both
def test_an_envs_own_episode_key_is_not_taken_for_a_monitors(algorithm):
    class Numbered(Lives):
        def step(self, action):
            return *super().step(action)[:4], {"episode": 3}

    model = algorithm(DummyVecEnv([Numbered]), trial_interval=0).learn(90)
    assert [episode["r"] for episode in model.ep_info_buffer] == [30] * 3


@both
def test_a_reward_of_several_numbers_is_named(algorithm):
    with pytest.raises(ValueError, match="is not one number"):
        algorithm(TransformReward(Sign(), lambda reward: np.array([reward, 1]))).learn(10)


class Timing(BaseCallback):
    def _on_training_start(self):
        self.seen = []

    def _on_step(self):
        variables = self.locals
        np.testing.assert_array_equal(variables["obs_tensor"].numpy(), self.model._last_obs)
        np.testing.assert_array_equal(variables["clipped_actions"], variables["actions"])
        times = self.model._last_obs.item(), variables["new_obs"].item()
        self.seen.append((variables["n_steps"], *times, self.model._last_episode_starts.item(), variables["dones"].item()))
        return True


@both
def test_callbacks_see_ppos_locals_at_ppos_moment(algorithm):
    ours = Timing()
    theirs = Timing()
    algorithm(Lives(), n_steps=20, trial_interval=0).learn(60, ours)
    PPO("MlpPolicy", Lives(), n_steps=20, batch_size=20, n_epochs=1).learn(60, theirs)
    assert ours.seen == theirs.seen
