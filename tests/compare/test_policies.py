import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_boost import DMQ, BoostedPolicyIteration
from sb3_boost.compare import compare, compare_policies
from sb3_boost.envs import Battery, DeepSea, Inventory, LostSales
from tests.helpers import vec
from tests.toy_envs import Aim, Sign


def trader(cheap):
    return lambda obs: np.where(obs[..., 0] >= 20, 0, np.where(obs[..., 2] < cheap, 4, np.where(obs[..., 2] > 60, 0, 2)))


def test_the_returns_are_those_of_a_plain_loop_however_the_env_is_given():
    def by_hand(seed):
        env = Battery()
        observation, _ = env.reset(seed=seed)
        rewards = []
        for _ in range(24):
            observation, reward, *_ = env.step(trader(42)(observation))
            rewards.append(reward)
        return sum(rewards)

    for env in ("sb3_boost/Battery-v0", Battery, Battery(), vec(Battery, 3), gym.make_vec("sb3_boost/Battery-v0", 4)):
        result = compare_policies(env, {"rule": trader(42)}, 7, seed=5)
        np.testing.assert_allclose(result.returns["rule"], [by_hand(5 + index) for index in range(7)], rtol=1e-6)


def test_the_intervals_cover_the_exact_values_at_their_stated_rate():
    class Batched:
        def __init__(self, cheap):
            self.predict = lambda observations, deterministic: (trader(cheap)(observations), None)

    first, second = (Battery.value(trader(cheap)) for cheap in (42, 48))
    returns = compare_policies(Battery, {"a": Batched(42), "b": Batched(48)}, 6000)
    covered = []
    for start in range(0, 6000, 30):
        part = type(returns)({name: values[start : start + 30] for name, values in returns.returns.items()}, None)
        pairs = [(part.mean_return("a"), first), (part.difference("b"), second - first)]
        covered.append([estimate.interval[0] <= exact <= estimate.interval[1] for estimate, exact in pairs])
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.04)


def test_pairing_resolves_what_the_means_cannot():
    rules = {f"cap {cap}": lambda observation, cap=cap: int(np.clip(25 - observation[-1], 0, cap)) for cap in (12, 7)}
    result = compare_policies(LostSales, rules, 25)
    assert result.difference("cap 7").interval[0] > 0 and "| better" in str(result)
    assert result.mean_return("cap 7").interval[0] < result.mean_return("cap 12").interval[1]


def test_models_of_every_kind_play_as_they_predict():
    deep = DMQ(vec(lambda: DeepSea(4)), horizon=4, seed=0).learn(1000)
    assert compare_policies(lambda: DeepSea(4), {"dmq": deep}, 2).mean_return("dmq").mean == pytest.approx(0.99)
    masked = BoostedPolicyIteration(Inventory(), seed=0).learn(1000)
    assert compare_policies(Inventory, {"idle": lambda _: 0, "model": masked}, 4).mean_return("idle").mean == 0
    policies = {"exact": lambda observation: observation / 2, "grid": DMQ(Aim()), "real": BoostedPolicyIteration(Aim())}
    result = compare_policies(Aim, policies, 4)
    assert result.mean_return("exact").mean == 0 > result.mean_return("real").mean > result.mean_return("grid").mean


def test_integer_actions_are_not_moved_to_a_grid():
    class Count(Sign):
        def __init__(self):
            super().__init__(length=-1)
            self.action_space = spaces.Box(0, 5000, (), np.int64)

        def step(self, action):
            return self.observe(), float(action), False, False, {}

    result = compare_policies(Count, {"a|b\n": lambda _: 1237}, 2, max_episode_steps=3)
    assert result.returns["a|b\n"].tolist() == [3711, 3711]
    assert r"| a\|b\n |" in str(result) and "cut at 3 steps" in str(result)


def test_compare_takes_a_fixed_rule(tmp_path):
    baselines = {"=my rule": lambda observation: observation[0] > 0}
    result = compare(Sign, ["dmq"], baselines=baselines, seeds=1, steps=200, out=tmp_path, n_jobs=1, progress_bar=False)
    assert result.baselines == {"=my rule": 10} and "| =my rule  | 10 " in str(result)
    assert "my rule" not in (tmp_path / "results.csv").read_text()


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ([abs], "must be a dict"),
        ({}, "must be a dict"),
        ({"a": 3}, "'a' must be a function"),
        ({"a": lambda _: 7}, "'a' must return"),
    ],
)
def test_bad_requests(policies, message):
    with pytest.raises(ValueError, match=message):
        compare_policies(Sign, policies)
