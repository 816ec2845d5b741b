import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_boost.envs import FiniteMDP
from sb3_boost.envs.deep_sea import DeepSea


def play(env, goes_right):
    env.reset()
    return sum(env.step(env.right[env.row, env.column] ^ (not goes_right(env)))[1] for _ in range(env.size))


@pytest.mark.parametrize("stochastic", [False, True])
def test_it_passes_the_checker(stochastic):
    check_env(gym.make("sb3_boost/DeepSea-v0", stochastic=stochastic).unwrapped, skip_render_check=True)


def test_only_going_right_every_time_pays():
    env = DeepSea(6, layout_seed=3)
    assert 0 < env.right.mean() < 1 and env.reset()[0][0, 0] == 1
    assert play(env, lambda _: True) == pytest.approx(0.99) == env.optimal_value
    assert play(env, lambda _: False) == 0
    for row in range(6):
        assert play(env, lambda env, row=row: env.row != row) == pytest.approx(-0.01 * 5 / 6)


def test_the_stochastic_optimum_is_that_of_the_exact_solver_and_of_play():
    size, columns = 5, np.arange(5)
    transitions, rewards = np.zeros((size, 2, size)), np.zeros((size, 2))
    transitions[columns, 0, np.maximum(columns - 1, 0)] = 1
    transitions[columns, 1, columns] = 1 / size
    transitions[columns, 1, np.minimum(columns + 1, size - 1)] += 1 - 1 / size
    rewards[:, 1] = (columns == size - 1) - 0.01 / size
    env = DeepSea(size, stochastic=True)
    assert env.optimal_value == pytest.approx(FiniteMDP(transitions, rewards, columns == 0).optimal_value(horizon=size))

    env.reset(seed=0)
    assert np.mean([play(env, lambda env: env.row == env.column) for _ in range(4000)]) == pytest.approx(
        env.optimal_value, abs=0.05
    )
    assert np.std([play(env, lambda _: False) for _ in range(1000)]) == pytest.approx(1, abs=0.1)
