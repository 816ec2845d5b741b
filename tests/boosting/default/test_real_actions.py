"""A float Box, from the first step to the saved file."""

import io
from pathlib import Path

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TransformObservation, TransformReward
from stable_baselines3.common.vec_env import VecNormalize

from sb3_boost import DMQ, BoostedPolicyIteration, TreePolicy
from sb3_boost.envs import Regulator
from tests.helpers import SIGN_STATES, aim_error, same_parameters, score, vec
from tests.toy_envs import Aim

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(scope="module")
def trained():
    return BoostedPolicyIteration(vec(Aim, 8), feature_names=["x", "y"], seed=0).learn(8000)


def through_a_file(model, **settings):
    model.save(file := io.BytesIO())
    return type(model).load(file, **settings)


def test_it_finds_actions_between_any_grid(trained):
    assert aim_error(trained) < 0.12
    greedy, sampled = (trained.predict(SIGN_STATES, deterministic=flag)[0] for flag in (True, False))
    assert greedy.dtype == np.float32 and greedy.shape == (500, 2) and len(np.unique(greedy)) > 500
    np.testing.assert_allclose((sampled - greedy).std(axis=0), trained.policy.decider.noise, rtol=0.2)


@pytest.mark.parametrize(("gain", "bound"), [(0.01, 1), (1, 300), (2e-7, 1e-6)])
def test_the_noise_finds_the_size_of_the_useful_actions(gain, bound):
    assert aim_error(BoostedPolicyIteration(vec(lambda: Aim(gain, bound), 8), seed=0).learn(8000), gain) < 0.2


def test_an_action_can_sit_on_its_bound():
    model = BoostedPolicyIteration(vec(lambda: Aim(gain=3), 8), seed=0).learn(8000)
    actions = model.predict(SIGN_STATES, deterministic=True)[0]
    far = np.abs(SIGN_STATES) > 0.6
    assert np.mean(actions[far] == np.sign(SIGN_STATES[far])) > 0.9


@pytest.mark.parametrize(
    "make",
    [
        lambda: vec(lambda: TransformReward(Aim(), lambda reward: 1e-6 * reward + 1e-3), 8),
        lambda: vec(lambda: TransformReward(Aim(), lambda reward: 1e12 * reward), 1),
        lambda: SyncVectorEnv([Aim] * 8),
        lambda: vec(lambda: Aim(length=-1), 64),
    ],
    ids=["small rewards with an offset", "one env", "next-step reset", "many endless envs"],
)
def test_it_learns_however_the_env_comes(make):
    assert aim_error(BoostedPolicyIteration(make(), seed=0).learn(8000)) < 0.2


def test_categories_tiny_columns_and_normalisation():
    def describe(state):
        return {"side": int(state[0] > 0), "y": 1e9 + np.float64(state[1:]), "tiny": np.exp(-500 + 30 * np.float64(state[:1]))}

    line = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    space = spaces.Dict(side=spaces.Discrete(2), y=line, tiny=line)

    def make_env():
        return TransformObservation(Aim(), describe, space)

    assert score(BoostedPolicyIteration(vec(make_env, 8), seed=0).learn(8000), make_env) > -1.5
    model = BoostedPolicyIteration(VecNormalize(vec(Aim, 8)), seed=0).learn(8000)
    assert aim_error(through_a_file(model, env=Aim())) < 0.2


def test_training_in_pieces_through_files_is_as_good():
    model = BoostedPolicyIteration(vec(Aim, 8), seed=0)
    for _ in range(4):
        loaded = through_a_file(model.learn(2000, reset_num_timesteps=False), env=vec(Aim, 8))
        assert same_parameters(model, loaded)
        for name, array in model._training_state().items():
            np.testing.assert_array_equal(loaded._training_state()[name], array)
        model = loaded
    assert aim_error(model) < 0.15
    assert aim_error(through_a_file(model, env=Aim(), sampler_kwargs={"n_units": 32}).learn(400)) < 0.3


def test_the_number_of_trees_is_capped():
    model = BoostedPolicyIteration(vec(Aim, 8), booster_kwargs={"max_trees": 20}, seed=0).learn(8000)
    assert model.policy.n_trees == 20 and aim_error(model) < 0.15


def test_a_given_gamma_is_obeyed_from_the_start():
    gammas = []
    for settings in ({}, {"gamma": 0.997}):
        model = through_a_file(BoostedPolicyIteration(Aim(), **settings).learn(100), env=Aim())
        critic = model._sampler._critic
        critic.estimate = lambda *arguments, estimate=critic.estimate: gammas.append(arguments[2]) or estimate(*arguments)
        assert model.learn(100).gamma == 0.997
    assert gammas == [pytest.approx(1 - 1 / 4), 0.997]


def test_a_rule_is_followed_exactly_and_then_corrected():
    def rule(observation):
        return np.float32([0.1234567, 0]) + 0.4 * observation

    model = BoostedPolicyIteration(vec(Aim, 8), initial_policy=rule, seed=0)
    np.testing.assert_array_equal(model.predict(SIGN_STATES, deterministic=True)[0], rule(SIGN_STATES))
    before = aim_error(model)
    assert aim_error(model.learn(8000)) < before / 2
    assert model.selection.compared_with == "initial_policy" and model.selection.difference > 0
    explanation = model.explain(SIGN_STATES[:5])
    np.testing.assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, model.action_scores(SIGN_STATES[:5]), atol=1e-6
    )
    assert "rule[0] + " in model.distill(2, keep_rule=True, n_iterations=1).rules().replace(" - ", " + ")


def test_it_can_be_read(trained):
    importances = trained.feature_importances()
    assert importances["x"] == pytest.approx(0.5, abs=0.15) and sum(importances.values()) == pytest.approx(1)
    explanation = trained.explain(SIGN_STATES[:20])
    scores = trained.action_scores(SIGN_STATES[:20])
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, scores, atol=1e-6)
    np.testing.assert_allclose(explanation.values[:, 0, 0], 0.5 * SIGN_STATES[:20, 0], atol=0.2)
    assert trained.rules().startswith("# Add the trees to (0, 0), and clip")
    cells = trained.plot_actions("x", "y", entry=1).collections[0].get_array()
    assert cells[-1].mean() > 0.3 and cells[0].mean() < -0.3

    small = trained.distill(16, n_iterations=1)
    code = compile(small.rules(["a", "b"], digits=17).replace(", b", "; b"), "rules", "exec")
    for (x, y), action in zip(SIGN_STATES[:50].tolist(), small.predict(SIGN_STATES, deterministic=True)[0], strict=False):
        exec(code, scope := {"x": x, "y": y})
        assert np.float32([scope["a"], scope["b"]]).tolist() == action.tolist()
    assert aim_error(small) < 0.25 and small.plot_tree().texts
    plt.close("all")


def test_the_policy_alone_can_be_saved(trained, tmp_path):
    trained.policy.save(tmp_path / "policy")
    assert aim_error(TreePolicy.load(tmp_path / "policy")) == aim_error(trained)


@pytest.mark.parametrize("algorithm", [BoostedPolicyIteration, DMQ])
@pytest.mark.parametrize("levels", [[-0.5, 0, 0.25], [[-1, 1], (0.1, 0.2, 0.7)], np.array([[0, 1], [-1, 0]])])
def test_a_grid_can_be_listed(algorithm, levels):
    model = through_a_file(algorithm(vec(Aim), action_levels=levels, seed=0).learn(1500))
    actions = model.predict(SIGN_STATES, deterministic=True)[0]
    for used, listed in zip(actions.T, [levels] * 2 if np.ndim(levels[0]) == 0 else levels, strict=True):
        assert len(set(used)) > 1 and set(used) <= set(np.float32(listed))


@pytest.mark.parametrize("settings", [{"booster": "frank_wolfe"}, {"sampler": "rollout"}])
def test_the_papers_parts_get_a_grid(settings):
    model = BoostedPolicyIteration(Aim(), **settings).learn(100)
    assert set(model.predict(SIGN_STATES)[0].ravel()) == {-1, -0.5, 0, 0.5, 1}


def test_a_grid_model_of_version_1_opens_as_one():
    expected = np.load(FIXTURES / "format_1" / "Pendulum.npz")
    model = BoostedPolicyIteration.load(FIXTURES / "format_1" / "Pendulum.zip", env="Pendulum-v1")
    for one in (model, through_a_file(model), TreePolicy.load(FIXTURES / "format_1" / "Pendulum_policy.pt")):
        np.testing.assert_array_equal(one.predict(expected["observations"], deterministic=True)[0], expected["actions"])
    assert model.learn(500).action_levels == 5
    with pytest.raises(RuntimeError, match="action_levels=5"):
        BoostedPolicyIteration("Pendulum-v1").set_parameters(FIXTURES / "format_1" / "Pendulum.zip")


def test_a_real_valued_model_of_version_2_opens():
    expected = np.load(FIXTURES / "format_2" / "Pendulum.npz")
    model = BoostedPolicyIteration.load(FIXTURES / "format_2" / "Pendulum.zip", env="Pendulum-v1")
    np.testing.assert_array_equal(model.predict(expected["observations"], deterministic=True)[0], expected["actions"])
    assert model.learn(500, reset_num_timesteps=False).num_timesteps > 2000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BoostedPolicyIteration(Aim()).action_probabilities([0, 0]), "action_levels=5"),
        (lambda: BoostedPolicyIteration(Aim()).predict([0, 0], action_masks=[1] * 10), "action_levels=5"),
        (lambda: BoostedPolicyIteration(Aim(), sampler_kwargs={"bonus": 1}).learn(10), "action_levels=5"),
        (lambda: BoostedPolicyIteration(Aim(bound=np.inf)), "unbounded"),
        (lambda: BoostedPolicyIteration(Aim(), action_levels=[0, 2]), "from -1.0 to 1.0"),
        (lambda: BoostedPolicyIteration(Aim(), action_levels=[0.5, 0]), "rising"),
        (lambda: BoostedPolicyIteration(Aim(), action_levels=[[0, 1]] * 3), "each of the 2 entries"),
        (lambda: BoostedPolicyIteration(Aim(), action_levels=[]), "rising"),
        (lambda: BoostedPolicyIteration(Aim(), initial_policy=lambda _: [np.nan, 0]).learn(10), "one action of"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_riccati_controller_is_the_best_linear_one():
    env = Regulator()
    gain = env.riccati_gain()
    for change in np.random.default_rng(0).normal(0, 0.1, (10, *gain.shape)):
        assert env.cost(lambda states, change=change: -states @ (gain + change).T) > env.cost()


def test_a_regulator_with_wide_bounds_is_controlled():
    env = Regulator(bound=50)
    model = BoostedPolicyIteration(vec(lambda: Regulator(bound=50), 8), seed=100).learn(30_000)
    assert env.cost(lambda states: model.predict(states, deterministic=True)[0]) < 1.4 * env.cost()


@pytest.mark.parametrize(("env_id", "steps", "bar"), [("Pendulum-v1", 10_000, -220), ("MountainCarContinuous-v0", 20_000, 90)])
def test_classic_control(env_id, steps, bar):
    assert score(BoostedPolicyIteration(env_id, seed=100).learn(steps), lambda: gym.make(env_id)) > bar
