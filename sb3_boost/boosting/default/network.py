"""
A small regression network, in NumPy.

At this size PyTorch spends most of an update outside the arithmetic: docs/benchmarks.md has the comparison.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sb3_boost._jit import simd_kernel
from sb3_boost.linear.feature_maps import checked_array

#: Adam's settings (https://arxiv.org/abs/1412.6980). The short second moment suits targets that keep changing.
LEARNING_RATE = 2e-3
BETAS = (0.9, 0.99)
MINIBATCH = 256


class _Weights(NamedTuple):
    """Views into one flat array."""

    first: np.ndarray
    first_bias: np.ndarray
    second: np.ndarray
    second_bias: np.ndarray
    output: np.ndarray
    output_bias: np.ndarray


class _Layer(NamedTuple):
    """A hidden layer's values before and after the ReLU, shape (n_rows, width), and the factor that normalised each row."""

    normalized: np.ndarray
    activations: np.ndarray
    factors: np.ndarray


class Network:
    """
    Two hidden ReLU layers with RMS normalisation (https://arxiv.org/abs/1910.07467), which keeps bootstrapped targets from
    running away (https://arxiv.org/abs/2407.04811), and linear outputs. All arrays are float32.

    :param n_inputs: The number of inputs, which should be standardised.
    :param width: Units per hidden layer.
    :param n_outputs: The number of outputs.
    """

    def __init__(self, n_inputs: int, width: int, n_outputs: int):
        shapes = [(n_inputs, width), (width,), (width, width), (width,), (width, n_outputs), (n_outputs,)]
        stops = np.cumsum([math.prod(shape) for shape in shapes])
        # Rows: the weights, their gradient, and Adam's two moments.
        self._state = np.zeros((4, stops[-1]), np.float32)
        self._layout = list(zip([0, *stops[:-1]], stops, shapes, strict=True))
        self.n_updates = 0

    def _views(self, row: int) -> _Weights:
        return _Weights(*(self._state[row, start:stop].reshape(shape) for start, stop, shape in self._layout))

    def initialize(self, rng: np.random.Generator) -> None:
        """Draw the weights. The biases keep the normalisation from discarding the size of the input."""
        weights = self._views(0)
        n_inputs, width = weights.first.shape
        weights.first[:] = rng.normal(0, n_inputs**-0.5, weights.first.shape)
        weights.first_bias[:] = rng.normal(0, 0.5, width)
        weights.second[:] = rng.normal(0, (2 / width) ** 0.5, weights.second.shape)
        weights.output[:] = rng.normal(0, 0.01, weights.output.shape)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n_outputs)."""
        weights = self._views(0)
        return np.concatenate([_forward(weights, block)[2] for block in _blocks(inputs)])

    def input_gradients(self, inputs: np.ndarray, columns: slice) -> np.ndarray:
        """The first output's gradient with respect to some of the inputs, a row for each row."""
        weights = self._views(0)
        gradients = []
        for block in _blocks(inputs):
            first, second, outputs = _forward(weights, block)
            outputs[:] = np.arange(outputs.shape[1]) == 0
            at_first, _ = _backward(weights, self._views(1), first, second, outputs)
            gradients.append(at_first @ weights.first[columns].T)
        return np.concatenate(gradients)

    def fit(
        self, inputs: np.ndarray, summed: np.ndarray, targets: np.ndarray, n_updates: int, rng: np.random.Generator
    ) -> None:
        """
        Take steps of Adam on the squared error of random minibatches.

        :param summed: Shape (n_rows, n_outputs): 1 for the outputs whose sum is to match the row's target.
        """
        weights = self._views(0)
        gradients = self._views(1)
        for rows in rng.integers(len(inputs), size=(n_updates, MINIBATCH)):
            minibatch = inputs.take(rows, axis=0)
            first, second, outputs = _forward(weights, minibatch)
            counted = summed.take(rows, axis=0)
            errors = counted * ((np.vecdot(outputs, counted) - targets[rows]) / MINIBATCH)[:, None]
            at_first, at_second = _backward(weights, gradients, first, second, errors)
            np.dot(minibatch.T, at_first, out=gradients.first)
            np.dot(first.activations.T, at_second, out=gradients.second)
            np.dot(second.activations.T, errors, out=gradients.output)
            errors.sum(axis=0, out=gradients.output_bias)
            self.n_updates += 1
            debiasing = math.sqrt(1 - BETAS[1] ** self.n_updates) / (1 - BETAS[0] ** self.n_updates)
            _adam(self._state, np.float32(LEARNING_RATE * debiasing))

    def rescale_outputs(self, factor: float, shift: float) -> None:
        """Make the outputs ``factor`` times what they were, and add ``shift`` to the first."""
        weights = self._views(0)
        weights.output[:] *= factor
        weights.output_bias[:] *= factor
        weights.output_bias[0] += shift

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"network": self._state[[0, 2, 3]], "network_updates": np.array(self.n_updates, np.int64)}

    def fits(self, arrays: Mapping[str, np.ndarray]) -> bool:
        """Whether the arrays hold a network of this size."""
        return np.shape(arrays.get("network", ())) == (3, self._state.shape[1])

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._state[[0, 2, 3]] = checked_array(arrays, "network", np.float32, 3, self._state.shape[1])
        self.n_updates = max(int(checked_array(arrays, "network_updates", np.int64)), 0)


def _blocks(inputs: np.ndarray) -> list[np.ndarray]:
    """Small enough for a layer's values to stay in the processor's cache."""
    return [inputs[start : start + 2 * MINIBATCH] for start in range(0, len(inputs), 2 * MINIBATCH)]


def _forward(weights: _Weights, inputs: np.ndarray) -> tuple[_Layer, _Layer, np.ndarray]:
    first = _Layer(*_activate(inputs @ weights.first, weights.first_bias))
    second = _Layer(*_activate(first.activations @ weights.second, weights.second_bias))
    return first, second, second.activations @ weights.output + weights.output_bias


def _backward(
    weights: _Weights, gradients: _Weights, first: _Layer, second: _Layer, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients at both layers' sums, given those at the outputs. Those of their biases are written to ``gradients``."""
    at_second = np.dot(errors, weights.output.T)
    _through_activation(at_second, second.normalized, second.factors, gradients.second_bias)
    at_first = at_second @ weights.second.T
    _through_activation(at_first, first.normalized, first.factors, gradients.first_bias)
    return at_first, at_second


@simd_kernel
def _activate(sums: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of a ``_Layer``. ``sums`` is overwritten."""
    n_rows, width = sums.shape
    activations = np.empty((n_rows, width), np.float32)
    factors = np.empty(n_rows, np.float32)
    for row in range(n_rows):
        squares = np.float32(0)
        for unit in range(width):
            sums[row, unit] += bias[unit]
            squares += sums[row, unit] * sums[row, unit]
        factor = np.float32(1 / math.sqrt(squares / width + 1e-6))
        factors[row] = factor
        for unit in range(width):
            value = sums[row, unit] * factor
            sums[row, unit] = value
            activations[row, unit] = value if value > 0 else np.float32(0)
    return sums, activations, factors


@simd_kernel
def _through_activation(gradients: np.ndarray, normalized: np.ndarray, factors: np.ndarray, of_bias: np.ndarray) -> None:
    """Turn the gradients at a layer's activations into those at its sums, in place, and add them up over the rows."""
    n_rows, width = gradients.shape
    for unit in range(width):
        of_bias[unit] = 0
    for row in range(n_rows):
        along = np.float32(0)
        for unit in range(width):
            gradients[row, unit] *= np.float32(normalized[row, unit] > 0)
            along += gradients[row, unit] * normalized[row, unit]
        along /= np.float32(width)
        factor = factors[row]
        for unit in range(width):
            gradients[row, unit] = (gradients[row, unit] - along * normalized[row, unit]) * factor
            of_bias[unit] += gradients[row, unit]


@simd_kernel
def _adam(state: np.ndarray, rate: np.float32) -> None:
    weights = state[0]
    gradients = state[1]
    means = state[2]
    squares = state[3]
    for index in range(len(weights)):
        # The offset keeps the moments of a dead unit from decaying into subnormal numbers, which are slow.
        gradient = gradients[index] + np.float32(1e-15)
        means[index] += np.float32(1 - BETAS[0]) * (gradient - means[index])
        squares[index] += np.float32(1 - BETAS[1]) * (gradient * gradient - squares[index])
        weights[index] -= rate * means[index] / (np.sqrt(squares[index]) + np.float32(1e-8))
