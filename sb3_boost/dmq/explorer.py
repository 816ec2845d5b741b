"""The interface between ``DMQ`` and the way it gathers data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sb3_boost.common.env.collector import Collector, Step
from sb3_boost.dmq.features import FeatureChooser
from sb3_boost.dmq.joint_actions import JointActions
from sb3_boost.dmq.linear_q import GeneralQ, LinearQ
from sb3_boost.dmq.transitions import END, Transitions


@dataclass(frozen=True, eq=False)
class Problem:
    """
    :param actions: The joint action set.
    :param n_categories: Per number in an observation, its number of categories, or 0 if it is numeric.
    :param choose_features: Gives a feature map for stored transitions.
    :param horizon: The steps of an episode that count, or None for all.
    :param gamma: The discount.
    """

    actions: JointActions
    n_categories: np.ndarray
    choose_features: FeatureChooser
    horizon: int | None
    gamma: float

    @property
    def n_columns(self) -> int:
        return len(self.n_categories)

    @property
    def steps_to_go(self) -> np.ndarray:
        """The discounted number of steps that remain at each level."""
        return np.cumsum(self.gamma ** np.arange(self.horizon))[::-1] if self.horizon else np.array([1 / (1 - self.gamma)])

    def levels_around(self, times: np.ndarray) -> np.ndarray:
        """The levels before and after a step, given how long each episode has lasted. Shape (2, n_rows)."""
        if self.horizon is None:
            return np.zeros((2, len(times)), np.int64)
        return np.array([times, np.where(times + 1 < self.horizon, times + 1, END)])

    def levels(self, collector: Collector) -> np.ndarray:
        """The level of each sub-env's state."""
        return np.minimum(collector.episode_steps, (self.horizon or 1) - 1)

    def step(self, collector: Collector, actions: np.ndarray, store: Transitions | None = None) -> Step:
        """Take joint actions. An episode that has outlasted the horizon is ended, and its step is marked as not valid."""
        steps = collector.episode_steps
        choices = self.actions.choices[actions]
        if self.horizon is None:
            step = collector.step(choices)
        else:
            overdue = steps >= self.horizon
            step = collector.step(choices, overdue if overdue.any() else None)
            step = step._replace(valid=step.valid & ~overdue)
            if overdue.all() and not collector.can_restart:
                collector.reset()
        if store is not None:
            legal = np.array([self.actions.legal(step.masks), self.actions.legal(step.next_masks)])
            store.add(step, step.valid, actions, legal, self.levels_around(steps))
        return step


class Explorer(ABC):
    """Gathers data where the oracle says that Q cannot be trusted, and fits Q. Its constructor takes ``explorer_kwargs``."""

    #: Whether it needs a horizon, and whether only its last Q is meant to be good, which needs no evaluations.
    is_level_by_level: ClassVar[bool] = False

    problem: Problem
    #: Whether the oracle has nothing left to flag.
    finished = False
    n_oracle_calls = 0
    n_flags = 0
    #: Visits that every state and action within reach is known to have.
    min_visits = 0
    #: Whether the latest Q has been fitted for the first step of an episode.
    has_policy = True

    def start(self, problem: Problem) -> None:
        """Called once, before anything else."""
        self.problem = problem

    @abstractmethod
    def collect(self, collector: Collector, rng: np.random.Generator) -> None:
        """Take at least one step and no more than remain. Any step may raise, and a later call must carry on."""

    @abstractmethod
    def fit(self, rng: np.random.Generator) -> LinearQ | GeneralQ | None:
        """The new Q function, or None if there is none yet."""

    def recover(self) -> bool:
        """After an exception at any line of its own, go back to a sound state. If it returns False, it is built anew."""
        return False

    def to_arrays(self) -> dict[str, np.ndarray]:
        """What it needs in order to go on from a file."""
        return {}

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:  # noqa: B027
        """After :meth:`start`, go on from some explorer's :meth:`to_arrays`, or raise a KeyError or ValueError."""

    def policy_set_sizes(self) -> list[int]:
        """How many policies have gathered the data, per level or for all levels together."""
        return []
