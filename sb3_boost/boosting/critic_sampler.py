"""Gains from a critic, so that every step is a sample."""

import numpy as np
from stable_baselines3.common.utils import explained_variance

from sb3_boost.boosting.critic import Critic
from sb3_boost.boosting.interfaces import Batch, Context, Sampler
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.boosting.novelty import CategoryNovelty
from sb3_boost.boosting.window import Stretch, Window
from sb3_boost.common.collector import Collector, stack_steps
from sb3_boost.common.settings import check_integer, check_real

#: An iteration takes this share of the steps so far, within these bounds: quick updates first, cheap ones later.
ITERATION_SHARE, SHORTEST_ITERATION, LONGEST_ITERATION = 0.03, 384, 2048
#: The window holds this share of the steps so far, and at least so many.
WINDOW_SHARE, SHORTEST_WINDOW = 0.25, 2048
#: For wide observations it is shortened to hold no more numbers than this (256 MB).
MAX_WINDOW_ENTRIES = 2**25
#: A state's advantages are divided by their typical size there, plus this share of their typical size anywhere.
SPREAD_FLOOR = 0.3
#: The default λ. Where every feature is a category, the critic can be exact, and is trusted over the noisier returns.
LAMBDA, LAMBDA_FOR_CATEGORIES = 0.87, 0.4


class CriticSampler(Sampler):
    """
    Runs the policy with a little uniform exploration, and values each action by its λ-advantage.

    :param epsilon: The share of uniform actions.
    :param gae_lambda: The λ of the advantages: by default 0.87, or 0.4 if every feature is a category.
        The critic's own returns look half as far again.
    :param n_steps: Steps per env and iteration. By default, 3% of the steps so far, from 384 to 2,048 over all envs.
    :param window: Most steps that the critic is fitted on.
    :param batch_size: Most steps that the booster is given, drawn from the window with a preference for recent ones.
    :param n_units: The number of the critic's random features.
    """

    def __init__(
        self,
        epsilon: float = 0.05,
        gae_lambda: float | None = None,
        n_steps: int | None = None,
        window: int = 32_000,
        batch_size: int = 8192,
        n_units: int = 384,
    ):
        self.epsilon = check_real("epsilon", epsilon, 0, 1, "(]")
        self.gae_lambda = None if gae_lambda is None else check_real("gae_lambda", gae_lambda, 0, 1)
        self.n_steps = None if n_steps is None else check_integer("n_steps", n_steps, 1, 1_000_000)
        self.window_size = check_integer("window", window, 1, 1_000_000)
        self.batch_size = check_integer("batch_size", batch_size, 1)
        self._window = Window()
        self._critic = Critic(self._window, check_integer("n_units", n_units, 1, 2048))
        self._novelty: CategoryNovelty | None = None
        self._stopped_at: tuple[Collector, int] | None = None

    def collect(self, collector: Collector, policy: Mixture, context: Context) -> None:
        heads, behaviour = context.heads, []
        novelty = self._novelty = self._novelty or CategoryNovelty(context.n_categories)

        def choose(features: np.ndarray, masks: np.ndarray) -> np.ndarray:
            epsilon = novelty.epsilon(features, self.epsilon)
            behaviour.append((1 - epsilon) * policy.probabilities(features, masks) + epsilon * heads.uniform(masks))
            return heads.sample(behaviour[-1], context.rng)

        n_seen = self._window.n_seen
        most_rows = MAX_WINDOW_ENTRIES // len(context.n_categories)
        n_steps = min(int(np.clip(ITERATION_SHARE * n_seen, SHORTEST_ITERATION, LONGEST_ITERATION)), most_rows)
        continues = self._stopped_at == (collector, collector.clock)
        steps = stack_steps(collector.run(choose, self.n_steps * collector.n_envs if self.n_steps else n_steps))
        self._stopped_at = collector, collector.clock
        keep = min(max(int(WINDOW_SHARE * n_seen), SHORTEST_WINDOW), self.window_size, most_rows)
        self._window.add(Stretch(steps, np.vstack(behaviour, dtype=np.float32)), continues, keep)
        novelty.update(self._window)

    def estimate(self, context: Context) -> Batch:
        window = self._window
        default_lambda = LAMBDA_FOR_CATEGORIES if context.n_categories.all() else LAMBDA
        gae_lambda = default_lambda if self.gae_lambda is None else self.gae_lambda
        self._critic.fit(context.gamma, 1 - (1 - gae_lambda) / 1.5, context.n_categories, context.rng)
        advantages, values = window.advantages(context.gamma, gae_lambda), window.gather(lambda stretch: stretch.values)
        rows = np.flatnonzero(window.gather(lambda stretch: stretch.valid))
        context.logger.record("train/explained_variance", explained_variance(values[rows], (values + advantages)[rows]))
        context.logger.record("train/advantage_std", advantages[rows].std())

        # A positive factor per state keeps its best action, and lets calm states be heard beside violent ones.
        if typical := np.abs(advantages[rows]).mean():
            advantages *= typical / (np.maximum(self._critic.smooth(np.abs(advantages)), 0) + SPREAD_FLOOR * typical)

        if len(rows) > self.batch_size:
            ages = (context.rng.random(self.batch_size) ** 2 * len(rows)).astype(int)
            rows = np.sort(rows[len(rows) - 1 - ages])
        return Batch(
            features=window.gather(lambda stretch: stretch.states, rows),
            masks=window.gather(lambda stretch: stretch.masks, rows),
            chosen=context.heads.one_hot(window.gather(lambda stretch: stretch.choices, rows)),
            behaviour=window.gather(lambda stretch: stretch.behaviour, rows),
            values=advantages[rows],
        )
