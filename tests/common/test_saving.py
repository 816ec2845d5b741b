import errno
import io
import json
import pickle
import random
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO

from sb3_boost.boosting.default.newton import NewtonBooster
from sb3_boost.common.saving.archive import FORMAT_VERSION
from tests.helpers import ALGORITHMS, same_parameters, score, sign_accuracy, vec
from tests.toy_envs import Sign

pytestmark = pytest.mark.parametrize("algorithm", ALGORITHMS)


@pytest.fixture
def model(algorithm):
    return algorithm(vec(Sign), seed=1, gamma=0.9, feature_names=["größe", "b"]).learn(1200)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model.zip"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def edit_data(path, change):
    def change_members(members):
        data = json.loads(members["data"])
        change(data)
        members["data"] = json.dumps(data)

    rewrite(path, change_members)


def test_a_loaded_model_is_the_same_and_trains_on_with_any_number_of_envs(algorithm, model, path):
    loaded = algorithm.load(path.with_suffix(""), env=vec(Sign, 3))
    assert same_parameters(model, loaded)
    assert (loaded.gamma, loaded.num_timesteps, loaded.policy.encoder.names) == (0.9, 1200, ["größe", "b"])
    assert loaded.observation_space == model.observation_space and loaded.stop_reason == "total_timesteps"
    assert loaded.learn(3000, reset_num_timesteps=False).num_timesteps == 4200
    assert sign_accuracy(loaded) > 0.9
    assert same_parameters(loaded, algorithm.load(path, env=vec(Sign, 3)).learn(3000, reset_num_timesteps=False))


def test_a_model_without_an_env_says_how_to_get_one(algorithm, path):
    with pytest.raises(ValueError, match="set_env"):
        algorithm.load(path).learn(10)


def test_an_untrained_model_round_trips_through_a_stream(algorithm):
    model, stream = algorithm("CartPole-v1"), io.BytesIO()
    model.save(stream)
    assert same_parameters(model, algorithm.load(stream))


def test_the_file_is_only_json_arrays_and_text(algorithm, path):
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("data"))["objects"] == {}
        for name in set(archive.namelist()) - {"data", "_stable_baselines3_version", "system_info.txt"}:
            assert isinstance(np.load(archive.open(name), allow_pickle=False), np.ndarray)


def test_load_leaves_global_generators_alone(algorithm, path):
    def states():
        return pickle.dumps((random.getstate(), np.random.get_state(), th.get_rng_state().tolist()))  # noqa: NPY002

    random.random(), np.random.rand(), th.rand(1)  # noqa: NPY002
    before = states()
    algorithm.load(path, env=Sign(), seed=5)
    assert states() == before


def test_load_checks_settings_and_ignores_the_zoos_custom_objects(algorithm, path):
    assert algorithm.load(path, custom_objects={"learning_rate": 0.0, "lr_schedule": lambda _: 0.0}, gamma=0.5).gamma == 0.5
    with pytest.raises(ValueError, match="Did you mean 'gamma'"):
        algorithm.load(path, gama=0.5)
    with pytest.raises(ValueError, match="gamma must be"):
        algorithm.load(path, gamma=2)
    with pytest.raises(ValueError, match="Observation spaces do not match"):
        algorithm.load(path, env="CartPole-v1")


def test_attributes_can_be_added_excluded_and_included(algorithm, model, path):
    model.verbose, model.notes = 2, {"tried": (1, 2), 3: np.arange(2)}
    model.save(path, exclude=["verbose"])
    loaded = algorithm.load(path)
    assert loaded.verbose == 0 and loaded.notes["tried"] == (1, 2) and loaded.notes[3].tolist() == [0, 1]
    model.save(path, exclude=["verbose"], include=["verbose"])
    assert algorithm.load(path).verbose == 2


class LeavesAMark:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return Path.touch, (self.mark,)


def test_a_users_object_is_unpickled_only_on_trust(algorithm, model, path, tmp_path):
    model.extra = LeavesAMark(tmp_path / "mark")
    model.save(path)
    with pytest.raises(ValueError, match=r"extra: LeavesAMark.*custom_objects.*trusted=True"):
        algorithm.load(path)
    assert algorithm.load(path, custom_objects={"extra": 7}).extra == 7
    algorithm(Sign()).set_parameters(path)
    assert not (tmp_path / "mark").exists()
    algorithm.load(path, trusted=True)
    assert (tmp_path / "mark").exists()


def test_a_pickle_may_name_a_module_that_has_moved(algorithm, model, path):
    model.extra = NewtonBooster(max_depth=2)
    model.save(path)
    as_released = pickle.dumps(model.extra, 0).replace(b"boosting.default.newton", b"boosting.newton")
    rewrite(path, lambda members: members.update({"objects/extra.pkl": as_released}))
    edit_data(path, lambda data: data.update(format_version=1))
    assert algorithm.load(path, trusted=True).extra.max_depth == 2


def test_an_object_that_cannot_be_pickled_does_not_cost_the_model(algorithm, model, path):
    model.lock = threading.Lock()
    model.save(path)
    assert same_parameters(model, algorithm.load(path, lock=None))


def test_a_full_disk_keeps_the_previous_file(algorithm, model, path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(np, "save", full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_damage_is_named_or_harmless(algorithm, model, path):
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for length in (0, 10, len(content) // 2, len(content) - 1):
        with pytest.raises(ValueError, match="damaged"):
            algorithm.load(io.BytesIO(content[:length]))
    for position in rng.integers(len(content), size=100):
        flipped = bytearray(content)
        flipped[position] ^= 0xFF
        try:
            loaded = algorithm.load(io.BytesIO(flipped))
        except ValueError, RuntimeError:
            continue
        assert same_parameters(model, loaded)


def test_every_array_is_checked(algorithm, model, path):
    for name, array in model.policy.to_arrays().items():
        model.save(path)
        stream = io.BytesIO()
        np.save(stream, np.zeros((*array.shape, 3), array.dtype))
        rewrite(path, lambda members, name=name, stream=stream: members.update({f"policy/{name}.npy": stream.getvalue()}))
        with pytest.raises(RuntimeError, match="do not fit"):
            algorithm.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.update(format_version=99), "format version 99.*Upgrade"),
        (lambda data: data.update(algorithm="Other"), "Load it with Other.load"),
        (lambda data: data["attributes"].pop("action_space"), "damaged"),
        (lambda data: data["attributes"].update(num_timesteps="many"), "damaged"),
        (lambda data: data["attributes"].update(policy_class={":kind:": "class", "name": "os.system"}), "damaged"),
    ],
)
def test_a_wrong_header_is_named(algorithm, path, change, message):
    edit_data(path, change)
    with pytest.raises(ValueError, match=message):
        algorithm.load(path)


def test_a_lost_setting_is_named_and_can_be_supplied(algorithm, path):
    edit_data(path, lambda data: data["attributes"].pop("gamma"))
    with pytest.raises(ValueError, match="lacks gamma"):
        algorithm.load(path)
    assert algorithm.load(path, gamma=0.8).gamma == 0.8
    edit_data(path, lambda data: data.update(format_version=1))  # Where it may have been excluded on purpose.
    with pytest.warns(UserWarning, match="lacks gamma"):
        algorithm.load(path)


def test_a_policy_with_nan_replaces_no_file(algorithm, model, path, tmp_path):
    before = path.read_bytes()
    arrays = model.policy.to_arrays()
    arrays["values" if "values" in arrays else "weights"][-1] = np.nan
    for write, target in [(model.save, path), (model.policy.save, path), (model.export, tmp_path / "policy.c")]:
        with pytest.raises(ValueError, match=r"broken.*Nothing was written"):
            write(target)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_load_on_a_model_warns_that_it_returns_another(algorithm, model, path):
    with pytest.warns(UserWarning, match="returns a new model"):
        assert same_parameters(model, algorithm(Sign()).load(path))


def test_a_ppo_model_is_named(algorithm, tmp_path):
    PPO("MlpPolicy", Sign(), device="cpu").save(tmp_path / "ppo")
    with pytest.raises(ValueError, match="not saved by sb3_boost"):
        algorithm.load(tmp_path / "ppo")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_still_opens(algorithm, version):
    folder = Path(__file__).parents[1] / "fixtures" / f"format_{version}"
    model, expected = algorithm.load(folder / algorithm.__name__), np.load(folder / f"{algorithm.__name__}.npz")
    np.testing.assert_array_equal(model.predict(expected["observations"], deterministic=True)[0], expected["actions"])
    assert score(model, "CartPole-v1", 5) > 150
    model.set_env("CartPole-v1")
    assert model.learn(80).num_timesteps == 80
