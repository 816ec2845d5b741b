"""Gains from a critic, so that every step is a sample."""

import numpy as np
from stable_baselines3.common.utils import explained_variance

from sb3_boost.boosting.bonus import Bonus
from sb3_boost.boosting.critic import Critic
from sb3_boost.boosting.interfaces import Batch, Context, Sampler
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.boosting.novelty import CategoryNovelty
from sb3_boost.boosting.smoother import Smoother
from sb3_boost.boosting.window import Window
from sb3_boost.common.env.collector import Collector, stack_steps
from sb3_boost.common.settings import check_flag, check_integer, check_real

#: An iteration takes this share of the steps so far, within these bounds: quick updates first, cheap ones later.
ITERATION_SHARE, SHORTEST_ITERATION, LONGEST_ITERATION = 0.03, 320, 2048
#: The window holds this share of the steps so far, and at least so many.
WINDOW_SHARE, SHORTEST_WINDOW = 0.25, 1700
#: For wide observations it is shortened to hold no more numbers than this (256 MB).
MAX_WINDOW_ENTRIES = 2**25
#: A state's advantages are divided by their typical size there, plus this share of their typical size anywhere.
SPREAD_FLOOR = 0.16
#: The default λ. Where every feature is a category, the critic can be exact, and is trusted over the noisier returns.
LAMBDA, LAMBDA_FOR_CATEGORIES = 0.87, 0.4
#: While warming up, an advantage looks (steps so far / WARM_UP_STEPS) ** WARM_UP_POWER steps ahead, and at least so many.
WARM_UP_STEPS, WARM_UP_POWER, SHORTEST_TRACE = 304, 0.4, 1.43
#: γ and λ for the bonus, which changes too fast to be worth a long view.
BONUS_GAMMA, BONUS_LAMBDA = 0.965, 0.4
#: The weight of an action's surprise, -log μ(a), beside the bonus.
ENTROPY_WEIGHT = 0.25
#: Of the critic's features, the booster is given this many.
SMOOTH_SIZE = 64


class CriticSampler(Sampler):
    """
    Runs the policy with a little uniform exploration, and values each action by its λ-advantage.

    :param epsilon: The share of uniform actions.
    :param gae_lambda: The λ of the advantages: by default 0.87, or 0.4 if every feature is a category.
    :param n_steps: Steps per env and iteration. By default, 3% of the steps so far, from 320 to 2,048 over all envs.
    :param window: Most steps that the critic is fitted on.
    :param batch_size: Most steps that the booster is given, drawn from the window with a preference for recent ones.
    :param n_units: The number of the critic's random features.
    :param bonus: The weight of the exploration bonus beside the env's reward, before it fades.
        By default 1, or 0 if the policy has learned before or is the user's.
    :param warm_up: Whether a new policy starts with a short view: after n steps, γ is at most 1 - 1/√n, and the default λ
        rises likewise.
    """

    def __init__(
        self,
        epsilon: float = 0.05,
        gae_lambda: float | None = None,
        n_steps: int | None = None,
        window: int = 32_000,
        batch_size: int = 8192,
        n_units: int = 192,
        bonus: float | None = None,
        warm_up: bool = True,
    ):
        self.epsilon = check_real("epsilon", epsilon, 0, 1, "(]")
        self.gae_lambda = None if gae_lambda is None else check_real("gae_lambda", gae_lambda, 0, 1)
        self.n_steps = None if n_steps is None else check_integer("n_steps", n_steps, 1, 1_000_000)
        self.window_size = check_integer("window", window, 1, 1_000_000)
        self.batch_size = check_integer("batch_size", batch_size, 1)
        self.bonus = None if bonus is None else check_real("bonus", bonus, 0, 1000)
        self.warm_up = check_flag("warm_up", warm_up)
        self._window = Window()
        self._smoother = Smoother(self._window, check_integer("n_units", n_units, 1, 2048))
        self._stopped_at: tuple[Collector, int] | None = None

    def _start(self, policy: Mixture, context: Context) -> None:
        # A short view or a bonus would undo some of what a trained policy knows.
        is_new = not len(policy.forest) and not any(policy.others)
        self._warms_up = self.warm_up and is_new
        self._bonus = Bonus(float(is_new) if self.bonus is None else self.bonus, context.n_categories)
        self._novelty = CategoryNovelty(context.n_categories)
        self._critic, self._bonus_critic = (Critic(self._smoother, context.n_categories) for _ in range(2))

    def collect(self, collector: Collector, policy: Mixture, context: Context) -> None:
        if not self._window.n_seen:
            self._start(policy, context)
        heads, behaviour, novelty, epsilon = context.heads, [], self._novelty, np.full(collector.n_envs, self.epsilon)

        def choose(features: np.ndarray, masks: np.ndarray) -> np.ndarray:
            behaviour.append(heads.blur(policy.probabilities(features, masks), masks, novelty.epsilon(features, epsilon)))
            return heads.sample(behaviour[-1], context.rng)

        n_seen = self._window.n_seen
        most_rows = MAX_WINDOW_ENTRIES // len(context.n_categories)
        n_steps = min(int(np.clip(ITERATION_SHARE * n_seen, SHORTEST_ITERATION, LONGEST_ITERATION)), most_rows)
        continues = self._stopped_at == (collector, collector.clock)
        steps = stack_steps(collector.run(choose, self.n_steps * collector.n_envs if self.n_steps else n_steps))
        self._stopped_at = collector, collector.clock
        keep = min(max(int(WINDOW_SHARE * n_seen), SHORTEST_WINDOW), self.window_size, most_rows)
        extra = {"behaviour": np.concatenate(behaviour, dtype=np.float32)}
        if self._bonus.weight:
            extra["bonus"] = self._bonus(steps, continues, context.rng)
        self._window.add(steps, continues, keep, **extra)
        novelty.count(steps.features.reshape(steps.done.size, -1))

    def estimate(self, context: Context) -> Batch:
        window, smoother, rows = self._window, self._smoother, np.flatnonzero(self._window["valid"])
        smoother.update(self._critic.smooth_part, context.rng)
        advantages = self._critic.advantages(window["rewards"] + self._novelty.bonus(window), *self._discounts(context))
        values = self._critic.values[rows]
        context.logger.record("train/explained_variance", explained_variance(values, values + advantages[rows]))
        context.logger.record("train/advantage_std", advantages[rows].std())
        context.logger.record("train/bonus_weight", self._bonus.weight)
        if self._bonus.weight:
            # Where the reward says nothing yet, the bonus needs only to stand clear of rounding.
            unit = max(advantages.std(), 1e-9 * np.abs(values).max()) or 1e-30
            advantages += self._bonus.weight * unit * self._curiosity(rows, context)

        # A positive factor per state keeps its best action, and lets calm states be heard beside violent ones.
        if typical := np.abs(advantages[rows]).mean():
            spread = smoother.evaluate(smoother.regress(np.abs(advantages)))
            advantages *= typical / (np.maximum(spread, 0) + SPREAD_FLOOR * typical)
        if len(rows) > self.batch_size:
            ages = (context.rng.random(self.batch_size) ** 2 * len(rows)).astype(int)
            rows = np.sort(rows[len(rows) - 1 - ages])
        return Batch(
            features=window["states"][rows],
            masks=window["masks"][rows],
            chosen=context.heads.one_hot(window["choices"][rows]),
            behaviour=window["behaviour"][rows],
            values=advantages[rows],
            smooth_basis=smoother.units[rows, :SMOOTH_SIZE],
        )

    def _curiosity(self, rows: np.ndarray, context: Context) -> np.ndarray:
        """The advantages for the bonus, of about unit size. ``rows`` are the window's valid ones."""
        window, searching = self._window, self._bonus.searching
        # While searching, it is no reason to prolong an episode or to end it. After that, a revisit is only a cost.
        usual = window["bonus"][rows].mean() if searching else 1
        curiosity = self._bonus_critic.advantages(window["bonus"] - usual, BONUS_GAMMA, BONUS_LAMBDA)
        curiosity /= curiosity.std() or 1
        if searching:
            # Entropy keeps alive an action whose use has not been seen yet.
            odds = np.where(context.heads.one_hot(window["choices"][rows]), window["behaviour"][rows], 1)
            curiosity[rows] -= ENTROPY_WEIGHT * searching * np.log(odds).sum(axis=1)
        return curiosity

    def _discounts(self, context: Context) -> tuple[float, float]:
        """γ and λ. A short view has little noise, and suffices for what a new policy learns first."""
        gamma, default_lambda = context.gamma, LAMBDA_FOR_CATEGORIES if context.n_categories.all() else LAMBDA
        if self._warms_up:
            n_seen = self._window.n_seen
            trace = max((n_seen / WARM_UP_STEPS) ** WARM_UP_POWER, SHORTEST_TRACE)
            gamma, default_lambda = min(gamma, 1 - n_seen**-0.5), min(default_lambda, 1 - 1 / trace)
        return gamma, default_lambda if self.gae_lambda is None else self.gae_lambda
