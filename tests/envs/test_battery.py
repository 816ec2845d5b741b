import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_boost.envs import Battery


def rule(observations):
    """Charge when it is cheap, and sell when it is dear or late."""
    hour, _, price = np.transpose(observations)
    return np.select([(hour >= 20) | (price > 60), price < 42], [0, 4], 2)


def test_the_exact_value_of_a_rule_is_its_mean_return():
    env = gym.make("sb3_boost/Battery-v0")
    returns = np.zeros(900)
    for episode in range(900):
        observation, _ = env.reset(seed=episode)
        for _ in range(24):
            observation, reward, terminated, _, _ = env.step(rule(observation))
            returns[episode] += reward
        assert terminated
    assert returns.mean() == pytest.approx(Battery.value(rule), abs=3 * returns.std() / 30)


def test_no_policy_beats_the_optimum_and_idling_is_worth_nothing():
    assert Battery.value(lambda observations: np.full(len(observations), 2)) == 0
    assert 0.8 * Battery.value() < Battery.value(rule) < Battery.value()


def test_it_passes_gymnasiums_checker():
    check_env(Battery(), skip_render_check=True)
