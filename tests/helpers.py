import gymnasium as gym
import numpy as np
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_boost import DMQ, BoostedPolicyIteration

ALGORITHMS = [BoostedPolicyIteration, DMQ]

SIGN_STATES = np.random.default_rng(0).uniform(-1, 1, (500, 2)).astype(np.float32)


def vec(make_env, n_envs=4):
    return DummyVecEnv([lambda: Monitor(make_env())] * n_envs)


def score(model, make_env, n_episodes=20):
    """The mean greedy return, on seeds that training has not seen."""
    env = vec((lambda: gym.make(make_env)) if isinstance(make_env, str) else make_env, min(n_episodes, 10))
    env.seed(987_654)
    return evaluate_policy(model, env, n_episodes)[0]


def sign_accuracy(model):
    return np.mean(model.predict(SIGN_STATES, deterministic=True)[0] == (SIGN_STATES[:, 0] > 0))


def same_parameters(first, second):
    first, second = first.policy.to_arrays(), second.policy.to_arrays()
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def aim_error(model, gain=0.5):
    """The root mean squared error on `Aim`, where always choosing zero has 0.58."""
    return np.sqrt(np.mean((model.predict(SIGN_STATES, deterministic=True)[0] / gain - SIGN_STATES) ** 2))
