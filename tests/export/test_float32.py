"""C without doubles, for microcontrollers."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from gymnasium import spaces

from sb3_boost import DMQ
from tests.export.runners import as_seen, random_masks, random_rows, random_trees, run_c
from tests.export.test_programs import BOX, CASES, THREE
from tests.helpers import SIGN_STATES, vec
from tests.toy_envs import Sign

FITS_FLOAT32 = [case for case in CASES if case != "large integers"]
CORTEX_M4F = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
AVR = ["avr-gcc", "-mmcu=atmega328p"]


def run_on_thresholds(model, folder, n_rows):
    """What C and `predict` choose, with half of the inputs on or beside a threshold."""
    rng = np.random.default_rng(1)
    program = model._program()
    nodes = program.units.raw_forest(program.rule.forest).nodes
    nodes = nodes[np.isfinite(nodes["threshold"])]
    with np.errstate(over="ignore"):
        near = [np.nextafter(nodes["threshold"].astype(np.float32), np.float32(side)) for side in (-np.inf, np.inf)]
    edges = [pair for values in (nodes["threshold"], *near) for pair in zip(nodes["feature"], values, strict=True)]
    rows = random_rows(model, n_rows, rng, edges).astype(np.float32).astype(np.float64)
    masks = random_masks(model, n_rows, rng) if model.policy.needs_masks else None
    actions, errors = run_c(model, folder, rows, masks, precision="float32")
    assert not errors.any() and not re.search(r"\bdouble\b|DBL", (folder / "policy.c").read_text())
    return actions, model.predict(as_seen(model, rows), deterministic=True, action_masks=masks)[0]


@pytest.mark.parametrize("n_trees", [1, 40])
@pytest.mark.parametrize("case", FITS_FLOAT32)
def test_trees_give_the_action_of_predict(case, n_trees, tmp_path):
    observation_space, action_space, settings = CASES[case]
    model = random_trees(observation_space, action_space, n_trees=n_trees, max_leaves=32, **settings)
    np.testing.assert_array_equal(*run_on_thresholds(model, tmp_path, 100_000 if n_trees == 1 else 5000))


@pytest.mark.parametrize(("n_trees", "tolerance"), [(1, 0), (40, 1e-6)])
def test_real_valued_actions_differ_by_rounding_at_most(n_trees, tolerance, tmp_path):
    model = random_trees(BOX, spaces.Box(-2, 3, (2,)), n_trees=n_trees)
    np.testing.assert_allclose(*run_on_thresholds(model, tmp_path, 5000), atol=tolerance, rtol=0)


def test_a_mixture_and_linear_weights_differ_only_at_near_ties(tmp_path):
    assert np.mean(np.equal(*run_on_thresholds(random_trees(BOX, THREE, n_components=2), tmp_path, 5000))) > 0.99
    model = DMQ(vec(Sign), seed=0).learn(1000)
    actions, _ = run_c(model, tmp_path, SIGN_STATES, precision="float32")
    np.testing.assert_array_equal(actions, model.predict(SIGN_STATES, deterministic=True)[0])


@pytest.mark.parametrize("compiler", [CORTEX_M4F, AVR], ids=["Cortex-M4F", "AVR"])
def test_a_tree_of_32_leaves_fits_a_microcontroller(compiler, tmp_path):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    model = random_trees(spaces.Box(-9, 9, (5,)), spaces.Discrete(13), n_trees=1, max_leaves=32)
    assert np.count_nonzero(model.policy.decider.forest.is_leaf) == 32
    model.export(tmp_path / "policy.c", precision="float32")
    subprocess.run([*compiler, "-std=c99", "-Wall", "-Werror", "-Os", "-c", "policy.c"], cwd=tmp_path, check=True)
    tools = compiler[0].removesuffix("gcc")
    text, data = subprocess.check_output([f"{tools}size", "policy.o"], cwd=tmp_path, text=True).splitlines()[1].split()[:2]
    assert int(text) + int(data) < 1500
    if compiler is CORTEX_M4F:
        assert not subprocess.check_output([f"{tools}nm", "-u", "policy.o"], cwd=tmp_path)


def test_bad_requests(tmp_path):
    model = random_trees(spaces.Discrete(3, start=2**30), THREE)
    with pytest.raises(ValueError, match="Number them from 0"):
        model.export(tmp_path / "policy.c", precision="float32")
    with pytest.raises(ValueError, match="Did you mean 'float32'"):
        model.export(tmp_path / "policy.c", precision="float 32")
    with pytest.raises(ValueError, match="is for C"):
        model.export(tmp_path / "policy.onnx", precision="float32")
    assert not list(tmp_path.iterdir())
