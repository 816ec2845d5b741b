"""The critic for categorical actions: a closed-form estimate of V, and the advantages that follow from it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.utils import explained_variance

from sb3_boost.boosting.default.buffer import Buffer, recent_sample
from sb3_boost.boosting.default.exploration import BonusExploration
from sb3_boost.boosting.default.interfaces import Critic
from sb3_boost.boosting.default.value_function import ValueFunction
from sb3_boost.boosting.interfaces import Batch, Context
from sb3_boost.boosting.mixture import Mixture


class ValueCritic(Critic):
    """
    :param buffer: The steps.
    :param value_function: V for the env's reward.
    :param exploration: Adds its bonus to the advantages.
    """

    buffer_share = 0.25
    defaults: ClassVar[dict[str, Any]] = {"gae_lambda": 0.9, "window": 32_000, "batch_size": 8192, "n_units": 192}

    def __init__(self, buffer: Buffer, value_function: ValueFunction, exploration: BonusExploration):
        self._buffer = buffer
        self._value_function = value_function
        self._exploration = exploration

    def estimate(
        self, policy: Mixture, rewards: np.ndarray, gamma: float, gae_lambda: float, batch_size: int, context: Context
    ) -> Batch:
        buffer = self._buffer
        rows = np.flatnonzero(buffer["valid"])
        self._value_function.update(context.rng)
        advantages = self._value_function.advantages(rewards, gamma, gae_lambda)
        if not rewards[rows].any():  # They are only what is left of earlier values.
            advantages = np.zeros(len(advantages))
        values = self._value_function.values[rows]
        context.logger.record("train/explained_variance", explained_variance(values, values + advantages[rows]))
        context.logger.record("train/advantage_std", advantages[rows].std())
        context.logger.record("train/bonus_weight", self._exploration.weight)
        advantages = self._exploration.with_bonus(advantages)

        rows = recent_sample(rows, batch_size, context.rng)
        return Batch(
            features=buffer["states"][rows],
            masks=buffer["masks"][rows],
            chosen=context.heads.one_hot(buffer["choices"][rows]),
            behaviour=buffer["behaviour"][rows],
            values=advantages[rows],
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self._value_function.to_arrays()

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._value_function.load_arrays(arrays)
