"""What samplers and boosters are to each other."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.logger import Logger

from sb3_boost.boosting.mixture import Mixture
from sb3_boost.common.actions import ActionHeads
from sb3_boost.common.collector import Collector


class Context(NamedTuple):
    """
    What the algorithm lends to its parts.

    :param heads: The layout of the action space.
    :param n_categories: Per feature, its number of categories, or 0 if it is numeric.
    :param gamma: The discount.
    :param iteration: The paper's t, from 1, over all calls of ``learn``.
    :param rng: The only source of randomness in training.
    :param logger: For ``train/*`` keys.
    """

    heads: ActionHeads
    n_categories: np.ndarray
    gamma: float
    iteration: int
    rng: np.random.Generator
    logger: Logger


class Batch(NamedTuple):
    """
    States that the policy visits, each with one action that was tried there and how well it did.

    :param features: The states.
    :param masks: What was legal.
    :param chosen: The action, one-hot for each head.
    :param behaviour: μ, the probabilities that it was drawn with.
    :param values: An estimate of its Q-value, or of its advantage.
    """

    features: np.ndarray
    masks: np.ndarray
    chosen: np.ndarray
    behaviour: np.ndarray
    values: np.ndarray


class Sampler(ABC):
    """Estimates, from the env, how much each action gains."""

    @abstractmethod
    def collect(self, collector: Collector, policy: Mixture, context: Context) -> None:
        """Step the env for one iteration: at least once, and no more than ``collector.remaining`` allows."""

    @abstractmethod
    def estimate(self, context: Context) -> Batch:
        """Turn what was collected into a batch."""


class Booster(ABC):
    """Turns gains into a better policy."""

    @abstractmethod
    def improve(self, policy: Mixture, batch: Batch, context: Context) -> Mixture:
        """The next iterate."""
