import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sklearn.decomposition import PCA
from sklearn.preprocessing import KBinsDiscretizer, PolynomialFeatures

from sb3_boost import DMQ, LinearQPolicy
from sb3_boost.envs.deep_sea import DeepSea
from tests.helpers import SIGN_STATES, same_parameters, score, sign_accuracy, vec
from tests.toy_envs import Sign


class OneStep(gym.Env):
    def __init__(self, observation_space, action_space, reward=lambda *_: 0.0):
        self.observation_space, self.action_space, self.reward = observation_space, action_space, reward
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.state = self.observation_space.sample()
        return self.state, {}

    def step(self, action):
        return self.state, float(self.reward(self.state, action)), True, False, {}


@pytest.fixture(scope="module")
def diver():
    return DMQ(vec(lambda: DeepSea(4)), horizon=4, seed=0).learn()


def test_the_step_travels_in_the_state(diver, tmp_path):
    grids = np.zeros((2, 4, 4))
    _, state = diver.predict(grids, episode_start=np.ones(2, bool))
    _, state = diver.predict(grids, state)
    assert diver.predict(grids, state, np.array([True, False]))[1][0].tolist() == [1, 3]
    assert diver.predict(grids[0], (np.array([99]),))[1][0].tolist() == [100]
    diver.save(tmp_path / "diver")
    assert score(DMQ.load(tmp_path / "diver"), lambda: DeepSea(4)) == pytest.approx(0.99)
    with pytest.raises(RuntimeError, match="do not fit"):
        DMQ.load(tmp_path / "diver", horizon=5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, grid: model.predict(grid), r"model.predict\(obs, state, episode_start=start\)"),
        (lambda model, grid: model.predict(grid, episode_start=False), "must be told the step"),
        (lambda model, grid: model.predict(grid, (np.array([0, 1]),)), "for each of the 1 observation"),
        (lambda model, grid: model.predict(grid, 3), "what the last call of predict returned"),
        (lambda model, grid: model.q_values(grid), "Pass step=0"),
        (lambda model, grid: model.q_values(grid, -1), "at least 0"),
    ],
)
def test_the_step_is_never_guessed(diver, call, message):
    with pytest.raises(ValueError, match=message):
        call(diver, np.zeros((4, 4)))


def test_ties_go_to_the_first_legal_action_or_are_drawn():
    policy, masks = LinearQPolicy(spaces.Discrete(1), spaces.Discrete(4, start=5)), [False, True, False, True]
    assert policy.predict(0, deterministic=True, action_masks=masks)[0] == 6
    assert set(policy.predict(np.zeros(50), action_masks=masks)[0]) == {6, 8}


def test_entries_of_observations_and_of_actions_interact():
    def reward(state, action):
        return (state[0] + state[1] + action[0] * action[1]) % 3

    env = OneStep(spaces.Tuple([spaces.Discrete(2, start=4), spaces.Discrete(3)]), spaces.MultiDiscrete([2, 3]), reward)
    model = DMQ(env, seed=0).learn(500)
    for state in itertools.product([4, 5], range(3)):
        assert model.q_values(state) == pytest.approx([reward(state, action) for action in np.ndindex(2, 3)], abs=1e-6)
    assert model.policy.weight_names()[1] == "obs[0]=4 & obs[1]=1"
    assert model.predict((4, 0), deterministic=True, action_masks=[1, 1, 1, 1, 0])[0].tolist() == [1, 1]


def test_counts_too_many_for_a_table_generalise_by_order():
    env = OneStep(spaces.MultiDiscrete([500, 500]), spaces.Discrete(2), lambda state, action: action == (state[0] > state[1]))
    states = np.random.default_rng(0).integers(500, size=(500, 2))
    actions = DMQ(env, seed=0).learn(500).predict(states, deterministic=True)[0]
    assert np.mean(actions == (states[:, 0] > states[:, 1])) > 0.9


def signs(states):
    return np.column_stack([states[:, 0] > 0, states[:, 0] <= 0])


@pytest.mark.parametrize(
    ("features", "supplied_again"),
    [(signs, True), (PolynomialFeatures(3).fit(SIGN_STATES), True), (KBinsDiscretizer(10, strategy="uniform"), False)],
)
def test_a_users_features_are_used_and_saved(features, supplied_again, tmp_path):
    model = DMQ(Sign(length=1), features=features, seed=0).learn(600)
    assert sign_accuracy(model) > 0.9 and len(model.policy.weight_names()) == model.policy.decider.weights.shape[1]
    assert not hasattr(features, "bin_edges_")
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="trusted=True"):
        DMQ.load(tmp_path / "model")
    loaded = DMQ.load(tmp_path / "model", **({"features": features} if supplied_again else {"trusted": True}))
    np.testing.assert_array_equal(loaded.q_values(SIGN_STATES), model.q_values(SIGN_STATES))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (lambda states: states[:, 0], "must return a row"),
        (lambda states: states * np.nan, "NaN"),
        (lambda states: np.ones((len(states), 5000)), "past the limit of 4,096 features"),
    ],
)
def test_bad_features_are_named_and_the_model_stays_usable(features, message):
    model = DMQ(Sign(), features=features)
    with pytest.raises(ValueError, match=message):
        model.learn(100)
    assert same_parameters(model, DMQ(Sign()))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"explorer": "recursive"}, "horizon="),
        ({"explorer": "planing"}, "Did you mean 'planning'"),
        ({"explorer": "recursive", "horizon": 3, "n_steps": 5}, "no setting 'n_steps'"),
        ({"explorer_kwargs": {"buffer_size": 0}}, "buffer_size must be"),
        ({"buffer_size": 10}, r"explorer_kwargs=dict\(buffer_size"),
        ({"gamma": 1}, "needs a horizon"),
        ({"horizon": 0}, "horizon must be"),
        ({"features": PolynomialFeatures}, "an instance of"),
        ({"env": OneStep(spaces.Discrete(2), spaces.MultiBinary(200))}, "the limit is 1,024"),
        ({"env": DeepSea(100), "horizon": 1000}, "past the limit of 16,777,216 weights"),
    ],
)
def test_bad_settings_are_refused_at_construction(settings, message):
    with pytest.raises(ValueError, match=message):
        DMQ(**{"env": Sign(), **settings})


def test_a_transformer_gets_enough_states_to_fit_on():
    env = OneStep(spaces.Box(-1, 1, (150,)), spaces.Discrete(2), lambda state, action: action * state[0])
    assert DMQ(env, features=PCA(140), seed=0).learn(1100).q_values(np.eye(150)[0]) == pytest.approx([0, 1], abs=0.3)


@pytest.mark.parametrize("explorer", ["planning", "recursive"])
def test_a_q_that_is_linear_in_a_users_features_is_found(explorer):
    env = OneStep(spaces.Box(-1, 1, (1,)), spaces.Discrete(2), lambda state, action: (2 * action - 1) * state[0] ** 3)
    model = DMQ(env, features=lambda states: states**3, horizon=1, explorer=explorer, seed=0).learn(500)
    assert model.q_values([0.5], 0) == pytest.approx([-0.125, 0.125], abs=1e-4)


@pytest.mark.parametrize(
    ("space", "sizes"),
    [(spaces.Box(0, 90, (3,), np.int16), [5] * 3), (spaces.Box(0, 1, (4,)), [5] * 4), (spaces.Box(0, 1, (6,)), [2] * 6)],
)
def test_a_default_grid_with_too_many_combinations_is_coarsened(space, sizes):
    assert DMQ(OneStep(spaces.Discrete(2), space)).policy.heads.sizes.tolist() == sizes
