import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_boost.envs import FiniteMDP, FiniteMDPEnv
from tests.toy_envs import random_mdp


def test_the_solver_agrees_with_plain_iteration():
    mdp, gamma = random_mdp(0, ending=0.1), 0.9
    policy = np.random.default_rng(0).dirichlet(np.ones(mdp.n_actions), mdp.n_states)
    q_values, best, states, visits = np.zeros(mdp.rewards.shape), np.zeros(mdp.rewards.shape), mdp.start, 0
    for step in range(400):
        q_values = mdp.rewards + gamma * mdp.transitions @ (policy * q_values).sum(1)
        best = mdp.rewards + gamma * mdp.transitions @ best.max(1)
        visits, states = visits + (1 - gamma) * gamma**step * states, np.einsum("s,sa,sat->t", states, policy, mdp.transitions)
        if step == 2:
            np.testing.assert_allclose(mdp.q_values(policy, gamma, horizon=3), q_values)
            np.testing.assert_allclose(mdp.optimal_q_values(gamma, horizon=3), best)
    np.testing.assert_allclose(mdp.q_values(policy, gamma), q_values)
    np.testing.assert_allclose(mdp.optimal_q_values(gamma), best)
    np.testing.assert_allclose(mdp.visitation(policy, gamma), visits)
    assert mdp.start @ mdp.values(best.argmax(1), gamma) == pytest.approx(mdp.optimal_value(gamma))


@pytest.mark.parametrize(
    ("env_id", "horizon", "value"), [("FrozenLake-v1", 100, 0.744), ("Taxi-v4", 200, 7.93), ("CliffWalking-v1", 50, -13)]
)
def test_toy_text_tables_give_the_known_optima(env_id, horizon, value):
    assert FiniteMDP.from_toy_text(env_id).optimal_value(horizon=horizon) == pytest.approx(value, abs=5e-4)


def test_the_env_plays_the_arrays():
    mdp = random_mdp(1, ending=0.3)
    check_env(FiniteMDPEnv(mdp, np.eye(mdp.n_states)), skip_render_check=True)
    env, counts = FiniteMDPEnv(mdp), np.zeros(mdp.n_states + 1)
    env.reset(seed=0)
    for _ in range(5000):
        assert env.reset(options={"start": np.eye(mdp.n_states)[2]})[0] == 2
        state, reward, terminated, _, _ = env.step(1)
        counts[-1 if terminated else state] += 1
    assert reward == mdp.rewards[2, 1]
    np.testing.assert_allclose(counts / 5000, [*mdp.transitions[2, 1], 0.3], atol=0.02)


def test_illegal_actions_are_left_out():
    mdp = FiniteMDP(np.ones((1, 2, 1)), [[1, 5]], [1], legal=[[True, False]])
    assert mdp.optimal_value(0.5) == mdp.optimal_value(horizon=2) == 2
    assert FiniteMDPEnv(mdp).action_masks().tolist() == [True, False]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: FiniteMDP(np.ones((2, 1, 1)), [[0]], [1]), "need the shapes"),
        (lambda: FiniteMDP([[[1.5]]], [[0]], [1]), "at most 1"),
        (lambda: FiniteMDP([[[1]]], [[0]], [0.5]), "add up to 1"),
        (lambda: FiniteMDP([[[1]]], [[np.nan]], [1]), "finite"),
        (lambda: FiniteMDP([[[1]]], [[0]], [1]).optimal_value(), "gamma below 1"),
        (lambda: FiniteMDP.from_toy_text(gym.make("CartPole-v1")), "no transition table"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
