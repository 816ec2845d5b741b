"""Gains from a critic, so that every step is a sample."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_boost.boosting.default.action_value_critic import ActionValueCritic, AllActionsCritic, GradientCritic
from sb3_boost.boosting.default.buffer import Buffer
from sb3_boost.boosting.default.exploration import EPSILON, BonusExploration, StickyExploration
from sb3_boost.boosting.default.interfaces import Critic, Exploration
from sb3_boost.boosting.default.noise import NoiseExploration
from sb3_boost.boosting.default.ridge import BufferRidge
from sb3_boost.boosting.default.value_critic import ValueCritic
from sb3_boost.boosting.default.value_function import ValueFunction
from sb3_boost.boosting.interfaces import Batch, Booster, Context, Sampler
from sb3_boost.common.actions import ActionDistribution
from sb3_boost.common.env.collector import Collector, stack_steps
from sb3_boost.common.real_actions import USE_A_GRID, RealActions
from sb3_boost.common.settings import check_flag, check_integer, check_real
from sb3_boost.linear.feature_maps import checked_array

#: A rollout has this share of the steps so far, within these bounds: quick updates first, cheap ones later.
ROLLOUT_SHARE = 0.03
MIN_ROLLOUT = 320
MAX_ROLLOUT = 2048
#: The paper's boosters cost as much on a short rollout as on a long one.
MIN_ROLLOUT_FOR_ALL_GAINS = 1024
#: While warming up, the horizon 1 / (1 - γ) grows by one for every so many steps.
WARM_UP_STEPS = 100
#: Fewest steps that the buffer keeps: ten for each of the critic's features.
MIN_BUFFER = 2000
#: For wide observations it is shortened to hold no more numbers than this (256 MB).
MAX_BUFFER_ENTRIES = 2**25


class CriticSampler(Sampler):
    """
    Runs the policy with some exploration, and has a critic say how it should change.

    The critic is a ridge regression for categorical actions. It is a network for real-valued ones, and for the paper's
    boosters unless a ``bonus`` is asked for. Where two defaults are given, the second is the network's.

    :param epsilon: The share of uniform actions: 0.05, and 0 for real-valued ones.
    :param gae_lambda: The λ of the advantages, and of the returns that the critic is fitted to: 0.9, or 0.8.
    :param n_steps: Steps per env and iteration. By default, 3% of the steps so far over all envs, from 320 to 2,048.
    :param window: Most steps that the critic is fitted on: 32,000, or 200,000.
    :param batch_size: Most steps that the booster is given, drawn with a preference for recent ones: 8,192, or 4,096.
    :param n_units: The number of the critic's random features, 192, or the width of its network, 128.
    :param bonus: For categorical actions, the weight of the exploration bonus beside the env's reward, before it fades.
        By default 1, or 0 for a model that has trees and no critic, such as a distilled one.
    :param warm_up: Start with a low γ: after n steps, 1 / (1 - γ) is at most 2 + n / 100. By default this is done for
        real-valued actions, unless ``gamma`` is given.
    """

    takes_real_actions = True
    _gives_all_gains = False
    _buffer: Buffer
    _exploration: Exploration
    _policy: Any

    def __init__(
        self,
        epsilon: float | None = None,
        gae_lambda: float | None = None,
        n_steps: int | None = None,
        window: int | None = None,
        batch_size: int | None = None,
        n_units: int | None = None,
        bonus: float | None = None,
        warm_up: bool | None = None,
    ):
        self.epsilon = None if epsilon is None else check_real("epsilon", epsilon, 0, 1, "(]")
        self.gae_lambda = None if gae_lambda is None else check_real("gae_lambda", gae_lambda, 0, 1)
        self.n_steps = None if n_steps is None else check_integer("n_steps", n_steps, 1, 1_000_000)
        self.window = None if window is None else check_integer("window", window, 1, 1_000_000)
        self.batch_size = None if batch_size is None else check_integer("batch_size", batch_size, 1)
        self.n_units = None if n_units is None else check_integer("n_units", n_units, 1, 2048)
        self.bonus = None if bonus is None else check_real("bonus", bonus, 0, 1000)
        self.warm_up = None if warm_up is None else check_flag("warm_up", warm_up)
        self._critic: Critic | None = None
        self._stopped_at: tuple[Collector, int] | None = None

    def prepare(self, booster: Booster, gamma: float) -> None:
        # The bonus needs the closed-form critic.
        self._gives_all_gains = booster.wants_all_gains and not self.bonus

    def collect(self, collector: Collector, policy: Any, context: Context) -> None:
        critic = self._critic or self._start(context.heads, context.n_categories, 0, context.is_only_rule)
        policy = self._exploration.prepare(policy, collector, context.rng)
        self._policy = policy
        times = []

        def choose(features: np.ndarray, masks: np.ndarray) -> np.ndarray:
            times.append(collector.episode_steps)
            return self._exploration.choose(policy, features, masks, context.rng)

        n_seen = self._buffer.n_seen
        most_rows = MAX_BUFFER_ENTRIES // len(context.n_categories)
        fewest = MIN_ROLLOUT_FOR_ALL_GAINS if self._gives_all_gains else MIN_ROLLOUT
        n_steps = min(max(int(ROLLOUT_SHARE * n_seen), fewest), MAX_ROLLOUT, most_rows)
        keep = min(max(int(critic.buffer_share * n_seen), MIN_BUFFER), self._setting("window", critic), most_rows)
        continues = self._stopped_at == (collector, collector.clock)
        steps = stack_steps(collector.run(choose, self.n_steps * collector.n_envs if self.n_steps else n_steps))
        self._buffer.add(steps, np.array(times), continues, keep, **self._exploration.record(steps, continues))
        self._stopped_at = collector, collector.clock

    def estimate(self, context: Context) -> Any:
        critic = self._critic
        assert critic is not None
        buffer = self._buffer
        if not buffer["valid"].any():
            return Batch.empty()
        gamma = context.gamma
        if self.warm_up or (self.warm_up is None and context.is_default_gamma and isinstance(critic, GradientCritic)):
            gamma = min(gamma, 1 - 1 / (2 + buffer.n_seen / WARM_UP_STEPS))

        # Unless episodes can end early, an offset of the reward is the same for every policy, and only noise to the critic.
        rewards = buffer["rewards"]
        if not buffer.early_terminations.any():
            rewards = rewards - _offset(rewards[buffer["valid"]])
        gae_lambda = self._setting("gae_lambda", critic)
        return critic.estimate(self._policy, rewards, gamma, gae_lambda, self._setting("batch_size", critic), context)

    def to_arrays(self) -> dict[str, np.ndarray]:
        if self._critic is None:
            return {}
        return {**self._critic.to_arrays(), **self._exploration.to_arrays(), "n_seen": np.array(self._buffer.n_seen, np.int64)}

    def load_arrays(self, arrays: Mapping[str, np.ndarray], heads: ActionDistribution, n_categories: np.ndarray) -> None:
        if "n_seen" in arrays:
            n_seen = check_integer("n_seen", int(checked_array(arrays, "n_seen", np.int64)), 0)
            self._start(heads, n_categories, n_seen).load_arrays(arrays)
            self._exploration.load_arrays(arrays)

    def _setting(self, name: str, critic: Critic | type[Critic]) -> Any:
        return critic.defaults[name] if getattr(self, name) is None else getattr(self, name)

    def _start(self, heads: ActionDistribution, n_categories: np.ndarray, n_seen: int, is_only_rule: bool = False) -> Critic:
        buffer = Buffer(n_seen)
        self._buffer = buffer
        if isinstance(heads, RealActions):
            if self.bonus:
                raise ValueError(f"The bonus is for categorical actions. Remove it from sampler_kwargs. Or: {USE_A_GRID}")
            self._exploration = NoiseExploration(self.epsilon or 0, heads.n_heads)
            n_units = self._setting("n_units", ActionValueCritic)
            self._critic = GradientCritic(buffer, heads.n_heads, n_categories, n_units, self._exploration)
        elif self._gives_all_gains:
            self._exploration = StickyExploration(self.epsilon or EPSILON, n_categories)
            self._critic = AllActionsCritic(buffer, heads.n_levels, n_categories, self._setting("n_units", ActionValueCritic))
        else:
            value_function = ValueFunction(BufferRidge(buffer, self._setting("n_units", ValueCritic)), n_categories)
            bonus = 1.0 if self.bonus is None and is_only_rule else self.bonus
            self._exploration = BonusExploration(self.epsilon or EPSILON, bonus, buffer, value_function, n_categories)
            self._critic = ValueCritic(buffer, value_function, self._exploration)
        return self._critic


def _offset(rewards: np.ndarray) -> float:
    """The mean, which is exact if all are equal."""
    return rewards[0] + (rewards - rewards[0]).mean()
