import ast
import graphlib
import os
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "sb3_boost"
#: From the bottom up. A module may import from its own layer and those before it.
LAYERS = [
    "_jit",
    "_threads",
    "trees",
    "linear",
    "common",
    "envs",
    "export",
    "boosting",
    "distilling",
    "dmq",
    "zoo",
    "compare",
    "cli",
]
#: It imports nothing of the package, and serves all layers.
CHECKS = "sb3_boost.common.settings"


def imports_by_module():
    imports = {}
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        nodes = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        imports[module] = [(node.module, alias.name) for node in nodes for alias in node.names]
    return {
        module: {f"{home}.{name}" if f"{home}.{name}" in imports else home for home, name in names if home in imports}
        for module, names in imports.items()
        if module not in ("sb3_boost", "sb3_boost.__main__")
    }


def test_imports_point_down_and_form_no_cycle():
    imports = imports_by_module()
    assert not imports[CHECKS]
    for module, imported in imports.items():
        for other in imported - {CHECKS}:
            assert LAYERS.index(other.split(".")[1]) <= LAYERS.index(module.split(".")[1]), f"{module} imports {other}"
    graphlib.TopologicalSorter(imports).prepare()


def test_the_defaults_need_no_scikit_learn():
    script = """
import io, sys
from sb3_boost import DMQ, BoostedPolicyIteration
for algorithm in BoostedPolicyIteration, DMQ:
    algorithm("CartPole-v1").learn(400).save(file := io.BytesIO())
    algorithm.load(file)
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_it_says_when_it_compiles_and_only_then(tmp_path):
    script = "import numpy as np; from sb3_boost.trees import sum_by_node; sum_by_node(np.ones((1, 1)), np.zeros(1, int), 1)"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True) for _ in range(2))
    assert b"is compiling" in first.stderr and second.stderr == b""
