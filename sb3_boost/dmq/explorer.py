"""The interface between ``DMQ`` and the way it gathers data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sb3_boost.common.env.collector import Collector, Step
from sb3_boost.dmq.features import FeatureChooser
from sb3_boost.dmq.joint_actions import JointActions
from sb3_boost.dmq.linear_q import LinearQ
from sb3_boost.dmq.transitions import END, Transitions


@dataclass(frozen=True)
class Problem:
    """
    :param actions: The joint action set.
    :param n_columns: The numbers in an observation.
    :param choose_features: Gives a feature map for stored transitions.
    :param horizon: The steps of an episode that count, or None for all.
    :param gamma: The discount.
    """

    actions: JointActions
    n_columns: int
    choose_features: FeatureChooser
    horizon: int | None
    gamma: float

    def levels(self, collector: Collector) -> np.ndarray:
        """The level of each sub-env's state."""
        return np.minimum(collector.episode_steps, (self.horizon or 1) - 1)

    def step(self, collector: Collector, actions: np.ndarray, store: Transitions | None = None) -> Step:
        """Take joint actions. An episode that has outlasted the horizon is ended, and its step is marked as not valid."""
        steps, choices = collector.episode_steps, self.actions.choices[actions]
        levels = np.zeros((2, len(steps)), np.int64)
        if self.horizon is None:
            step = collector.step(choices)
        else:
            overdue = steps >= self.horizon
            levels[0], levels[1] = steps, np.where(steps + 1 < self.horizon, steps + 1, END)
            step = collector.step(choices, overdue if overdue.any() else None)
            step = step._replace(valid=step.valid & ~overdue)
            if overdue.all() and not collector.can_restart:
                collector.reset()
        if store is not None:
            store.add(
                step,
                step.valid,
                actions,
                np.array([self.actions.legal(step.masks), self.actions.legal(step.next_masks)]),
                levels,
            )
        return step


class Explorer(ABC):
    """Gathers data where the oracle says that Q cannot be trusted, and fits Q. Its constructor takes ``explorer_kwargs``."""

    #: Whether it needs a horizon, and whether only its last Q is meant to be good, so that trials would be wasted.
    is_level_by_level: ClassVar[bool] = False

    problem: Problem
    #: Whether the oracle has nothing left to flag.
    finished = False
    n_oracle_calls = n_flags = 0

    def start(self, problem: Problem) -> None:
        """Called once, before anything else."""
        self.problem = problem

    @abstractmethod
    def collect(self, collector: Collector, rng: np.random.Generator) -> None:
        """Take at least one step and no more than remain. Any step may raise, and a later call must carry on."""

    @abstractmethod
    def fit(self, rng: np.random.Generator) -> LinearQ | None:
        """The new Q function, or None if there is none yet."""

    def recover(self) -> bool:
        """After an exception at any line of its own, go back to a sound state. If it returns False, it is built anew."""
        return False

    def policy_set_sizes(self) -> list[int]:
        """How many policies have gathered the data, per level or for all levels together."""
        return []
