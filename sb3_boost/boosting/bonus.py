"""A reward for reaching what is new, which fades as the env's own reward starts to tell episodes apart."""

import numpy as np

from sb3_boost.common.env.collector import Step
from sb3_boost.common.fingerprints import observation_fingerprints
from sb3_boost.linear.basis_fitting import linear_basis, with_bumps
from sb3_boost.linear.matrices import mean_square_norm
from sb3_boost.linear.ridge import make_ridge
from sb3_boost.linear.sketched_ridge import MAX_EXACT_FEATURES, SketchedRidge

#: The oracle's covariance is that of a uniform sample of all states so far: at most so many, of so many numbers in all.
SAMPLE_SIZE, MAX_SAMPLE_ENTRIES = 1024, 2**22
#: The bumps among its features, and how many states of the sample they are placed among.
N_BUMPS, BUMP_SITES = 32, 256
#: Its ridge penalty per squared norm, and the most that it may exceed its mean.
PENALTY, MOST_NOVEL = 0.04, 5
#: The evidence at which the oracle's factor has faded, and at which the factor for revisits has.
ORACLE_EVIDENCE, REVISIT_EVIDENCE = 1.3, 300
#: The evidence at which the reward counts as found.
SEARCH_EVIDENCE = 10
#: Revisits count only in an env where, in some iteration, this share of the steps were such.
REVISITED_SHARE = 0.05
#: A longer episode counts as several.
LONGEST_EPISODE = 1000


class Bonus:
    """
    The product of two factors for the state that a step reached: the oracle's √(φᵀΣ⁻¹φ) over its mean, and one over
    the number of times that the episode has been there.

    The *evidence* is the sum of the relative differences between successive returns. It stays 0 while all are equal.

    :param strength: Its weight before it fades.
    :param n_categories: Per feature, its number of categories, or 0 if it is numeric.
    """

    def __init__(self, strength: float, n_categories: np.ndarray):
        self.strength, self.n_categories = strength, n_categories
        self.evidence = 0.0
        self._sample, self._tickets = np.zeros((0, len(n_categories))), np.zeros(0)
        self._episodes: list[_Episode] = []
        self._last_return: float | None = None
        self._sees_revisits = False

    @property
    def weight(self) -> float:
        """How much it counts beside the reward. Once 0, it stays 0."""
        return self.strength * max(1 - self.evidence / (REVISIT_EVIDENCE if self._sees_revisits else ORACLE_EVIDENCE), 0)

    @property
    def searching(self) -> float:
        """From 1 while the reward has said nothing, to 0 once it is found."""
        return max(1 - self.evidence / SEARCH_EVIDENCE, 0)

    def __call__(self, steps: Step, continues: bool, rng: np.random.Generator) -> np.ndarray:
        """
        The bonus of each step, in order of time and then of sub-env.

        :param steps: The newest, with a leading time axis.
        :param continues: Whether they follow directly on those of the last call.
        :param rng: Draws the sample and the bumps.
        """
        if not continues:
            self._episodes = [_Episode() for _ in range(steps.done.shape[1])]
        reached = np.where(steps.terminated[..., None], steps.features, steps.next_features).reshape(steps.done.size, -1)
        visits = np.where(steps.terminated.ravel(), 1, self._follow_episodes(steps, observation_fingerprints(reached)))
        self._sees_revisits |= bool(np.mean(visits > 1) > REVISITED_SHARE)
        if self.evidence >= ORACLE_EVIDENCE:
            return 1 / visits
        return self._novelty(reached, rng) ** (1 - self.evidence / ORACLE_EVIDENCE) / visits

    def _follow_episodes(self, steps: Step, keys: np.ndarray) -> np.ndarray:
        """Gather evidence, and return how often each step's episode had reached its state by then."""
        visits = np.ones(len(keys))
        columns = (column.ravel().tolist() for column in (keys, steps.rewards, steps.done, steps.valid))
        for row, (key, reward, done, valid) in enumerate(zip(*columns, strict=True)):
            if not valid:
                continue
            episode = self._episodes[row % len(self._episodes)]
            visits[row] = episode.visits[key] = episode.visits.get(key, 0) + 1
            episode.total, episode.length = episode.total + reward, episode.length + 1
            if done or episode.length == LONGEST_EPISODE:
                if self._last_return is not None and episode.total != self._last_return:
                    self.evidence += abs(episode.total - self._last_return) / max(abs(episode.total), abs(self._last_return))
                self._last_return, self._episodes[row % len(self._episodes)] = episode.total, _Episode()
        return visits

    def _novelty(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        tickets = np.concatenate([self._tickets, rng.random(len(states))])
        kept = np.argsort(tickets)[: min(SAMPLE_SIZE, MAX_SAMPLE_ENTRIES // states.shape[1])]
        self._sample, self._tickets = np.vstack([self._sample, states])[kept], tickets[kept]
        basis = with_bumps(linear_basis(self._sample, self.n_categories), self._sample[:BUMP_SITES], N_BUMPS, rng)
        known = basis(self._sample)
        regression = SketchedRidge if known.shape[1] > MAX_EXACT_FEATURES else make_ridge
        ridge = regression(known, np.ones((len(kept), 1)), PENALTY * mean_square_norm(known))
        usual = np.sqrt(ridge.differences(known)).mean()
        return np.minimum(np.sqrt(ridge.differences(basis(states))[:, 0]) / (usual or 1), MOST_NOVEL)


class _Episode:
    def __init__(self) -> None:
        self.visits: dict[int, int] = {}
        self.total, self.length = 0.0, 0
