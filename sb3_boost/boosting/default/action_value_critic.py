"""Critics that learn Q(s, a) with a network, and so can tell the gain of an action that was not taken."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from sb3_boost.boosting.default.buffer import Buffer
from sb3_boost.boosting.default.interfaces import Critic, GradientBatch
from sb3_boost.boosting.default.noise import NoiseExploration
from sb3_boost.boosting.default.q_network import QNetwork, ReplaySample
from sb3_boost.boosting.gaussian import Gaussian
from sb3_boost.boosting.interfaces import Batch, Context
from sb3_boost.boosting.mixture import Mixture

#: The share of the policy's noise that the values of next states are taken with, as in TD3
#: (https://arxiv.org/abs/1802.09477). It keeps the policy from exploiting a narrow peak of the network.
TARGET_NOISE = 0.5
#: A state's gains are divided by their size plus this share of the mean size, so that all states count about equally.
SIZE_FLOOR = 0.3
#: A mean that is further than this from the centre, in half ranges, says nothing about where Q's peak is.
NEAR_BOUND = 0.9


class ActionValueCritic(Critic):
    """:param buffer: The steps."""

    buffer_share = 0.5
    defaults: ClassVar[dict[str, Any]] = {"gae_lambda": 0.8, "window": 200_000, "batch_size": 4096, "n_units": 128}

    def __init__(self, buffer: Buffer, network: QNetwork):
        self._buffer = buffer
        self._network = network

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self._network.to_arrays()

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._network.load_arrays(arrays)


class GradientCritic(ActionValueCritic):
    """
    For real-valued actions: the gradient of Q at the policy's mean.

    :param buffer: The steps.
    :param n_heads: The size of an action.
    :param n_categories: Per feature, its number of categories, or 0 if it is numeric.
    :param n_units: The network's width.
    :param exploration: Sizes its noise by the shape of Q.
    """

    def __init__(self, buffer: Buffer, n_heads: int, n_categories: np.ndarray, n_units: int, exploration: NoiseExploration):
        super().__init__(buffer, QNetwork(np.pad(n_categories, (0, n_heads)), 0, n_units))
        self._exploration = exploration

    def estimate(
        self, policy: Gaussian, rewards: np.ndarray, gamma: float, gae_lambda: float, batch_size: int, context: Context
    ) -> GradientBatch:
        buffer = self._buffer
        rng = context.rng
        sample = ReplaySample(buffer, batch_size, rng)
        states = buffer["states"][sample.rows]
        means = policy.action_scores(states)
        actions = policy.perturb(policy.heads.clip(means), TARGET_NOISE * rng.normal(size=means.shape))
        values = self._network.outputs(np.hstack([states, actions]))[:, 0]
        returns = sample.returns(values, rewards, gamma, gae_lambda, context)
        taken = np.hstack([buffer["states"][sample.steps], buffer["choices"][sample.steps]])
        self._network.fit(taken, np.zeros((len(taken), 0)), returns, sample.n_updates, rng)

        batch = rng.permutation(len(states))[:batch_size]
        return self._gradients(policy, states[batch], means[batch], sample.caution, rng)

    def _gradients(
        self, policy: Gaussian, states: np.ndarray, means: np.ndarray, caution: float, rng: np.random.Generator
    ) -> GradientBatch:
        """The slopes of Q on either side of the mean give its gradient, and their difference its second derivative."""
        heads = policy.heads
        draws = rng.normal(size=means.shape)
        above, below = (
            self._network.gradients(np.hstack([states, policy.perturb(heads.clip(means), side)]), heads.n_heads)
            for side in (draws, -draws)
        )
        to_unit = heads.half_range * self._network.is_informed
        unit_means = heads.to_unit(means)
        slopes = (above + below) * to_unit
        is_inside = np.abs(unit_means) < NEAR_BOUND
        self._exploration.adapt(slopes * is_inside, (below - above) * draws * to_unit * is_inside)
        return GradientBatch(states, unit_means, policy.noise, with_even_lengths(slopes * policy.noise, caution))


class AllActionsCritic(ActionValueCritic):
    """
    For the paper's boosters: an advantage for every level. Those of several heads add up.

    :param buffer: The steps.
    :param n_levels: Over all heads.
    :param n_categories: Per feature, its number of categories, or 0 if it is numeric.
    :param n_units: The network's width.
    """

    def __init__(self, buffer: Buffer, n_levels: int, n_categories: np.ndarray, n_units: int):
        super().__init__(buffer, QNetwork(n_categories, n_levels, n_units))

    def estimate(
        self, policy: Mixture, rewards: np.ndarray, gamma: float, gae_lambda: float, batch_size: int, context: Context
    ) -> Batch:
        buffer = self._buffer
        heads = policy.heads
        sample = ReplaySample(buffer, batch_size, context.rng)
        states = buffer["states"][sample.rows]
        # The buffer has no mask for a state that was reached and not acted in.
        masks = buffer["masks"][sample.rows] | ~buffer["valid"][sample.rows, None]
        probabilities = policy.probabilities(states, masks)
        outputs = self._network.outputs(states)
        returns = sample.returns(outputs[:, 0] + np.vecdot(probabilities, outputs[:, 1:]), rewards, gamma, gae_lambda, context)
        chosen = heads.one_hot(buffer["choices"][sample.steps])
        self._network.fit(buffer["states"][sample.steps], chosen, returns, sample.n_updates, context.rng)

        batch = context.rng.permutation(len(sample.steps))[:batch_size]
        rows = sample.rows.searchsorted(sample.steps[batch])
        gains = self._network.outputs(states[rows])[:, 1:] * self._network.is_informed
        gains -= heads.sum_per_head(gains * probabilities[rows])[:, heads.head_of]
        gains = with_even_lengths(gains * masks[rows], sample.caution)
        behaviour = buffer["behaviour"][sample.steps[batch]]
        return Batch(states[rows], masks[rows], chosen[batch], behaviour, np.vecdot(gains, chosen[batch]), all_gains=gains)


def with_even_lengths(gains: np.ndarray, caution: float) -> np.ndarray:
    """Normalise each state's gains to a root mean square of about 1. With caution, a few large gains keep their weight."""
    sizes = np.sqrt((gains**2).mean(axis=1, keepdims=True))
    return gains / (sizes.mean() * (1 + SIZE_FLOOR) + (sizes - sizes.mean()) / caution) if sizes.any() else gains
