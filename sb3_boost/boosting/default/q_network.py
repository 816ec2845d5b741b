"""Q as a network, in units that follow the data, and its fit to the λ-returns of a buffer."""

import math
from collections.abc import Mapping

import numpy as np
from stable_baselines3.common.utils import explained_variance

from sb3_boost.boosting.default.buffer import Buffer
from sb3_boost.boosting.default.interfaces import Resumable
from sb3_boost.boosting.default.network import MINIBATCH, Network
from sb3_boost.boosting.interfaces import Context
from sb3_boost.linear.feature_maps import checked_array

#: How many times a step is replayed, on average.
REPLAY_RATIO = 32
#: Errors are ordinary up to this kurtosis, twice a Gaussian's. Beyond it, the replay ratio falls by up to this factor.
USUAL_KURTOSIS = 6
MAX_CAUTION = 16
#: The λ-returns of an iteration are computed on this many steps per row of the booster's batch, or on all new ones.
STEPS_PER_BATCH_ROW = 2
#: How far the inputs' centre and scale move towards those of each new sample.
INPUT_SCALING_RATE = 0.1
#: Standardised inputs are clipped here, as by ``VecNormalize``.
INPUT_CLIP = 10
#: Columns with up to this many categories are given to the network one-hot.
MAX_ONE_HOT = 1024


class QNetwork(Resumable):
    """
    Q is the first output plus any others that are selected. Real-valued actions are inputs, and categorical ones select.

    :param n_categories: Per input, its number of categories, or 0 if it is numeric.
    :param n_selectable: The number of outputs that can be selected.
    :param n_units: The network's width.
    """

    def __init__(self, n_categories: np.ndarray, n_selectable: int, n_units: int):
        self._is_one_hot = (n_categories > 0) & (n_categories <= MAX_ONE_HOT)
        self._category_starts = np.cumsum([0, *n_categories[self._is_one_hot]])
        n_numeric = np.count_nonzero(~self._is_one_hot)
        self._network = Network(self._category_starts[-1] + n_numeric, n_units, 1 + n_selectable)
        # Rows: the centre and the scale. Columns: the numeric inputs, and last Q itself.
        self._scaling = np.zeros((2, n_numeric + 1))

    @property
    def is_informed(self) -> bool:
        """Whether two returns have differed. Until then, its outputs are those of the random initial weights."""
        return bool(self._scaling[1, -1])

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """In the units of the reward, shape (n_rows, 1 + n_selectable)."""
        mean, scale = self._scaling[:, -1]
        outputs = scale * self._network.predict(self._encode(inputs)).astype(np.float64)
        outputs[:, 0] += mean
        return outputs

    def gradients(self, inputs: np.ndarray, n_last: int) -> np.ndarray:
        """Of the first output with respect to the last few inputs, which must be numeric, up to a common factor."""
        last = slice(-n_last, None)
        scale = self._scaling[1, :-1][last]
        return self._network.input_gradients(self._encode(inputs), last) / np.where(scale > 0, scale, np.inf)

    def fit(
        self, inputs: np.ndarray, selected: np.ndarray, returns: np.ndarray, n_updates: int, rng: np.random.Generator
    ) -> None:
        """:param selected: Shape (n_rows, n_selectable): 1 where an output counts."""
        old_mean, old_scale = self._scaling[:, -1]
        scaling = self._followed_scaling(inputs.compress(~self._is_one_hot, axis=1), returns)
        mean, scale = scaling[:, -1]
        if self._network.n_updates:
            # Q stays what it was, as in PopArt (https://arxiv.org/abs/1602.07714).
            self._network.rescale_outputs(old_scale / (scale or 1), (old_mean - mean) / (scale or 1))
        else:
            self._network.initialize(rng)
        self._scaling = scaling
        targets = ((returns - mean) / (scale or 1)).astype(np.float32)
        summed = np.hstack([np.ones((len(inputs), 1)), selected], dtype=np.float32)
        self._network.fit(self._encode(inputs), summed, targets, n_updates, rng)

    def _followed_scaling(self, numeric: np.ndarray, returns: np.ndarray) -> np.ndarray:
        centre, scale = self._scaling[:, :-1]
        rate = np.where(scale > 0, INPUT_SCALING_RATE, 1)
        sample_centre = numeric[0] + (numeric - numeric[0]).mean(axis=0)
        # The mean absolute deviation neither overflows nor follows a few outliers. 1.25 makes it a Gaussian's σ.
        sample_scale = 1.25 * np.abs(numeric - sample_centre).mean(axis=0)
        new_scale = np.maximum(scale + rate * (sample_scale - scale), sample_scale / 2)
        # A tenth of the last scale at least, since the network's output layer grows by the ratio.
        of_returns = [returns.mean(), max((returns - returns[0]).std(), self._scaling[1, -1] / 10)]
        return np.column_stack([[centre + rate * (sample_centre - centre), new_scale], of_returns])

    def _encode(self, inputs: np.ndarray) -> np.ndarray:
        centre, scale = self._scaling[:, :-1]
        n_indicators = self._category_starts[-1]
        encoded = np.zeros((len(inputs), n_indicators + len(centre)), np.float32)
        np.put_along_axis(encoded, inputs[:, self._is_one_hot].astype(np.int64) + self._category_starts[:-1], 1, axis=1)
        with np.errstate(over="ignore"):
            standardised = (inputs.compress(~self._is_one_hot, axis=1) - centre) / np.where(scale > 0, scale, np.inf)
        encoded[:, n_indicators:] = np.clip(standardised, -INPUT_CLIP, INPUT_CLIP)
        return encoded

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {**self._network.to_arrays(), "network_scaling": self._scaling}

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        if self._network.fits(arrays):  # Otherwise a setting has been changed.
            self._scaling = checked_array(arrays, "network_scaling", np.float64, *self._scaling.shape)
            self._network.load_arrays(arrays)


class ReplaySample:
    """
    Segments of the buffer, on which Q is fitted to Peng's Q(λ) returns. Those need no importance ratios
    (https://arxiv.org/abs/2103.00107).

    :param buffer: The steps.
    :param batch_size: Most rows that the booster is given.
    :param rng: Draws the segments.
    """

    def __init__(self, buffer: Buffer, batch_size: int, rng: np.random.Generator):
        self._buffer = buffer
        #: Rows of the buffer: the steps, and with them the states that they reach.
        self.steps = buffer.sample_segments(STEPS_PER_BATCH_ROW * batch_size, rng)
        self.rows = np.union1d(
            self.steps, (self.steps + buffer["to_next_state"][self.steps])[~buffer["terminated"][self.steps]]
        )
        #: From 1 up: how far the returns are ruled by rare outcomes that Q does not foresee. Set by :meth:`returns`.
        self.caution = 1.0

    @property
    def n_updates(self) -> int:
        """A network that replays a rare outcome often learns it as a fact about that one state, and the others look safe."""
        return math.ceil(REPLAY_RATIO * len(self._buffer.newest_steps) / MINIBATCH / self.caution)

    def returns(
        self, values_at_rows: np.ndarray, rewards: np.ndarray, gamma: float, gae_lambda: float, context: Context
    ) -> np.ndarray:
        """Of :attr:`steps`, given the policy's value at :attr:`rows`."""
        values = np.zeros(len(self._buffer))
        values[self.rows] = values_at_rows
        returns = self._buffer.returns(self.steps, rewards, values, gamma, gae_lambda)
        context.logger.record("train/explained_variance", explained_variance(values[self.steps], returns))
        self.caution = _caution(returns - values[self.steps], returns)
        context.logger.record("train/caution", self.caution)
        return returns


def _caution(errors: np.ndarray, returns: np.ndarray) -> float:
    """The errors' kurtosis, times their share of the returns' variance, relative to the usual."""
    scale = np.ptp(returns)
    if not (scale and np.ptp(errors)):
        return 1.0
    squares = ((errors - errors.mean()) / scale) ** 2
    kurtosis = np.mean(squares**2) / (squares.mean() * max(squares.mean(), (returns / scale).var()))
    return float(np.clip(kurtosis / USUAL_KURTOSIS, 1, MAX_CAUTION))
