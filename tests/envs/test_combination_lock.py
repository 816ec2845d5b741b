import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_boost.envs.combination_lock import BAD, CombinationLock


def test_it_passes_the_checker():
    check_env(gym.make("sb3_boost/CombinationLock-v0").unwrapped, skip_render_check=True)


@pytest.mark.parametrize("two_codes", [False, True])
@pytest.mark.parametrize(("slip_at", "expected"), [(None, {1.0}), (0, {0.0, 0.1}), (4, {0.0, 0.1})])
def test_only_the_whole_code_opens_it(two_codes, slip_at, expected):
    env, returns = CombinationLock(5, two_codes=two_codes), set()
    for seed in range(20):
        env.reset(seed=seed)
        returns.add(sum(env.step((env.code[level, env.state % BAD] + (level == slip_at)) % 4)[1] for level in range(5)))
    assert returns == expected and (env.code[:, 0] != env.code[:, 1]).any() == two_codes


def test_observations_are_dense_and_new_and_the_hidden_state_is_linear_in_them():
    env, observations, hidden = CombinationLock(3, n_actions=2), [], []
    for seed in range(60):
        observation, _ = env.reset(seed=seed)
        for level in range(3):
            observations.append(observation), hidden.append(np.eye(9)[3 * level + env.state])
            observation = env.step(seed >> level & 1)[0]
    assert np.all(observations) and len(np.unique(observations, axis=0)) == 180
    np.testing.assert_allclose(observations @ np.linalg.lstsq(observations, hidden)[0], hidden, atol=1e-5)
