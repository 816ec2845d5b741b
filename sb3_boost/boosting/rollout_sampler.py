"""Algorithm 3: a state from d^π, and an unbiased estimate of its Q-values."""

import numpy as np

from sb3_boost.boosting.interfaces import Batch, Booster, Context, Sampler
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.common.env.collector import Collector
from sb3_boost.common.settings import check_flag, check_integer

_IDLE = -1


class RolloutSampler(Sampler):
    """
    Each sample is an episode of its own, of about 2 / (1 - γ) steps. A time limit counts as the episode's end.

    :param n_samples: Episodes per dataset (the paper's M).
    :param fresh: Draw a dataset for each inner round, as printed, rather than one for them all.
    """

    default_gamma = 0.95
    default_trial_interval = 1  # Algorithm 1, line 7.
    max_timesteps = 20_000_000

    def __init__(self, n_samples: int = 5000, fresh: bool = False):
        self.n_samples = check_integer("n_samples", n_samples, 1, 10_000_000)
        self.fresh = check_flag("fresh", fresh)
        self._n_datasets = 1
        self._steps_per_iteration = 0.0

    def prepare(self, booster: Booster, gamma: float) -> None:
        if gamma >= 1:
            raise ValueError("sampler='rollout' stops with probability 1 - gamma at each step. Pass a gamma below 1.")
        if self.fresh and booster.n_datasets is None:
            raise ValueError(
                "fresh=True draws a dataset for each round of booster='frank_wolfe'. Remove it for other boosters."
            )
        self._n_datasets = (self.fresh and booster.n_datasets) or 1

    def collect(self, collector: Collector, policy: Mixture, context: Context) -> None:
        # A few leftover steps would make a poor iterate, so the last iteration takes them too.
        is_last = collector.remaining < 1.5 * self._steps_per_iteration
        samples = _Samples(collector.n_envs, self.n_samples * self._n_datasets * (2 if is_last else 1), context)
        remaining_before = collector.remaining
        while collector.remaining > 0 and (samples.under_way or samples.n_to_start):
            if not samples.under_way:
                collector.reset()
                samples.start(np.arange(collector.n_envs))
            finished = samples.advance(collector, policy)
            if collector.can_restart:
                samples.start(finished)
        if not (samples.under_way or samples.n_to_start):
            self._steps_per_iteration = remaining_before - collector.remaining
        self._samples = samples

    def estimate(self, context: Context) -> Batch:
        rows = self._samples.rows
        n_finished = self._samples.n_finished
        heads = context.heads
        context.logger.record("train/n_samples", len(rows))
        is_scrap = self._steps_per_iteration > 0 and n_finished < 0.1 * self.n_samples * self._n_datasets
        if is_scrap or not rows:
            return Batch.empty()
        features, masks, choices, tried, returns = map(np.array, zip(*rows, strict=True))
        was_tried = heads.head_of == tried[:, None]
        # An episode that ended before its state was accepted is a sample with Q̂ = 0: it is counted, but not kept.
        weight = heads.n_heads * len(rows) / n_finished
        return Batch(
            features,
            masks,
            heads.one_hot(choices) * was_tried,
            heads.uniform(masks) * was_tried,
            returns,
            weight,
            self._n_datasets,
        )


class _Samples:
    """
    A fixed number of samples, one under way in each sub-env. Taking the first so many to finish would favour short ones.

    Both geometric stopping times are drawn when a sample starts.
    """

    def __init__(self, n_envs: int, n_samples: int, context: Context):
        self.n_to_start = n_samples
        self.n_finished = 0
        self.under_way = 0
        self._context = context
        self.rows: list[tuple] = []
        self._accept_at = np.full(n_envs, _IDLE)
        self._last_step = np.full(n_envs, _IDLE)
        self._returns = np.zeros(n_envs)
        self._accepted: dict[int, tuple] = {}

    def start(self, envs: np.ndarray) -> None:
        for env in envs[: self.n_to_start]:
            roll_in, roll_out = self._context.rng.geometric(1 - self._context.gamma, 2) - 1
            self._accept_at[env] = roll_in
            self._last_step[env] = roll_in + roll_out
            self.n_to_start = self.n_to_start - 1
            self.under_way = self.under_way + 1

    def advance(self, collector: Collector, policy: Mixture) -> np.ndarray:
        """Take one step, and return the sub-envs whose sample it finished."""
        heads = self._context.heads
        rng = self._context.rng
        choices = heads.sample(policy.probabilities(collector.features, collector.masks), rng)
        steps = np.where(collector.valid, collector.episode_steps, _IDLE - 1)
        for env in (steps == self._accept_at).nonzero()[0].tolist():
            # With several heads, one deviates and the others follow π: that is the gradient of a product of policies.
            head = rng.integers(heads.n_heads)
            legal = collector.masks[env, heads.offsets[head] : heads.offsets[head + 1]].nonzero()[0]
            choices[env, head] = legal[rng.integers(len(legal))]
            self._accepted[env] = collector.features[env].copy(), collector.masks[env].copy(), choices[env].copy(), head
            self._returns[env] = 0

        stopping = steps == self._last_step
        step = collector.step(choices, cut=stopping)
        self._returns += step.rewards
        finished = ((stopping | step.done) & (self._accept_at != _IDLE)).nonzero()[0]
        for env in finished.tolist():
            if env in self._accepted:
                self.rows.append((*self._accepted.pop(env), self._returns[env]))
            self._accept_at[env] = self._last_step[env] = _IDLE
        self.n_finished = self.n_finished + len(finished)
        self.under_way = self.under_way - len(finished)
        return finished
