import sys

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes

from sb3_boost import DMQ
from sb3_boost.compare import compare_policies
from sb3_boost.envs import FiniteMDP, FiniteMDPEnv
from sb3_boost.envs.combination_lock import CombinationLock
from sb3_boost.envs.deep_sea import DeepSea
from sb3_boost.linear import KernelClass, LinearClass, Verdict
from tests.helpers import same_parameters, score, vec


def recursive(env, horizon, **settings):
    return DMQ(env, explorer="recursive", horizon=horizon, seed=0, explorer_kwargs=settings)


def one_state():
    return FiniteMDPEnv(FiniteMDP(np.ones((1, 2, 1)), [[0, 1]], [1]))


@pytest.mark.parametrize("make", [DeepSea, CombinationLock])
@pytest.mark.parametrize("size", [4, pytest.param(10, marks=pytest.mark.expensive)])
def test_it_finds_the_optimum(make, size):
    model = recursive(vec(lambda: make(size), 16), size).learn()
    assert model.stop_reason == "explored" and score(model, lambda: make(size)) == pytest.approx(make(size).optimal_value)
    assert model.policy_set_sizes[0] == 1 and sum(model.policy_set_sizes) == size + model.n_flags > size


def test_small_budgets_and_a_callback_only_pause_it():
    whole, parts = (recursive(DeepSea(3), 3, n_trajectories=8) for _ in range(2))
    whole.learn(2000)
    for _ in range(40):
        parts.learn(50, reset_num_timesteps=False)
    assert whole.n_oracle_calls == parts.n_oracle_calls > 0 and same_parameters(whole, parts)
    assert parts.learn(1000, StopTrainingOnMaxEpisodes(5)).stop_reason == "callback"
    assert score(parts.learn(), lambda: DeepSea(3)) == pytest.approx(0.99)


def test_the_remaining_steps_exploit():
    model = recursive(SyncVectorEnv([lambda: DeepSea(3)] * 8), 3).learn(16_000)
    assert model.exploration_finished and np.mean([episode["r"] for episode in model.ep_info_buffer]) == pytest.approx(0.99)


def test_snapshots_stay_as_they_were():
    model = recursive(vec(lambda: DeepSea(3)), 3).learn(1500)
    snapshots = model._explorer._snapshots
    rules, states, legal = snapshots.greedy_rules.copy(), np.eye(9)[[0, 4, 8]], np.ones((3, 2), bool)
    before = snapshots.act(rules, states, legal, np.random.default_rng(0))
    for level in range(3):
        snapshots.update(level, np.tile(np.arange(2) != before[level], (10, 1)).T, 0)
    assert np.all(snapshots.act(snapshots.greedy_rules, states, legal, np.random.default_rng(0)) != before)
    assert np.all(snapshots.act(rules, states, legal, np.random.default_rng(0)) == before)


def test_calls_nest_deeper_than_pythons_stack():
    depth = sys.getrecursionlimit() + 50
    model = recursive(one_state(), 1, n_trajectories=1).learn()
    explorer, reached = model._explorer, []

    def nested(remaining):
        if remaining:
            yield nested(remaining - 1)
        reached.append(remaining)

    explorer._calls.append(nested(depth))
    model.learn(10)
    assert reached == list(range(depth + 1))


def test_the_oracle_of_a_function_class_is_the_one_asked():
    class Trusting(LinearClass):
        def check(self, *_):
            return Verdict(False, 0.0, None)

    model = recursive(vec(lambda: DeepSea(4)), 4, function_class=Trusting(), n_trajectories=4).learn()
    assert model.policy_set_sizes == [1] * 4 and model.n_oracle_calls == 2 * (3 + 2 + 1)


def test_ctrl_c_in_the_middle_of_a_call_skips_nothing():
    class Interrupted(LinearClass):
        countdown = 3

        def regress(self, *arguments):
            self.countdown -= 1
            if self.countdown == 0:
                raise KeyboardInterrupt
            return super().regress(*arguments)

    model = recursive(vec(lambda: DeepSea(3), 8), 3, function_class=Interrupted())
    with pytest.raises(KeyboardInterrupt):
        model.learn()
    assert score(model.learn(), lambda: DeepSea(3)) == pytest.approx(0.99)


def test_a_blank_policy_is_not_returned_in_silence():
    with pytest.warns(UserWarning, match="still blank"):
        recursive(vec(lambda: DeepSea(6)), 6).learn(3000)


def parity():
    """At each of three steps, the action that goes on is the product of two signs, which no linear function can tell."""
    signs = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1.0]])
    is_right = np.eye(2)[(signs.prod(axis=1) > 0).astype(int)]
    return FiniteMDPEnv(FiniteMDP(is_right[:, :, None] * np.full(4, 0.25), is_right, np.full(4, 0.25)), signs)


@pytest.mark.parametrize("seed", range(3))
def test_a_kernel_class_solves_what_the_linear_one_cannot(seed, tmp_path):
    def trained(function_class):
        settings = {"explorer": "recursive", "horizon": 3, "features": np.positive, "seed": seed}
        return DMQ(vec(parity, 8), explorer_kwargs={"function_class": function_class}, **settings).learn()

    def value(model):
        return compare_policies(parity, {"model": model}, 50, max_episode_steps=3).mean_return("model").mean

    assert value(trained(LinearClass())) < 2.4
    model = trained(KernelClass())
    model.save(tmp_path / "model")
    assert value(model) == value(DMQ.load(tmp_path / "model", trusted=True)) == 3
    with pytest.raises(ValueError, match="no weights"):
        model.export(tmp_path / "policy.c")
