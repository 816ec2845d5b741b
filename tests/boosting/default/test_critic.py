import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from sb3_boost.boosting.default.buffer import Buffer
from sb3_boost.boosting.default.ridge import PENALTY, BufferRidge
from sb3_boost.boosting.default.value_function import ValueFunction
from sb3_boost.linear.tanh_features import TanhFeatures
from tests.boosting.parts import steps_of


def add(buffer, steps, times, continues=True, keep=10**6, ratios=None):
    part = type(steps)(*(field[times] for field in steps))
    ratios = np.ones(part.done.size) if ratios is None else ratios[times].ravel()
    buffer.add(part, np.zeros(part.done.shape, int), continues, keep, ratios=ratios)


@given(st.integers(0, 999), st.floats(0, 1), st.floats(0, 1), st.booleans())
def test_advantages_are_sums_of_discounted_errors_up_to_the_next_break(seed, gamma, gae_lambda, continues):
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(13, 3))
    rewards = rng.normal(size=(12, 3))
    ratios = rng.random((12, 3))
    done = rng.random((12, 3)) < 0.2
    terminated = done & (rng.random((12, 3)) < 0.5)
    next_states = np.where(done, rng.normal(size=(12, 3)), states[1:])
    steps = steps_of(states[:-1], rewards, next_states, terminated, done)
    buffer = Buffer()
    add(buffer, steps, slice(7, 11))  # Dropped before the end.
    add(buffer, steps, slice(5), continues=False, ratios=ratios)
    add(buffer, steps, slice(5, 12), continues, keep=36, ratios=ratios)

    errors = rewards + gamma * ~terminated * np.sin(next_states) - np.sin(states[:-1])
    expected = np.zeros((12, 3))
    for start, env in np.ndindex(12, 3):
        for step in range(start, 12):
            weight = (gamma * gae_lambda) ** (step - start) * ratios[start + 1 : step + 1, env].prod()
            expected[start, env] += weight * errors[step, env]
            if done[step, env] or (step == 4 and not continues):
                break
    advantages = buffer.advantages(buffer["rewards"], np.sin(buffer["states"][:, 0]), gamma, gae_lambda)
    np.testing.assert_allclose(advantages[buffer["valid"]], expected.ravel(), atol=1e-12)
    np.testing.assert_array_equal(buffer["states"][buffer["valid"], 0], states[:-1].ravel())


def test_the_running_regression_is_that_of_the_rows_in_the_buffer():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(3001, 2))
    steps = steps_of(states[:-1], np.zeros((3000, 2)), states[1:], done=rng.random((3000, 2)) < 0.1)
    buffer = Buffer()
    ridge = BufferRidge(buffer, 16)
    for start in range(0, 3000, 50):
        add(buffer, steps, slice(start, start + 50), keep=400)
        ridge.update(None, rng)
        targets = np.sin(2 * buffer["states"][:, 0]) + 5
        valid = buffer["valid"]
        mean = targets[valid].mean()
        units = ridge.units[valid].astype(float)
        reference = Ridge(PENALTY, fit_intercept=False).fit(units, targets[valid] - mean)
        np.testing.assert_allclose(ridge.evaluate(ridge.regress(targets)), mean + reference.predict(ridge.units), atol=2e-3)
        hat = units @ np.linalg.solve(units.T @ units + PENALTY * np.eye(16), units.T)
        np.testing.assert_allclose(ridge.leverage(np.flatnonzero(valid)), hat.diagonal(), rtol=0.02)


def fitted_critic(steps, ratios=None):
    rng = np.random.default_rng(0)
    buffer = Buffer()
    critic = ValueFunction(BufferRidge(buffer, 64), np.zeros(1, int))
    for start in range(0, 2000, 200):
        add(buffer, steps, slice(start, start + 200), ratios=ratios)
        critic.update(rng)
        critic.advantages(buffer["rewards"], 0.8, 0.8)
    return critic, buffer["states"][:, 0].astype(int)


def test_the_critic_finds_the_values_of_a_markov_chain():
    states = np.random.default_rng(0).integers(4, size=(2001, 4)).astype(float)
    critic, visited = fitted_critic(steps_of(states[:-1], states[:-1] ** 2, states[1:]))
    exact = np.linalg.solve(np.eye(4) - 0.8 * np.full((4, 4), 0.25), np.arange(4.0) ** 2)
    np.testing.assert_allclose(critic.values, exact[visited], atol=0.4)


def test_the_critic_does_not_count_actions_that_the_policy_would_not_take():
    rng = np.random.default_rng(0)
    states = rng.integers(4, size=(2001, 4)).astype(float)
    explores = rng.random((2000, 4)) < 0.3
    critic, _ = fitted_critic(steps_of(states[:-1], np.where(explores, -100.0, 1.0), states[1:]), ratios=1.0 * ~explores)
    np.testing.assert_allclose(critic.values, 1 / (1 - 0.8), atol=1e-3)


def test_features_do_not_depend_on_the_size_of_a_column():
    states = np.random.default_rng(0).uniform(-1, 1, (100, 3))
    scaled = states * 2.0 ** np.array([-800, 1023, 0])
    plain, extreme = (TanhFeatures.draw(rows, states[:, 0], 8, np.random.default_rng(1))(rows) for rows in (states, scaled))
    np.testing.assert_array_equal(extreme, plain)
