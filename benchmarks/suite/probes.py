"""Probes: each trains the defaults on a problem that is aimed at one way to be wrong, and returns one number."""

import io
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation, TransformReward
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.suite.probe_envs import AsRealValued, Bandit, Patience, ShortCorridor, StandStill, StayOrGo
from sb3_boost import BoostedPolicyIteration
from sb3_boost.envs import Battery, Regulator

CONTEXTS = np.random.default_rng(0).random((2000, 4), np.float32)


class Probe(NamedTuple):
    #: From a seed and settings to the number.
    run: Callable[..., float]
    #: The probe holds if the number is at least this.
    bar: float
    #: What the number is.
    measure: str


PROBES: dict[str, Probe] = {}


def probe(bar, measure, also_real_valued=False):
    def register(run):
        PROBES[run.__name__] = Probe(run, bar, measure)
        if also_real_valued:
            PROBES[f"{run.__name__},_real_valued"] = Probe(partial(run, wrapper=AsRealValued), bar, measure)
        return run

    return register


def eight_of(make_env, wrapper=None):
    return DummyVecEnv([lambda: wrapper(make_env()) if wrapper else make_env()] * 8)


def make_model(make_env, seed, wrapper=None, **settings):
    return BoostedPolicyIteration(eight_of(make_env, wrapper), seed=seed, **settings)


def nearest_actions(model, observations):
    return np.rint(model.predict(observations, deterministic=True)[0]).ravel()


def mean_return(model, env_id, n_episodes=20):
    return evaluate_policy(model, make_vec_env(lambda: gym.make(env_id), n_episodes, seed=2**30), n_episodes)[0]


def through_a_file(model, env_id):
    file = io.BytesIO()
    model.save(file)
    return BoostedPolicyIteration.load(file, env=env_id)


def share_of(model, actions):
    """The share of contexts in which the greedy action is that of ``actions``."""
    return float(np.mean(nearest_actions(model, CONTEXTS) == actions))


def best_arm(contexts, n_actions=2):
    return (contexts[..., 0] * n_actions).astype(int)


def pay_best_arm(context, action, _):
    return action == best_arm(context)


@probe(-250, "return")
def pendulum_plus_1000(seed, **settings):
    model = make_model(lambda: TransformReward(gym.make("Pendulum-v1"), lambda reward: reward + 1000), seed, **settings)
    return mean_return(model.learn(30_000), "Pendulum-v1")


@probe(-250, "return")
def pendulum_on_256_envs(seed, **settings):
    return mean_return(BoostedPolicyIteration("Pendulum-v1", n_envs=256, seed=seed, **settings).learn(50_000), "Pendulum-v1")


@probe(-250, "return")
def pendulum_in_20_calls(seed, **settings):
    model = BoostedPolicyIteration("Pendulum-v1", seed=seed, **settings)
    for _ in range(20):
        model.learn(1000)
    return mean_return(model, "Pendulum-v1")


@probe(-250, "return")
def pendulum_in_20_files(seed, **settings):
    model = BoostedPolicyIteration("Pendulum-v1", seed=seed, **settings)
    for _ in range(20):
        model = through_a_file(model.learn(1500, reset_num_timesteps=False), "Pendulum-v1")
    return mean_return(model, "Pendulum-v1")


@probe(-125, "return")
def mountain_car_saved_early(seed, **settings):
    model = through_a_file(BoostedPolicyIteration("MountainCar-v0", seed=seed, **settings).learn(500), "MountainCar-v0")
    return mean_return(model.learn(19_500, reset_num_timesteps=False), "MountainCar-v0")


@probe(0.95, "share right", also_real_valued=True)
def offset_in_episodes_of_fixed_length(seed, **settings):
    env = partial(Bandit, lambda *step: 1000 + pay_best_arm(*step), length=20)
    return share_of(make_model(env, seed, **settings).learn(10_000), best_arm(CONTEXTS))


@probe(0.95, "share right", also_real_valued=True)
def rare_loss(seed, **settings):
    """Action 1 pays 1, and -300 one time in 100."""
    env = partial(Bandit, lambda _, action, rng: action * (-300 if rng.random() < 0.01 else 1), length=20)
    return share_of(make_model(env, seed, **settings).learn(50_000), 0)


@probe(0.95, "share right", also_real_valued=True)
def rare_prize(seed, **settings):
    """Action 0 pays 1. Action 1 pays 300 one time in 100."""
    env = partial(Bandit, lambda _, action, rng: 300 * (rng.random() < 0.01) if action else 1)
    return share_of(make_model(env, seed, **settings).learn(50_000), 1)


@probe(0.9, "share right", also_real_valued=True)
def heavy_tailed_noise(seed, **settings):
    env = partial(Bandit, lambda context, action, rng: pay_best_arm(context, action, rng) + rng.standard_t(2))
    return share_of(make_model(env, seed, **settings).learn(20_000), best_arm(CONTEXTS))


@probe(0.9, "share right", also_real_valued=True)
def reversal_in_a_new_env(seed, **settings):
    model = make_model(partial(Bandit, pay_best_arm), seed, **settings).learn(40_000)
    model.set_env(eight_of(partial(Bandit, lambda *step: not pay_best_arm(*step)), settings.get("wrapper")))
    return share_of(model.learn(20_000, reset_num_timesteps=False), 1 - best_arm(CONTEXTS))


@probe(0.9, "share right", also_real_valued=True)
def reversal_unannounced(seed, **settings):
    """The arms swap after 40,000 steps, with no word to the model."""
    swaps = []
    model = make_model(partial(Bandit, lambda *step: pay_best_arm(*step) != bool(swaps)), seed, **settings).learn(40_000)
    swaps.append(True)
    return share_of(model.learn(20_000, reset_num_timesteps=False), 1 - best_arm(CONTEXTS))


@probe(0.85, "share right")
def ten_arms_in_one_step(seed, **settings):
    env = partial(Bandit, lambda context, action, _: action == best_arm(context, 10), n_actions=10)
    return share_of(make_model(env, seed, **settings).learn(10_000), best_arm(CONTEXTS, 10))


@probe(0.95, "share right", also_real_valued=True)
def an_episode_without_end(seed, **settings):
    return share_of(make_model(partial(Bandit, pay_best_arm, length=None), seed, **settings).learn(10_000), best_arm(CONTEXTS))


@probe(-13, "sampled return")
def short_corridor(seed, **settings):
    return ShortCorridor.value(make_model(ShortCorridor, seed, **settings).learn(20_000).action_probabilities(0)[1])


@probe(1, "action: 1 waits", also_real_valued=True)
def delayed_prize(seed, **settings):
    model = make_model(partial(Patience, prize=2, delay=30), seed, **settings).learn(20_000)
    return int(nearest_actions(model, [0, 0])[0])


@probe(2, "discounts obeyed, of 2", also_real_valued=True)
def gamma_is_obeyed(seed, **settings):
    """A prize of 1.5 after 150 steps is worth 0.7 at a discount of 0.995, and 1.3 at 0.999."""
    n_obeyed = 0
    for gamma, best in [(0.995, 0), (0.999, 1)]:
        model = make_model(partial(Patience, prize=1.5, delay=150), seed, gamma=gamma, trial_interval=0, **settings)
        n_obeyed += nearest_actions(model.learn(20_000), [0, 0])[0] == best
    return int(n_obeyed)


@probe(1, "share right")
def standing_still(seed, **settings):
    model = make_model(StandStill, seed, **settings).learn(10_000)
    return float(np.mean(model.predict(np.arange(21), deterministic=True)[0] == 1))


@probe(1, "share right")
def staying_when_that_is_usual(seed, **settings):
    model = make_model(StayOrGo, seed, **settings).learn(10_000)
    return float(np.mean(model.predict(np.arange(21), deterministic=True)[0] == 0))


def cartpole_with(seed, more_columns, steps, **settings):
    def extend(observation):
        return np.append(observation, more_columns(observation))

    space = gym.spaces.Box(-np.inf, np.inf, extend(np.zeros(4)).shape, np.float64)
    make_env = lambda: TransformObservation(gym.make("CartPole-v1"), extend, space)  # noqa: E731
    model = make_model(make_env, seed, **settings).learn(steps)
    return evaluate_policy(model, make_vec_env(make_env, 10, seed=2**30, wrapper_class=settings.get("wrapper")), 10)[0]


@probe(475, "return", also_real_valued=True)
def cartpole_with_a_tiny_column(seed, **settings):
    return cartpole_with(seed, lambda observation: np.exp(-((float(observation[0]) - 23) ** 2)), 20_000, **settings)


@probe(475, "return", also_real_valued=True)
def cartpole_with_20_noise_columns(seed, **settings):
    rng = np.random.default_rng(seed)
    return cartpole_with(seed, lambda _: rng.normal(size=20), 60_000, **settings)


@probe(1, "return")
def catch_every_column(seed, **settings):
    model = BoostedPolicyIteration("sb3_boost/Catch-v0", seed=seed, **settings).learn(30_000)
    return mean_return(model, "sb3_boost/Catch-v0", 50)


@probe(0.7, "Riccati's cost over ours")
def regulator_with_wide_bounds(seed, **settings):
    """Six states and three inputs, whose useful size is a hundredth of their bounds."""
    make_env = partial(Regulator, 6, 3, 0.98, 100, system_seed=seed)
    model = make_model(make_env, seed, **settings).learn(40_000)
    return make_env().cost() / make_env().cost(lambda observations: model.predict(observations, deterministic=True)[0])


@probe(0.65, "share of the optimum")
def battery_in_5000_steps(seed, **settings):
    model = BoostedPolicyIteration("sb3_boost/Battery-v0", seed=seed, **settings).learn(5000)
    return Battery.value(lambda observations: model.predict(observations, deterministic=True)[0]) / Battery.value()
