import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from sb3_boost.boosting.critic import Critic
from sb3_boost.boosting.smoother import RIDGE, RIDGE_PER_ROW, Smoother
from sb3_boost.boosting.window import Window
from tests.boosting.parts import steps_of


def add(window, steps, times, continues=True, keep=10**6):
    window.add(type(steps)(*(field[times] for field in steps)), continues, keep)


@given(st.integers(0, 999), st.floats(0, 1), st.floats(0, 1), st.booleans())
def test_advantages_are_sums_of_discounted_errors_up_to_the_next_break(seed, gamma, gae_lambda, continues):
    rng = np.random.default_rng(seed)
    states, rewards, done = rng.normal(size=(13, 3)), rng.normal(size=(12, 3)), rng.random((12, 3)) < 0.2
    terminated = done & (rng.random((12, 3)) < 0.5)
    next_states = np.where(done, rng.normal(size=(12, 3)), states[1:])
    steps, window = steps_of(states[:-1], rewards, next_states, terminated, done), Window()
    add(window, steps, slice(7, 11))  # Dropped before the end.
    add(window, steps, slice(5), continues=False)
    add(window, steps, slice(5, 12), continues, keep=36)

    errors = rewards + gamma * ~terminated * np.sin(next_states) - np.sin(states[:-1])
    expected = np.zeros((12, 3))
    for start, env in np.ndindex(12, 3):
        for step in range(start, 12):
            expected[start, env] += (gamma * gae_lambda) ** (step - start) * errors[step, env]
            if done[step, env] or (step == 4 and not continues):
                break
    advantages = window.advantages(window["rewards"], np.sin(window["states"][:, 0]), gamma, gae_lambda)
    np.testing.assert_allclose(advantages[window["valid"]], expected.ravel(), atol=1e-12)
    np.testing.assert_array_equal(window["states"][window["valid"], 0], states[:-1].ravel())


def test_the_running_regression_is_that_of_the_rows_in_the_window():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(3001, 2))
    steps, window = steps_of(states[:-1], np.zeros((3000, 2)), states[1:], done=rng.random((3000, 2)) < 0.1), Window()
    smoother = Smoother(window, 16)
    for start in range(0, 3000, 50):
        add(window, steps, slice(start, start + 50), keep=400)
        smoother.update(None, rng)
        targets, valid = np.sin(2 * window["states"][:, 0]) + 5, window["valid"]
        mean, penalty = targets[valid].mean(), RIDGE + RIDGE_PER_ROW * len(window)
        reference = Ridge(penalty, fit_intercept=False).fit(smoother.units[valid].astype(float), targets[valid] - mean)
        np.testing.assert_allclose(
            smoother.evaluate(smoother.regress(targets)), mean + reference.predict(smoother.units), atol=2e-3
        )


def test_the_critic_finds_the_values_of_a_markov_chain():
    rng = np.random.default_rng(0)
    states = rng.integers(4, size=(2001, 4)).astype(float)
    steps, window = steps_of(states[:-1], states[:-1] ** 2, states[1:]), Window()
    smoother = Smoother(window, 64)
    critic = Critic(smoother, np.zeros(1, int))
    for start in range(0, 2000, 200):
        add(window, steps, slice(start, start + 200))
        smoother.update(critic.smooth_part, rng)
        critic.advantages(window["rewards"], 0.8, 0.8)
    exact = np.linalg.solve(np.eye(4) - 0.8 * np.full((4, 4), 0.25), np.arange(4.0) ** 2)
    np.testing.assert_allclose(critic.values, exact[window["states"][:, 0].astype(int)], atol=0.4)
