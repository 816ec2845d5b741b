"""Finished runs on disk: a file each, named after everything that decides its result."""

import dataclasses
import json
import os
from pathlib import Path

import gymnasium as gym
import stable_baselines3 as sb3
import torch as th

from sb3_boost.compare.contenders import Contender
from sb3_boost.compare.fingerprint import fingerprint
from sb3_boost.compare.task import Rules, Task
from sb3_boost.compare.training import Run


class Store:
    """Runs made with other settings have other names, so they are neither used nor lost."""

    def __init__(self, folder: Path, task: Task, rules: Rules, contenders: list[Contender]):
        self.folder = folder
        shared = task.fingerprint, dataclasses.astuple(rules), sb3.__version__, gym.__version__, str(th.__version__)
        self._keys = {each.name: fingerprint((shared, each.algorithm, each.settings)) for each in contenders}
        folder.mkdir(parents=True, exist_ok=True)

    def _path(self, algorithm: str, seed: int) -> Path:
        return self.folder / f"{algorithm}-{seed}-{self._keys[algorithm]}.json"

    def get(self, algorithm: str, seed: int) -> Run | None:
        """The finished run, unless it is missing or damaged."""
        try:
            return Run(**json.loads(self._path(algorithm, seed).read_bytes()))
        except FileNotFoundError, ValueError, TypeError:
            return None

    def add(self, run: Run) -> None:
        path = self._path(run.algorithm, run.seed)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        partial.write_text(json.dumps(dataclasses.asdict(run)))
        partial.replace(path)
