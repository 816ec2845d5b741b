"""Which policy a ``learn`` call left, and why."""

from typing import NamedTuple

from sb3_boost.common.selection.evaluation import MIN_EPISODES, Candidate

_WORDS = {
    "last": "the last iterate",
    "checkpoint": "an earlier iterate",
    "baseline": "the policy that this call began with",
    "initial_policy": "the initial policy",
}


class Selection(NamedTuple):
    """
    The policy that ``learn`` left, and the evidence for it. Print it for a sentence.

    :param kept: ``"last"``, ``"checkpoint"`` (an earlier iterate), ``"baseline"`` (the policy that the call began with) or
        ``"initial_policy"``.
    :param n_steps: The value of ``num_timesteps`` when it was made.
    :param mean_return: Of its greedy episodes, if it played any. It was chosen by these, so they may flatter it.
    :param n_episodes: Episodes behind ``difference``, or else behind ``mean_return``.
    :param compared_with: The policy that it was measured against, named as in ``kept``, if there is one.
    :param difference: Its mean return less that policy's, on the same episodes.
    :param difference_error: The standard error of that.
    """

    kept: str
    n_steps: int
    mean_return: float | None = None
    n_episodes: int = 0
    compared_with: str | None = None
    difference: float | None = None
    difference_error: float | None = None

    @classmethod
    def of(cls, kind: str, kept: Candidate, others: list[tuple[str, Candidate]]) -> Selection:
        """The report on ``kept`` beside the first of ``others`` that has played enough."""
        selection = cls(kind, kept.n_steps, kept.mean if kept.returns else None, len(kept.returns))
        for other_kind, other in others:
            if min(len(kept.returns), len(other.returns)) >= MIN_EPISODES:
                mean, error, n_episodes = kept.difference(other)
                return selection._replace(
                    n_episodes=n_episodes, compared_with=other_kind, difference=mean, difference_error=error
                )
        return selection

    def __str__(self) -> str:
        kept = f"Kept {_WORDS[self.kept]}" + f", from step {self.n_steps:,}" * (self.kept == "checkpoint")
        if self.mean_return is None:
            return f"{kept}, without evaluating it."
        if self.compared_with is None:
            return f"{kept}. It returned {self.mean_return:.4g} in {self.n_episodes} episodes, and was compared with no other."
        return (
            f"{kept}. It returned {self.mean_return:.4g}: {self.difference:+.3g} ± {self.difference_error:.2g} against "
            f"{_WORDS[self.compared_with]}, on the same {self.n_episodes} episodes."
        )
