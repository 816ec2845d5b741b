"""Rules, pictures, importances, attributions and weights say what the policy does."""

import itertools
import math
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from gymnasium import spaces
from sklearn.tree import DecisionTreeRegressor

from sb3_boost import DMQ, BoostedPolicyIteration
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.export.units import Units
from sb3_boost.trees import Forest
from sb3_boost.trees.building import from_sklearn
from sb3_boost.trees.forest import NODE
from tests.export.runners import as_seen, blank_model, random_linear, random_rows, random_trees
from tests.toy_envs import Sign

RNG = np.random.default_rng
THREE, PLANE = spaces.Discrete(3), spaces.Box(-4, 4, (2,))
MIXED = spaces.Dict({"kind": spaces.Discrete(12, start=-4), "position": PLANE})


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def with_tree(tree, observation_space=PLANE, **settings):
    model = blank_model(BoostedPolicyIteration, observation_space, spaces.Discrete(tree.values.shape[1]), RNG(0), **settings)
    model.policy.decider = Mixture.single(model.policy.heads, tree)
    return model


def corner(**settings):
    """Action 1 where the first feature is above 0.5 and the second above -1. One split makes no difference."""
    leaf = [(np.inf, 0, index, -1, 0.25) for index in range(3, 7)]
    nodes = np.array([(0.5, 0, 1, -1, 1), (2, 1, 3, -1, 0.5), (-1, 1, 5, -1, 0.5), *leaf], NODE)
    return with_tree(Forest.from_tree(nodes, np.eye(2)[[0, 0, 0, 0, 0, 0, 1]]), **settings)


def test_rules_read_as_written():
    assert corner(feature_names=["speed", "tilt\nelse:"]).rules(["wait", "go"]).splitlines() == [
        "if speed > 0.5:",
        "    if tilt\\nelse: > -1:",
        "        go",
        "    else:",
        "        wait",
        "else:",
        "    wait",
    ]
    assert "first legal of action 1, action 0" in corner(masked=True).rules()


def test_following_the_rules_in_raw_units_gives_the_policys_action():
    model = random_trees(MIXED, THREE, n_trees=1, normalized=True, feature_names=["kind", "a", "b"])
    text = model.rules([f"chosen = {action}" for action in range(3)], digits=17)
    assert " in {" in text and re.search("[ab] > ", text)
    code = compile(re.sub(r"(-?\d+)\.\.(-?\d+)", r"*range(\1, \2 + 1)", text), "rules", "exec")
    rows = random_rows(model, 2000, RNG(0))
    for (kind, a, b), action in zip(rows, model.predict(as_seen(model, rows), deterministic=True)[0], strict=True):
        exec(code, scope := {"kind": kind, "a": a, "b": b})
        assert scope["chosen"] == action


def test_rules_of_a_mixture_list_every_tree():
    text = random_trees(PLANE, THREE, n_components=3, n_trees=2).rules()
    assert re.findall(r"component \d|tree \d", text) == [
        *["component 0", "component 1", "tree 0", "tree 1"],
        *["component 2", "tree 2", "tree 3"],
    ]


def test_a_raw_threshold_is_the_last_float_that_goes_left():
    model = random_trees(spaces.Box(-9, 9, (3,), np.float64), THREE, normalized=True)
    forest = model.policy.decider.forest
    raw = Units(model.policy.encoder.fields, model.normalization).raw_forest(forest).nodes[~forest.is_leaf]
    for (column, last), limit in zip(raw[["feature", "threshold"]], forest.nodes["threshold"][~forest.is_leaf], strict=True):
        left, right = as_seen(model, np.tile([[last], [np.nextafter(last, np.inf)]], 3))[:, column]
        assert left <= limit < right


def test_importances_are_scikit_learns():
    states = RNG(0).normal(size=(500, 3))
    target = np.sin(states[:, 0]) + 0.5 * states[:, 2]
    fitted = DecisionTreeRegressor(max_depth=5, random_state=0).fit(states, target)
    # The 7 is common to both actions, so it tells nothing apart.
    tree = from_sklearn(fitted.tree_, fitted.tree_.value[:, 0] * [1, -1] + 7 * RNG(0).random((fitted.tree_.node_count, 1)))
    importances = with_tree(tree, spaces.Box(-9, 9, (3,)), feature_names=["a", "b", "c"]).feature_importances()
    assert list(importances) == ["a", "c", "b"]
    np.testing.assert_allclose([importances[name] for name in "abc"], fitted.feature_importances_, atol=1e-5)


@pytest.mark.parametrize("n_components", [1, 3])
def test_attributions_add_up_to_the_scores(n_components):
    model = random_trees(MIXED, spaces.MultiDiscrete([2, 3]), n_components, normalized=True)
    rows = random_rows(model, 60, RNG(0))
    seen = as_seen(model, rows)
    seen["position"] = seen["position"].astype(np.float64)
    for row, (column, threshold) in enumerate(model.policy.decider.forest.nodes[["feature", "threshold"]][:40]):
        if column > 0:
            seen["position"][row, column - 1] = np.nextafter(threshold, np.inf) if row % 2 else threshold
    explanation = model.explain(seen)
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, model.action_scores(seen), atol=1e-9)
    unclipped = 40 + np.flatnonzero(np.abs(seen["position"][40:]).max(axis=1) < 1.5)
    np.testing.assert_allclose(explanation.data[unclipped], rows[unclipped], atol=1e-5)


def test_attributions_are_shapley_values():
    model = random_trees(MIXED, THREE, n_trees=1)
    tree, row = model.policy.decider.forest, random_rows(model, 1, RNG(3))
    features = model.policy.encoder.encode(as_seen(model, row))[0]
    bits = np.unpackbits(tree.subsets, axis=1, bitorder="little")

    def expected_score(known, index=0):
        node = tree.nodes[index]
        left, value = int(node["left"]), features[0, node["feature"]]
        if left == index:
            return tree.values[index]
        if node["feature"] in known:
            right = bits[node["subset"], int(value)] if node["subset"] >= 0 else value > node["threshold"]
            return expected_score(known, left + int(right))
        return sum(tree.nodes["cover"][child] / node["cover"] * expected_score(known, child) for child in (left, left + 1))

    shapley = np.zeros((3, 3))
    for order in itertools.permutations(range(3)):
        for place, column in enumerate(order):
            shapley[column] += (expected_score(order[: place + 1]) - expected_score(order[:place])) / math.factorial(3)
    explanation = model.explain({key: part[0] for key, part in as_seen(model, row).items()}, ["x", "y", "z"])
    np.testing.assert_allclose(explanation.values, shapley, atol=1e-6)
    np.testing.assert_array_equal(explanation[:, "y"].values, explanation.values[:, 1])


def test_an_untrained_model_has_nothing_to_attribute():
    model = BoostedPolicyIteration(Sign())
    assert not model.explain([0.1, 0.2]).values.any() and not any(model.feature_importances().values())


@pytest.mark.parametrize("normalized", [False, True])
def test_weights_by_name_give_q_from_raw_values(normalized):
    model = random_linear(MIXED, THREE, horizon=2, normalized=normalized)
    model.policy.decider.weights[:, -5:] = 0
    row = np.array([[-3, 0.25, -0.5]])
    weights = model.weights_by_name(step=1)
    values = {"kind": -3, "position[0]": 0.25, "position[1]": -0.5, "kind=-3": 1, "constant": 1}
    q = sum(value * weights[name] for name, value in values.items())
    np.testing.assert_allclose(q, model.q_values(as_seen(model, row), step=1)[0], atol=1e-6)


def test_weights_of_a_table_are_its_cells():
    model = random_linear(spaces.Discrete(3, start=1), THREE, feature_names=["room"])
    weights = model.weights_by_name()
    np.testing.assert_allclose(weights["room=2"] + weights["constant"], model.q_values(2))


def test_pictures_keep_names_as_text():
    model, actions = corner(feature_names=[r"$\nonsense{$", "tilt"]), ["_wait", r"$\go$"]
    tree, chart = model.plot_tree(action_names=actions), model.plot_actions(0, "tilt", action_names=actions)
    for ax in (tree, chart):
        ax.figure.canvas.draw()
    assert {text.get_text() for text in tree.texts} == {r"$\nonsense{$ > 0.5", "tilt > -1", *actions, "yes", "no"}
    assert [text.get_text() for text in chart.get_legend().get_texts()] == actions


@pytest.mark.parametrize("make", [random_trees, random_linear])
def test_the_map_shows_the_action_at_raw_values(make):
    model = make(MIXED, THREE, normalized=True)
    ax = model.plot_actions("position[1]", "kind", xlim=(-2, 3), at={"position[0]": 0.5})
    color_of = {
        text.get_text(): patch.get_facecolor() for text, patch in zip(ax.legend_.texts, ax.legend_.get_patches(), strict=True)
    }
    rows = np.array([[kind, 0.5, x] for kind in range(-4, 8) for x in np.linspace(-2, 3, 200)])
    seen = model.get_vec_normalize_env().normalize_obs({"kind": rows[:, 0], "position": rows[:, 1:]})
    expected = [color_of[f"action {action}"] for action in model.predict(seen, deterministic=True)[0]]
    np.testing.assert_allclose(ax.collections[0].get_array().reshape(-1, 4), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: corner().rules(["one"]), "list of 2 names"),
        (lambda: corner().plot_tree(1), "tree must be"),
        (lambda: BoostedPolicyIteration(Sign()).rules(), "no trees yet"),
        (lambda: corner().plot_actions("obs[0]", "obs1"), r"Did you mean 'obs\[1\]'"),
        (lambda: corner().plot_actions(0, "obs[0]"), "two features"),
        (lambda: DMQ("CartPole-v1", n_envs=1).plot_actions(0, 1), "Pass ylim"),
        (lambda: DMQ(Sign(), horizon=2).weights_by_name(), "Pass step"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not plt.get_fignums()
