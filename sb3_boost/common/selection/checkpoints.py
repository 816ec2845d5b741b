"""The few earlier iterates that are kept for the final comparison."""

import math
from typing import NamedTuple

from sb3_boost.common.selection.evaluation import Candidate

MAX_CHECKPOINTS = 3
#: A bucket lasts until the steps so far have grown by this factor.
BUCKET_GROWTH = 1.15


class _Checkpoint(NamedTuple):
    candidate: Candidate
    score: float
    bucket: int


class Checkpoints:
    """The iterates with the highest scores. One is kept per bucket, since consecutive iterates are nearly the same policy."""

    def __init__(self) -> None:
        self._kept: list[_Checkpoint] = []

    @property
    def candidates(self) -> list[Candidate]:
        """Highest score first."""
        return [checkpoint.candidate for checkpoint in self._kept]

    def offer(self, candidate: Candidate, score: float, n_steps: int) -> None:
        """
        :param candidate: An iterate.
        :param score: An estimate of its return. Of equal ones, the later is kept.
        :param n_steps: The steps taken so far, at least 1.
        """
        offered = _Checkpoint(candidate, score, int(math.log(n_steps, BUCKET_GROWTH)))
        best_of_bucket: dict[int, _Checkpoint] = {}
        for checkpoint in sorted([offered, *self._kept], key=lambda checkpoint: -checkpoint.score):
            best_of_bucket.setdefault(checkpoint.bucket, checkpoint)
        self._kept = list(best_of_bucket.values())[:MAX_CHECKPOINTS]
