"""When ``learn()`` stops: at a confirmed reward threshold, or when returns have stopped rising."""

import math

from sb3_boost.common.selection.evaluation import MIN_EPISODES, Estimate

#: Fewest episodes that confirm a reward threshold.
CONFIRMING_EPISODES = 48
#: Fewest steps, and fewest iterations, without progress after which a run gives up.
PATIENCE = 100_000
PATIENCE_ITERATIONS = 10


def confirms(returns: list[float], threshold: float | None) -> bool:
    """Whether the mean return is above the threshold by three standard errors."""
    if threshold is None or len(returns) < CONFIRMING_EPISODES:
        return False
    mean, error, _ = Estimate.of(returns)
    return mean - 3 * error >= threshold


class Plateau:
    """
    Notices when neither evaluation returns nor training returns rise any more.

    :param max_steps: Where the run ends at the latest.
    """

    def __init__(self, max_steps: int):
        self.max_steps = max_steps
        self._evaluation_record = _Record()
        self._training_record = _Record()
        self._steps_at_progress = 0
        self._iteration_at_progress = 0

    def update(self, evaluation_returns: list[float], training_returns: list[float], n_steps: int, iteration: int) -> None:
        """Take note of the latest returns of both kinds."""
        if self._evaluation_record.is_broken_by(evaluation_returns) | self._training_record.is_broken_by(training_returns):
            self._steps_at_progress = n_steps
            self._iteration_at_progress = iteration

    def is_reached(self, n_steps: int, iteration: int, has_threshold: bool) -> bool:
        """Whether the later half of the run has brought no progress."""
        # A threshold says that there is more to be had, so a plateau below it is endured for longer.
        patience = max(self.max_steps / 4 if has_threshold else PATIENCE, self._steps_at_progress)
        return n_steps - self._steps_at_progress >= patience and iteration - self._iteration_at_progress >= PATIENCE_ITERATIONS


class _Record:
    """The highest mean of a noisy series of returns."""

    def __init__(self) -> None:
        self._first = math.nan
        self._highest = math.nan

    def is_broken_by(self, returns: list[float]) -> bool:
        if len(returns) < MIN_EPISODES:
            return False
        mean, error, _ = Estimate.of(returns)
        if math.isnan(self._first):
            self._first = self._highest = mean
        if mean - 2 * error <= self._highest + 0.01 * (self._highest - self._first):
            return False
        self._highest = mean
        return True
