import importlib
import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

from sb3_boost.compare.fingerprint import fingerprint

SCRIPT = """
import gymnasium as gym, numpy as np
from stable_baselines3.common.monitor import Monitor
from sb3_boost.compare.fingerprint import fingerprint

PRIZE = 1

def bonus():
    return 2

class Mine(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(3)

    def __init__(self):
        self.table, self.names = np.full(5000, 4), {"a", "b", "c"}

    def step(self, action):
        return 0, PRIZE + bonus() + 5, False, False, {}

mine = gym.wrappers.TransformReward(Monitor(Mine()), lambda reward: 6 * reward)
"""


def fingerprint_of(script):
    namespace = {"__name__": "script"}
    exec(script, namespace)
    return fingerprint(namespace["mine"])


@pytest.mark.parametrize("number", ["= 1", "return 2", "(3", ", 4", "+ 5", ": 6"])
def test_an_edit_to_the_users_env_changes_it(number):
    assert (
        fingerprint_of(SCRIPT)
        == fingerprint_of(f"# A comment\n{SCRIPT}")
        != fingerprint_of(SCRIPT.replace(number, f"{number}0"))
    )


def test_different_settings_differ():
    values = [
        *(PolynomialFeatures(degree) for degree in (2, 3)),
        *(FunctionTransformer(function) for function in (np.sin, np.cos, lambda x: x, lambda x: -x)),
        *(gym.make("FrozenLake-v1", **kwargs) for kwargs in ({}, {"is_slippery": False}, {"max_episode_steps": 5})),
        *({"a": value} for value in (1, "1", [1], None)),
    ]
    assert len({fingerprint(value) for value in values}) == len(values)


def test_an_importable_module_stands_for_its_files_wherever_it_is_installed(tmp_path, monkeypatch):
    (tmp_path / "my_prices.py").write_text("PRICE = 1\n")
    # Looking into this module's objects would never end.
    (tmp_path / "my_shop.py").write_text(
        "import my_prices\nclass Endless:\n    def __reduce__(self):\n        raise SystemExit\n"
        "TRAP = Endless()\ndef step():\n    return TRAP, my_prices.PRICE\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    step = importlib.import_module("my_shop").step
    before = fingerprint(step)
    assert fingerprint(step) == before
    (tmp_path / "my_prices.py").write_text("PRICE = 10\n")
    assert fingerprint(step) != before


@pytest.mark.expensive
def test_it_is_the_same_in_another_process():
    envs = "'CartPole-v1', 'LunarLander-v3', 'Taxi-v4', 'minigrid:MiniGrid-Unlock-v0', 'sb3_boost/CombinationLock-v0'"
    command = [sys.executable, "-c", f"{SCRIPT}print([fingerprint(env) for env in [mine, *map(gym.make, [{envs}])]])"]
    first, second = (subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second
