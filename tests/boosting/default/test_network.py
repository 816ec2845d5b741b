"""The network against PyTorch, and Q(λ) returns against a naive sum."""

import numpy as np
import torch as th

from sb3_boost.boosting.default import network
from sb3_boost.boosting.default.buffer import SEGMENT_LENGTH, Buffer
from sb3_boost.boosting.default.network import Network
from sb3_boost.common.env.collector import Step


def twin_of(ours):
    weights = [th.tensor(part.copy(), requires_grad=True) for part in ours._views(0)]

    def forward(inputs):
        for matrix, bias in (weights[:2], weights[2:4]):
            inputs = th.relu(th.nn.functional.rms_norm(inputs @ matrix + bias, bias.shape, eps=1e-6))
        return inputs @ weights[4] + weights[5]

    return weights, forward


def test_outputs_gradients_and_updates_are_pytorchs():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(700, 5)).astype(np.float32)
    targets = np.sin(inputs[:, 0])
    summed = rng.integers(2, size=(700, 3)).astype(np.float32)
    ours = Network(5, 16, 3)
    ours.initialize(rng)
    weights, forward = twin_of(ours)
    optimizer = th.optim.Adam(weights, network.LEARNING_RATE, network.BETAS)
    for rows in np.random.default_rng(1).integers(700, size=(20, network.MINIBATCH)):
        optimizer.zero_grad()
        (
            ((forward(th.tensor(inputs[rows])) * th.tensor(summed[rows])).sum(1) - th.tensor(targets[rows])) ** 2 / 2
        ).mean().backward()
        optimizer.step()
    ours.fit(inputs, summed, targets, 20, np.random.default_rng(1))

    tensor = th.tensor(inputs, requires_grad=True)
    outputs = forward(tensor)
    outputs[:, 0].sum().backward()
    np.testing.assert_allclose(ours.predict(inputs), outputs.detach(), atol=1e-3)
    assert np.quantile(np.abs(ours.input_gradients(inputs, slice(3, 5)) - tensor.grad[:, 3:].numpy()), 0.98) < 1e-3

    before = ours.predict(inputs)
    ours.rescale_outputs(3, -2)
    np.testing.assert_allclose(ours.predict(inputs), 3 * before - [2, 0, 0], atol=1e-5)


def test_sampled_segments_get_their_lambda_returns():
    rng = np.random.default_rng(0)
    shape = n_steps, n_envs = 320, 3
    # A state is its own time and sub-env, and its value is the sum of the two.
    states = np.stack(np.indices((n_steps + 1, n_envs)), axis=-1).astype(float)
    done = rng.random(shape) < 0.05
    terminated = done & (rng.random(shape) < 0.5)
    rewards = rng.normal(size=shape)
    ones = np.ones((*shape, 1), bool)
    steps = Step(states[:-1], ones, ones, rewards, states[1:], ones, terminated, done, ones[..., 0])
    buffer = Buffer()
    for start in range(0, n_steps, 40):
        buffer.add(Step(*(part[start : start + 40] for part in steps)), np.zeros((40, n_envs)), continues=True, keep=10**6)

    rows = buffer.sample_segments(300, rng)
    returns = buffer.returns(rows, buffer["rewards"], buffer["states"].sum(axis=1), 0.9, 0.8)
    drawn = dict(zip(map(tuple, buffer["states"][rows].astype(int).tolist()), returns, strict=True))

    def naive(time, env):
        following = time + 1 + env
        if not done[time, env] and (time + 1, env) in drawn:
            following = 0.2 * following + 0.8 * naive(time + 1, env)
        return rewards[time, env] + 0.9 * following * (not terminated[time, env])

    np.testing.assert_allclose(list(drawn.values()), [naive(*key) for key in drawn])
    assert set(buffer.newest_steps) <= set(rows) and len(rows) % SEGMENT_LENGTH == 0 and len(rows) < n_steps * n_envs
