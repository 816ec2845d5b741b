import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_boost.envs.inventory import N_DAYS, Inventory
from tests.helpers import ALGORITHMS

MDP, STATES = Inventory.mdp(), Inventory.states()


def test_the_env_plays_its_mdp():
    env = gym.make("sb3_boost/Inventory-v0")
    policy = MDP.optimal_q_values(0.99).argmax(axis=1)
    returns = np.zeros(400)
    for episode in range(400):
        observation, _ = env.reset(seed=episode)
        for _ in range(N_DAYS):
            state = 7 * observation["stock"] + observation["weekday"]
            assert all(np.array_equal(observation[key], column[state]) for key, column in STATES.items())
            observation, reward, _, truncated, _ = env.step(policy[state])
            returns[episode] += reward
        assert truncated
    assert returns.mean() == pytest.approx(MDP.start @ MDP.values(policy, horizon=N_DAYS), abs=3 * returns.std() / 20)


def test_it_passes_gymnasiums_checker_when_only_legal_orders_are_sampled():
    env = Inventory()
    env.action_space = gym.spaces.Discrete(1)
    check_env(env, skip_render_check=True)
    with pytest.raises(ValueError, match="illegal"):
        env.stock = 12
        env.step(1)


@pytest.mark.expensive
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_both_algorithms_end_within_two_percent_of_the_optimum(algorithm):
    policy, _ = algorithm("sb3_boost/Inventory-v0", seed=100).learn(300_000).predict(STATES, deterministic=True)
    assert MDP.start @ MDP.values(policy, horizon=N_DAYS) > 0.98 * MDP.optimal_value(horizon=N_DAYS)
