"""Compiled C and ONNX choose what `predict` chooses."""

import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from gymnasium import spaces
from sklearn.neighbors import KNeighborsRegressor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_boost import DMQ, BoostedPolicyIteration, TreePolicy
from tests.export.runners import FLAGS, as_seen, random_linear, random_masks, random_rows, random_trees, run_c, run_onnx
from tests.helpers import ALGORITHMS, vec
from tests.toy_envs import Sign

BOX, THREE = spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(3)
DOUBLES = spaces.Box(-np.inf, np.inf, (2, 2), np.float64)
MIXED = spaces.Dict(position=BOX, kind=spaces.Discrete(20, start=-4), action_mask=spaces.MultiBinary(5))
GRID = {"action_levels": 5}
CASES = {
    "float32, offset action": (BOX, spaces.Discrete(4, start=-2), {}),
    "float64, grid": (DOUBLES, spaces.Box(np.float32([-2, 0.1]), np.float32([2, 0.7])), {"action_levels": 4}),
    "scalar, integer grid": (spaces.Box(-9, 9, ()), spaces.Box(-3, 4, (1, 1), np.int16), {}),
    "large integers": (spaces.Box(2**40, 2**40 + 50, (2,), np.int64), spaces.Box(0, 1, (), np.float64), GRID),
    "booleans": (spaces.Box(0, 1, (4,), bool), spaces.MultiBinary(2), {}),
    "image": (spaces.Box(0, 255, (2, 2, 3), np.uint8), THREE, {}),
    "discrete, masked": (spaces.Discrete(70, start=-5), spaces.Discrete(5), {"masked": True}),
    "multi-discrete": (spaces.MultiDiscrete([[9, 12]], start=[[7, -1]]), spaces.MultiDiscrete([3, 2], start=[10, 0]), {}),
    "multi-binary": (spaces.MultiBinary((2, 3)), spaces.MultiBinary((2, 1)), {"masked": True}),
    "tuple": (spaces.Tuple([spaces.Discrete(32), BOX]), THREE, {}),
    "normalised": (DOUBLES, THREE, {"normalized": True}),
    "dict, normalised, both masks": (MIXED, spaces.MultiDiscrete([2, 3]), {"normalized": True, "masked": True}),
}
POLICIES = {
    "ensemble": random_trees,
    "mixture": lambda *spaces, **settings: random_trees(*spaces, n_components=7, n_trees=2, **settings),
    "lone tree": lambda *spaces, **settings: random_trees(*spaces, n_trees=1, max_leaves=20, **settings),
    "linear": random_linear,
    "horizon": lambda *spaces, **settings: random_linear(*spaces, horizon=3, **settings),
}


def assert_exports_agree(model, folder, n_rows):
    rng, edges = np.random.default_rng(1), []
    if isinstance(model, BoostedPolicyIteration):
        program = model._program()
        edges = program.units.raw_forest(program.rule.forest).nodes[["feature", "threshold"]].tolist()
    rows = random_rows(model, n_rows, rng, edges)
    masks = random_masks(model, n_rows, rng) if model.policy.needs_masks else None
    steps = rng.integers(5, size=n_rows) if getattr(model, "horizon", None) else None
    state = None if steps is None else (steps,)
    expected, _ = model.predict(as_seen(model, rows), state, deterministic=True, action_masks=masks)
    for run in (run_c, run_onnx):
        actions, errors = run(model, folder, rows, masks, steps)
        assert not errors.any()
        np.testing.assert_array_equal(actions, expected, strict=True, err_msg=run.__name__)
    return expected


@pytest.mark.parametrize("n_rows", [10_000, pytest.param(100_000, marks=pytest.mark.expensive)])
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_space(policy, case, n_rows, tmp_path):
    observation_space, action_space, settings = CASES[case]
    actions = assert_exports_agree(POLICIES[policy](observation_space, action_space, **settings), tmp_path, n_rows)
    assert len(np.unique(actions)) > 1


@pytest.mark.parametrize("n_trees", [1, 6])
@pytest.mark.parametrize(
    ("observation_space", "action_space", "settings"),
    [
        (BOX, spaces.Box(np.float32([-2, 0.1, 3]), np.float32([2, 0.7, 3])), {}),
        (DOUBLES, spaces.Box(-1e-9, 3e-9, (2, 1), np.float64), {"normalized": True}),
        (spaces.Tuple([spaces.Discrete(32), BOX]), spaces.Box(5, 900, ()), {}),
    ],
)
def test_real_valued_actions(observation_space, action_space, settings, n_trees, tmp_path):
    actions = assert_exports_agree(random_trees(observation_space, action_space, n_trees=n_trees, **settings), tmp_path, 5000)
    assert len(np.unique(actions)) > 5 and all(np.asarray(action) in action_space for action in actions)


@pytest.mark.parametrize("n_steps", [0, 1500])
@pytest.mark.parametrize(
    ("algorithm", "settings"), [(BoostedPolicyIteration, {}), (BoostedPolicyIteration, {"booster": "frank_wolfe"}), (DMQ, {})]
)
def test_models_as_training_leaves_them(algorithm, settings, n_steps, tmp_path):
    assert_exports_agree(algorithm(VecNormalize(vec(Sign)), seed=0, **settings).learn(n_steps), tmp_path, 5000)


@pytest.mark.parametrize("run", [run_c, run_onnx])
@pytest.mark.parametrize("make", [random_trees, random_linear])
def test_what_predict_refuses_is_flagged(make, run, tmp_path):
    model = make(spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(-1, 1, ())]), spaces.MultiBinary(2), masked=True)
    rows = np.array([[5, 0], [4, 0], [8, 0], [1e12, 0], [7, np.nan], [7, -np.inf], [7, 0], [7, 1e30]])
    masks = np.ones((8, 4), bool)
    masks[6, 2:] = False
    _, errors = run(model, tmp_path, rows, masks)
    assert errors.tolist() == [0, 1, 1, 1, 1, 1, 2 if run is run_c else 1, 0]


def test_names_stay_text(tmp_path):
    names = ["*/ #error out /* /*/", "what??/\n#error ???/", 'größe\u202e $p ${P} "\\']
    model = random_trees(BOX, THREE, feature_names=names)
    assert_exports_agree(model, tmp_path, 100)
    assert [json.loads(name) for name in re.findall(r"\*   \[\d\] (.*)", (tmp_path / "policy.c").read_text())] == names
    assert json.loads(onnx.load(tmp_path / "policy.onnx").metadata_props[0].value) == names


def test_two_policies_share_a_program_and_call_no_library(tmp_path):
    random_trees(BOX, THREE, n_components=2).export(tmp_path / "a.c", prefix="first")
    random_linear(BOX, THREE).export(tmp_path / "b.c", prefix="second")
    (tmp_path / "both.c").write_text('#include "a.c"\n#include "b.c"\n')
    subprocess.run(["cc", *FLAGS, "-fno-stack-protector", "-c", "both.c"], cwd=tmp_path, check=True)
    symbols = subprocess.check_output(["nm", "-g", "both.o"], cwd=tmp_path, text=True)
    assert [line.split()[-1].lstrip("_") for line in symbols.splitlines()] == ["first_predict", "second_predict"]


class Mirrored(TreePolicy):
    def extend(self, features, masks):
        return -features


@pytest.mark.parametrize("suffix", [".c", ".onnx"])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BoostedPolicyIteration(Sign(), initial_policy=lambda _: 0), "initial_policy.*distill"),
        (
            lambda: BoostedPolicyIteration(
                Sign(), booster="frank_wolfe", weak_learner=KNeighborsRegressor(1), trial_interval=0
            ).learn(100),
            "weak_learner.*distill",
        ),
        (lambda: BoostedPolicyIteration(Mirrored, Sign()), "Mirrored overrides extend"),
        (lambda: DMQ(Sign(), features=np.square, trial_interval=0).learn(1000), "features="),
        (lambda: BoostedPolicyIteration(VecFrameStack(VecNormalize(vec(Sign)), 2)).learn(100), "VecFrameStack"),
    ],
)
def test_what_cannot_be_exported_is_named_and_nothing_is_written(make, message, suffix, tmp_path):
    path = tmp_path / f"policy{suffix}"
    path.write_text("earlier")
    with pytest.raises(ValueError, match=message):
        make().export(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_bad_requests(algorithm, tmp_path, monkeypatch):
    model = algorithm(Sign())
    with pytest.raises(ValueError, match=r"\.c or \.onnx"):
        model.export(tmp_path / "policy.zip")
    with pytest.raises(ValueError, match="prefix must be"):
        model.export(tmp_path / "policy.c", prefix="a;b")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"\[onnx\]"):
        model.export(tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())
