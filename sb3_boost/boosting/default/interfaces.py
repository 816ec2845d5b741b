"""The two parts of the default sampler that depend on the kind of action, and what they hand to the booster."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sb3_boost.boosting.interfaces import Batch, Context
from sb3_boost.common.env.collector import Collector, Step


class GradientBatch(NamedTuple):
    """
    For real-valued actions, which are here in units of half their range.

    :param features: States that the policy visits.
    :param means: The policy's mean there before it is clipped, shape (n_rows, n_heads).
    :param noise: Its standard deviation, shape (n_heads,).
    :param values: The gradient of Q at the clipped mean, per unit of the noise, normalised to a size of about 1.
    """

    features: np.ndarray
    means: np.ndarray
    noise: np.ndarray
    values: np.ndarray


class Resumable(ABC):
    """A part whose state is saved with the model."""

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]:
        """Its state. The arrays are whole whenever training is interrupted."""

    @abstractmethod
    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Go on from what :meth:`to_arrays` returned, or raise a KeyError or ValueError if that is malformed."""


class Critic(Resumable):
    """Learns from one buffer, and says how the policy should change."""

    #: The share of the steps so far that its buffer should hold, and the defaults of the sampler's settings.
    buffer_share: ClassVar[float]
    defaults: ClassVar[dict[str, Any]]

    @abstractmethod
    def estimate(
        self, policy: Any, rewards: np.ndarray, gamma: float, gae_lambda: float, batch_size: int, context: Context
    ) -> Batch | GradientBatch:
        """Learn from a reward for each row of the buffer, and return at most ``batch_size`` rows for the booster."""


class Exploration(Resumable):
    """Chooses the actions of training."""

    @abstractmethod
    def prepare(self, policy: Any, collector: Collector, rng: np.random.Generator) -> Any:
        """The policy to play the next rollout with. It may take some of the rollout's steps, and never all."""

    @abstractmethod
    def choose(self, policy: Any, features: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A choice for each sub-env."""

    @abstractmethod
    def record(self, steps: Step, continues: bool) -> dict[str, np.ndarray]:
        """
        Take note of the steps that were chosen since the last call.

        :param steps: With a leading time axis.
        :param continues: Whether they follow directly on those of the last call.
        :return: Columns for the buffer, with a row per step, in order of time and then of sub-env.
        """
