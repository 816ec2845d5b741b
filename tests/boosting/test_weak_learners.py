import itertools

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier, SGDRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeRegressor

from sb3_boost import BoostedPolicyIteration
from sb3_boost.boosting import WeakLearner
from sb3_boost.boosting.estimators import EstimatorLearner, EstimatorPolicy
from sb3_boost.boosting.online_learners import StumpHedge
from sb3_boost.boosting.weak_learners import make_weak_learner
from sb3_boost.trees.building import from_sklearn
from tests.boosting.parts import context_for
from tests.helpers import SIGN_STATES, same_parameters, sign_accuracy, vec
from tests.toy_envs import Sign


@pytest.mark.parametrize(
    "learner",
    [
        "tree",
        DecisionTreeClassifier(max_depth=1),
        DecisionTreeRegressor(max_depth=1),
        LogisticRegression,
        Ridge(),
        LinearSVR(loss="squared_epsilon_insensitive"),
        KNeighborsClassifier(300),
        make_pipeline(StandardScaler(), LogisticRegression()),
    ],
    ids=str,
)
def test_the_reduction_maximises_the_gain_rather_than_the_votes(learner):
    rng = np.random.default_rng(0)
    features = rng.choice([-1.0, 1.0], (4000, 1))
    # The right action is the best one in only a fifth of the rows, but then by far.
    lead = features * np.where(rng.random((4000, 1)) < 0.2, 10.0, -1.0)
    policy = make_weak_learner(learner, None).fit(features, lead * [-1, 1], context_for(2))
    np.testing.assert_array_equal(policy.predict(np.array([[-1.0], [1.0]])), [[1, 0], [0, 1]])


@given(st.integers(0, 999))
def test_converted_trees_send_every_row_where_scikit_learn_does(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(100, 2)) * 10.0 ** rng.integers(-3, 6)
    fitted = DecisionTreeRegressor(max_leaf_nodes=12, random_state=0).fit(features, rng.normal(size=100))
    forest = from_sklearn(fitted.tree_, np.arange(fitted.tree_.node_count)[:, None])
    edges = np.concatenate([fitted.tree_.threshold, forest.nodes["threshold"][~forest.is_leaf]])
    edges = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
    rows = np.vstack([features, rng.choice(edges, (2000, 2))])
    np.testing.assert_array_equal(forest.predict(rows)[:, 0], fitted.apply(rows))


@pytest.mark.parametrize("estimator", [SGDRegressor(), SGDClassifier()], ids=str)
def test_linear_policies_play_what_the_estimators_predict(estimator):
    rng, context = np.random.default_rng(0), context_for(spaces.MultiDiscrete([2, 3]), 4)
    features = rng.normal(5, 3, size=(300, 4))
    (run,) = EstimatorLearner(estimator).start(1, features, context)
    run.update(features, (features - 5) @ rng.normal(size=(4, 5)) / 10)
    expected = EstimatorPolicy(context.heads, run.fitted, run.scaling).predict(features)
    assert expected.any(axis=0).all()
    np.testing.assert_array_equal(run.policy().predict(features), expected)


def test_hedge_is_multiplicative_weights_over_every_stump():
    rng = np.random.default_rng(0)
    features, gains = rng.integers([3, 4], size=(60, 2)).astype(float), rng.normal(size=(60, 3))
    (run,) = StumpHedge().start(1, features, context_for(3, 2))
    run.update(features, gains)
    cuts = [(0, 0.5), (0, 1.5), (1, 0.5), (1, 1.5), (1, 2.5)]
    stumps = np.array(
        [np.eye(3)[np.where(features[:, j] <= cut, a, b)] for (j, cut), a, b in itertools.product(cuts, range(3), range(3))]
    )
    weights = np.exp(np.sqrt(8 * run.log_class_size / run.squared_ranges) * (stumps * gains).sum(axis=(1, 2)))
    np.testing.assert_allclose(run.policy().predict(features), np.tensordot(weights / weights.sum(), stumps, 1), atol=1e-6)


def trained(booster, weak_learner, **extra):
    settings = {"booster": booster, "booster_kwargs": {"n_rounds": 3, **extra}, "n_steps": 150, "gamma": 0.0, "seed": 0}
    return BoostedPolicyIteration(vec(Sign), weak_learner=weak_learner, trial_interval=0, **settings).learn(1200)


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier(max_depth=2), ExtraTreeRegressor(max_depth=6)], ids=str)
def test_scikit_learns_trees_are_cloned_seeded_and_saved_without_pickles(estimator, tmp_path):
    model = trained("frank_wolfe", estimator)
    assert sign_accuracy(model) > 0.9 and not hasattr(estimator, "tree_")
    assert same_parameters(model, trained("frank_wolfe", estimator))
    model.save(tmp_path / "model")
    loaded = BoostedPolicyIteration.load(tmp_path / "model")
    assert same_parameters(model, loaded) and loaded.weak_learner.get_params() == estimator.get_params()


@pytest.mark.parametrize(
    ("booster", "estimator"), [("frank_wolfe", Ridge()), ("online", SGDRegressor()), ("online", GaussianNB())], ids=str
)
def test_other_estimators_learn_and_load_only_on_trust(booster, estimator, tmp_path):
    model = trained(booster, estimator, **({"n_updates": 4, "n_snapshots": 1} if booster == "online" else {}))
    assert sign_accuracy(model) > 0.9
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"fitted estimators.*trusted=True"):
        BoostedPolicyIteration.load(tmp_path / "model", weak_learner=estimator)
    loaded = BoostedPolicyIteration.load(tmp_path / "model", trusted=True)
    np.testing.assert_array_equal(loaded.action_probabilities(SIGN_STATES), model.action_probabilities(SIGN_STATES))


def test_an_estimator_of_another_kind_is_refused():
    with pytest.raises(ValueError, match="neither a classifier nor a regressor"):
        make_weak_learner(KMeans(), None)


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier(max_depth=1), DecisionTreeRegressor(max_depth=1)], ids=str)
@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1, 1e9), (1e200, 0)])
def test_units_do_not_matter_to_scikit_learns_trees(estimator, scale, offset):
    plain = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    features = plain * scale + offset
    policy = make_weak_learner(estimator, None).fit(features, np.sign(plain[:, :1] - 0.3) * [-1, 1], context_for(2, 2))
    np.testing.assert_array_equal(policy.predict(features)[:, 1], plain[:, 0] > 0.3)


def test_hedge_treats_each_head_by_itself_and_becomes_the_same_trees():
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.normal(size=80), rng.integers(2, size=80), np.ones(80)])
    gains = features[:, :1] * rng.normal(size=5) + rng.normal(size=(80, 5))
    (run,) = StumpHedge().start(1, features, context_for(spaces.MultiDiscrete([2, 3]), 3))
    run.update(features, gains)
    played = run.policy().predict(features)
    np.testing.assert_allclose(np.add.reduceat(played, [0, 2], axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(run.policy().to_forest().predict(features), played, atol=1e-6)


@pytest.mark.parametrize("output", [lambda n: np.zeros(n), lambda n: np.full((n, 2), np.nan)], ids=["labels", "NaN"])
def test_a_weak_policy_that_returns_no_probabilities_is_named(output):
    class Broken(WeakLearner):
        def fit(self, features, gains, context):
            return self

        def predict(self, features):
            return output(len(features))

    model = BoostedPolicyIteration("CartPole-v1", booster="frank_wolfe", weak_learner=Broken)
    with pytest.raises(ValueError, match=r"Broken\.predict must return a finite probability"):
        model.learn(100)
    assert model.policy.decider.is_blank
