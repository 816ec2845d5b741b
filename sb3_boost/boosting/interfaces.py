"""What samplers, boosters and weak learners are to each other."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from stable_baselines3.common.logger import Logger

from sb3_boost.boosting.mixture import Mixture, WeakPolicy
from sb3_boost.common.actions import ActionDistribution, ActionHeads
from sb3_boost.common.env.collector import Collector


class Context(NamedTuple):
    """
    What the algorithm lends to its parts.

    :param heads: The layout of the action space.
    :param n_categories: Per feature, its number of categories, or 0 if it is numeric.
    :param gamma: The discount.
    :param iteration: The paper's t, from 1, over all calls of ``learn``.
    :param rng: The only source of randomness in training.
    :param logger: For ``train/*`` keys.
    :param is_default_gamma: Whether the user has left the discount open.
    :param is_only_rule: Whether the policy is still nothing but the user's ``initial_policy``.
    """

    heads: ActionHeads
    n_categories: np.ndarray
    gamma: float
    iteration: int
    rng: np.random.Generator
    logger: Logger
    is_default_gamma: bool = False
    is_only_rule: bool = False


class Batch(NamedTuple):
    """
    States that the policy visits, each with one action that was tried there and how well it did.

    :param features: The states.
    :param masks: What was legal.
    :param chosen: The action, one-hot for each head that was tried and zero for any other.
    :param behaviour: μ, the probabilities that it was drawn with; zero likewise.
    :param values: An estimate of its Q-value, or of its advantage.
    :param weight: Turns a mean over the rows into an expectation under d^π.
    :param n_parts: How many independent datasets the rows make up, interleaved.
    :param all_gains: An estimate of every level's advantage, if the sampler has one.
    """

    features: np.ndarray
    masks: np.ndarray
    chosen: np.ndarray
    behaviour: np.ndarray
    values: np.ndarray
    weight: float = 1.0
    n_parts: int = 1
    all_gains: np.ndarray | None = None

    @classmethod
    def empty(cls) -> Self:
        """A batch of no rows, which leaves the policy as it is."""
        return cls(*np.zeros((5, 0)))

    def gains(self) -> np.ndarray:
        """
        ``all_gains`` if there are any. Otherwise Q̂ of Algorithm 3, line 4: the value over the probability for the action that
        was tried, and zero for the others.
        """
        if self.all_gains is not None:
            return self.all_gains.copy()
        return self.values[:, None] * self.chosen / np.where(self.chosen > 0, self.behaviour, 1)


class Sampler(ABC):
    """Estimates, from the env, how much each action gains."""

    #: Whether it also works with real-valued actions. If not, a float Box gets a grid.
    takes_real_actions: ClassVar[bool] = False
    #: The defaults of the algorithm's ``gamma`` and ``trial_interval``, and where ``learn()`` stops at the latest.
    default_gamma: ClassVar[float] = 0.99
    default_trial_interval: ClassVar[int | None] = None
    max_timesteps: ClassVar[int] = 2_000_000

    def prepare(self, booster: Booster, gamma: float) -> None:  # noqa: B027
        """Adapt to the other settings, or raise a ValueError if they make no sense together."""

    @abstractmethod
    def collect(self, collector: Collector, policy: Mixture, context: Context) -> None:
        """Step the env for one iteration: at least once, and no more than ``collector.remaining`` allows."""

    @abstractmethod
    def estimate(self, context: Context) -> Batch:
        """Turn what was collected into a batch."""

    def to_arrays(self) -> dict[str, np.ndarray]:
        """What training needs in order to go on after ``load``, ``set_env`` or Ctrl-C. It holds no steps."""
        return {}

    def load_arrays(  # noqa: B027
        self, arrays: Mapping[str, np.ndarray], heads: ActionDistribution, n_categories: np.ndarray
    ) -> None:
        """Go on from what some sampler's :meth:`to_arrays` returned. Raise a KeyError or ValueError if it is malformed."""


class Booster(ABC):
    """Turns gains into a better policy."""

    #: Whether it also works with real-valued actions. If not, a float Box gets a grid.
    takes_real_actions: ClassVar[bool] = False
    #: Whether it fits each batch afresh, and so is better served by a gain for every action than by one noisy advantage.
    wants_all_gains: ClassVar[bool] = False
    #: For a booster that can take a dataset per round, how many that is.
    n_datasets: int | None = None

    def use_weak_learner(self, choice: Any, kwargs: dict[str, Any] | None) -> None:
        """Take the algorithm's ``weak_learner`` and ``weak_learner_kwargs``, or raise a ValueError."""
        if choice not in (None, "tree") or kwargs:
            raise ValueError(
                f"{type(self).__name__} grows its own trees, which booster_kwargs shape. "
                "To choose or configure a weak_learner, pass booster='frank_wolfe' or booster='online'."
            )

    @abstractmethod
    def improve(self, policy: Mixture, batch: Batch, context: Context) -> Mixture:
        """The next iterate."""


class WeakLearner(ABC):
    """Definition 2, with gains for losses."""

    @abstractmethod
    def fit(self, features: np.ndarray, gains: np.ndarray, context: Context) -> WeakPolicy:
        """A policy π that makes Σᵢ ``gains[i]`` · π(``features[i]``) large. Each head's gains have mean zero in every row."""


class OnlineRun(Protocol):
    """One online learner at work."""

    def policy(self) -> WeakPolicy:
        """What it plays next. Later updates must not change the object."""

    def update(self, features: np.ndarray, gains: np.ndarray) -> None:
        """Show it the gains of some states."""


class OnlineLearner(ABC):
    """Definition 13."""

    @abstractmethod
    def start(self, n_runs: int, features: np.ndarray, context: Context) -> list[OnlineRun]:
        """Learners that have seen no gain yet. ``features`` are the states to come, for choosing thresholds or scales."""
