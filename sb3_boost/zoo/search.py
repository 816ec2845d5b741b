"""Optuna search spaces for ``--optimize``, around the defaults."""

from typing import Any

import optuna

_DISCOUNTS = (0.9, 0.95, 0.98, 0.99, 0.995, 0.997, 0.999)


def nest(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """From a trial's parameters to settings: ``"a.b"`` is the key ``b`` of the setting ``a``."""
    settings: dict[str, Any] = {}
    for name, value in sampled_params.items():
        part, _, key = name.rpartition(".")
        (settings.setdefault(part, {}) if part else settings)[key] = value
    return settings


def sample_boost(trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
    """Settings for the default booster and sampler. The zoo's ``n_actions`` is 0 unless the actions are a Box."""
    trial.suggest_categorical("gamma", _DISCOUNTS)
    trial.suggest_float("gae_lambda", 0.7, 0.98)
    trial.suggest_int("booster_kwargs.n_rounds", 4, 32, log=True)
    trial.suggest_int("booster_kwargs.max_depth", 2, 8)
    trial.suggest_float("booster_kwargs.max_kl", 0.005, 0.3, log=True)
    if not n_actions:
        trial.suggest_float("sampler_kwargs.epsilon", 0.005, 0.3, log=True)
    return nest(trial.params)


def sample_dmq(trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
    """Settings for the default explorer."""
    trial.suggest_categorical("gamma", _DISCOUNTS)
    trial.suggest_float("explorer_kwargs.precision", 0.001, 0.1, log=True)
    trial.suggest_int("explorer_kwargs.buffer_size", 5000, 100_000, log=True)
    if n_actions:
        trial.suggest_int("action_levels", 3, 5, step=2)
    return nest(trial.params)


SAMPLERS = {"boost": sample_boost, "dmq": sample_dmq}
