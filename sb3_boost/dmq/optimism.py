"""From the oracle's value u = φᵀΣ⁻¹φ, the leverage of a state and action, to what is added to its Q-value."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sb3_boost.dmq.transitions import Transitions

#: A leverage above this says that a pair is not backed by even one sample.
UNSEEN = 1.5
#: Unless the env looks deterministic, a pair is flagged until it is backed by this many samples, at the least.
MIN_SAMPLES = 16
#: The least factor of √u in a bonus for every pair, as a share of the range of rewards.
LEAST_DEVIATION = 0.3


class Noise(NamedTuple):
    """
    How the targets of a plan lay about their fit.

    :param deviation: The root mean square of the residuals.
    :param worst: The largest of them.
    :param span: The range of the targets themselves.
    """

    deviation: float = 0.0
    worst: float = 0.0
    span: float = 0.0


@dataclass(frozen=True)
class Optimism:
    """
    :param threshold: A pair is flagged if u is above it.
    :param deviation: With ``worst``, the bonus of a flagged pair is deviation · √u + worst · u, as in Bernstein's bound.
    :param worst: See ``deviation``.
    :param ceilings: Per level, the value of a pair that nothing is known about.
    """

    threshold: float
    deviation: float
    worst: float
    ceilings: np.ndarray

    def bonus(self, leverages: np.ndarray) -> np.ndarray:
        return np.where(leverages > self.threshold, self.deviation * np.sqrt(leverages) + self.worst * leverages, 0)

    def everywhere(self) -> Optimism:
        """
        A bonus for every pair, which grows towards the edge of the data.

        With smooth features a few samples nearby end a flag. If all steps also pay the same, nothing is left to steer by.
        """
        return Optimism(0.0, max(self.deviation, LEAST_DEVIATION * self.worst), self.worst, self.ceilings)

    @classmethod
    def for_reward(cls, data: Transitions, noise: Noise, precision: float, steps_to_go: np.ndarray) -> Optimism:
        """
        Explore where a better return is plausible.

        :param precision: The standard error, as a share of the range of values, at which a noisy pair is known.
        :param steps_to_go: Per level, the discounted number of steps that remain.
        """
        unit = np.abs(data.rewards).max() or 1.0
        threshold = UNSEEN
        if not data.look_deterministic():
            needed = (noise.deviation / (precision * noise.span)) ** 2 if noise.span > 1e-6 * unit else 0
            threshold = 1 / max(MIN_SAMPLES, needed)
        # The range, which no offset of the reward changes.
        return cls(threshold, noise.deviation, max(noise.worst, np.ptp(data.rewards) or unit), _ceilings(unit, steps_to_go))

    @classmethod
    def for_visits(cls, n_visits: int, steps_to_go: np.ndarray) -> Optimism:
        """With rewards of zero, go to the nearest pair that has fewer visits than this, as R-max does."""
        ceilings = _ceilings(1.0, steps_to_go)
        return cls(1 / (n_visits - 0.5), 0.0, n_visits * ceilings[0], ceilings)


def _ceilings(unit: float, steps_to_go: np.ndarray) -> np.ndarray:
    """The unknown must beat the best known return even after the costliest path, and more so the sooner it comes."""
    return 2 * unit * (steps_to_go + steps_to_go[0] * (len(steps_to_go) > 1))
