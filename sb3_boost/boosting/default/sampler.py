"""Gains from a critic, so that every step is a sample."""

from collections.abc import Mapping

import numpy as np
from stable_baselines3.common.utils import explained_variance

from sb3_boost.boosting.default.buffer import Buffer
from sb3_boost.boosting.default.critic import Critic, RidgeCritic
from sb3_boost.boosting.default.exploration import Exploration
from sb3_boost.boosting.default.ridge import BufferRidge
from sb3_boost.boosting.interfaces import Batch, Context, Sampler
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.common.actions import ActionHeads
from sb3_boost.common.env.collector import Collector, stack_steps
from sb3_boost.common.settings import check_flag, check_integer, check_real
from sb3_boost.linear.feature_maps import checked_array

#: A rollout has this share of the steps so far, within these bounds: quick updates first, cheap ones later.
ROLLOUT_SHARE = 0.03
MIN_ROLLOUT = 320
MAX_ROLLOUT = 2048
#: The buffer holds this share of the steps so far, and at least so many: ten for each of the critic's features.
BUFFER_SHARE = 0.25
MIN_BUFFER = 2000
#: For wide observations it is shortened to hold no more numbers than this (256 MB).
MAX_BUFFER_ENTRIES = 2**25
GAE_LAMBDA = 0.9


class CriticSampler(Sampler):
    """
    Runs the policy with a little uniform exploration, and values each action by its λ-advantage.

    :param epsilon: The share of uniform actions.
    :param gae_lambda: The λ of the advantages, and of the returns that the critic is fitted to. By default 0.9.
    :param n_steps: Steps per env and iteration. By default, 3% of the steps so far, from 320 to 2,048 over all envs.
    :param window: Most steps that the critic is fitted on.
    :param batch_size: Most steps that the booster is given, drawn from those with a preference for recent ones.
    :param n_units: The number of the critic's random features.
    :param bonus: The weight of the exploration bonus beside the env's reward, before it fades.
        By default 1, or 0 if learning starts from a policy that was given.
    :param warm_up: Start with a short view: after n steps, γ is at most 1 - 1/√n.
    """

    _buffer: Buffer
    _critic: Critic

    def __init__(
        self,
        epsilon: float = 0.05,
        gae_lambda: float | None = None,
        n_steps: int | None = None,
        window: int = 32_000,
        batch_size: int = 8192,
        n_units: int = 192,
        bonus: float | None = None,
        warm_up: bool = False,
    ):
        self.epsilon = check_real("epsilon", epsilon, 0, 1, "(]")
        self.gae_lambda = GAE_LAMBDA if gae_lambda is None else check_real("gae_lambda", gae_lambda, 0, 1)
        self.n_steps = None if n_steps is None else check_integer("n_steps", n_steps, 1, 1_000_000)
        self.window = check_integer("window", window, 1, 1_000_000)
        self.batch_size = check_integer("batch_size", batch_size, 1)
        self.n_units = check_integer("n_units", n_units, 1, 2048)
        self.bonus = None if bonus is None else check_real("bonus", bonus, 0, 1000)
        self.warm_up = check_flag("warm_up", warm_up)
        self._exploration: Exploration | None = None
        self._stopped_at: tuple[Collector, int] | None = None

    def collect(self, collector: Collector, policy: Mixture, context: Context) -> None:
        is_blank = not len(policy.forest) and not any(policy.others)
        # A bonus would undo some of what a given policy knows.
        exploration = self._exploration or self._start(context.n_categories, default_bonus=float(is_blank), n_seen=0)
        target = []
        behaviour = []
        times = []

        def choose(features: np.ndarray, masks: np.ndarray) -> np.ndarray:
            target.append(policy.probabilities(features, masks))
            behaviour.append(context.heads.mix_with_uniform(target[-1], masks, exploration.uniform_shares(features)))
            times.append(collector.episode_steps)
            return context.heads.sample(behaviour[-1], context.rng)

        n_seen = self._buffer.n_seen
        most_rows = MAX_BUFFER_ENTRIES // len(context.n_categories)
        n_steps = min(max(int(ROLLOUT_SHARE * n_seen), MIN_ROLLOUT), MAX_ROLLOUT, most_rows)
        continues = self._stopped_at == (collector, collector.clock)
        steps = stack_steps(collector.run(choose, self.n_steps * collector.n_envs if self.n_steps else n_steps))
        target_probabilities = _of_choices(np.concatenate(target), steps.choices, context.heads)
        behaviour_probabilities = _of_choices(np.concatenate(behaviour), steps.choices, context.heads)
        self._buffer.add(
            steps,
            np.array(times),
            continues,
            keep=min(max(int(BUFFER_SHARE * n_seen), MIN_BUFFER), self.window, most_rows),
            behaviour=np.concatenate(behaviour, dtype=np.float32),
            log_probabilities=np.log(behaviour_probabilities).sum(axis=1),
            ratios=_importance_ratios(target_probabilities, behaviour_probabilities),
            bonuses=exploration.record(steps, continues),
        )
        self._stopped_at = collector, collector.clock

    def estimate(self, context: Context) -> Batch:
        assert self._exploration is not None
        buffer = self._buffer
        rows = np.flatnonzero(buffer["valid"])
        if not len(rows):
            return Batch.empty()
        gamma = min(context.gamma, 1 - buffer.n_seen**-0.5) if self.warm_up else context.gamma

        # Unless episodes can end early, an offset of the reward is the same for every policy, and only noise to the critic.
        rewards = buffer["rewards"]
        if not buffer.early_terminations.any():
            rewards = rewards - _offset(rewards[rows])

        self._critic.update(context.rng)
        advantages = self._critic.advantages(rewards, gamma, self.gae_lambda)
        if not rewards[rows].any():  # They are only what is left of the critic's earlier values.
            advantages = np.zeros(len(advantages))
        values = self._critic.values[rows]
        context.logger.record("train/explained_variance", explained_variance(values, values + advantages[rows]))
        context.logger.record("train/advantage_std", advantages[rows].std())
        context.logger.record("train/bonus_weight", self._exploration.weight)
        advantages = self._exploration.with_bonus(advantages)

        rows = _recent_sample(rows, self.batch_size, context.rng)
        return Batch(
            features=buffer["states"][rows],
            masks=buffer["masks"][rows],
            chosen=context.heads.one_hot(buffer["choices"][rows]),
            behaviour=buffer["behaviour"][rows],
            values=advantages[rows],
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        if self._exploration is None:
            return {}
        return {**self._critic.to_arrays(), **self._exploration.to_arrays(), "n_seen": np.array(self._buffer.n_seen, np.int64)}

    def load_arrays(self, arrays: Mapping[str, np.ndarray], n_categories: np.ndarray) -> None:
        if "n_seen" in arrays:
            n_seen = check_integer("n_seen", int(checked_array(arrays, "n_seen", np.int64)), 0)
            exploration = self._start(n_categories, default_bonus=0.0, n_seen=n_seen)
            exploration.load_arrays(arrays, keeps_strength=self.bonus is not None)
            self._critic.load_arrays(arrays)

    def _start(self, n_categories: np.ndarray, default_bonus: float, n_seen: int) -> Exploration:
        self._buffer = Buffer(n_seen)
        self._critic = RidgeCritic(BufferRidge(self._buffer, self.n_units), n_categories)
        strength = default_bonus if self.bonus is None else self.bonus
        self._exploration = Exploration(self.epsilon, strength, self._buffer, self._critic, n_categories)
        return self._exploration


def _of_choices(probabilities: np.ndarray, choices: np.ndarray, heads: ActionHeads) -> np.ndarray:
    """From shape (n_steps, n_levels), the entries of what was chosen, shape (n_steps, n_heads)."""
    return np.take_along_axis(probabilities, choices.reshape(len(probabilities), -1) + heads.offsets[:-1], axis=1)


def _importance_ratios(target: np.ndarray, behaviour: np.ndarray) -> np.ndarray:
    """
    min(1, π(a) / μ(a)), as in V-trace (https://arxiv.org/abs/1802.01561).

    With these the critic values the policy itself, and does not charge it for its uniform actions.
    """
    return np.minimum((target / behaviour).prod(axis=1), 1)


def _offset(rewards: np.ndarray) -> float:
    """The mean, which is exact if all are equal."""
    return rewards[0] + (rewards - rewards[0]).mean()


def _recent_sample(rows: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """At most ``size`` of the rows, none twice, drawn with a density of 1/√age."""
    if len(rows) <= size:
        return rows
    ages = np.unique((rng.random(size) ** 2 * len(rows)).astype(int))
    return rows[len(rows) - 1 - ages[::-1]]
