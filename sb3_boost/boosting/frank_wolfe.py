"""Algorithm 2: Internal Boost with a supervised weak learner."""

from typing import Any

import numpy as np

from sb3_boost.boosting.conservative import ConservativeBooster, checked_play
from sb3_boost.boosting.interfaces import Batch, Context, WeakLearner
from sb3_boost.boosting.mixture import Component
from sb3_boost.boosting.weak_learners import TreeLearner, make_weak_learner


class FrankWolfeBooster(ConservativeBooster):
    """With ``n_rounds=1`` and ``alpha=1`` it is Corollary 8. See :class:`ConservativeBooster` for the settings."""

    weak_learner: WeakLearner = TreeLearner()

    @property
    def n_datasets(self) -> int:  # type: ignore[override]
        return self.n_rounds

    def use_weak_learner(self, choice: Any, kwargs: dict[str, Any] | None) -> None:
        self.weak_learner = make_weak_learner(choice, kwargs)

    def internal_boost(self, batch: Batch, context: Context) -> list[Component]:
        gains = batch.gains()
        gains /= np.linalg.norm(gains, axis=1).max()
        scores = np.zeros(gains.shape)
        policies = []
        for index in range(self.n_rounds):
            rows = slice(index % min(batch.n_parts, len(gains)), None, batch.n_parts)
            targets = self.round_gains(scores[rows], gains[rows], np.ascontiguousarray(batch.masks[rows]), context.heads)
            policies.append(self.weak_learner.fit(np.ascontiguousarray(batch.features[rows]), targets, context))
            play = checked_play(policies[-1], batch.features, context.heads.n_levels)
            scores = self.inner_step(scores, play, index + 1)
        return [self.combine(policies, context.heads)]
