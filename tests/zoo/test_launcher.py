import sys

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import optuna
import pytest
import rl_zoo3
import rl_zoo3.train
import yaml

from sb3_boost.cli import main
from sb3_boost.zoo import register
from sb3_boost.zoo.config import FOLDER
from tests.helpers import same_parameters

pytestmark = pytest.mark.usefixtures("in_tmp_path")
ALGOS = ["boost", "dmq"]
BRIEFLY = ["--seed", "0", "--eval-freq", "-1", "--verbose", "0"]


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(algo, run, env="CartPole-v1"):
    return rl_zoo3.ALGOS[algo].load(f"logs/{algo}/{env}_{run}/{env}.zip")


@pytest.mark.parametrize("algo", ALGOS)
def test_train_resume_and_enjoy(algo, capsys):
    train = ["train", "--algo", algo, "--env", "CartPole-v1", "--seed", "0"]
    assert main([*train, "-n", "1600", "--eval-freq", "800", "--eval-episodes", "1"]) == 0
    assert np.load(f"logs/{algo}/CartPole-v1_1/evaluations.npz")["timesteps"].tolist() == [800, 1600]
    assert main([*train, "-n", "400", "-i", f"logs/{algo}/CartPole-v1_1/CartPole-v1.zip", "-params", "gamma:0.9"]) == 0
    first, resumed = load(algo, 1), load(algo, 2)
    assert resumed._n_updates > first._n_updates and resumed.gamma == 0.9 != first.gamma

    capsys.readouterr()
    assert main(["enjoy", "--algo", algo, "--env", "CartPole-v1", "--no-render", "-n", "500"]) == 0
    output = capsys.readouterr().out
    assert "CartPole-v1_2" in output and "Mean reward" in output


@pytest.mark.parametrize("algo", ALGOS)
def test_optimize_and_train_with_a_trial(algo):
    study = ["train", "--algo", algo, "--env", "FrozenLake-v1", "-n", "800", "--storage", "study.log", "--study-name", "s"]
    assert main([*study, *BRIEFLY, "--optimize", "--n-trials", "5", "--eval-episodes", "1", "--no-optim-plots"]) == 0
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("study.log"))
    trials = optuna.load_study(study_name="s", storage=storage).trials
    # The zoo reports an error in learn() as a pruned trial, and a run that ends early as -inf.
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 5
    assert all(np.isfinite(trial.value) for trial in trials)

    for run, number in enumerate([0, 3], 2):
        assert main([*study, *BRIEFLY, "--trial-id", str(number)]) == 0
        model = load(algo, run, "FrozenLake-v1")
        for name, value in trials[number].params.items():
            part, _, key = name.rpartition(".")
            assert (getattr(model, part)[key] if part else getattr(model, key)) == value


def test_a_config_from_windows_gives_the_same_run(tmp_path):
    (tmp_path / "clean.yml").write_text("default:\n  policy: MlpPolicy\n  n_timesteps: 1000\n  n_envs: 2\n  n_steps: 100\n")
    (tmp_path / "other.yml").write_bytes(b"\xef\xbb\xbfdefault:\r\n  n_timesteps: 1e3\r\n  n_envs: 2e0\r\n  n_steps: 1e2\r\n")
    for name in ("clean.yml", "other.yml"):
        assert main(["train", "--conf-file", name, *BRIEFLY]) == 0
    assert load("boost", 2).num_timesteps == 1000 and load("boost", 2).policy.n_trees > 0
    assert same_parameters(load("boost", 1), load("boost", 2))


@pytest.mark.parametrize(("algo", "part", "name"), [("boost", "booster", "frank_wolfe"), ("dmq", "explorer", "recursive")])
def test_the_papers_configs_are_found_by_name(algo, part, name):
    assert main(["train", "--algo", algo, "--env", "sb3_boost/DeepSea-v0", "-conf", "paper", "-n", "800", *BRIEFLY]) == 0
    assert getattr(load(algo, 1, "sb3_boost-DeepSea-v0"), part) == name


def test_evaluation_gets_the_env_arguments_of_the_config(tmp_path):
    (tmp_path / "short.yml").write_text("default: {n_timesteps: 20, env_kwargs: {max_episode_steps: 3}}")
    assert main(["train", "--conf-file", "short.yml", "--eval-freq", "10"]) == 0
    assert np.unique(np.load("logs/boost/CartPole-v1_1/evaluations.npz")["ep_lengths"]).tolist() == [3]


@pytest.mark.parametrize(
    "line",
    [
        "policy_kwargs: {net_arch: [8]}",
        "policy_kwargs: dict(",
        "action_levels: 3",
        "env_wrapper: gymnasium.wrappers.Flaten",
        "vec_env_wrapper: stable_baselines3.common.vec_env.VecMonitr",
        "callback: stable_baselines3.common.callbacks.Progress",
        "normalize: {norm_ob: true}",
        "monitor_kwargs: {early_resets: true}",
    ],
)
@pytest.mark.parametrize("flags", [[], ["--optimize"]])
def test_a_bad_config_gives_one_line_and_leaves_nothing(line, flags, tmp_path, capsys):
    (tmp_path / "bad.yml").write_text(f"default:\n  n_timesteps: 80\n  {line}\n")
    assert main(["train", "--conf-file", "bad.yml", *flags, *BRIEFLY]) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1 and not (tmp_path / "logs").exists()


@pytest.mark.parametrize(
    ("text", "is_on"), [("false", False), ("False", False), ("true", True), ("dict(clip_reward=5)", True)]
)
def test_normalize_may_be_text(text, is_on, tmp_path):
    (tmp_path / "text.yml").write_text(f"default: {{n_timesteps: 80, normalize: '{text}', booster_kwargs: None}}")
    assert main(["train", "--conf-file", "text.yml", *BRIEFLY]) == 0
    assert (load("boost", 1).normalization is not None) == is_on
    assert main(["enjoy", "--no-render", "-n", "10"]) == 0


OWN_PARTS = """
from sklearn.preprocessing import StandardScaler
from sb3_boost.boosting.algorithm import BOOSTERS

class Mine(BOOSTERS["newton"]):
    pass

hyperparams = {"default": dict(n_timesteps=1200, n_envs=4, %s)}
"""


@pytest.mark.parametrize(
    ("algo", "part"), [("boost", "booster=Mine"), ("dmq", "features=StandardScaler()"), ("dmq", "features=lambda x: x")]
)
def test_a_run_with_the_users_own_part_can_be_enjoyed_and_resumed(algo, part, tmp_path, capsys):
    (tmp_path / "own.py").write_text(OWN_PARTS % part)
    saved = tmp_path / f"logs/{algo}/CartPole-v1_1/CartPole-v1.zip"
    assert main(["train", "--algo", algo, "--conf-file", "own.py", *BRIEFLY]) == 0
    assert main(["enjoy", "--algo", algo, "--no-render", "-n", "10"]) == 0
    assert main(["train", "--algo", algo, "-i", str(saved), "-n", "80", *BRIEFLY]) == 0

    # Outside a run's folder it is a file from anywhere.
    (tmp_path / "downloaded.zip").write_bytes(saved.read_bytes())
    assert main(["train", "--algo", algo, "-i", "downloaded.zip", "-n", "80", *BRIEFLY]) == 1
    assert "holds a Python object" in capsys.readouterr().err


class MaskByMethodOnly(gym.wrappers.FilterObservation):
    def __init__(self, env):
        super().__init__(env, ["stock", "weekday"])


@pytest.mark.parametrize("algo", ALGOS)
def test_a_masked_env_can_be_evaluated_and_enjoyed(algo, capsys):
    # This env raises an error on an illegal action.
    flags = ["--algo", algo, "--env", "sb3_boost/Inventory-v0"]
    wrappers = f"env_wrapper:{[f'{__name__}.MaskByMethodOnly', 'sb3_boost.zoo.wrappers.MaskInObservation']}"
    assert main(["train", *flags, "-params", wrappers, "-n", "400", "--eval-freq", "400", "--eval-episodes", "1"]) == 0
    assert main(["enjoy", *flags, "--no-render", "--load-best", "-n", "200"]) == 0
    assert "Mean reward" in capsys.readouterr().out


def test_gym_packages_register_envs(tmp_path, monkeypatch):
    (tmp_path / "my_envs.py").write_text("import gymnasium\ngymnasium.register('MySign-v0', 'tests.toy_envs:Sign')")
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["train", "--env", "MySign-v0", "--gym-packages", "my_envs", "-n", "80", *BRIEFLY]) == 0
    assert load("boost", 1, "MySign-v0").observation_space.shape == (2,)


def test_a_launcher_of_ones_own_needs_only_register(monkeypatch):
    register()
    for algo in ("boost", "ppo"):
        monkeypatch.setattr(sys, "argv", ["mine.py", "--algo", algo, "-n", "80", *BRIEFLY])
        rl_zoo3.train.train()
    assert load("boost", 1).n_envs == 8
    assert load("ppo", 1).n_steps == 32


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_the_plot_scripts_read_the_runs(capsys):
    for seed in "01":
        assert main(["train", "-n", "1200", "--eval-freq", "400", "--eval-episodes", "2", "--seed", seed]) == 0
    with plt.rc_context():  # The scripts restyle Matplotlib.
        assert main(["plot_train", "-a", "boost", "-e", "CartPole-v1", "-f", "logs", "-w", "5"]) == 0
        assert {line.get_label() for line in plt.gca().lines} == {"CartPole-v1_1", "CartPole-v1_2"}
        assert main(["all_plots", "-a", "boost", "-e", "CartPole-v1", "-f", "logs", "-min", "1", "-o", "gathered"]) == 0
        capsys.readouterr()
        assert main(["plot_from_file", "-i", "gathered.pkl"]) == 0
    plt.close("all")
    assert "|CartPole-v1 " in capsys.readouterr().out


@pytest.mark.expensive
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.yml")), ids=lambda path: path.stem)
def test_every_shipped_entry_trains_in_the_zoo(path):
    algo = path.stem.removesuffix("_paper")
    for env_id in yaml.safe_load(path.read_bytes()).keys() - {"default"}:
        flags = ["--env", env_id, "-conf", str(path), "-n", "1600", "--eval-freq", "1600", "--eval-episodes", "1"]
        assert main(["--traceback", "train", "--algo", algo, *flags]) == 0
        assert load(algo, 1, env_id.replace("/", "-")).num_timesteps == 1600
