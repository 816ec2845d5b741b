import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_boost.envs import LostSales


@pytest.mark.parametrize(("lead_time", "cost"), [(1, 4.04), (2, 4.40), (4, 4.73)])
def test_the_optimum_is_the_published_one(lead_time, cost):
    assert LostSales(lead_time).optimal_cost() == pytest.approx(cost, abs=0.005)


def test_the_best_base_stock_rule_is_a_little_above_the_optimum():
    env = gym.make("sb3_boost/LostSales-v0", lead_time=2)
    costs = []
    for episode in range(100):
        observation, _ = env.reset(seed=episode)
        for _ in range(200):
            observation, reward, _, truncated, _ = env.step(int(np.clip(16 - observation[-1], 0, 12)))
            costs.append(-reward)
        assert truncated
    assert 4.45 < np.mean(costs) < 4.8


def test_it_passes_gymnasiums_checker_and_refuses_a_lead_time_it_cannot_solve():
    check_env(LostSales(), skip_render_check=True)
    with pytest.raises(ValueError, match="lead_time must be"):
        LostSales(9)
