"""Zoo-style YAML configs: an entry of settings for each env id, and a ``default`` one."""

import re
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
import yaml
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_boost.common.algorithm import ArrayAlgorithm
from sb3_boost.common.env.observations import ObservationEncoder
from sb3_boost.common.settings import check_integer, parameter_names, refuse_unknown, suggest

FOLDER = Path(__file__).parent / "hyperparams"

#: Keys that describe the experiment. The algorithm gets the others.
ZOO_KEYS = (
    *("n_envs", "n_timesteps", "normalize", "frame_stack"),
    *("env_wrapper", "vec_env_wrapper", "env_kwargs", "monitor_kwargs", "callback"),
)
_COUNTS = ("n_envs", "n_timesteps", "frame_stack")
_SET_BY_THE_LAUNCHER = ("env", "seed", "verbose", "device", "tensorboard_log")


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        # PyYAML would keep the last of two equal keys without a word.
        node = super().compose_mapping_node(anchor)
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in names[:index]:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
        return node


# To PyYAML, 1e5 is text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
# And so is None, which users of Python write for null.
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"None$"), ["N"])


def parse_yaml(content: str | bytes, source: str) -> Any:
    """Read YAML, or raise a ``ValueError`` of one line that names ``source``."""
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else "the end"
        raise ValueError(f"{source} is not valid YAML: {error.problem}. Correct {line}, or what leads up to it.") from error
    except yaml.reader.ReaderError as error:
        raise ValueError(f"{source} is not text ({error.reason} at position {error.position}). Save it as UTF-8.") from error


def read_entry(path: Path, env_id: str | None) -> tuple[str, dict[str, Any]]:
    """The name and the settings of the entry for ``env_id``, or else of the default one."""
    entries = parse_yaml(path.read_bytes(), str(path))
    name = next((name for name in (env_id, "default") if isinstance(entries, dict) and name and name in entries), None)
    if name is None:
        raise ValueError(f"{path} has no entry for {env_id}. Add '{env_id}:' or 'default:', with settings indented under it.")
    if not isinstance(entries[name], dict):
        raise ValueError(f"'{name}' in {path} holds no settings. Indent them under it, as in 'n_timesteps: 1e5'.")
    if stray := [key for key, entry in entries.items() if not isinstance(entry, dict)]:
        raise ValueError(f"'{stray[0]}' in {path} belongs to no env. Indent it under an env's id, or remove it.")
    return name, entries[name]


def read_value(key: str, value: Any) -> Any:
    """A setting as Python has it. The zoo's configs write mappings as code, such as ``"dict(activation_fn=nn.ReLU)"``."""
    if not isinstance(value, str):
        return value
    if value.strip() == "None":
        return None
    if not (key == "normalize" or key.endswith("_kwargs")):
        return value
    if value.strip().lower() in ("true", "false"):
        return value.strip().lower() == "true"
    try:
        return eval(value.strip(), {"nn": th.nn, "th": th, "np": np})
    except Exception as error:  # It is the user's code, and may raise anything.
        raise ValueError(f"{key}: {value!r} cannot be read ({error}). Write a mapping, or dict(name=value).") from error


def check_entry(entry: Mapping[str, Any], algorithm: type[BaseAlgorithm]) -> dict[str, Any]:
    """Refuse keys that neither the zoo nor ``algorithm`` takes, and return the entry with Python's values for its text."""
    settings = [name for name in parameter_names(algorithm) if name not in _SET_BY_THE_LAUNCHER]
    if taken := [key for key in entry if key in _SET_BY_THE_LAUNCHER]:
        raise ValueError(f"'{taken[0]}' is set by the command, not by a config. Remove it.")
    equivalents = settings if issubclass(algorithm, ArrayAlgorithm) else ()
    refuse_unknown(algorithm.__name__, entry, dict.fromkeys([*settings, *ZOO_KEYS]), equivalents)
    entry = {key: read_value(key, value) for key, value in entry.items()}
    entry = {key: value for key, value in entry.items() if value is not None or key not in ZOO_KEYS}
    if not isinstance(entry.get("normalize", False), bool | int | dict):
        raise ValueError(
            f"normalize must be true, false or a mapping of VecNormalize's arguments, not {entry['normalize']!r}."
        )
    policy = entry.get("policy", "MlpPolicy")
    if not isinstance(policy, type) and str(policy) not in algorithm.policy_aliases and "." not in str(policy).strip("."):
        raise ValueError(f"{algorithm.__name__} has no policy {policy!r}. {suggest(policy, algorithm.policy_aliases)}")
    return {key: check_integer(key, value, 1) if key in _COUNTS else value for key, value in entry.items()}


def check_env(make_env: Callable[[], gym.Env], entry: dict[str, Any]) -> None:
    """Make one env with the entry's wrappers, and name what is wrong with it. A vector env would fail without doing so."""
    from rl_zoo3 import get_wrapper_class

    try:
        wrap = get_wrapper_class(entry) or (lambda env: env)
        env = wrap(make_env())
    except (AttributeError, TypeError) as error:
        raise ValueError(f"The env cannot be made. Correct env_wrapper or env_kwargs: {error}") from error
    with closing(env):
        ObservationEncoder(env.observation_space)
