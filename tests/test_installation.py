import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAIN_JOB = "import sb3_boost as b; print(b.__file__, b.BoostedPolicyIteration('CartPole-v1').learn().stop_reason)"


@pytest.mark.expensive
@pytest.mark.parametrize("source", [str(ROOT), f"git+file://{ROOT}"], ids=["wheel", "git"])
def test_an_installed_copy_runs_where_it_cannot_write(source, tmp_path):
    site, cache = tmp_path / "site", tmp_path / "cache"
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", site, source], check=True)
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
