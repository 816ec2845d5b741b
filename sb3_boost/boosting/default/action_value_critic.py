"""The critic for real-valued actions: a network that learns Q(s, a), and gives its gradient at the policy's mean."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.utils import explained_variance

from sb3_boost.boosting.default.buffer import Buffer
from sb3_boost.boosting.default.interfaces import Critic, GradientBatch
from sb3_boost.boosting.default.network import MINIBATCH, Network
from sb3_boost.boosting.default.noise import NoiseExploration
from sb3_boost.boosting.gaussian import Gaussian
from sb3_boost.boosting.interfaces import Context
from sb3_boost.common.real_actions import RealActions
from sb3_boost.linear.feature_maps import checked_array

#: How many times a step is replayed, on average.
REPLAY_RATIO = 32
#: The λ-returns of an iteration are computed on this many steps per row of the booster's batch.
STEPS_PER_BATCH_ROW = 2
#: The share of the policy's noise that the values of next states are taken with, as in TD3
#: (https://arxiv.org/abs/1802.09477). It keeps the policy from exploiting a narrow peak of the network.
TARGET_NOISE = 0.5
#: How far the inputs' centre and scale move towards those of each new sample.
INPUT_SCALING_RATE = 0.1
#: Standardised inputs are clipped here, as by ``VecNormalize``.
INPUT_CLIP = 10
#: Columns with up to this many categories are given to the network one-hot.
MAX_ONE_HOT = 1024


class ActionValueCritic(Critic):
    """
    Fits Peng's Q(λ) returns, which need no importance ratios (https://arxiv.org/abs/2103.00107), on segments of the buffer.

    :param buffer: The steps.
    :param heads: The bounds of the action.
    :param n_categories: Per feature, its number of categories, or 0 if it is numeric.
    :param n_units: The network's width.
    :param exploration: Sizes its noise by the shape of Q.
    """

    buffer_share = 0.5
    defaults: ClassVar[dict[str, Any]] = {"gae_lambda": 0.8, "window": 200_000, "batch_size": 4096, "n_units": 128}

    def __init__(
        self, buffer: Buffer, heads: RealActions, n_categories: np.ndarray, n_units: int, exploration: NoiseExploration
    ):
        self._exploration = exploration
        self._buffer = buffer
        self._heads = heads
        self._is_one_hot = (n_categories > 0) & (n_categories <= MAX_ONE_HOT)
        self._category_starts = np.cumsum([0, *n_categories[self._is_one_hot]])
        n_numeric = np.count_nonzero(~self._is_one_hot) + heads.n_heads
        self._network = Network(self._category_starts[-1] + n_numeric, n_units)
        self._action_inputs = slice(-heads.n_heads, None)
        # Rows: the centre and the scale. Columns: the numeric features, the action, and last Q itself.
        self._scaling = np.zeros((2, n_numeric + 1))

    def estimate(
        self, policy: Gaussian, rewards: np.ndarray, gamma: float, gae_lambda: float, batch_size: int, context: Context
    ) -> GradientBatch:
        buffer = self._buffer
        rng = context.rng
        steps = buffer.sample_segments(STEPS_PER_BATCH_ROW * batch_size, rng)
        # The states of these steps, and those that they reach.
        rows = np.union1d(steps, (steps + buffer["to_next_state"][steps])[~buffer["terminated"][steps]])
        states = buffer["states"][rows]
        means = policy.action_scores(states)

        values = np.zeros(len(buffer))
        if self._network.n_updates:
            actions = policy.perturb(self._heads.clip(means), TARGET_NOISE * rng.normal(size=means.shape))
            values[rows] = self.q_values(states, actions)
        returns = buffer.returns(steps, rewards, values, gamma, gae_lambda)
        context.logger.record("train/explained_variance", explained_variance(values[steps], returns))
        n_updates = -(-REPLAY_RATIO * len(buffer.newest_steps) // MINIBATCH)
        self.fit(buffer["states"][steps], buffer["choices"][steps], returns, n_updates, rng)

        batch = rng.permutation(len(rows))[:batch_size]
        return self._gradients(policy, states[batch], means[batch], rng)

    def q_values(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Shape (n_rows,)."""
        mean, scale = self._scaling[:, -1]
        return mean + scale * self._network.predict(self._inputs(states, actions)).astype(np.float64)

    def fit(
        self, states: np.ndarray, actions: np.ndarray, returns: np.ndarray, n_updates: int, rng: np.random.Generator
    ) -> None:
        """Train the network towards ``returns``, in units that follow the data."""
        old_mean, old_scale = self._scaling[:, -1]
        scaling = self._followed_scaling(self._numeric(states, actions), returns)
        mean, scale = scaling[:, -1]
        if self._network.n_updates:
            # Q stays what it was, as in PopArt (https://arxiv.org/abs/1602.07714).
            self._network.rescale_output(old_scale / (scale or 1), (old_mean - mean) / (scale or 1))
        else:
            self._network.initialize(rng)
        self._scaling = scaling
        targets = (returns - mean) / (scale or 1)
        self._network.fit(self._inputs(states, actions), targets.astype(np.float32), n_updates, rng)

    def _followed_scaling(self, numeric: np.ndarray, returns: np.ndarray) -> np.ndarray:
        centre, scale = self._scaling[:, :-1]
        rate = np.where(scale > 0, INPUT_SCALING_RATE, 1)
        sample_centre = numeric[0] + (numeric - numeric[0]).mean(axis=0)
        # The mean absolute deviation neither overflows nor follows a few outliers. 1.25 makes it a Gaussian's σ.
        sample_scale = 1.25 * np.abs(numeric - sample_centre).mean(axis=0)
        inputs = [
            centre + rate * (sample_centre - centre),
            np.maximum(scale + rate * (sample_scale - scale), sample_scale / 2),
        ]
        # A tenth of the last scale at least, since the network's output layer grows by the ratio.
        return np.column_stack([inputs, [returns.mean(), max(returns.std(), self._scaling[1, -1] / 10)]])

    def _numeric(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.hstack([states.compress(~self._is_one_hot, axis=1), actions])

    def _inputs(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        centre, scale = self._scaling[:, :-1]
        n_indicators = self._category_starts[-1]
        inputs = np.zeros((len(states), n_indicators + len(centre)), np.float32)
        categories = states[:, self._is_one_hot].astype(np.int64)
        np.put_along_axis(inputs, categories + self._category_starts[:-1], 1, axis=1)
        with np.errstate(over="ignore"):
            standardised = (self._numeric(states, actions) - centre) / np.where(scale > 0, scale, np.inf)
        inputs[:, n_indicators:] = np.clip(standardised, -INPUT_CLIP, INPUT_CLIP)
        return inputs

    def _gradients(self, policy: Gaussian, states: np.ndarray, means: np.ndarray, rng: np.random.Generator) -> GradientBatch:
        """The slopes of Q on either side of the mean give its gradient, and their difference its curvature."""
        heads = self._heads
        draws = rng.normal(size=means.shape)
        above, below = (
            self._network.input_gradients(self._inputs(states, policy.perturb(heads.clip(means), side)), self._action_inputs)
            for side in (draws, -draws)
        )
        action_scale = self._scaling[1, :-1][self._action_inputs]
        # Until two returns differ, the slopes are those of the random initial weights.
        to_unit = heads.half_range / np.where(action_scale > 0, action_scale, np.inf) * (self._scaling[1, -1] > 0)
        unit_means = heads.to_unit(means)
        slopes = (above + below) * to_unit
        is_inside = np.abs(unit_means) < 0.9
        self._exploration.adapt(slopes * is_inside, (below - above) * draws * to_unit * is_inside)
        return GradientBatch(states, unit_means, policy.noise, slopes)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {**self._network.to_arrays(), "network_scaling": self._scaling}

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        if self._network.fits(arrays):  # Otherwise n_units has been changed.
            self._scaling = checked_array(arrays, "network_scaling", np.float64, *self._scaling.shape)
            self._network.load_arrays(arrays)
