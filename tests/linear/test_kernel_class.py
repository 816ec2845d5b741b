import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from sb3_boost.linear import KernelClass


def test_the_regression_is_scikit_learns():
    rng = np.random.default_rng(0)
    states = rng.integers(5, size=(60, 2)) / 4
    targets = rng.normal(size=60)
    theirs = KernelRidge(alpha=0.01 * 60, kernel="rbf", gamma=1 / (2 * 0.3**2)).fit(states, targets)
    new = rng.random((20, 2))
    np.testing.assert_allclose(KernelClass(0.3).regress(states, targets, 0.01).predict(new), theirs.predict(new), atol=1e-9)


def test_the_oracles_value_for_one_state_is_the_posterior_variance_over_the_penalty():
    rng = np.random.default_rng(0)
    seen = rng.random((30, 2))
    for new, is_far in [(seen[:1], False), (np.array([[2.0, 2.0]]), True)]:
        similarities = np.exp(-((seen - new) ** 2).sum(axis=1) / (2 * 0.5**2))
        explained = KernelRidge(alpha=0.001 * 30, kernel="rbf", gamma=2).fit(seen, similarities).predict(new)[0]
        verdict = KernelClass().check(seen, new, 1, 50, 0.001)
        assert verdict.value == pytest.approx((1 - explained) / 0.001, rel=1e-4) and verdict.flagged == is_far
