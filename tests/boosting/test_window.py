import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sb3_boost.boosting.critic import Critic
from sb3_boost.boosting.window import Stretch, Window
from sb3_boost.common.collector import Step


def window_of(states, rewards, next_states, terminated, done, cuts, continues=True):
    legal, choices = np.ones((*done.shape, 2), bool), np.zeros((*done.shape, 1), int)
    steps = Step(states[..., None], legal, choices, rewards, next_states[..., None], legal, terminated, done, legal[..., 0])
    window = Window()
    for times in np.split(np.arange(len(done)), cuts):
        window.add(Stretch(Step(*(field[times] for field in steps)), np.zeros(0)), continues, keep=done.size)
    return window


@given(st.integers(0, 999), st.floats(0, 1), st.floats(0, 1), st.booleans())
def test_advantages_are_sums_of_discounted_errors_up_to_the_next_break(seed, gamma, gae_lambda, continues):
    rng = np.random.default_rng(seed)
    states, rewards, done = rng.normal(size=(13, 3)), rng.normal(size=(12, 3)), rng.random((12, 3)) < 0.2
    terminated = done & (rng.random((12, 3)) < 0.5)
    next_states = np.where(done, rng.normal(size=(12, 3)), states[1:])
    window = window_of(states[:-1], rewards, next_states, terminated, done, [5], continues)
    for stretch in window.stretches:
        stretch.values = np.sin(stretch.states[:, 0])

    errors = rewards + gamma * ~terminated * np.sin(next_states) - np.sin(states[:-1])
    expected = np.zeros((12, 3))
    for start, env in np.ndindex(12, 3):
        for step in range(start, 12):
            expected[start, env] += (gamma * gae_lambda) ** (step - start) * errors[step, env]
            if done[step, env] or (step == 4 and not continues):
                break
    np.testing.assert_allclose(window.advantages(gamma, gae_lambda), expected.ravel(), atol=1e-12)
    np.testing.assert_array_equal(
        window.gather(lambda stretch: stretch.states, np.array([0, 15, 15, 35]))[:, 0], states.ravel()[[0, 15, 15, 35]]
    )


def test_the_critic_finds_the_values_of_a_markov_chain():
    rng = np.random.default_rng(0)
    states = rng.integers(4, size=(2001, 4)).astype(float)
    rewards, never = states[:-1] ** 2, np.zeros((2000, 4), bool)
    window = window_of(states[:-1], rewards, states[1:], never, never, [700])
    critic = Critic(window, 64)
    for _ in range(10):
        critic.fit(0.8, 0.9, np.zeros(1, int), rng)
    exact = np.linalg.solve(np.eye(4) - 0.8 * np.full((4, 4), 0.25), np.arange(4.0) ** 2)
    np.testing.assert_allclose(window.gather(lambda stretch: stretch.values), exact[states[:-1].astype(int)].ravel(), atol=0.4)
