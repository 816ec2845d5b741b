"""Between the env's own units and those that a policy trained under ``VecNormalize`` sees."""

from dataclasses import replace

import numpy as np

from sb3_boost.common.env.normalization import Scaler
from sb3_boost.trees import Forest


class Units(Scaler):
    """The normalisation of each column, which can also be moved into the thresholds of trees."""

    def raw_forest(self, forest: Forest) -> Forest:
        """Trees that send every raw observation to the leaves that ``forest`` sends its normalised form to."""
        nodes = forest.nodes.copy()
        # The columns of an initial policy come after those of the observation.
        moved = np.isin(nodes["feature"], np.flatnonzero(self.normalized)) & np.isfinite(nodes["threshold"])
        nodes["threshold"][moved] = self._last_at_most(nodes["threshold"][moved], nodes["feature"][moved])
        return replace(forest, nodes=nodes)

    def padded(self, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of ``n_columns`` columns, where those past the observation are as they are."""
        padding = (0, n_columns - len(self.mean))
        return np.pad(self.mean, padding), np.pad(self.std, padding, constant_values=1)

    def _last_at_most(self, limits: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The largest raw values that normalise to at most ``limits``."""
        # Rounding has no inverse formula, but it is monotonic: bisect over the floats, numbered in order.
        high = np.full(len(limits), np.float64(np.inf).view(np.int64))
        low = -high
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            fits = self.normalize(_nth_float(middle), columns) <= limits
            low = np.where(fits, middle, low)
            high = np.where(fits, high, middle)
        return _nth_float(low)


def _nth_float(ranks: np.ndarray) -> np.ndarray:
    return np.copysign(np.abs(ranks).view(np.float64), ranks)
