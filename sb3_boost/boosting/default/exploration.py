"""Exploration for categorical actions: uniform actions, and a bonus for reaching what is new."""

from collections.abc import Mapping

import numpy as np

from sb3_boost.boosting.default.buffer import Buffer
from sb3_boost.boosting.default.interfaces import Exploration
from sb3_boost.boosting.default.tables import table_columns
from sb3_boost.boosting.default.value_function import ValueFunction
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.common.env.collector import Collector, Step
from sb3_boost.common.fingerprints import observation_fingerprints
from sb3_boost.linear.feature_maps import checked_array

#: The default share of uniform actions.
EPSILON = 0.05
#: The chance that a sticky action is repeated, and the terminations or unusual rewards after which none is.
STICKINESS = 0.8
STICKY_UNTIL = 32
#: A factor of the bonus has faded once this many steps have had feedback: an unusual reward, or an early end.
FADE_STEPS = 2000
#: The steps that one unusual reward counts as feedback for, and those that one early end with the usual reward does.
STEPS_PER_REWARD = 5
STEPS_PER_EARLY_END = 50
#: γ and λ for the bonus, which changes too fast to be worth a long view.
BONUS_GAMMA = 0.95
BONUS_LAMBDA = 0.5
#: The weight of -log μ(a) beside the bonus. It keeps in use an action whose effect has not been seen yet.
ENTROPY_WEIGHT = 0.25
#: Half of the actions are uniform in a category until it has had this many visits. The share then falls as 1/√visits.
RARE_VISITS = 200
#: Most states of one episode that are remembered, which bounds the memory where episodes never end.
MAX_EPISODE_STATES = 1000


class UniformExploration(Exploration):
    """
    :param epsilon: The least share of uniform actions.
    :param n_categories: Per feature, its number of categories, or 0 if it is numeric.
    """

    def __init__(self, epsilon: float, n_categories: np.ndarray):
        self.epsilon = epsilon
        self._category_visits = {column: np.zeros(n_categories[column]) for column in table_columns(n_categories)}
        # Of each step since the last rollout: π, μ, and the columns that were chosen.
        self._probabilities: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def uniform_shares(self, features: np.ndarray) -> np.ndarray:
        """ε of each row: higher in a rare category, where nothing learned in the others need hold."""
        shares = np.full(len(features), self.epsilon)
        for column, visits in self._category_visits.items():
            relative_visits = np.maximum(visits[features[:, column].astype(int)] / RARE_VISITS, 1)
            shares = np.maximum(shares, 0.5 / np.sqrt(relative_visits))
        return shares

    def prepare(self, policy: Mixture, collector: Collector, rng: np.random.Generator) -> Mixture:
        self._probabilities = []
        return policy

    def choose(self, policy: Mixture, features: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        heads = policy.heads
        target = policy.probabilities(features, masks)
        behaviour = heads.mix_with_uniform(target, masks, self.uniform_shares(features))
        choices = heads.sample(behaviour, rng)
        self._probabilities.append((target, behaviour, choices + heads.offsets[:-1]))
        return choices

    def record(self, steps: Step, continues: bool) -> dict[str, np.ndarray]:
        target, behaviour, columns = (np.concatenate(part) for part in zip(*self._probabilities, strict=True))
        chosen_behaviour = np.take_along_axis(behaviour, columns, axis=1)
        for column, visits in self._category_visits.items():
            categories = steps.features[..., column][steps.valid].astype(int)
            self._category_visits[column] = visits + np.bincount(categories, minlength=len(visits))
        return {
            "behaviour": behaviour.astype(np.float32),
            "log_probabilities": np.log(chosen_behaviour).sum(axis=1),
            "ratios": _importance_ratios(np.take_along_axis(target, columns, axis=1), chosen_behaviour),
        }

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {f"visits_{column}": visits for column, visits in self._category_visits.items()}

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        for column, visits in self._category_visits.items():
            self._category_visits[column] = checked_array(arrays, f"visits_{column}", np.float64, len(visits))


class StickyExploration(UniformExploration):
    """Until the env has given some feedback, it mostly repeats its last action, which carries a system further."""

    _last_choices = np.zeros(0)
    _n_unusual_steps = 0

    def choose(self, policy: Mixture, features: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        choices = super().choose(policy, features, masks, rng)
        if self._n_unusual_steps < STICKY_UNTIL and self._last_choices.shape == choices.shape:
            is_legal = np.take_along_axis(masks, self._last_choices + policy.heads.offsets[:-1], axis=1)
            choices = np.where(is_legal & (rng.random(choices.shape) < STICKINESS), self._last_choices, choices)
        self._last_choices = choices
        return choices

    def record(self, steps: Step, continues: bool) -> dict[str, np.ndarray]:
        is_unusual = steps.terminated | (steps.rewards != np.median(steps.rewards))
        self._n_unusual_steps += int(np.count_nonzero(is_unusual & steps.valid))
        return super().record(steps, continues)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return super().to_arrays() | {"n_unusual_steps": np.array(self._n_unusual_steps, np.int64)}

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load_arrays(arrays)
        is_known = "n_unusual_steps" in arrays
        self._n_unusual_steps = int(checked_array(arrays, "n_unusual_steps", np.int64)) if is_known else STICKY_UNTIL


class BonusExploration(UniformExploration):
    """
    A step's bonus is the product of two factors for the state that it reached, as in "Never Give Up"
    (https://arxiv.org/abs/2002.06038):

    - *Novelty* is the critic's uncertainty there. It fades with every unusual reward.
    - *Revisits* are 1 / the number of times that the episode has been there. They fade only with rewards above the usual one,
      since penalties alone leave a policy that walks in circles.

    "Unusual" is measured from the median, so fading depends on no unit or offset of the reward.

    :param epsilon: The least share of uniform actions.
    :param strength: The weight of the bonus beside the reward, before it fades. By default 1 for a blank policy, and 0 for
        any other, some of whose knowledge a bonus would undo.
    :param buffer: The steps.
    :param value_function: V for the env's reward.
    :param n_categories: Per feature, its number of categories, or 0 if it is numeric.
    """

    def __init__(
        self, epsilon: float, strength: float | None, buffer: Buffer, value_function: ValueFunction, n_categories: np.ndarray
    ):
        super().__init__(epsilon, n_categories)
        self.strength = strength
        self._buffer = buffer
        self._value_function = value_function.sibling()
        # For novelty and for revisits, the steps that count towards FADE_STEPS.
        self._progress = np.zeros(2)
        # The size of the reward's advantages when they last had one. Until then, a size that any reward will dwarf.
        self._unit = 1e-30
        self._sees_revisits = False
        self._episode_visits: list[dict[int, int]] = []

    @property
    def weight(self) -> float:
        """How much the bonus counts beside the reward."""
        novelty, revisits = self._shares_left()
        # Revisits alone count half, so that the reward wins where it says to stand still.
        return (self.strength or 0) * max(novelty, self._sees_revisits * revisits / 2)

    def prepare(self, policy: Mixture, collector: Collector, rng: np.random.Generator) -> Mixture:
        if self.strength is None:
            self.strength = float(policy.is_blank)
        return super().prepare(policy, collector, rng)

    def record(self, steps: Step, continues: bool) -> dict[str, np.ndarray]:
        is_active = self.strength and self._shares_left().any()
        bonuses = self._revisit_factors(steps, continues) if is_active else np.ones(steps.done.size)
        return super().record(steps, continues) | {"bonuses": bonuses}

    def with_bonus(self, advantages: np.ndarray) -> np.ndarray:
        """The advantages of the buffer's rows, plus those for the bonus at the same scale. Call it once per rollout."""
        novelty_share, revisit_share = self._shares_left()
        if not (self.strength and revisit_share):
            return advantages
        buffer = self._buffer
        valid = buffer["valid"]
        newest = buffer.newest_steps
        bonuses = buffer["bonuses"]
        if novelty_share:
            # A terminal step reaches no state, and stands for its own.
            uncertainty = self._value_function.uncertainty(
                newest + buffer["to_next_state"][newest] * ~buffer["terminated"][newest]
            )
            bonuses[newest] *= (uncertainty / uncertainty.mean()) ** (novelty_share / revisit_share)
        if self.weight:
            # Centred, so that the bonus is no reason to prolong an episode or to end it.
            bonus_advantages = self._value_function.advantages(bonuses - bonuses[valid].mean(), BONUS_GAMMA, BONUS_LAMBDA)
            bonus_advantages /= bonus_advantages[valid].std() or 1
            bonus_advantages -= ENTROPY_WEIGHT * novelty_share * buffer["log_probabilities"]
            self._unit = advantages[valid].std() or self._unit
            advantages = advantages + self.weight * self._unit * bonus_advantages
        self._progress = self._progress + self._steps_with_feedback(newest[valid[newest]])
        return advantages

    def _shares_left(self) -> np.ndarray:
        """Of novelty and of revisits, from 1 down to 0. Novelty never has more."""
        return np.maximum(1 - self._progress / FADE_STEPS, 0)

    def _steps_with_feedback(self, rows: np.ndarray) -> np.ndarray:
        """What these rows of the buffer add to the progress of each factor."""
        buffer = self._buffer
        excess = buffer["rewards"][rows] - np.median(buffer["rewards"][buffer["valid"]])
        n_rewards = np.count_nonzero([excess != 0, excess > 0], axis=1)
        n_early_ends = np.count_nonzero(buffer.early_terminations[rows] & (excess == 0))
        return np.minimum(STEPS_PER_REWARD * n_rewards, len(rows)) + STEPS_PER_EARLY_END * n_early_ends

    def to_arrays(self) -> dict[str, np.ndarray]:
        return super().to_arrays() | {"bonus": np.array([self.strength or 0, *self._progress])}

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        """If the user has set another strength than the saved one, the bonus starts again."""
        super().load_arrays(arrays)
        if "bonus" in arrays:
            strength, *progress = checked_array(arrays, "bonus", np.float64, 3).tolist()
            if self.strength in (None, strength):
                self.strength = strength
                self._progress = np.array(progress)

    def _revisit_factors(self, steps: Step, continues: bool) -> np.ndarray:
        n_envs = steps.done.shape[1]
        if not continues:
            self._episode_visits = [{} for _ in range(n_envs)]
        keys = observation_fingerprints(steps.next_features.reshape(steps.done.size, -1))
        counts = np.ones(len(keys))
        for row, (key, done) in enumerate(zip(keys.tolist(), steps.done.ravel().tolist(), strict=True)):
            visits = self._episode_visits[row % n_envs]
            if done or len(visits) == MAX_EPISODE_STATES:
                visits.clear()
            else:
                counts[row] = visits[key] = visits.get(key, 0) + 1
        self._sees_revisits = bool(counts.max() > 1)
        return 1 / counts


def _importance_ratios(target: np.ndarray, behaviour: np.ndarray) -> np.ndarray:
    """
    min(1, π(a) / μ(a)), as in V-trace (https://arxiv.org/abs/1802.01561).

    With these the critic values the policy itself, and does not charge it for its uniform actions.
    """
    return np.minimum((target / behaviour).prod(axis=1), 1)
