import numpy as np
import pytest
from scipy.spatial.distance import cdist

from sb3_boost.linear.basis_fitting import linear_basis, predicts_better, with_wide_rbfs
from sb3_boost.linear.feature_maps import Basis, Table

NUMERIC = np.zeros(3, np.int64)


def fitted(states, n_categories=NUMERIC):
    return with_wide_rbfs(linear_basis(states, n_categories), states, 20, np.random.default_rng(0))


@pytest.fixture
def states():
    rng = np.random.default_rng(1)
    return np.column_stack([rng.normal(size=(500, 2)), rng.integers(3, size=500)])


def test_a_table_numbers_its_cells_as_numpy_does():
    table, cells = Table(np.array([2, 0, 3])), np.array([[1.0, 7, 2], [0, 7, 1]])
    assert table(cells).toarray().tolist() == np.eye(6)[np.ravel_multi_index(([1, 0], [2, 1]), (2, 3))].tolist()
    assert table.names(["a", "b", "c"], np.array([0, 0, -1]))[5] == "a=1 & c=1"


def test_a_basis_is_what_its_arrays_say(states):
    basis = Basis.from_arrays(fitted(states, np.array([0, 0, 3])).to_arrays(), 3)
    z = (states - basis.center) / basis.scale
    bumps = (1 + basis.bump_sharpness * cdist(z, basis.bump_centers, "sqeuclidean")) ** -4
    np.testing.assert_allclose(basis(states), np.column_stack([z, np.ones(500), states[:, 2:] == np.arange(3), bumps]))
    assert basis.names(["x", "y", "c"], NUMERIC)[2:8] == ["c", "constant", "c=0", "c=1", "c=2", "bump[0]"]


def test_features_do_not_depend_on_units(states):
    converted = states * [1e-6, 1e5, 3] + [0, -1e7, 2]
    np.testing.assert_allclose(fitted(converted)(converted), fitted(states)(states), atol=1e-9)


def test_one_hot_columns_stay_sparse_in_any_units_and_span_every_state():
    one_hot = np.eye(3)[[0, 1, 1]]
    basis = linear_basis(5 * one_hot - 2, NUMERIC)
    assert basis(5 * one_hot - 2).toarray()[:, :3].tolist() == one_hot.tolist()
    assert basis(np.array([[0.5, 3, -1]])).toarray().tolist() == [[0.5, 1, 1, 0]]


@pytest.mark.parametrize(("curvature", "noise", "needed"), [(0, 0, False), (0, 1, False), (0.01, 0, True), (1, 0.5, True)])
def test_bumps_are_needed_only_for_a_curved_target(states, curvature, noise, needed):
    rng = np.random.default_rng(2)
    target = states @ [1, 2, 3] + curvature * states[:, 0] ** 2 + noise * rng.normal(size=500)
    plain = linear_basis(states, NUMERIC)
    assert predicts_better(fitted(states), plain, states, rng.integers(2, size=500), target[:, None]) == needed


@pytest.mark.parametrize(
    "change", [{"scale": np.zeros(3)}, {"indicators": np.array([[3, 0]])}, {"center": np.full(3, np.nan)}]
)
def test_arrays_out_of_range_are_refused(states, change):
    with pytest.raises(ValueError, match=next(iter(change))):
        Basis.from_arrays(fitted(states).to_arrays() | change, 3)
