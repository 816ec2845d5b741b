"""A user's policy, of whatever kind, as a function from features to choices."""

from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_boost.common.actions import ActionDistribution
from sb3_boost.common.env.normalization import (
    Normalization,
    Scaler,
    has_statistics,
    identity_for,
    impose,
    observation_normalizer,
    statistics_of,
)
from sb3_boost.common.env.observations import ObservationEncoder, take_row
from sb3_boost.common.policies import ArrayPolicy
from sb3_boost.common.settings import parameters_of


class ExternalPolicy:
    """
    A model that knows the ``VecNormalize`` statistics that it was trained under is shown observations under those.
    Anything else is shown them as the env returns them.

    :param rule: A function from one observation to an action, an SB3 model, or a fitted scikit-learn estimator.
    :param encoder: Turns features back into observations.
    :param heads: Turns actions into choices.
    :param name: What error messages call it.
    """

    def __init__(self, rule: Any, encoder: ObservationEncoder, heads: ActionDistribution, name: str):
        if isinstance(rule, type) or not (hasattr(rule, "predict") or callable(rule)):
            raise ValueError(
                f"{name} must be a function from an observation to an action, an SB3 model or a fitted scikit-learn "
                f"estimator, not {rule!r}."
            )
        self.rule = rule
        self.encoder = encoder
        self.heads = heads
        self.name = name
        self._is_estimator = hasattr(rule, "predict") and hasattr(rule, "fit")
        self._is_model = hasattr(rule, "predict") and not self._is_estimator
        self._parameters = set(parameters_of(rule.predict)) if self._is_model else set()
        self._knows_units, self._normalization = _units_of(rule)
        self._state: Any = None

    @property
    def has_own_normalization(self) -> bool:
        """Whether it is shown the same observations whatever the env's statistics are."""
        return self._knows_units

    @property
    def has_memory(self) -> bool:
        """Whether :meth:`greedy` has found its action to depend on earlier steps."""
        return self._state is not None

    def choices(self, features: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """What it chooses in unrelated states; on a grid, the nearest point."""
        return self._choose(features, masks, {})[0]

    def greedy(self, features: np.ndarray, masks: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """What it chooses in the sub-envs, whose episodes have taken so many steps. A recurrent model keeps its state."""
        memory = {"state": self._state, "episode_start": steps == 0} if "episode_start" in self._parameters else {}
        choices, self._state = self._choose(features, masks, memory)
        return choices

    def _choose(self, features: np.ndarray, masks: np.ndarray, memory: dict[str, Any]) -> tuple[np.ndarray, Any]:
        state = None
        if self._is_estimator:
            actions = self.rule.predict(self._table(features))
        elif self._is_model:
            given_masks = {"action_masks": masks} if "action_masks" in self._parameters and self._may_mask(masks) else {}
            actions, state = self.rule.predict(self._observations(features), deterministic=True, **given_masks, **memory)
        else:
            observations = self.encoder.decode(features)
            actions = [self.rule(take_row(observations, row)) for row in range(len(features))]
        try:
            return self.heads.from_env(actions).reshape(len(features), self.heads.n_heads), state
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{self.name} must return one action of {self.heads.space} per observation, not {actions}."
            ) from error

    def _may_mask(self, masks: np.ndarray) -> bool:
        """A model of this package may lay out a Box in another way, and needs no mask that allows everything."""
        policy = getattr(self.rule, "policy", self.rule)
        return not isinstance(policy, ArrayPolicy) or policy.needs_masks or not masks.all()

    def _observations(self, features: np.ndarray) -> Any:
        encoder = self.encoder
        if self._knows_units and self._normalization != encoder.normalization:
            raw = Scaler(encoder.fields, encoder.normalization).restore(features)
            return encoder.from_columns(Scaler(encoder.fields, self._normalization).normalize(raw) + encoder.starts)
        if encoder.normalization is None and _has_lost_statistics(self.rule):
            raise ValueError(
                f"{self.name} was trained under VecNormalize, and has been loaded without it. "
                f"Load it with {type(self.rule).__name__}.load(path, env=VecNormalize.load(statistics_path, venv))."
            )
        return encoder.decode(features)

    def _table(self, features: np.ndarray) -> Any:
        """A row per observation, as a DataFrame for an estimator that was fitted on one."""
        table = features + self.encoder.starts
        fitted_names = list(getattr(self.rule, "feature_names_in_", ()))
        if not fitted_names:
            return table
        import pandas as pd

        names = self.encoder.names
        if set(fitted_names) <= set(names):
            return pd.DataFrame(table, columns=names)[fitted_names]
        if len(fitted_names) != len(names) or set(fitted_names) & set(names):
            raise ValueError(
                f"{self.name} was fitted on the columns {fitted_names}, and the features are {names}. Rename them."
            )
        return pd.DataFrame(table, columns=fitted_names)


def lend_statistics(rule: Any, env: Any) -> None:
    """Give a ``VecNormalize`` that has seen nothing the rule's statistics. Its own would clip raw observations."""
    normalizer = observation_normalizer(env)
    if normalizer is not None and not has_statistics(normalizer):
        knows_units, normalization = _units_of(rule)
        if knows_units:
            impose(normalization or identity_for(normalizer), normalizer)


def forget_episodes(model: Any, env: VecEnv | None) -> None:
    """If ``env`` is the model's own, whose episodes are about to be replaced, make its next ``learn`` start new ones."""
    if isinstance(model, BaseAlgorithm) and model.env is env:
        vars(model).update({name: None for name in ("_last_obs", "_collector") if hasattr(model, name)})


def _units_of(rule: Any) -> tuple[bool, Normalization | None]:
    """Whether it is known which observations the rule expects, and if so their statistics, or None for raw ones."""
    policy = getattr(rule, "policy", rule)
    if isinstance(policy, ArrayPolicy):
        return True, None if policy.encoder.takes_raw else policy.encoder.normalization
    normalizer = observation_normalizer(getattr(rule, "_vec_normalize_env", None))
    return normalizer is not None, None if normalizer is None else statistics_of(normalizer)


def _has_lost_statistics(rule: Any) -> bool:
    # SB3 keeps the raw observation only under VecNormalize, and saves it with the model.
    return getattr(rule, "_last_original_obs", None) is not None and getattr(rule, "_vec_normalize_env", True) is None
