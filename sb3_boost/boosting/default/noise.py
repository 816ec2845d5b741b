"""Exploration for real-valued actions: Gaussian noise that finds its own size. Sizes are in half ranges of the action."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sb3_boost.boosting.default.interfaces import Exploration
from sb3_boost.boosting.gaussian import Gaussian
from sb3_boost.common.env.collector import Collector, Step
from sb3_boost.linear.feature_maps import checked_array

#: The usual noise, and the most that it grows to. Where Q is flat or straight, more would only upset the system.
USUAL_NOISE = 0.35
#: Where it costs nothing, noise starts so wide that the bounds are tried often, and shrinks to the usual size.
WIDE_NOISE = 1.5
#: Wide noise has this correlation from step to step, which carries a system far from where it starts.
CORRELATION = 0.9
#: The least noise: far above the resolution of a leaf.
MIN_NOISE = 1e-4
#: The noise tends to this share of the distance from the policy's mean to the peak of Q.
NOISE_PER_DISTANCE = 0.2
#: The most that an iteration changes its logarithm.
NOISE_RATE = 0.05
#: Each size that is tried at the start gets this many steps, and at least an eighth of them in every sub-env.
PROBE_STEPS = 128
#: The noise may grow to this many times its first size. Beyond that, a system that runs away would ask for ever more.
MAX_GROWTH = 3


class NoiseExploration(Exploration):
    """
    :param epsilon: The share of uniform actions.
    :param n_heads: The size of an action.
    """

    def __init__(self, epsilon: float, n_heads: int):
        self.epsilon = epsilon
        self._n_heads = n_heads
        self._noise: np.ndarray | None = None
        self._ceiling = USUAL_NOISE
        self._draws = np.zeros(0)

    def prepare(self, policy: Gaussian, collector: Collector, rng: np.random.Generator) -> Gaussian:
        if self._noise is None:
            first = _first_noise(policy, collector, rng)
            self._ceiling = min(MAX_GROWTH * first, USUAL_NOISE)
            self._noise = np.full(self._n_heads, first)
        return replace(policy, noise=self._noise)

    def choose(self, policy: Gaussian, features: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        draws = rng.normal(size=masks.shape)
        if policy.noise[0] > USUAL_NOISE and self._draws.shape == draws.shape:
            draws = CORRELATION * self._draws + (1 - CORRELATION**2) ** 0.5 * draws
        self._draws = draws
        choices = policy.perturb(policy.greedy(features), draws)
        if self.epsilon:
            choices = np.where(rng.random(masks.shape) < self.epsilon, policy.heads.random(masks, rng), choices)
        return choices

    def record(self, steps: Step, continues: bool) -> dict[str, np.ndarray]:
        return {}

    def adapt(self, slopes: np.ndarray, concavities: np.ndarray) -> None:
        """
        Shrink the noise while Q's peak is near the mean, and widen it while the peak is far or Q has none.

        :param slopes: ∂Q/∂a at some states, shape (n_rows, n_heads). Zero where a bound is near.
        :param concavities: -∂²Q/∂a² there, times the noise.
        """
        assert self._noise is not None
        if self._noise[0] > USUAL_NOISE:
            self._noise = np.maximum(self._noise * np.exp(-NOISE_RATE), USUAL_NOISE)
            return
        slope = np.sqrt((slopes**2).mean(axis=0))
        concavity = concavities.mean(axis=0)
        # The length of Newton's step to the peak, in units of the noise.
        distance = np.divide(slope, concavity, out=np.full(np.shape(slope), np.inf), where=concavity > 0)
        change = np.log(np.clip(NOISE_PER_DISTANCE * distance, np.exp(-1), np.exp(1)))
        self._noise = np.clip(self._noise * np.exp(NOISE_RATE * change), MIN_NOISE, self._ceiling)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {} if self._noise is None else {"noise": np.append(self._noise, self._ceiling)}

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        if "noise" in arrays:
            sizes = np.clip(checked_array(arrays, "noise", np.float64, self._n_heads + 1), MIN_NOISE, WIDE_NOISE)
            self._noise = sizes[:-1]
            self._ceiling = min(sizes[-1], USUAL_NOISE)


def _first_noise(policy: Gaussian, collector: Collector, rng: np.random.Generator) -> float:
    """
    Play the same few starts with noise of several sizes, and see what each costs in mean reward.

    A cost is large if it is more than the standard deviation of the rewards without noise.
    """
    n_steps = max(-(-PROBE_STEPS // collector.n_envs), PROBE_STEPS // 8)
    ladder = USUAL_NOISE / 3.0 ** np.arange(1, 6)
    is_blank = not (policy.follows_rule or len(policy.forest))
    # The noise of a rule or a distilled policy stays small enough for its own states to be visited.
    usual = USUAL_NOISE if is_blank else ladder[0]
    if collector.remaining <= (len(ladder) + 2) * n_steps * collector.n_envs:
        return usual
    seed = int(rng.integers(2**31))

    def play(noise: float) -> np.ndarray:
        collector.reset(seed=seed)
        noisy = replace(policy, noise=np.full(policy.heads.n_heads, noise))
        draws = np.random.default_rng(seed)
        cuts = np.zeros(collector.n_envs, bool)
        steps = [collector.step(noisy.sample(collector.features, collector.masks, draws), cuts) for _ in range(n_steps)]
        return np.concatenate([step.rewards[step.valid] for step in steps])

    noiseless = play(0)
    spread = (noiseless - noiseless[0]).std()
    widest_cost = noiseless.mean() - play(1).mean()
    noise = usual
    if is_blank and (not spread or widest_cost < spread / 3):
        noise = WIDE_NOISE
    elif widest_cost > spread:
        rewards = play(ladder[0])
        # A quadratic cost would be 36 times as large. If it levels off, the system has limits of its own, and needs the range.
        if widest_cost > 15 * (noiseless.mean() - rewards.mean()):
            noise = ladder[0]
            for smaller in ladder[1:]:
                cost = noiseless.mean() - rewards.mean()
                if cost <= spread or cost <= (rewards := play(smaller)).std():
                    break
                noise = smaller
    collector.reset()
    return noise
