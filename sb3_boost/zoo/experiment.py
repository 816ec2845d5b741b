"""The zoo's experiment manager, taught where this package's configs are and how to check them."""

import argparse
import io
import tempfile
from collections import OrderedDict
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager

from sb3_boost.zoo.config import FOLDER, ZOO_KEYS, check_entry, check_env, read_entry
from sb3_boost.zoo.launcher import ALGORITHMS


class Experiment(ExperimentManager):
    """For the zoo's own algorithms, this changes nothing."""

    def __init__(self, args: argparse.Namespace, algo: str, *others: Any, config: str | None = None, **options: Any):
        if algo in ALGORITHMS and config in (None, "paper"):
            config = str(FOLDER / (f"{algo}_paper.yml" if config else f"{algo}.yml"))
        super().__init__(args, algo, *others, config=config, **options)  # type: ignore[misc]

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.algo not in ALGORITHMS:
            return super().read_hyperparameters()
        if self.trial_id == 0 and self.storage and self.study_name:  # The zoo would take 0 for no trial.
            self.custom_hyperparams = self.load_trial(self.storage, self.study_name, 0) | (self.custom_hyperparams or {})
        entry = self._read_yaml() if self.config.lower().endswith((".yml", ".yaml")) else super().read_hyperparameters()[0]
        # The zoo needs both keys, even where it uses neither: the first to resume, the second beside -n.
        fallbacks = {"policy": "MlpPolicy", **({"n_timesteps": self.n_timesteps} if self.n_timesteps > 0 else {})}
        entry = check_entry(fallbacks | entry, ALGOS[self.algo])
        if "n_timesteps" not in entry:
            raise ValueError(f"{self.config} sets no n_timesteps for {self.env_name.gym_id}. Add it, or pass -n.")
        # Refuse bad values now: later they would leave an empty run folder, which enjoy takes for the latest run.
        settings = {key: value for key, value in entry.items() if key not in (*ZOO_KEYS, "policy", "policy_kwargs")}
        ALGOS[self.algo](_init_setup_model=False, **settings)  # type: ignore[call-arg]
        check_env(lambda: gym.make(self.env_name.gym_id, **entry.get("env_kwargs", self.env_kwargs)), entry)
        # The zoo would evaluate on an env without the config's arguments.
        self.eval_env_kwargs = self.eval_env_kwargs or entry.get("env_kwargs", {})
        print(f"Settings: {entry}")
        return entry, OrderedDict(sorted(entry.items()))

    def _read_yaml(self) -> dict[str, Any]:
        source = self.config
        name, entry = read_entry(Path(source), self.env_name.gym_id)
        print(f"Using the entry '{name}' of {source}")
        # The zoo merges in its flags and trials, but only for a file that it reads itself. Hand it a plain one.
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            self.config = f"{folder}/entry.yml"
            Path(self.config).write_text(yaml.safe_dump({self.env_name.gym_id: entry}))
            try:
                return super().read_hyperparameters()[0]
            finally:
                self.config = source
