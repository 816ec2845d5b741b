import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_boost.trees import Forest, TreeShape, bin_features, grow_tree


def random_trees(seed, n_trees=5):
    rng = np.random.default_rng(seed)
    features = np.column_stack([rng.normal(size=300), rng.integers(20, size=300), rng.integers(3, size=300)])
    trees = []
    for _ in range(n_trees):
        data = bin_features(features, np.array([0, 20 * rng.integers(2), 3]), 16, rng)
        statistics = np.hstack([rng.normal(size=(300, 2)), np.ones((300, 3))]).astype(np.float32)
        trees.append(grow_tree(data, statistics, TreeShape(int(rng.integers(1, 6)), 20))[0])
    return features, trees


def walk(tree, row):
    at = 0
    while not tree.is_leaf[at]:
        node = tree.nodes[at]
        value = row[node["feature"]]
        if node["subset"] >= 0:
            at = node["left"] + np.unpackbits(tree.subsets[node["subset"]], bitorder="little")[int(value)]
        else:
            at = node["left"] + (value > node["threshold"])
    return tree.values[at].astype(float)


@given(st.integers(0, 999))
def test_prediction_is_exactly_the_sum_of_plain_walks_in_any_order(seed):
    features, trees = random_trees(seed)
    rows = features[:20].copy()
    root = trees[0].nodes[0]
    if root["feature"] == 0 and np.isfinite(root["threshold"]):
        rows[:3, 0] = np.nextafter(root["threshold"], [-np.inf, root["threshold"], np.inf])
    expected = np.array([sum(walk(tree, row) for tree in trees) for row in rows])
    np.testing.assert_array_equal(Forest.concatenate(trees).predict(rows), expected)
    np.testing.assert_array_equal(Forest.concatenate(trees[::-1]).predict(rows), expected)


@given(st.integers(0, 999), st.integers(0, 5))
def test_slices_and_groups_divide_the_sum(seed, cut):
    features, trees = random_trees(seed)
    forest = Forest.concatenate(trees)
    groups = forest.predict_groups(features, np.array([0, cut, 5]))
    np.testing.assert_array_equal(groups, [forest.slice(0, cut).predict(features), forest.slice(cut, 5).predict(features)])
    np.testing.assert_array_equal(groups.sum(0), forest.predict(features))


def test_arrays_round_trip():
    features, trees = random_trees(0)
    for forest in (Forest.concatenate(trees), Forest.empty(2)):
        np.testing.assert_array_equal(Forest.from_arrays(forest.to_arrays(), 3, 2).predict(features), forest.predict(features))


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("left", 0, 10**6),
        ("left", 0, -1),
        ("left", 1, 0),
        ("left", 0, 2),
        ("feature", 0, 3),
        ("feature", 0, -1),
        ("subset", 0, 10**4),
        ("subset", -1, 0),
        ("threshold", -1, 0.0),
        ("threshold", 0, np.nan),
        ("values", -1, np.inf),
        ("offsets", 1, 0),
        ("offsets", -1, 10**6),
    ],
)
def test_impossible_arrays_are_refused(name, index, value):
    arrays = {key: array.copy() for key, array in Forest.concatenate(random_trees(0)[1]).to_arrays().items()}
    arrays[name][index] = value
    with pytest.raises(ValueError, match=name):
        Forest.from_arrays(arrays, 3, 2)


@pytest.mark.parametrize("name", Forest.empty(1).to_arrays())
def test_arrays_of_another_type_or_shape_are_refused(name):
    arrays = Forest.concatenate(random_trees(0)[1]).to_arrays()
    for wrong in (arrays[name].astype(np.float16), arrays[name][..., None]):
        with pytest.raises(ValueError, match=name):
            Forest.from_arrays({**arrays, name: wrong}, 3, 2)
