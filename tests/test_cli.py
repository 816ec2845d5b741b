import subprocess
import sys

import pytest

from sb3_boost.cli import main

COMPARE = ["compare", "CartPole-v1", "--algos", "boost"]


@pytest.fixture(autouse=True)
def configs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "misspelt.yml").write_text("default: {n_timesteps: 100, gama: 0.9}")
    (tmp_path / "nested.yml").write_text("default: {n_timesteps: 100, booster_kwargs: {max_dept: 2}}")
    (tmp_path / "broken.yml").write_text("default:\n  n_timesteps: [100\n  gamma: 0.9\n")
    (tmp_path / "endless.yml").write_text("default: {gamma: 0.9}")


def test_help_imports_nothing_heavy():
    result = subprocess.run([sys.executable, "-X", "importtime", "-m", "sb3_boost", "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "compare" in result.stdout
    assert "gymnasium" in imported and not imported & {"torch", "numba", "scipy", "sklearn", "rl_zoo3"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train", "--algo", "bost"], "Did you mean 'boost'?"),
        (["train", "--env", "CartPol-v1"], "maybe meant CartPole-v1"),
        (["train", "-conf", "misspelt.yml"], "no setting 'gama'. Did you mean 'gamma'?"),
        (["train", "-conf", "nested.yml"], "Did you mean 'max_depth'?"),
        (["train", "-conf", "broken.yml"], "broken.yml is not valid YAML"),
        (["train", "-conf", "endless.yml"], "Add it, or pass -n"),
        (["train", "-conf", "absent.yml"], "absent.yml"),
        (["train", "-params", "gamma:2"], "gamma must be"),
        (["train", "-params", "booster:online"], "booster:\"'online'\""),
        (["train", "-i", "absent.zip"], "valid path"),
        (["train", "-params", "env_wrapper:'gymnasium.Nothing'"], "Correct env_wrapper"),
        (["train", "--env", "MiniGrid-Empty-8x8-v0"], "mission"),
        (["enjoy"], "run sb3-boost train first"),
        (["compare", "CartPol-v1"], "Did you mean: `CartPole`?"),
        (["compare", "CartPole-v1", "--algos", "pop"], "no algorithm 'pop'"),
        (["compare", "Pendulum-v1", "--algos", "dqn"], "None of the algorithms can take Pendulum-v1"),
        ([*COMPARE, "--seeds", "0"], "seeds must be"),
        ([*COMPARE, "--steps", "0.5"], "steps must be"),
        ([*COMPARE, "--params", "gamma:0.9"], "boost.gamma:VALUE"),
        ([*COMPARE, "--params", "boost.gamma"], "KEY:VALUE"),
        ([*COMPARE, "--params", "boost.gama:0.9"], "Did you mean 'gamma'?"),
        ([*COMPARE, "--params", "boost.gamma:2"], "Correct the settings for boost: gamma must be"),
        ([*COMPARE, "--params", "ppo.gamma:0.9"], "settings for ppo"),
        ([*COMPARE, "--env-kwargs", "size:3"], "'size'"),
        ([*COMPARE, "--gym-packages", "no_such_envs"], "no_such_envs"),
    ],
)
def test_bad_input_ends_with_one_line_and_leaves_nothing(arguments, words, capsys, tmp_path):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert {path.suffix for path in tmp_path.iterdir()} == {".yml"}


@pytest.mark.parametrize("arguments", [[], ["trian"], [*COMPARE, "--sedes", "3"]])
def test_bad_usage_ends_with_one_line(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    (line,) = capsys.readouterr().err.splitlines()
    assert "--help" in line


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [("rl_zoo3", ["train"], "zoo"), ("matplotlib", COMPARE, "zoo"), ("distributed", [*COMPARE, "--dask", "unused"], "dask")],
)
def test_a_missing_extra_is_named(module, arguments, extra, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, module, None)
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert module in line and f'pip install ".[{extra}]"' in line


def test_the_traceback_is_there_on_request():
    with pytest.raises(ValueError, match="gama"):
        main(["--traceback", "train", "-conf", "misspelt.yml"])


def test_compare_prints_the_report_that_it_writes(tmp_path, capsys):
    options = ["--seeds", "1", "--steps", "4e2", "--jobs", "1", "--out", "here", "--threshold", "5"]
    changes = ["--params", "boost.booster_kwargs:{max_kl: 1e-2}", "--env-kwargs", "max_episode_steps:5"]
    assert main([*COMPARE, *options, *changes]) == 0
    output, progress = capsys.readouterr()
    assert output.startswith((tmp_path / "here" / "report.txt").read_text())
    assert "| boost     | 5            | 1/1 " in output and "'booster_kwargs': {'max_kl': 0.01}" in output
    assert "1/1" in progress
