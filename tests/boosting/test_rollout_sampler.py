"""Algorithm 3 against the exact solution of small MDPs (Lemma 11)."""

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from sb3_boost import BoostedPolicyIteration
from sb3_boost.boosting.interfaces import Booster
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.envs import FiniteMDP, FiniteMDPEnv
from tests.boosting.parts import table_tree
from tests.helpers import vec
from tests.toy_envs import Sign, random_mdp

GAMMA = 0.7
N_SAMPLES = 8000
over_seeds = pytest.mark.parametrize("seed", range(3))


class Enough(Exception):
    pass


class Spy(Booster):
    n_datasets = 3

    def improve(self, policy, batch, context):
        raise Enough(batch)


def first_batch(env, policy=None, sampler_kwargs=None, seed=0, **settings):
    sampler_kwargs = sampler_kwargs or {"n_samples": N_SAMPLES}
    model = BoostedPolicyIteration(
        env, booster=Spy, sampler="rollout", sampler_kwargs=sampler_kwargs, gamma=GAMMA, seed=seed, **settings
    )
    if policy is not None:
        model.policy.decider = Mixture.single(model.policy.heads, table_tree(policy))
    with pytest.raises(Enough) as stop:
        model.learn(10**7)
    return stop.value.args[0], model


def assert_unbiased(batch, visitation, q_values):
    states, n_lost = batch.features[:, 0].astype(int), N_SAMPLES - len(batch.values)
    counts, expected = [*np.bincount(states), n_lost], N_SAMPLES * np.array([*visitation, 1 - visitation.sum()])
    possible = expected > 1e-6
    assert stats.chisquare(np.array(counts)[possible], expected[possible]).pvalue > 1e-3
    for state, exact in enumerate(q_values):
        assert stats.ttest_1samp(batch.gains()[states == state], exact).pvalue.min() > 1e-4


def gymnasium_vector(mode):
    return lambda make_env: gym.vector.SyncVectorEnv([make_env] * 8, autoreset_mode=mode)


def without_single_resets(make_env):
    """A VecEnv of a kind that the library does not know."""
    inner = DummyVecEnv([make_env] * 4)
    foreign = type("Foreign", (DummyVecEnv.__base__,), {k: v for k, v in vars(DummyVecEnv).items() if k != "__init__"})
    env = object.__new__(foreign)
    vars(env).update(vars(inner))
    return env


@pytest.mark.parametrize(
    ("vectorise", "ending"),
    [
        (lambda make_env: make_env(), 0.0),
        (lambda make_env: VecMonitor(DummyVecEnv([make_env] * 64)), 0.15),
        (gymnasium_vector("NextStep"), 0.15),
        (gymnasium_vector("SameStep"), 0.15),
        (without_single_resets, 0.15),
    ],
)
@over_seeds
def test_states_follow_the_visitation_and_q_is_unbiased(vectorise, ending, seed):
    mdp = random_mdp(seed, ending=ending)
    policy = np.random.default_rng(1).dirichlet(np.ones(3), 5)
    batch, _ = first_batch(vectorise(lambda: FiniteMDPEnv(mdp)), policy, seed=seed)
    assert_unbiased(batch, mdp.visitation(policy, GAMMA), mdp.q_values(policy, GAMMA))
    assert batch.weight == len(batch.values) / N_SAMPLES


@over_seeds
def test_nu_resets_shift_the_visitation(seed):
    mdp, uniform, nu = random_mdp(0, ending=0.15), np.full((5, 3), 1 / 3), [0, 0, 0.1, 0, 0.9]
    batch, _ = first_batch(vec(lambda: FiniteMDPEnv(mdp), 16), reset_distribution={"start": nu}, seed=seed)
    assert_unbiased(batch, mdp.visitation(uniform, GAMMA, nu), mdp.q_values(uniform, GAMMA))


@over_seeds
def test_each_head_gets_the_gradient_of_the_product_policy(seed):
    class Pair(gym.ActionWrapper):
        action_space = gym.spaces.MultiDiscrete([2, 2])

        def action(self, action):
            return 2 * action[0] + action[1]

    rewards, first, second = np.array([[1.0, 0], [0, 3]]), np.array([0.9, 0.1]), np.array([0.2, 0.8])
    bandit = FiniteMDP(np.zeros((1, 4, 1)), [rewards.ravel()], [1])
    batch, _ = first_batch(vec(lambda: Pair(FiniteMDPEnv(bandit)), 16), np.array([[*first, *second]]), seed=seed)
    gradient = batch.weight * batch.gains().mean(axis=0) / (1 - GAMMA)
    np.testing.assert_allclose(gradient, [*rewards @ second, *first @ rewards], rtol=0.12)


def test_sub_envs_do_not_idle():
    _, model = first_batch(vec(lambda: FiniteMDPEnv(random_mdp(0)), 16))
    assert model.num_timesteps == pytest.approx(N_SAMPLES * (2 / (1 - GAMMA) - 1), rel=0.04)


def test_fresh_draws_a_dataset_per_round():
    batch, _ = first_batch(vec(lambda: FiniteMDPEnv(random_mdp(0))), sampler_kwargs={"n_samples": 50, "fresh": True})
    assert (len(batch.values), batch.n_parts) == (150, 3)


def test_early_stops_stay_out_of_the_logged_returns():
    model = BoostedPolicyIteration(
        vec(Sign), booster="frank_wolfe", sampler="rollout", sampler_kwargs={"n_samples": 200}, gamma=0.8
    )
    assert model.learn(6000).num_timesteps == 6000
    assert {episode["l"] for episode in model.ep_info_buffer} == {10}
