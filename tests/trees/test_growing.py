import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeRegressor

from sb3_boost.trees import TreeShape, bin_features, grow_tree


def grow(features, gradients, curvatures, shape, n_categories=None, columns=None):
    n_categories = np.zeros(features.shape[1], int) if n_categories is None else np.array(n_categories)
    data = bin_features(features, n_categories, 64, np.random.default_rng(0))
    statistics = np.hstack([gradients, curvatures, np.ones((len(features), 1))]).astype(np.float32)
    return grow_tree(data, statistics, shape, columns)


@given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 4), st.integers(2, 12), st.integers(1, 20))
def test_unit_curvature_gives_scikit_learns_regression_tree(seed, n_outputs, depth, max_leaves, min_leaf):
    rng = np.random.default_rng(seed)
    features, targets = rng.integers(30, size=(200, 3)).astype(float), rng.normal(size=(200, n_outputs))
    tree, _ = grow(features, targets, np.ones_like(targets), TreeShape(depth, max_leaves, min_leaf))
    reference = DecisionTreeRegressor(max_depth=depth, max_leaf_nodes=max_leaves, min_samples_leaf=min_leaf, random_state=0)
    np.testing.assert_allclose(
        tree.predict(features), reference.fit(features, targets).predict(features).reshape(200, -1), atol=1e-5
    )


@given(st.integers(0, 999), st.floats(0.1, 20))
def test_a_stump_has_the_best_newton_score(seed, l2):
    rng = np.random.default_rng(seed)
    features, gradients, curvatures = (
        rng.integers(9, size=(80, 4)).astype(float),
        rng.normal(size=(80, 3)),
        rng.random((80, 3)),
    )

    def score(goes_right):
        return sum((gradients[side].sum(0) ** 2 / (curvatures[side].sum(0) + l2)).sum() for side in (goes_right, ~goes_right))

    tree, leaves = grow(features, gradients, curvatures, TreeShape(1, 2, l2=l2))
    assert score(leaves == 2) == pytest.approx(max(score(column > cut) for column in features.T for cut in range(9)))
    for leaf in np.unique(leaves):
        expected = gradients[leaves == leaf].sum(0) / (curvatures[leaves == leaf].sum(0) + l2)
        np.testing.assert_allclose(tree.values[leaf], expected, atol=1e-6)


@given(st.integers(0, 999))
def test_rows_land_in_the_leaves_that_prediction_finds(seed):
    rng = np.random.default_rng(seed)
    features = np.column_stack([rng.normal(size=3000), rng.integers(40, size=3000), rng.integers(2, size=3000)])
    targets = rng.normal(size=(3000, 2))
    tree, leaves = grow(features, targets, np.ones_like(targets), TreeShape(5, 32), n_categories=[0, 40, 2])
    np.testing.assert_array_equal(tree.apply(features, 0), leaves)
    np.testing.assert_allclose(tree.nodes["cover"][tree.is_leaf], np.unique(leaves, return_counts=True)[1] / 3000, rtol=1e-6)


def test_one_split_separates_any_set_of_categories():
    rng = np.random.default_rng(0)
    wanted, categories = rng.random(300) < 0.4, rng.integers(300, size=(9000, 1))
    targets = wanted[categories].astype(float)
    tree, _ = grow(categories.astype(float), targets, np.ones_like(targets), TreeShape(1, 2, noise=0.25), n_categories=[300])
    np.testing.assert_allclose(tree.predict(np.arange(300.0)[:, None])[:, 0], wanted, atol=1e-6)


def test_noisy_counts_are_split_by_order_and_generalise_to_unseen_ones():
    rng = np.random.default_rng(0)
    counts = 2.0 * rng.integers(100, size=(2000, 1))
    targets = 0.3 * np.sign(counts - 101) + rng.normal(size=counts.shape)
    tree, _ = grow(counts, targets, np.ones_like(targets), TreeShape(1, 2, noise=1.0), n_categories=[200])
    assert np.sign(tree.predict(np.array([[1.0], [61.0], [141.0], [199.0]]))).ravel().tolist() == [-1, -1, 1, 1]


def test_nothing_to_split_on_gives_one_leaf():
    tree, _ = grow(np.ones((10, 2)), np.arange(10.0)[:, None], np.ones((10, 1)), TreeShape(3, 8))
    assert tree.values.tolist() == [[4.5]]


def test_only_the_given_columns_are_split():
    features = np.random.default_rng(0).normal(size=(200, 3))
    tree, _ = grow(features, features[:, :1], np.ones((200, 1)), TreeShape(3, 8), columns=np.array([2]))
    assert set(tree.nodes["feature"][~tree.is_leaf]) == {2}
