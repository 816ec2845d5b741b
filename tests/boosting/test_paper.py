"""Algorithms 1, 2, 4 and 5."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.linear_model import Ridge
from stable_baselines3.common.vec_env import SubprocVecEnv

from benchmarks import guarantees
from benchmarks.guarantees import EDGE, N_ACTIONS, N_STATES, summed_by_state
from sb3_boost import BoostedPolicyIteration
from sb3_boost.boosting.conservative import smoothed_gains
from sb3_boost.boosting.frank_wolfe import FrankWolfeBooster
from sb3_boost.boosting.interfaces import Batch, OnlineLearner
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.boosting.simplex import project
from sb3_boost.envs import FiniteMDP, FiniteMDPEnv
from sb3_boost.trees import Forest
from tests.boosting.parts import context_for, table_tree
from tests.helpers import same_parameters, score, sign_accuracy, vec
from tests.toy_envs import Sign


def on_simplex(rows):
    return project(rows, np.ones(rows.shape, bool), np.array([0, rows.shape[1]]))


@settings(max_examples=25)
@given(st.integers(0, 9999), st.floats(0.05, 2), st.floats(0.1, 2))
def test_the_closed_form_step_matches_a_numerical_minimiser(seed, beta, lipschitz):
    point, gains = np.random.default_rng(seed).normal(1 / 3, 0.6, (2, 3))

    def objective(y):
        return -gains @ y + lipschitz * np.linalg.norm(y - on_simplex(y[None])[0]) + ((point - y) ** 2).sum() / (2 * beta)

    closed = (
        point + beta * smoothed_gains(point[None], gains[None], np.ones((1, 3), bool), np.array([0, 3]), beta, lipschitz)[0]
    )
    numerical = point
    for _ in range(4):  # Nelder-Mead stalls on the kink, and a restart frees it.
        numerical = minimize(objective, numerical, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-13}).x
    assert objective(closed) <= objective(numerical) + 1e-12
    np.testing.assert_allclose(closed, numerical, atol=1e-3)


class Feeble(guarantees.Feeble, OnlineLearner):
    """The same edge in Definition 13."""

    def start(self, n_runs, features, context):
        return [FeebleHedge() for _ in range(n_runs)]


class FeebleHedge:
    skeleton = table_tree(np.arange(N_STATES)[:, None] * np.ones(N_ACTIONS))

    def __init__(self):
        self.sums, self.squares = np.zeros((N_STATES, N_ACTIONS)), np.full((N_STATES, 1), 1e-12)

    def update(self, features, gains):
        sums = summed_by_state(features, gains)
        self.sums, self.squares = self.sums + sums, self.squares + np.ptp(sums, axis=1, keepdims=True) ** 2

    def policy(self):
        table = EDGE * on_simplex(self.sums / np.sqrt(self.squares)) + (1 - EDGE) / N_ACTIONS
        return self.skeleton.with_values(table[self.skeleton.values[:, 0].astype(int)])


def exact_batch(q_values):
    """One row per state and action, whose Q̂ average to the Q-values."""
    states, actions = np.divmod(np.arange(q_values.size), N_ACTIONS)
    legal = np.ones((q_values.size, N_ACTIONS), bool)
    return Batch(states[:, None].astype(float), legal, np.eye(N_ACTIONS)[actions], legal / N_ACTIONS, q_values.ravel())


def boosted_table(batch, **settings):
    booster, context = FrankWolfeBooster(**settings), context_for(N_ACTIONS)
    booster.use_weak_learner(Feeble, None)
    (component,) = booster.internal_boost(batch, context)
    return on_simplex(component.forest.predict(np.arange(float(N_STATES))[:, None]))


@pytest.mark.parametrize("seed", range(3))
def test_the_gap_to_the_best_in_class_shrinks_at_the_rate_of_claim_10(seed):
    problems = np.random.default_rng(seed).random((8, N_STATES, N_ACTIONS))

    def gap(**settings):
        return np.mean(
            [(q.max(1) - (q * boosted_table(exact_batch(q), **settings)).sum(1)).mean() / q.max() for q in problems]
        )

    alone = gap(n_rounds=1, alpha=1)
    rounds = np.array([4, 16, 64, 256])
    gaps = np.array([gap(n_rounds=n_rounds, alpha=EDGE) for n_rounds in rounds])
    assert np.all(np.diff(gaps) < 0) and np.all(gaps <= 2.5 * alone / np.sqrt(rounds))
    assert np.polyfit(np.log(rounds), np.log(gaps), 1)[0] <= -0.5


def test_internal_boost_is_algorithm_2_with_its_corrections():
    batch = exact_batch(np.random.default_rng(1).normal(size=(N_STATES, N_ACTIONS)))
    q_hat, states = batch.gains() / np.abs(batch.gains()).max(), batch.features[:, 0].astype(int)
    beta, uniform = np.sqrt(1 / (0.3 * 9)), np.full((N_STATES, N_ACTIONS), 1 / N_ACTIONS)
    combination = uniform
    for n in range(1, 10):
        v = combination[states] + beta * q_hat
        distance = np.linalg.norm(v - on_simplex(v), axis=1, keepdims=True)
        y = v + np.minimum(1, beta / distance) * (on_simplex(v) - v)
        weak = (
            Feeble().fit(batch.features, (y - combination[states]) / beta, None).predict(np.arange(float(N_STATES))[:, None])
        )
        combination = (1 - min(1, 2 / n)) * combination + min(1, 2 / n) * (uniform + (weak - uniform) / 0.3)
    np.testing.assert_allclose(boosted_table(batch, n_rounds=9, alpha=0.3), on_simplex(combination), atol=1e-5)


def test_one_round_of_a_strong_learner_is_greedy_in_q():
    q_values = np.random.default_rng(2).normal(size=(N_STATES, N_ACTIONS))
    booster, context = FrankWolfeBooster(n_rounds=1, alpha=1, step_size=1), context_for(N_ACTIONS)
    booster.use_weak_learner("tree", {"min_leaf": 1, "max_depth": 4})
    policy = booster.improve(Mixture.single(context.heads, Forest.empty(N_ACTIONS)), exact_batch(q_values), context)
    table = policy.probabilities(np.arange(float(N_STATES))[:, None], np.ones(q_values.shape, bool))
    np.testing.assert_array_equal(table, np.eye(N_ACTIONS)[q_values.argmax(1)])
    assert context.logger.name_to_value["train/frank_wolfe_gap"] == pytest.approx((q_values.max(1) - q_values.mean(1)).mean())


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"step_size": 0.5}, [1, 1, 2, 4, 8]),
        ({"step_size": 0.9, "max_components": 3}, [1, 10, 100]),
        ({"step_size": "episodic"}, [1, 2, 3]),
        ({"step_size": "episodic", "mismatch": 1.5}, [1, 3]),
        (
            {"step_size": "nu_reset", "n_iterations": 2},
            [(1 - 0.004**0.5) ** t * 0.004 ** (0.5 * (t < 4)) for t in range(4, -1, -1)],
        ),
        ({"step_size": lambda t: 1 / (t + 1)}, [1, 1, 1, 1, 1]),
    ],
)
def test_the_outer_steps_weight_the_components(settings, weights):
    booster, batch = FrankWolfeBooster(n_rounds=2, **settings), exact_batch(np.ones((N_STATES, N_ACTIONS)))
    policy = Mixture.single(context_for(N_ACTIONS).heads, Forest.empty(N_ACTIONS))
    for iteration in range(1, 5):
        policy = booster.improve(policy, batch, context_for(N_ACTIONS, iteration=iteration))
    np.testing.assert_allclose(policy.weights, np.array(weights) / sum(weights), rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_settings_of_theorem_7_boost_a_feeble_learner_towards_the_optimum(seed):
    alone, boosted = (guarantees.with_exact_gains(n_rounds, seed)[-1] for n_rounds in (1, 64))
    assert alone > 0.3 and boosted < 0.05
    assert guarantees.as_sampled(32, seed) < 0.7 * guarantees.as_sampled(4, seed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("booster", ["frank_wolfe", "online"])
def test_the_defaults_boost_a_feeble_learner(booster, seed):
    mdp = guarantees.make_mdp(seed)
    settings = {"sampler": "rollout", "sampler_kwargs": {"n_samples": 1500}, "gamma": guarantees.GAMMA, "trial_interval": 0}
    model = BoostedPolicyIteration(
        vec(lambda: FiniteMDPEnv(mdp), 32),
        booster=booster,
        booster_kwargs={"alpha": EDGE, "step_size": "episodic"},
        weak_learner=Feeble,
        seed=seed,
        **settings,
    )
    assert guarantees.gap(model.learn(30_000), mdp) < 0.1


def chain(length=14):
    """Going on `length` times in a row pays 1. Stopping pays a little at once."""
    transitions, rewards = np.zeros((length, 2, length)), np.zeros((length, 2))
    transitions[np.arange(length - 1), 1, np.arange(1, length)] = 1
    rewards[:, 0], rewards[-1, 1] = 0.02, 1
    return FiniteMDP(transitions, rewards, np.eye(length)[0])


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"sampler_kwargs": {"bonus": 0}}, 20_000),
        (
            {
                "booster": "frank_wolfe",
                "booster_kwargs": {"step_size": 0.7},
                "sampler": "rollout",
                "sampler_kwargs": {"n_samples": 2000},
            },
            50_000,
        ),
    ],
    ids=["critic", "rollout"],
)
def test_nu_resets_solve_a_chain_that_the_episodic_model_fails(settings, steps):
    def trained(nu):
        return BoostedPolicyIteration(
            vec(lambda: FiniteMDPEnv(chain()), 16), gamma=0.9, seed=0, reset_distribution=nu, **settings
        ).learn(steps)

    assert score(trained(None), lambda: FiniteMDPEnv(chain())) == pytest.approx(0.02)
    model = trained({"start": np.full(14, 1 / 14)})
    assert score(model, lambda: FiniteMDPEnv(chain())) == 1
    assert {episode["l"] for episode in model.ep_info_buffer if episode["r"] == 1} == {14}


def test_nu_may_be_a_function_and_works_in_subprocesses(tmp_path):
    def nu(rng):
        return {"start": np.eye(14)[rng.integers(10, 14)]}

    env, seen = SubprocVecEnv([lambda: FiniteMDPEnv(chain())] * 2, start_method="fork"), set()
    model = BoostedPolicyIteration(env, reset_distribution=nu, trial_interval=0, seed=0)
    model.learn(400, lambda local, _: seen.update(local["new_obs"].tolist()) or True).save(tmp_path / "model")
    env.close()
    assert seen == {10, 11, 12, 13}
    with pytest.raises(ValueError, match="reset_distribution: function"):
        BoostedPolicyIteration.load(tmp_path / "model")
    assert same_parameters(model, BoostedPolicyIteration.load(tmp_path / "model", reset_distribution=nu))


@pytest.mark.parametrize(
    "sampler", [{}, {"sampler": "rollout", "sampler_kwargs": {"n_samples": 500}, "gamma": 0.3}], ids=["critic", "rollout"]
)
@pytest.mark.parametrize("booster", ["newton", "frank_wolfe", "online"])
@pytest.mark.parametrize("seed", range(2))
def test_every_booster_learns_from_every_sampler_and_is_saved(booster, sampler, seed, tmp_path):
    model = BoostedPolicyIteration(vec(Sign), booster=booster, booster_kwargs={"n_rounds": 6}, seed=seed, **sampler).learn(
        4000
    )
    assert model.num_timesteps == 4000 and sign_accuracy(model) > 0.9
    model.save(tmp_path / "model")
    loaded = BoostedPolicyIteration.load(tmp_path / "model", env=Sign())
    assert same_parameters(model, loaded) and sign_accuracy(loaded.learn(1000)) > 0.9


def test_each_round_can_have_a_dataset_of_its_own():
    seen = []

    class Recording(Feeble):
        def fit(self, features, gains, context):
            seen.append(set(features[:, 0]))
            return Forest.constant(np.array([1.0, 0]))

    settings = {
        "booster": "frank_wolfe",
        "booster_kwargs": {"n_rounds": 3},
        "sampler": "rollout",
        "gamma": 0,
        "weak_learner": Recording,
    }
    BoostedPolicyIteration(Sign(), sampler_kwargs={"n_samples": 20, "fresh": True}, seed=0, **settings).learn(60)
    assert [len(states) for states in seen] == [20, 20, 20] and len(set.union(*seen)) == 60


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weak_learner": Ridge()}, "pass booster='frank_wolfe'"),
        ({"booster": "online", "weak_learner": Ridge()}, "no partial_fit"),
        ({"booster": "online", "weak_learner": "tree"}, "stumps"),
        ({"booster": "online", "booster_kwargs": {"n_round": 2}}, "Did you mean 'n_rounds'"),
        ({"booster": "online", "sampler": "rollout", "sampler_kwargs": {"fresh": True}}, "Remove it for other boosters"),
        ({"booster": "frank_wolfe", "booster_kwargs": {"step_size": "nu_reset"}}, "n_iterations"),
        ({"booster": "frank_wolfe", "booster_kwargs": {"step_size": "episodes"}}, "Did you mean 'episodic'"),
        ({"booster": "frank_wolfe", "booster_kwargs": {"alpha": 0}}, "alpha must be"),
        ({"booster": "frank_wolfe", "weak_learner": Feeble()}, "Pass the class Feeble"),
        ({"sampler": "rollout", "gamma": 1}, "gamma below 1"),
        ({"sampler": "rollout", "gae_lambda": 0.9}, "no setting 'gae_lambda'"),
        ({"reset_distribution": [0.5, 0.5]}, "dict of reset options"),
        ({"env": gym.make_vec("CartPole-v1", 2), "reset_distribution": {"low": 0}}, "reset one by one"),
    ],
)
def test_combinations_that_make_no_sense_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        BoostedPolicyIteration(**{"env": "CartPole-v1", **settings})
