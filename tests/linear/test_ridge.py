import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

from sb3_boost.linear.matrices import weighted_sums
from sb3_boost.linear.ridge import make_ridge
from sb3_boost.linear.sketched_ridge import SketchedRidge


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("one_hot", [False, True])
def test_it_matches_scikit_learn_and_the_explicit_inverse(as_matrix, one_hot):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 6)) * (np.eye(6)[rng.integers(6, size=40)] if one_hot else 1)
    features[:, 2] = 0
    counts, targets, new = rng.integers(3, size=(40, 3)).astype(float), rng.normal(size=(40, 3, 2)), rng.normal(size=(5, 6))
    ridge = make_ridge(as_matrix(features), counts, 0.3)
    weights, leverages = ridge.solve(counts[:, :, None] * targets), ridge.leverages(as_matrix(new))
    for action, weight in enumerate(counts.T):
        expected = Ridge(0.3, fit_intercept=False).fit(features, targets[:, action], sample_weight=weight).coef_
        np.testing.assert_allclose(weights[:, action], expected.T, atol=1e-10)
        inverse = np.linalg.inv(features.T * weight @ features + 0.3 * np.eye(6))
        np.testing.assert_allclose(leverages[:, action], np.diag(new @ inverse @ new.T))


@pytest.mark.parametrize("rank", [20, 300])
def test_the_sketch_is_close_to_the_exact_regression(rank):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3050, rank)) @ np.linalg.qr(rng.normal(size=(300, rank)))[0].T
    features, new = features[50:], features[:50]
    counts = np.eye(2)[rng.integers(2, size=3000)]
    sums = counts[:, :, None] * (features @ rng.normal(size=(300, 2)) + rng.normal(size=(3000, 2)))[:, None]
    exact, sketch = make_ridge(features, counts, 1.0), SketchedRidge(features, counts, 1.0)
    for _ in range(12):  # Later solves carry on from the first, also when the targets change.
        weights = sketch.solve(sums)
    np.testing.assert_allclose(weights, exact.solve(sums), atol=0.01)
    for _ in range(30):
        weights = sketch.solve(-sums)
    np.testing.assert_allclose(weights, exact.solve(-sums), atol=0.02)
    np.testing.assert_allclose(sketch.leverages(new), exact.leverages(new), rtol=1e-6 if rank == 20 else 0.35)


def test_smoothing_shrinks_a_target_of_noise_and_spares_one_of_signal():
    rng = np.random.default_rng(0)
    features, truth = rng.normal(size=(200, 50)), rng.normal(size=50)
    targets = np.stack([features @ truth, rng.normal(size=200)], axis=1)[:, None]
    plain = make_ridge(features, np.ones((200, 1)), 0.01)
    weights = plain.smoothed(targets, (targets**2).sum(axis=(0, 1)), 0).solve(targets)
    np.testing.assert_allclose(weights[:, 0, 0], truth, atol=1e-3)
    assert np.linalg.norm(weights[:, 0, 1]) < 0.2 * np.linalg.norm(plain.solve(targets)[:, 0, 1])


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
def test_weighted_sums_add_in_column_order(as_matrix):
    rng = np.random.default_rng(0)
    features, weights, which = rng.normal(size=(9, 70)), rng.normal(size=(2, 70, 3)), rng.integers(2, size=9)
    expected = np.cumsum(features[:, :, None] * weights[which], axis=1)[:, -1]
    np.testing.assert_array_equal(weighted_sums(as_matrix(features), weights, which), expected)
    with pytest.raises(ValueError, match="69 features, and weights for 70"):
        weighted_sums(as_matrix(features[:, 1:]), weights, which)
