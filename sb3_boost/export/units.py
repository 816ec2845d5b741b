"""Between the env's own units and those that a policy trained under ``VecNormalize`` sees."""

import math
from dataclasses import replace

import numpy as np

from sb3_boost.common.normalization import Normalization
from sb3_boost.common.observations import MASK_KEY, ObservationEncoder
from sb3_boost.trees import Forest


class Units:
    """
    A normalised column is ``float32(clip((raw - mean) / std, -clip, clip))``. The others are left as they are.

    :param encoder: The layout of the observation.
    :param normalization: The model's frozen statistics, if it has any.
    :raises ValueError: If they do not describe the observation that the policy sees.
    """

    def __init__(self, encoder: ObservationEncoder, normalization: Normalization | None):
        self.normalized = np.zeros(encoder.n_features, bool)
        self.mean, self.std, self.clip = np.zeros(encoder.n_features), np.ones(encoder.n_features), math.inf
        if normalization is None:
            return
        self.clip = normalization["clip"]
        fields = {"" if field.key is None else field.key: field for field in encoder.fields}
        for key, mean in normalization["mean"].items():
            if key == MASK_KEY:
                raise ValueError(f"VecNormalize has rescaled '{MASK_KEY}'. Leave it out of norm_obs_keys, and train again.")
            if key not in fields or np.shape(mean) != fields[key].space.shape:
                raise ValueError(
                    f"VecNormalize's statistics have the shape {np.shape(mean)}, and the policy sees {encoder.space}, so a "
                    "wrapper such as VecFrameStack stands between them. Train with VecNormalize as the outermost wrapper."
                )
            columns = fields[key].columns
            self.normalized[columns], self.mean[columns] = True, np.ravel(mean)
            self.std[columns] = np.sqrt(np.ravel(normalization["var"][key]) + normalization["epsilon"])

    def normalize(self, raw: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """What the policy sees for ``raw``, whose last axis holds values of ``columns``."""
        with np.errstate(over="ignore"):
            seen = np.clip((raw - self.mean[columns]) / self.std[columns], -self.clip, self.clip).astype(np.float32)
        return np.where(self.normalized[columns], seen, raw)

    def restore(self, features: np.ndarray) -> np.ndarray:
        """The raw values behind ``features``, but for clipping and rounding."""
        return features * self.std + self.mean

    def raw_forest(self, forest: Forest) -> Forest:
        """Trees that send every raw observation to the leaves that ``forest`` sends its normalised form to."""
        nodes = forest.nodes.copy()
        moved = self.normalized[nodes["feature"]] & np.isfinite(nodes["threshold"])
        nodes["threshold"][moved] = self._last_at_most(nodes["threshold"][moved], nodes["feature"][moved])
        return replace(forest, nodes=nodes)

    def _last_at_most(self, limits: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The largest raw values that normalise to at most ``limits``."""
        # Rounding has no inverse formula, but it is monotonic: bisect over the floats, numbered in order.
        high = np.full(len(limits), np.float64(np.inf).view(np.int64))
        low = -high
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            fits = self.normalize(_nth_float(middle), columns) <= limits
            low, high = np.where(fits, middle, low), np.where(fits, high, middle)
        return _nth_float(low)


def _nth_float(ranks: np.ndarray) -> np.ndarray:
    return np.copysign(np.abs(ranks).view(np.float64), ranks)
