"""Wrappers and vector envs, stacked at random over an env whose every transition is known."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecFrameStack, VecMonitor, VecNormalize

from sb3_boost.common.env.collector import Collector
from tests.helpers import ALGORITHMS

N_ENVS = 2
N_PLACES = 7
GOAL = 6


def following(place, action):
    return (place + action + 1) % N_PLACES


def legal(place):
    return np.arange(3) != place % 3


class Ring(gym.Env):
    """Shows a tenth of its place and of its time, in float64. It ends at the goal, and is cut after 4 steps."""

    action_space = spaces.Discrete(3)

    def __init__(self, mask_in_observation, reuses, reward_is_array):
        self.observation_space = spaces.Dict(state=spaces.Box(0, 1, (2,)))
        if mask_in_observation:
            self.observation_space["action_mask"] = spaces.Box(0, 1, (3,), np.int8)
        else:
            self.action_masks = lambda: legal(self.place)
        self.reuses = reuses
        self.reward_is_array = reward_is_array
        self.observation = {"state": np.zeros(2), "action_mask": np.zeros(3, np.int8)}
        self.info = {}

    def observe(self):
        self.observation["state"][:] = self.place / 10, self.time / 10
        self.observation["action_mask"][:] = legal(self.place)
        return {key: self.observation[key] if self.reuses else self.observation[key].copy() for key in self.observation_space}

    def reset(self, *, seed=None, options=None):
        self.place = (options or {}).get("place", 0)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert legal(self.place)[action]
        reward = float(30 * self.place + action)
        self.place = following(self.place, action)
        self.time += 1
        reward = np.array([reward]) if self.reward_is_array else reward
        return self.observe(), reward, self.place == GOAL, self.time == 4, self.info if self.reuses else {}


class Reward(VecEnvWrapper):
    def __init__(self, env, change):
        super().__init__(env)
        self.change = change

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, self.change(rewards), dones, infos


class ReuseArrays(VecEnvWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.buffers = {}

    def refill(self, name, array):
        self.buffers.setdefault(name, np.array(array))[:] = array
        return self.buffers[name]

    def reset(self):
        return {key: self.refill(key, part) for key, part in self.venv.reset().items()}

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        observations = {key: self.refill(key, part) for key, part in observations.items()}
        return observations, self.refill("rewards", rewards), self.refill("dones", dones), infos


class Stack:
    """A random env, and what its wrappers do to rewards and to the length of episodes."""

    def __init__(self, rng):
        self.rng = rng
        self.reward_changes = []
        self.time_limit = 4
        self.is_monitored = False
        make_env = partial(Ring, *rng.random(3) < 0.5)
        self.wrappers = self.some(self.monitor, self.scale_reward, self.shorten)
        for wrap in self.wrappers:
            make_env = partial(lambda wrap, inner: wrap(inner()), wrap(), make_env)
        self.env = (self.of_sb3 if rng.random() < 0.6 else self.of_gymnasium)([make_env] * N_ENVS)

    def some(self, *options):
        return [options[index] for index in self.rng.permutation(len(options)) if self.rng.random() < 0.5]

    def changing(self, change):
        self.reward_changes.append(change)
        return change

    def monitor(self):
        self.is_monitored = True
        is_cut_from_outside = self.shorten in self.wrappers and self.time_limit == 4
        return partial(Monitor, allow_early_resets=is_cut_from_outside or self.rng.random() < 0.5)

    def scale_reward(self):
        return partial(gym.wrappers.TransformReward, func=self.changing(lambda reward: 2 * reward - 1))

    def shorten(self):
        self.time_limit = 3
        return partial(gym.wrappers.TimeLimit, max_episode_steps=3)

    def of_sb3(self, makers):
        env = DummyVecEnv(makers) if self.rng.random() < 0.7 else SubprocVecEnv(makers, "fork")
        wrappers = [
            VecNormalize,
            ReuseArrays,
            lambda env: env if self.is_monitored else VecMonitor(env),
            lambda env: VecFrameStack(env, 2),
            lambda env: Reward(env, self.changing(lambda rewards: 5 - rewards)),
        ]
        for wrap in self.some(*wrappers):
            env = wrap(env)
        return env

    def of_gymnasium(self, makers):
        settings = {"autoreset_mode": str(self.rng.choice(["NextStep", "SameStep"])), "copy": self.rng.random() < 0.5}
        if self.rng.random() < 0.5:
            env = SyncVectorEnv(makers, **settings)
        else:
            env = AsyncVectorEnv(makers, shared_memory=self.rng.random() < 0.5, context="fork", **settings)
        if self.rng.random() < 0.5:
            env = gym.wrappers.vector.TransformReward(env, self.changing(lambda rewards: -rewards))
        if self.rng.random() < 0.5 and not self.is_monitored:
            env = gym.wrappers.vector.RecordEpisodeStatistics(env)
        return gym.wrappers.vector.DictInfoToList(env) if self.rng.random() < 0.5 else env


def place_and_time(model, features):
    """Undoes the normalisation, and reads the newest frame."""
    columns = next(field.columns for field in model.policy.encoder.fields if field.key == "state")
    state = features[columns][-2:]
    if model.normalization:
        mean, variance = (np.array(model.normalization[name]["state"][-2:]) for name in ("mean", "var"))
        state = state * np.sqrt(variance + model.normalization["epsilon"]) + mean
    np.testing.assert_allclose(10 * state, np.rint(10 * state), atol=1e-4)
    return tuple(np.rint(10 * state).astype(int)), features[columns][-2:].tobytes()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("seed", range(40))
def test_the_learner_receives_exactly_what_the_env_did(algorithm, seed, monkeypatch):
    rng = np.random.default_rng([seed, ALGORITHMS.index(algorithm)])
    stack = Stack(rng)
    has_starts = algorithm is ALGORITHMS[0] and rng.random() < 0.5
    settings = {"reset_distribution": lambda rng: {"place": int(rng.integers(1, 3))}} if has_starts else {}
    model = algorithm(stack.env, n_steps=20, trial_interval=2, n_eval_episodes=2, seed=seed, **settings)

    def add_one(variables, _):
        variables["rewards"] += 1
        return True

    callback = None
    if rng.random() < 0.3:
        callback = add_one
        stack.changing(lambda reward: reward + 1)

    received = []
    take_step = Collector.step

    def spy(collector, *arguments):
        step = take_step(collector, *arguments)
        if model.normalization or not model.get_vec_normalize_env():  # Not the steps that gather the statistics.
            received.append((collector.clock, collector.is_evaluating, step))
        return step

    monkeypatch.setattr(Collector, "step", spy)
    model.learn(200, callback).learn(100, callback)
    model.get_env().close()

    assert sum(step.valid.sum() for *_, step in received) > 130
    encodings = {}
    for index in range(N_ENVS):
        expected = None
        last_clock = None
        for clock, is_evaluating, step in received:
            expected = expected if clock - 1 == last_clock else None
            last_clock = clock
            if not step.valid[index]:
                continue
            (place, time), encoding = place_and_time(model, step.features[index])
            starts = [(1, 0), (2, 0)] if has_starts and not is_evaluating else [(0, 0)]
            assert (place, time) in (starts if expected is None else [expected])
            assert encodings.setdefault((place, time), encoding) == encoding
            np.testing.assert_array_equal(step.masks[index], legal(place))

            action = step.choices[index, 0]
            reward = 30 * place + action
            for change in stack.reward_changes:
                reward = change(reward)
            reached = following(place, action), time + 1
            assert step.rewards[index] == reward
            assert step.terminated[index] == (reached[0] == GOAL)
            assert step.done[index] == (reached[0] == GOAL or reached[1] == stack.time_limit)
            if not step.terminated[index]:
                state, encoding = place_and_time(model, step.next_features[index])
                assert state == reached and encodings.setdefault(state, encoding) == encoding
                is_unknown = step.done[index] and model.policy.needs_masks
                np.testing.assert_array_equal(step.next_masks[index], legal(reached[0]) & (not is_unknown))
            expected = None if step.done[index] else reached
