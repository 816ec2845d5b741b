import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse
from sklearn.linear_model import Ridge

from sb3_boost.linear import LinearClass, check_shift


def mean_square(states, direction):
    return np.sum((states @ direction) ** 2) / max(len(states), 1)


@given(st.integers(0, 2**32 - 1), st.integers(1, 5), st.integers(0, 8), st.integers(0, 8), st.sampled_from([1e-3, 0.1, 2.0]))
def test_it_agrees_with_direct_maximisation(seed, n_features, n_seen, n_new, penalty):
    rng = np.random.default_rng(seed)
    ranks, agreement = rng.integers(n_features + 1, size=2), rng.uniform(0.1, 3)
    seen, new = (
        rng.normal(size=(n, r)) @ rng.normal(size=(r, n_features)) for n, r in zip((n_seen, n_new), ranks, strict=True)
    )

    def constraint(direction):
        return mean_square(seen, direction) + penalty * direction @ direction

    # Both sides are quadratic, so any direction can be scaled until the constraint binds.
    def loss(direction):
        return -np.log(1e-300 + agreement * mean_square(new, direction) / constraint(direction))

    best = max(np.exp(-optimize.minimize(loss, start).fun) for start in rng.normal(size=(3, n_features)))
    verdict = check_shift(seen, new, agreement, 2.0, penalty)
    assert verdict.value == pytest.approx(best, rel=1e-4, abs=1e-12)
    assert verdict.flagged == (n_seen == 0 or best >= 2)
    assert mean_square(new, verdict.direction) == pytest.approx(verdict.value)
    assert constraint(verdict.direction) <= agreement * (1 + 1e-8)


def test_on_one_hot_states_it_is_the_largest_ratio_of_frequencies():
    cells = sparse.eye_array(100_000, format="csr")
    verdict = check_shift(cells[[5, 5, 5, 99_999]], cells[[5, 99_999]], penalty=1e-9)
    assert verdict.value == pytest.approx(0.5 / 0.25) and np.abs(verdict.direction).argmax() == 99_999
    assert not check_shift(cells[[5, 7]], cells[[7, 5]]).flagged
    assert check_shift(cells[[5, 7]], cells[[7, 8]]).flagged


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2]], [[1]]), "same columns"),
        (([1, 2], [[1, 2]]), "row of features per state"),
        (([[1]], [[np.nan]]), "new holds a NaN"),
        (([[1]], [[1]], 1, 2, 0), "penalty must be a positive"),
        ((np.ones((1, 5000)), np.ones((1, 5000))), "past the limit"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        check_shift(*arguments)


def test_the_regression_is_scikit_learns_ridge():
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(30, 4)), rng.normal(size=30)
    expected = Ridge(alpha=30 * 0.2, fit_intercept=False).fit(features, targets).coef_
    np.testing.assert_allclose(LinearClass().regress(features, targets, 0.2), expected)
