"""Distilling functions, SB3 models and DMQ; monotone trees; and the rules that users bring."""

import itertools

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from sb3_boost import DMQ, BoostedPolicyIteration, distill
from sb3_boost.boosting.distillation.monotone import isotonic_values
from sb3_boost.compare import compare_policies
from sb3_boost.envs import LostSales
from sb3_boost.trees import TreeShape, bin_features, grow_tree
from tests.helpers import SIGN_STATES, aim_error, score, sign_accuracy, vec
from tests.toy_envs import Aim, Sign

QUICK = {"n_iterations": 2, "n_eval_episodes": 8, "seed": 0}


def far_from_zero():
    return gym.wrappers.TransformObservation(Sign(), lambda obs: 50 + 9 * obs, spaces.Box(41, 59, (2,)))


@pytest.fixture(scope="module")
def ppo():
    return PPO("MlpPolicy", VecNormalize(vec(far_from_zero)), n_steps=128, gamma=0.1, seed=0, device="cpu").learn(2500)


def test_a_function_is_distilled():
    assert sign_accuracy(distill(lambda observation: observation[0] > 0, vec(Sign), 2, **QUICK)) > 0.97
    assert aim_error(distill(lambda observation: observation / 2, vec(Aim), 8, 10, seed=0, n_iterations=2)) < 0.1


@pytest.mark.parametrize("horizon", [None, 10])
def test_dmq_is_distilled(horizon):
    model = DMQ(vec(Sign), horizon=horizon, gamma=0.1, feature_names=["x", "y"], seed=0).learn(4000)
    small = model.distill(2, **QUICK)
    assert sign_accuracy(small) > 0.93 and small.rules().startswith("if x >")
    assert DMQ(vec(Aim), seed=0).learn(500).distill(4, **QUICK).predict([0, 0])[0][0] in (-1, -0.5, 0, 0.5, 1)


@pytest.mark.parametrize("where", ["its own env", "a raw env", "a new VecNormalize"])
def test_a_normalised_teacher_sees_what_it_was_trained_on(ppo, where):
    env = {"its own env": None, "a raw env": vec(far_from_zero), "a new VecNormalize": VecNormalize(vec(far_from_zero))}[where]
    mean = ppo.env.obs_rms.mean.copy()
    small = distill(ppo, env, 2, **QUICK)
    assert min(small.distillation.original_return, small.distillation.mean_return) > 9
    assert float(small.rules().split()[3].rstrip(":")) == pytest.approx(50, abs=1)
    assert ppo.env.training and np.array_equal(ppo.env.obs_rms.mean, mean)
    assert compare_policies(far_from_zero, {"ppo": ppo, "small": small}, 20).mean_return("small").mean > 9


def test_a_normalised_model_serves_as_an_initial_policy(ppo, tmp_path):
    ppo.env.save(tmp_path / "statistics.pkl")
    for env in (vec(far_from_zero), VecNormalize.load(tmp_path / "statistics.pkl", vec(far_from_zero))):
        model = BoostedPolicyIteration(env, initial_policy=ppo, seed=0)
        assert model.distill(2, n_iterations=1).distillation.mean_return > 9
        assert model.learn(2000).selection.mean_return > 9


def test_a_model_that_has_lost_its_statistics_is_refused(ppo, tmp_path):
    ppo.save(tmp_path / "ppo")
    with pytest.raises(ValueError, match=r"VecNormalize\.load"):
        distill(PPO.load(tmp_path / "ppo"), vec(far_from_zero))


@pytest.mark.parametrize("max_steps", [700, 3001])
def test_max_steps_is_kept(max_steps):
    env = vec(Sign)
    report = distill(lambda observation: observation.sum() > 0, env, 4, max_steps=max_steps, seed=0).distillation
    assert report.n_steps == sum(env.get_attr("n_steps")) <= max_steps and report.n_episodes >= 4


def test_the_report_is_paired():
    report = distill(lambda observation: observation[1] > 0, vec(Sign), 2, **QUICK).distillation
    assert report.difference_error < report.original_error / 2 and "on the same 8 episodes" in str(report)


@pytest.mark.parametrize("n_trees", [1, 5])
def test_a_monotone_copy_never_moves_the_wrong_way(n_trees):
    def jagged(observation):
        return int(np.clip(16 - observation[-1] + 3 * (observation[0] % 2), 0, 12))

    names = ["stock", "due", "position"]
    settings = {"feature_names": names, "monotone": {"stock": -1, 2: -1}, "max_steps": 30_000, "seed": 0}
    small = distill(jagged, vec(lambda: LostSales(2)), 12, n_trees, **settings)
    orders = small.predict(np.indices((30, 13, 40)).reshape(3, -1).T, deterministic=True)[0].reshape(30, 13, 40)
    assert np.diff(orders, axis=0).max() <= 0 and np.diff(orders, axis=2).max() <= 0 and np.ptp(orders) > 4


def test_each_entry_of_a_real_valued_action_has_its_own_sign():
    small = distill(lambda observation: observation / 2, vec(Aim), 16, 3, monotone={0: [1, 0], 1: [0, -1]}, **QUICK)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 60)] * 2, indexing="ij"), axis=-1)
    actions = small.predict(grid.reshape(-1, 2), deterministic=True)[0].reshape(grid.shape)
    assert np.diff(actions[..., 0], axis=0).min() >= 0 and np.ptp(actions[..., 0]) > 0.6
    assert np.diff(actions[..., 1], axis=1).max() <= 0


@given(st.integers(0, 10**6), st.lists(st.sampled_from([-1, 0, 1]), min_size=3, max_size=3))
def test_isotonic_leaves_are_monotone_everywhere(seed, signs):
    rng = np.random.default_rng(seed)
    grid = np.array(list(itertools.product(range(6), repeat=3)), float)
    statistics = np.column_stack([rng.normal(size=216), np.ones((216, 2))]).astype(np.float32)
    tree, _ = grow_tree(bin_features(grid, np.array([0, 0, 6 * (not signs[2])]), 8, rng), statistics, TreeShape(9, 30))
    values = tree.with_values(isotonic_values(tree, tree.values, np.array(signs)[:, None])).predict(grid).reshape(6, 6, 6)
    assert all((sign * np.diff(values, axis=axis)).min() >= 0 for axis, sign in enumerate(signs))


def test_on_one_feature_it_is_isotonic_regression():
    rng = np.random.default_rng(0)
    x = np.sort(rng.random((400, 1)), axis=0)
    statistics = np.column_stack([x[:, 0] + rng.normal(size=400), np.ones((400, 2))]).astype(np.float32)
    tree, _ = grow_tree(bin_features(x, np.zeros(1, int), 32, rng), statistics, TreeShape(20, 20))
    ours = tree.with_values(isotonic_values(tree, tree.values, np.ones((1, 1), int))).predict(x)
    np.testing.assert_allclose(ours[:, 0], IsotonicRegression().fit_transform(x[:, 0], tree.predict(x)[:, 0]), atol=1e-5)


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier(max_depth=1), LogisticRegression()])
@pytest.mark.parametrize("columns", [None, ["x", "y"], ["y", "x"], ["a", "b"]])
@pytest.mark.filterwarnings("error")
def test_an_estimator_serves_as_an_initial_policy(estimator, columns):
    table = SIGN_STATES if columns is None else pd.DataFrame(SIGN_STATES, columns=sorted(columns))[columns]
    estimator.fit(table, SIGN_STATES[:, 0] > 0)
    assert sign_accuracy(BoostedPolicyIteration(Sign(), initial_policy=estimator, feature_names=["x", "y"])) > 0.98


def test_it_shows_where_the_rule_is_overruled():
    model = BoostedPolicyIteration(
        vec(Sign), initial_policy=lambda observation: int(observation[0] > 0.5), feature_names=["x", "y"], gamma=0.5, seed=0
    ).learn(8000)
    assert next(iter(model.feature_importances())) == "x" and "if rule in {go}:" in model.rules(["wait", "go"])
    assert "against the initial policy" in str(model.selection)
    hatched = ~model.plot_actions("x", "y").collections[1].get_array().mask
    x = np.linspace(-1, 1, 200)
    assert np.mean(hatched == ((x > 0) & (x <= 0.5))) > 0.93

    small = model.distill(2, keep_rule=True, n_iterations=2)
    condition, *answers = small.rules(["wait", "go"]).splitlines()
    assert float(condition[7:-1]) == pytest.approx(0, abs=0.1) and answers[-1] == "    follow the rule"
    assert score(small, Sign) > 9 and "follow the rule" in [text.get_text() for text in small.plot_tree().texts]
    plt.close("all")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": None}, "Pass an env"),
        ({"monotone": {"obs0": 1}}, r"Did you mean 'obs\[0\]'"),
        ({"monotone": {0: 2}}, "must be 1 if"),
        ({"monotone": [1, 0]}, "must be a dict"),
        ({"max_steps": 20}, "leaves no room"),
        ({"max_step": 20}, "Did you mean 'max_steps'"),
        ({"teacher": "ppo.zip"}, "The teacher must be a function"),
    ],
)
def test_bad_requests(settings, message):
    with pytest.raises(ValueError, match=message):
        distill(**{"teacher": lambda _: 0, "env": vec(Sign), **settings})


def test_a_seed_does_not_cost_the_copy_its_teachers_grid():
    teacher = BoostedPolicyIteration("Pendulum-v1", action_levels=3, seed=0).learn(400)
    assert distill(teacher, seed=1, max_steps=8000).policy.heads.n_levels == 3
