import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAIN_JOB = "import sb3_boost as b; print(b.__file__, b.BoostedPolicyIteration('CartPole-v1').learn().stop_reason)"


def install(source, site):
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", site, source], check=True)


@pytest.mark.expensive
@pytest.mark.parametrize("source", [str(ROOT), f"git+file://{ROOT}"], ids=["wheel", "git"])
def test_an_installed_copy_runs_where_it_cannot_write(source, tmp_path):
    site, cache = tmp_path / "site", tmp_path / "cache"
    install(source, site)
    assert (site / "sb3_boost" / "py.typed").exists()
    # Permissions do not stop root. A file in the place of each cache folder stops anyone.
    for package in site.rglob("__init__.py"):
        (package.parent / "__pycache__").touch()

    def run(cache_home):
        environment = {**os.environ, "PYTHONPATH": str(site), "XDG_CACHE_HOME": str(cache_home)}
        return subprocess.check_output([sys.executable, "-c", MAIN_JOB], cwd=tmp_path, env=environment, text=True).split()

    assert run(cache) == [str(site / "sb3_boost" / "__init__.py"), "reward_threshold"]
    assert list(cache.rglob("*.nbi"))
    assert run(site / "sb3_boost" / "py.typed")[1] == "reward_threshold"


@pytest.mark.expensive
def test_the_command_of_an_installed_copy_does_every_job(tmp_path):
    site = tmp_path / "site"
    install(ROOT, site)

    def run(arguments):
        command, environment = [site / "bin" / "sb3-boost", *arguments.split()], {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    for algo in ("boost", "dmq"):
        on_cartpole = f"--algo {algo} --env CartPole-v1"
        assert str(site / "sb3_boost" / "zoo" / "hyperparams" / f"{algo}.yml") in run(f"train {on_cartpole} -n 2000")
        assert "CartPole-v1_2" in run(f"train {on_cartpole} -n 2000 -i logs/{algo}/CartPole-v1_1/CartPole-v1.zip")
        assert "Mean reward" in run(f"enjoy {on_cartpole} --no-render")
        assert "finished trials:  5" in run(f"train {on_cartpole} -n 1000 --optimize --n-trials 5 --no-optim-plots")
    report = run("compare CartPole-v1 --algos boost dmq --seeds 1 --steps 2000 --jobs 1")
    assert "| boost " in report and "| dmq " in report and (tmp_path / "report" / "seconds.png").exists()
