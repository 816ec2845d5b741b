import gymnasium as gym
import pytest
import rl_zoo3.import_envs  # noqa: F401
import yaml

from sb3_boost import BoostedPolicyIteration
from sb3_boost.compare.contenders import Contender
from sb3_boost.compare.task import Task
from sb3_boost.zoo.config import FOLDER, check_entry, read_entry

CLEAN = "CartPole-v1:\n  n_timesteps: 100000\n  n_envs: 4\n  booster_kwargs:\n    max_kl: 0.01  # café\n"
ENTRIES = [(path, env_id) for path in sorted(FOLDER.glob("*.yml")) for env_id in yaml.safe_load(path.read_bytes())]


def read(tmp_path, content):
    (tmp_path / "config.yml").write_bytes(content)
    return check_entry(read_entry(tmp_path / "config.yml", "CartPole-v1")[1], BoostedPolicyIteration)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        *(CLEAN.replace("100000", count).encode() for count in ["1e5", "1.0E5", "100_000", "!!float 1e5"]),
        CLEAN.replace("\n    max_kl: 0.01", ' "dict(max_kl=0.01)"').encode(),
        CLEAN.replace("\n    max_kl: 0.01", " \"{'max_kl': 1e-2}\"").encode(),
        f"{CLEAN}  frame_stack: None\n  normalize: 'None'\n".encode(),
        CLEAN.replace("0.01", "1e-2").replace("4", "4.0").encode(),
    ],
)
def test_spellings_of_one_config_are_read_alike(tmp_path, content):
    entry = read(tmp_path, content)
    assert repr(entry) == repr({"n_timesteps": 100_000, "n_envs": 4, "booster_kwargs": {"max_kl": 0.01}})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("  n_envs", "\tn_envs").encode(), "not valid YAML.*line 3"),
        (CLEAN.replace("n_envs", "n_timesteps").encode(), "'n_timesteps' is given twice.*line 3"),
        (CLEAN.replace("n_envs", "nenvs").encode(), "Did you mean 'n_envs'"),
        (CLEAN.replace("n_envs", "seed").encode(), "'seed' is set by the command"),
        (CLEAN.replace("n_envs", "learning_rate").encode(), "nearest equivalent"),
        (CLEAN.replace("100000", "100,000").encode(), "n_timesteps must be a whole number"),
        (CLEAN.replace("v1", "v0").encode(), "no entry for CartPole-v1"),
        (f"{CLEAN}gamma: 0.9\n".encode(), "'gamma' .* belongs to no env"),
        (CLEAN.encode("latin-1"), "Save it as UTF-8"),
        (b"CartPole-v1:\nn_envs: 4\n", "holds no settings"),
        (f"{CLEAN}  policy:".encode(), "no policy None"),
        (f"{CLEAN}  policy: mlppolicy".encode(), "Did you mean 'MlpPolicy'"),
        (f"{CLEAN}  normalize: maybe".encode(), "normalize: 'maybe' cannot be read"),
        (f"{CLEAN}  normalize: [1]".encode(), "normalize must be true, false or a mapping"),
        (f"{CLEAN}  sampler_kwargs: dict(epsilon=".encode(), "sampler_kwargs: .* cannot be read"),
        (b"", "no entry"),
    ],
)
def test_a_faulty_config_is_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(("path", "env_id"), ENTRIES, ids=[f"{path.stem}-{env_id}" for path, env_id in ENTRIES])
def test_every_shipped_entry_makes_a_model(path, env_id):
    task = Task.of("FrozenLake-v1" if env_id == "default" else gym.spec(env_id).id, {})
    contender = Contender(path.stem.partition("_")[0], read_entry(path, env_id)[1], "")
    check_entry(contender.settings, contender.algorithm)
    assert contender.obstacle(task) is None
