"""The zoo's experiment manager, taught where this package's configs are and how to check them."""

import argparse
import io
import shutil
import tempfile
from collections import OrderedDict
from contextlib import closing, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager

from sb3_boost.zoo.algorithms import ALGORITHMS
from sb3_boost.zoo.config import FOLDER, ZOO_KEYS, check_entry, check_env, read_entry


class Experiment(ExperimentManager):
    """For the zoo's own algorithms, this changes nothing."""

    def __init__(self, args: argparse.Namespace, algo: str, *others: Any, config: str | None = None, **options: Any):
        if algo in ALGORITHMS and (config in (None, "paper") or (algo, config) == ("boost", "theorem_7")):
            config = str(FOLDER / (f"{algo}_{config}.yml" if config else f"{algo}.yml"))
        super().__init__(args, algo, *others, config=config, **options)  # type: ignore[misc]

    def setup_experiment(self) -> Any:
        """Name what is wrong with a config, and leave no run folder for it: enjoy would take that for the latest run."""
        if self.algo not in ALGORITHMS:
            return super().setup_experiment()
        run_folder = Path(self.save_path)
        new_folders = [folder for folder in (run_folder, *run_folder.parents) if not folder.exists()]
        try:
            outcome = super().setup_experiment()
            if self.optimize_hyperparameters:  # An error in a trial would count as pruning.
                with closing(self.create_envs(1, no_log=True)) as env:
                    ALGOS[self.algo](env=env, **self._hyperparams)
            return outcome
        except BaseException as error:
            if run_folder in new_folders:
                shutil.rmtree(run_folder, ignore_errors=True)
            for folder in new_folders:
                with suppress(OSError):  # Another run may have written there since.
                    folder.rmdir()
            if isinstance(error, AttributeError | TypeError | LookupError | NameError | SyntaxError):
                raise ValueError(
                    f"The env or the model cannot be made ({error}). Correct the entry for {self.env_name.gym_id} "
                    f"in {self.config}, or the flags."
                ) from error
            raise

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
        check_env(lambda: gym.make(self.env_name.gym_id, **entry.get("env_kwargs", self.env_kwargs)), entry)
        # The zoo would evaluate on an env without the config's arguments.
        self.eval_env_kwargs = self.eval_env_kwargs or entry.get("env_kwargs", {})
        print(f"Settings: {entry}")
        # enjoy reads the saved config back, which fails on a lambda or on a class from a .py config. The model holds those.
        saved = {key: value if key in ZOO_KEYS else _as_plain_data(value) for key, value in sorted(entry.items())}
        return entry, OrderedDict(saved)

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


def _as_plain_data(value: Any) -> Any:
    try:
        return yaml.safe_load(yaml.safe_dump(value))
    except yaml.YAMLError:
        return repr(value)
