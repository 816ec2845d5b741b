"""What DMQ learns: a linear Q function for each action, and for each step if there is a horizon."""

from dataclasses import dataclass

import numpy as np

from sb3_boost.dmq.joint_actions import JointActions
from sb3_boost.linear.feature_maps import FeatureMap
from sb3_boost.linear.matrices import weighted_sums

#: Most weights, over all steps, features and actions.
MAX_WEIGHTS = 2**24


def check_weight_count(n_levels: int, n_features: int, n_actions: int) -> None:
    """Refuse, before they are allocated, more weights than the limit."""
    if n_levels * n_features * n_actions > MAX_WEIGHTS:
        raise ValueError(
            f"{n_levels:,} step(s) x {n_features:,} features x {n_actions:,} actions are past the limit of "
            f"{MAX_WEIGHTS:,} weights. Use horizon=None, which shares weights between steps, or fewer features or actions."
        )


@dataclass(frozen=True, eq=False)
class LinearQ:
    """
    Q_h(s, a) = φ(s) · ``weights[h, :, a]`` + ``intercepts[h]``. Never modified.

    Without a horizon there is one level h. Steps past the last level use the last.

    :param actions: The joint action set.
    :param feature_map: φ.
    :param weights: Shape (n_levels, n_features, n_actions).
    :param intercepts: Per level, the value of what there are no data on.
    """

    actions: JointActions
    feature_map: FeatureMap
    weights: np.ndarray
    intercepts: np.ndarray

    def q_values(self, states: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n_actions)."""
        levels = np.clip(steps, 0, len(self.weights) - 1)
        return weighted_sums(self.feature_map(states), self.weights, levels) + self.intercepts[levels, None]

    def greedy(self, features: np.ndarray, masks: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The levels of the best legal action; of equal ones, the first."""
        return self.actions.choices[self.legal_q_values(features, masks, steps).argmax(axis=1)]

    def legal_q_values(self, states: np.ndarray, masks: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Minus infinity for illegal actions alone, even where a huge observation overflows."""
        lowest = np.finfo(np.float64).min
        return np.where(self.actions.legal(masks), np.fmax(self.q_values(states, steps), lowest), -np.inf)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The parameters."""
        return {**self.feature_map.to_arrays(), "weights": self.weights, "intercepts": self.intercepts}
