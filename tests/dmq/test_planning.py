import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.dmq_results import RareOutcome
from sb3_boost import DMQ
from sb3_boost.envs import FiniteMDP, FiniteMDPEnv
from sb3_boost.envs.combination_lock import CombinationLock
from sb3_boost.envs.deep_sea import DeepSea
from tests.helpers import SIGN_STATES, same_parameters, score, vec
from tests.toy_envs import Sign

STATES = np.arange(6)


def ring(masked=False, slip=0.0):
    """Six states that never end. The illegal actions are the best paid."""
    rng = np.random.default_rng(0)
    transitions = (1 - slip) * np.eye(6)[(STATES[:, None] + [1, 2, 0]) % 6] + slip / 6
    legal = (STATES[:, None] % 3 != np.arange(3)) | (not masked)
    return FiniteMDP(transitions, rng.uniform(-1, 1, (6, 3)) + 5 * ~legal, STATES == 0, legal)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        FiniteMDPEnv,
        lambda mdp: vec(lambda: TimeLimit(FiniteMDPEnv(mdp), 7)),
        lambda mdp: SyncVectorEnv([lambda: TimeLimit(FiniteMDPEnv(mdp), 7)] * 3),
    ],
    ids=["endless", "time limit", "next-step reset"],
)
def test_q_is_exact_on_a_deterministic_mdp(make, masked):
    mdp = ring(masked)
    model = DMQ(make(mdp), gamma=0.9, seed=0).learn(1500)
    np.testing.assert_allclose(model.q_values(STATES, action_masks=mdp.legal), mdp.optimal_q_values(0.9), atol=1e-3)


def test_q_is_close_on_a_stochastic_mdp():
    mdp = ring(slip=0.3)
    model = DMQ(vec(lambda: FiniteMDPEnv(mdp), 8), gamma=0.8, seed=0, trial_interval=0).learn(12_000)
    assert model.predict(STATES, deterministic=True)[0].tolist() == mdp.optimal_q_values(0.8).argmax(axis=1).tolist()
    np.testing.assert_allclose(model.q_values(STATES), mdp.optimal_q_values(0.8), atol=0.2)


@pytest.mark.parametrize("explorer", ["planning", "recursive"])
@pytest.mark.parametrize("masked", [False, True])
def test_a_horizon_cuts_endless_episodes_and_gives_the_exact_q(explorer, masked):
    mdp = ring(masked)
    model = DMQ(vec(lambda: FiniteMDPEnv(mdp), 16), horizon=3, gamma=0.9, explorer=explorer, seed=0).learn()
    assert model.stop_reason == "explored"
    np.testing.assert_allclose(model.q_values(0, 0, mdp.legal[0]), mdp.optimal_q_values(0.9, horizon=3)[0], atol=1e-3)


@pytest.mark.parametrize("horizon", [None, 14])
def test_it_solves_deep_sea_says_so_and_then_exploits(horizon):
    model = DMQ(vec(lambda: DeepSea(14)), horizon=horizon, seed=0, trial_interval=0).learn(14 * 400)
    assert score(model, lambda: DeepSea(14), 1) == pytest.approx(0.99) and not model.exploration_finished
    model.learn(reset_num_timesteps=False)
    assert model.stop_reason == "explored" and model.exploration_finished
    assert 14 * 15 <= model.n_flags < model.n_oracle_calls <= model.num_timesteps
    data = model._explorer.data
    assert len(data) == 14 * 15 and data.counts.min() >= model.min_visits >= 16
    model.learn(14_000)
    assert np.median([episode["r"] for episode in model.ep_info_buffer]) == pytest.approx(0.99)


def test_a_budget_that_runs_out_is_reported():
    model = DMQ(DeepSea(14), horizon=14, seed=0).learn(140)
    assert not model.exploration_finished and model.stop_reason == "total_timesteps"


def test_it_opens_a_lock_without_bumps():
    model = DMQ(vec(lambda: CombinationLock(8, two_codes=True), 8), horizon=8, seed=0).learn()
    assert score(model, lambda: CombinationLock(8, two_codes=True)) == 1
    assert model.policy.weight_names()[-1] == "constant"


def test_it_solves_stochastic_deep_sea():
    env = DeepSea(8, stochastic=True)
    model = DMQ(vec(lambda: DeepSea(8, stochastic=True), 8), horizon=8, seed=0, trial_interval=0).learn(8000)
    diagonal = np.eye(64)[np.arange(8) * 9].reshape(8, 8, 8)
    assert model.q_values(diagonal, np.arange(8)).argmax(axis=1).tolist() == env.right.diagonal().tolist()


def test_a_normalised_one_hot_grid_is_still_a_table():
    env = VecNormalize(vec(lambda: DeepSea(8)))
    model = DMQ(env, seed=0).learn()
    assert model.stop_reason == "explored"
    assert model.q_values(env.normalize_obs(DeepSea(8).reset()[0])).max() == pytest.approx(0.99**7 - 0.01, abs=2e-3)


def test_the_units_of_observations_and_rewards_do_not_matter():
    units = np.float32([2.0**-20, 2.0**12])

    def converted():
        env = TransformObservation(Sign(), lambda state: state * units, spaces.Box(-np.inf, np.inf, (2,)))
        return TransformReward(env, lambda reward: reward * 2.0**-16)

    plain, other = (DMQ(vec(make), seed=0).learn(600) for make in (Sign, converted))
    np.testing.assert_allclose(other.q_values(SIGN_STATES * units) * 2**16, plain.q_values(SIGN_STATES), rtol=1e-6)


def test_the_buffer_keeps_its_cap():
    model = DMQ(vec(Sign), explorer_kwargs={"buffer_size": 200}, seed=0).learn(2000)
    assert len(model._explorer.data) == 200 and len(model._explorer.data.states) <= 400
    assert score(model, Sign) > 8


def test_a_few_new_steps_do_not_undo_a_loaded_policy(tmp_path):
    model = DMQ("CliffWalking-v1", seed=0).learn()
    model.save(tmp_path / "model")
    assert model.stop_reason == "explored" and score(model, lambda: TimeLimit(gym.make("CliffWalking-v1"), 50), 1) == -13
    model.save(tmp_path / "bare", exclude=["training_state"])
    assert same_parameters(model, DMQ.load(tmp_path / "bare", env="CliffWalking-v1").learn(100))
    loaded = DMQ.load(tmp_path / "model", env="CliffWalking-v1").learn(100)
    np.testing.assert_allclose(loaded.q_values(np.arange(37)), model.q_values(np.arange(37)), atol=0.01)


@pytest.mark.expensive
@pytest.mark.parametrize(("env_id", "steps", "margin"), [("FrozenLake-v1", 100, 0.03), ("Taxi-v4", 200, 0.3)])
def test_plain_learn_solves_toy_text(env_id, steps, margin):
    mdp, model = FiniteMDP.from_toy_text(env_id), DMQ(env_id, seed=0).learn()
    policy = model.predict(np.arange(mdp.n_states), deterministic=True)[0]
    assert mdp.start @ mdp.values(policy, horizon=steps) > mdp.optimal_value(horizon=steps) - margin


@pytest.mark.expensive
@pytest.mark.parametrize(("env_id", "least"), [("CartPole-v1", 475), ("Acrobot-v1", -110), ("MountainCar-v0", -120)])
def test_it_learns_classic_control(env_id, least):
    assert np.median([score(DMQ(env_id, seed=seed).learn(100_000), env_id) for seed in range(5)]) >= least


def test_it_finds_the_goal_of_mountain_car():
    assert score(DMQ("MountainCar-v0", seed=0).learn(30_000), "MountainCar-v0") >= -120


@pytest.mark.parametrize("horizon", [None, 4])
def test_recurring_states_are_told_apart_however_they_are_shown(horizon):
    mdp, shown = ring(), STATES[:, None] ** 3.0
    model = DMQ(vec(lambda: FiniteMDPEnv(mdp, shown)), gamma=0.9, horizon=horizon, seed=0).learn()
    assert model.stop_reason == "explored"
    np.testing.assert_allclose(model.q_values(shown[0], 0), mdp.optimal_q_values(0.9, horizon)[0], atol=1e-2)


def test_unlucky_first_rewards_do_not_write_off_the_best_action():
    class Unlucky(gym.Wrapper):
        """The first arm pays 0 and the second 1, both with noise. The second starts with three draws of -1.2."""

        noise = itertools.cycle([-1.0, 1.0])
        n_unlucky = 3

        def step(self, action):
            state, reward, *rest = self.env.step(action)
            if action == 1 and self.n_unlucky:
                self.n_unlucky -= 1
                return state, -1.2, *rest
            return state, reward + next(self.noise), *rest

    bandit = Unlucky(FiniteMDPEnv(FiniteMDP(np.zeros((1, 2, 1)), [[0, 1]], [1])))
    assert DMQ(bandit, horizon=1, n_steps=1, seed=1, trial_interval=0).learn(150).predict(0, episode_start=True)[0] == 1


class WideSign(Sign):
    """The first feature is among 399 of noise."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-1, 1, (400,), np.float32)

    def observe(self):
        self.state = self.np_random.uniform(-1, 1, 400).astype(np.float32)
        return self.state


def test_wide_dense_observations_are_learned_without_their_covariance(monkeypatch):
    monkeypatch.setattr("sb3_boost.linear.ridge.MAX_DENSE_FEATURES", 256)
    assert score(DMQ(vec(WideSign), seed=0, gamma=0.5, trial_interval=0).learn(8000), WideSign) >= 8.5


@pytest.mark.parametrize("n_steps", [None, 20_000])
@pytest.mark.parametrize(("pay", "depth", "best"), [((1, 0, 300), 0, 1), ((0, 1, -300), 0, 0), ((1, 0, 300), 3, 1)])
def test_a_rare_outcome_decides(pay, depth, best, n_steps):
    model = DMQ(vec(lambda: RareOutcome(*pay, depth), 8), seed=100).learn(n_steps)
    assert model.predict(depth, deterministic=True)[0] == best and model.min_visits >= 256


def test_training_in_pieces_through_files_keeps_every_step(tmp_path):
    model = DMQ(vec(lambda: DeepSea(10)), seed=0, trial_interval=0)
    for _ in range(8):
        model.learn(400, reset_num_timesteps=False).save(tmp_path / "model")
        model = DMQ.load(tmp_path / "model")
        model.set_env(vec(lambda: DeepSea(10)))
    assert model._explorer.data.counts.sum() == 3200 and score(model, lambda: DeepSea(10), 1) == pytest.approx(0.99)


def test_a_loaded_model_keeps_its_kind_of_features(tmp_path, monkeypatch):
    DMQ("MountainCar-v0", seed=0, trial_interval=0).learn(3000).save(tmp_path / "model")
    # The test for them draws a sample, and can miss.
    monkeypatch.setattr("sb3_boost.dmq.features.predicts_better", lambda *arguments: False)
    model = DMQ.load(tmp_path / "model", env="MountainCar-v0").learn(500)
    assert "bump[0]" in model.policy.weight_names()


def test_an_offset_of_a_bandits_reward_changes_nothing():
    plain, shifted = (
        DMQ(vec(lambda offset=offset: TransformReward(Sign(1), lambda reward: reward + offset)), seed=0).learn(1500)
        for offset in (0, 100)
    )
    assert np.mean(plain.predict(SIGN_STATES)[0] == shifted.predict(SIGN_STATES)[0]) > 0.97


def test_a_plan_costs_nothing_for_the_cells_that_were_never_seen():
    mdp = ring()
    space = spaces.Discrete(10**6)
    model = DMQ(TransformObservation(FiniteMDPEnv(mdp), lambda state: state * 1000, space), gamma=0.9, seed=0).learn(400)
    assert model._explorer._plan.weights.shape == (2, 1, 7, 3)
    np.testing.assert_allclose(model.q_values(STATES * 1000), mdp.optimal_q_values(0.9), atol=1e-3)
