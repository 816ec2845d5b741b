"""Algorithm 5: boosting with online weak learners."""

import math
from typing import Any

import numpy as np

from sb3_boost.boosting.conservative import ConservativeBooster, checked_play
from sb3_boost.boosting.interfaces import Batch, Context, OnlineLearner
from sb3_boost.boosting.mixture import Component
from sb3_boost.boosting.online_learners import StumpHedge, make_online_learner
from sb3_boost.common.settings import check_integer


class OnlineBooster(ConservativeBooster):
    """
    N learners play each sample before they see its gains, and π' averages what they played together.

    :param n_updates: The samples are shown in this many equal groups. None shows them one by one, as printed.
    :param n_snapshots: How many evenly spaced plays, the last among them, stand in for the average of all M.
    :param alpha: α. A learner without regret in its class has 1. Below that, the learners must correct one another,
        which takes several times N updates.
    :param lipschitz: G. It is lower than the other booster's, since learners that see few updates need f to change little.
    :param settings: Those of :class:`ConservativeBooster`.
    """

    weak_learner: OnlineLearner = StumpHedge()

    def __init__(
        self, n_updates: int | None = 16, n_snapshots: int = 1, alpha: float = 1.0, lipschitz: float = 0.1, **settings: Any
    ):
        super().__init__(alpha=alpha, lipschitz=lipschitz, **settings)
        self.n_updates = None if n_updates is None else check_integer("n_updates", n_updates, 2)
        self.n_snapshots = check_integer("n_snapshots", n_snapshots, 1)

    def use_weak_learner(self, choice: Any, kwargs: dict[str, Any] | None) -> None:
        self.weak_learner = make_online_learner(choice, kwargs)

    def internal_boost(self, batch: Batch, context: Context) -> list[Component]:
        order = context.rng.permutation(len(batch.values))
        gains = batch.gains()[order]
        largest_so_far = np.maximum.accumulate(np.linalg.norm(gains, axis=1, keepdims=True))
        gains /= np.where(largest_so_far > 0, largest_so_far, 1)
        runs = self.weak_learner.start(self.n_rounds, batch.features, context)
        groups = np.array_split(np.arange(len(order)), min(self.n_updates or len(order), len(order)))
        due = {math.ceil((index + 1) / self.n_snapshots * len(groups)) - 1 for index in range(self.n_snapshots)}

        snapshots = []
        for number, group in enumerate(groups):
            features = batch.features[order[group]]
            masks = batch.masks[order[group]]
            scores = np.zeros(masks.shape)
            policies = [run.policy() for run in runs]
            for index, (run, policy) in enumerate(zip(runs, policies, strict=True)):
                play = checked_play(policy, features, context.heads.n_levels)
                run.update(features, self.round_gains(scores, gains[group], masks, context.heads))
                scores = self.inner_step(scores, play, index + 1)
            if number in due:
                snapshots.append(self.combine(policies, context.heads))
        return snapshots
