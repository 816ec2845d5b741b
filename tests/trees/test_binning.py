import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sb3_boost.trees import bin_features

matrices = arrays(
    np.float64, array_shapes(min_dims=2, max_dims=2, max_side=40), elements=st.floats(allow_nan=False, allow_infinity=False)
)


def bin_numbers(features, max_bins, seed=0):
    return bin_features(features, np.zeros(features.shape[1], int), max_bins, np.random.default_rng(seed))


@given(matrices, st.integers(2, 32), st.integers(0, 99))
def test_bins_are_those_of_searchsorted(features, max_bins, seed):
    data = bin_numbers(features, max_bins, seed)
    for column, n_bins in enumerate(data.n_bins):
        edges = data.edges[column, : n_bins - 1]
        assert np.all(edges[1:] > edges[:-1])
        np.testing.assert_array_equal(data.bins[:, column], np.searchsorted(edges, features[:, column]))
        assert len(np.unique(data.bins[:, column])) == n_bins


@given(matrices)
def test_few_values_get_a_bin_each(features):
    assert bin_numbers(features, 64).n_bins.tolist() == [len(np.unique(column)) for column in features.T]


def test_bins_hold_similar_shares():
    data = bin_numbers(np.random.default_rng(0).lognormal(size=(20_000, 1)), 16)
    assert np.bincount(data.bins[:, 0]).max() < 1.5 * 20_000 / 15


def test_a_flag_set_once_is_separable():
    features = np.zeros((50_000, 1))
    features[123] = 1
    assert np.flatnonzero(bin_numbers(features, 32).bins).tolist() == [123]


def test_a_category_is_its_own_bin():
    features = np.array([[7.0], [0.0], [499.0]])
    data = bin_features(features, np.array([500]), 32, np.random.default_rng(0))
    assert data.bins.ravel().tolist() == [7, 0, 499]
