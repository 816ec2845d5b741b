"""What the paper's two boosters share: the outer step of Algorithms 1 and 4, and the inner step of Algorithms 2 and 5."""

import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from sb3_boost.boosting.interfaces import Batch, Booster, Context
from sb3_boost.boosting.mixture import Component, Mixture, WeakPolicy
from sb3_boost.boosting.simplex import project
from sb3_boost.common.actions import ActionHeads
from sb3_boost.common.settings import check_integer, check_real, suggest

SCHEDULES = ("episodic", "nu_reset")


def smoothed_gains(
    point: np.ndarray, gains: np.ndarray, masks: np.ndarray, offsets: np.ndarray, beta: float, lipschitz: float
) -> np.ndarray:
    """
    f of Algorithm 2, line 5: (y - π̃) / β, where y minimises -Q̂·y + G dist(y, Δ) + ‖π̃ - y‖² / 2β.

    Completing the square leaves the proximal step of G dist(·, Δ) from v = π̃ + βQ̂, which moves βG towards Γ(v).
    """
    shifted = point + beta * gains
    inwards = project(shifted, masks, offsets) - shifted
    distance = np.linalg.norm(inwards, axis=1, keepdims=True)
    return gains + inwards * np.minimum(1 / beta, lipschitz / np.maximum(distance, 1e-300))


def centre(values: np.ndarray, masks: np.ndarray, heads: ActionHeads) -> np.ndarray:
    """Give each head mean zero over its legal levels, and its illegal levels zero. No policy's rank changes."""
    return (values - heads.sum_per_head(values * heads.uniform(masks))[:, heads.head_of]) * masks


def checked_play(policy: WeakPolicy, features: np.ndarray, n_levels: int) -> np.ndarray:
    """A weak policy's probabilities. It may be the user's."""
    probabilities = np.asarray(policy.predict(features))
    if probabilities.shape != (len(features), n_levels) or not np.isfinite(probabilities).all():
        raise ValueError(
            f"{type(policy).__name__}.predict must return a finite probability for each row and action, of the shape "
            f"{(len(features), n_levels)}. It returned the shape {probabilities.shape}, starting {probabilities[:1]}."
        )
    return probabilities


class ConservativeBooster(Booster):
    """
    π_t = (1 - η_t) π_{t-1} + η_t π'_t, where a subclass boosts π'_t from N weak policies.

    :param n_rounds: N.
    :param alpha: α, the edge that the weak learner is assumed to have.
    :param beta: β, the smoothing; √(1 / αN) by default, as in Claim 10.
    :param lipschitz: G, in units of the largest ‖Q̂‖.
    :param step_size: η_t: a constant, a function of t, or a schedule of Theorem 7. ``"episodic"`` is min(1, 2C∞/t)
        and ``"nu_reset"`` is √(8γ(1-γ)² / |A|²T).
    :param mismatch: C∞, for ``"episodic"``.
    :param n_iterations: T, for ``"nu_reset"``. The budget of ``learn`` still decides when to stop.
    :param max_components: Keep only the latest so many π', and renormalise. None keeps all, as the theorems do.
    """

    wants_all_gains = True

    def __init__(
        self,
        n_rounds: int = 20,
        alpha: float = 0.5,
        beta: float | None = None,
        lipschitz: float = 1.0,
        step_size: float | str | Callable[[int], float] = 0.2,
        mismatch: float = 1.0,
        n_iterations: int | None = None,
        max_components: int | None = 16,
    ):
        self.n_rounds = check_integer("n_rounds", n_rounds, 1, 10_000)
        self.alpha = check_real("alpha", alpha, 0, 1, "(]")
        self.beta = math.sqrt(1 / (self.alpha * self.n_rounds)) if beta is None else check_real("beta", beta, 0, closed="()")
        self.lipschitz = check_real("lipschitz", lipschitz, 0, closed="()")
        if isinstance(step_size, str) and step_size not in SCHEDULES:
            raise ValueError(
                f"step_size={step_size!r} is neither a number, a function nor a schedule. {suggest(step_size, SCHEDULES)}"
            )
        if not isinstance(step_size, str) and not callable(step_size):
            step_size = check_real("step_size", step_size, 0, 1, "(]")
        self.step_size = step_size
        self.mismatch = check_real("mismatch", mismatch, 1)
        needs_horizon = step_size == "nu_reset" or n_iterations is not None
        self.n_iterations = (
            check_integer("n_iterations (the T of step_size='nu_reset')", n_iterations, 1) if needs_horizon else 1
        )
        self.max_components = None if max_components is None else check_integer("max_components", max_components, 1)

    @abstractmethod
    def internal_boost(self, batch: Batch, context: Context) -> list[Component]:
        """π'_t, as the components whose projections it is the plain average of."""

    def improve(self, policy: Mixture, batch: Batch, context: Context) -> Mixture:
        gains = batch.gains()
        step = self.outer_step(context)
        if not gains.any():
            return policy
        new = self.internal_boost(batch, context)
        direction = Mixture.of(context.heads, new, np.ones(len(new)))
        change = direction.probabilities(batch.features, batch.masks) - policy.probabilities(batch.features, batch.masks)
        context.logger.record("train/frank_wolfe_gap", batch.weight * float((gains * change).sum(axis=1).mean()))
        context.logger.record("train/step_size", step)

        components = [*policy.components, *new]
        weights = np.concatenate([(1 - step) * policy.weights, step * direction.weights])
        kept = np.flatnonzero(weights)[-self.max_components * len(new) if self.max_components else 0 :]
        context.logger.record("train/n_components", len(kept))
        return Mixture.of(context.heads, [components[index] for index in kept], weights[kept])

    def outer_step(self, context: Context) -> float:
        """η_{1,t}."""
        if callable(self.step_size):
            return check_real(f"step_size({context.iteration})", self.step_size(context.iteration), 0, 1)
        if self.step_size == "episodic":
            return min(1.0, 2 * self.mismatch / context.iteration)
        if self.step_size == "nu_reset":
            gamma = context.gamma
            return min(1.0, math.sqrt(8 * gamma * (1 - gamma) ** 2 / (context.heads.n_levels**2 * self.n_iterations)))
        return float(self.step_size)

    def round_gains(self, scores: np.ndarray, gains: np.ndarray, masks: np.ndarray, heads: ActionHeads) -> np.ndarray:
        """What the next weak learner is to maximise, given the running combination ``scores`` and a scaled Q̂."""
        if self.n_rounds == 1 and self.alpha == 1:  # Corollary 8: a strong learner takes Q̂ as it is.
            return centre(gains, masks, heads)
        point = heads.uniform(masks) + centre(scores, masks, heads)
        return centre(smoothed_gains(point, gains, masks, heads.offsets, self.beta, self.lipschitz), masks, heads)

    def inner_step(self, scores: np.ndarray, weak: np.ndarray, round_number: int) -> np.ndarray:
        """Line 7 with η_{2,n} = min(1, 2/n), up to a constant per head, which :meth:`round_gains` restores and Γ ignores."""
        step = min(1.0, 2 / round_number)
        return (1 - step) * scores + step / self.alpha * weak

    def combine(self, policies: list[WeakPolicy], heads: ActionHeads) -> Component:
        """π̃_N: the inner steps, unrolled."""
        weights = np.zeros(len(policies))
        for index in range(len(policies)):
            weights = self.inner_step(weights, np.arange(len(policies)) == index, index + 1)
        return Component.combine([term for term in zip(weights.tolist(), policies, strict=True) if term[0]], heads.n_levels)
