"""A smooth random basis that adapts to the data's range and units."""

import numpy as np

#: The share of the units that ignores ``relevance``, so that a column which comes to matter is noticed.
BLIND_SHARE = 0.4
#: Below 1, so that a column which matters only now and then is not crowded out.
RELEVANCE_POWER = 0.75


class TanhFeatures:
    """
    tanh units along random directions, each centred on one of the given states. The first feature is the constant 1.

    Inputs are clipped to the range of those states: a column that was nearly constant in them could otherwise swamp the rest.

    :param states: Shape (n_rows, n_columns).
    :param n_units: The number of features.
    :param rng: Draws directions, sharpness and centres.
    :param relevance: Per column, how much it is known to matter. Most units then lean towards the columns that do.
    """

    def __init__(self, states: np.ndarray, n_units: int, rng: np.random.Generator, relevance: np.ndarray | None = None):
        low, high = states.min(axis=0), states.max(axis=0)
        self.columns = np.flatnonzero(high > low)
        self.low, self.high = low[self.columns], high[self.columns]
        varying = states[:, self.columns]
        self.mean, self.scale = varying.mean(axis=0), varying.std(axis=0)
        directions = rng.normal(size=(len(self.columns), n_units)) / np.sqrt(max(len(self.columns), 1))
        if relevance is not None and relevance[self.columns].any():
            emphasis = (relevance[self.columns] / relevance.max()) ** RELEVANCE_POWER
            directions[:, int(BLIND_SHARE * n_units) :] *= emphasis[:, None] / np.sqrt(np.mean(emphasis**2))
        self.weights = (directions * np.exp(rng.uniform(-0.7, 1.3, n_units))).astype(np.float32)
        centres = self._standardise(states[rng.integers(len(states), size=n_units)])
        self.biases = -np.einsum("ij,ji->i", centres, self.weights)

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n_units), float32."""
        units = self._standardise(states) @ self.weights
        units += self.biases
        np.tanh(units, out=units)
        units[:, 0] = 1
        return units

    def sensitivity(self, states: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Per column, the root mean square slope of ``features @ coefficients`` per standard deviation of the column."""
        slopes = (1 - self(states) ** 2) * coefficients @ self.weights.T
        sensitivity = np.zeros(states.shape[1])
        sensitivity[self.columns] = np.sqrt(np.mean(slopes**2, axis=0))
        return sensitivity

    def _standardise(self, states: np.ndarray) -> np.ndarray:
        return ((np.clip(states[:, self.columns], self.low, self.high) - self.mean) / self.scale).astype(np.float32)
