import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.exact import battery_rule
from benchmarks.offline import record
from sb3_boost import DMQ
from sb3_boost.envs import Battery, FiniteMDP, FiniteMDPEnv, Inventory
from tests.dmq.test_planning import STATES, ring
from tests.helpers import aim_error, same_parameters, sign_accuracy, vec
from tests.toy_envs import Aim, Sign


def random_log(env, n_steps):
    return record(env, None, n_steps, epsilon=1, seed=0)


@pytest.fixture(scope="module")
def log():
    return random_log(Sign(), 1000)


def test_a_full_log_gives_the_exact_policy_and_values():
    mdp = ring()
    env = FiniteMDPEnv(mdp)
    data = random_log(env, 20_000)
    model = DMQ(env, gamma=0.9).learn_offline(data)
    best = mdp.optimal_q_values(0.9)
    assert model.predict(STATES, deterministic=True)[0].tolist() == best.argmax(axis=1).tolist() and model.num_timesteps == 0
    report = model.offline_report
    assert report.coverage == 1 and report.value == pytest.approx(best[0].max(), abs=0.02)
    logged_policy = pd.crosstab(data["observations"], data["actions"], normalize="index").to_numpy()
    assert report.logged_value == pytest.approx(mdp.values(logged_policy, 0.9)[0], abs=0.01)


def test_a_horizon_gives_the_exact_value():
    mdp = ring()
    data = random_log(FiniteMDPEnv(mdp), 3)
    with pytest.raises(ValueError, match="Row 1 does not start"):
        DMQ(FiniteMDPEnv(mdp), horizon=3).learn_offline(data | {"next_observations": data["next_observations"] * 0 + 5})
    env = vec(lambda: FiniteMDPEnv(mdp), 1).envs[0]
    data = record(env, None, 3000, epsilon=1, seed=0, max_episode_steps=3)
    value = DMQ(env, horizon=3).learn_offline(data).offline_report.value
    assert value == pytest.approx(mdp.optimal_q_values(horizon=3)[0].max(), abs=1e-3)


def test_a_lucky_sample_does_not_win_and_an_untried_action_never_does():
    env = FiniteMDPEnv(FiniteMDP(np.zeros((1, 3, 1)), [[0, 0, 0]], [1]))
    rewards = np.append(np.random.default_rng(0).normal(-5, 1, 200), -4)
    zeros = np.zeros(201, int)
    data = {"observations": zeros, "next_observations": zeros, "terminations": zeros + 1, "rewards": rewards}
    assert DMQ(env).learn_offline(data | {"actions": [1] * 200 + [2]}).predict(0)[0] == 1


@pytest.mark.parametrize(("epsilon", "gain"), [(0.2, 0), (0, -0.005)])
def test_it_is_no_worse_than_the_logged_rule(epsilon, gain):
    model = DMQ(Battery(), seed=0).learn_offline(record(Battery(), battery_rule, 5000, epsilon, seed=0))
    value = Battery.value(lambda observations: model.predict(observations, deterministic=True)[0])
    assert value >= Battery.value(battery_rule) * (1 + gain)


def test_a_log_that_leads_out_of_itself_is_not_trusted():
    env = FiniteMDPEnv(ring())
    data = {"observations": [0], "actions": [0], "rewards": [1], "next_observations": [1], "terminations": [False]}
    report = DMQ(env).learn_offline(data).offline_report
    assert report.coverage == 0.5 and not report.is_covered and "Do not trust" in str(report)


def test_a_csv_file_gives_the_same_policy(log, tmp_path):
    table = pd.DataFrame(
        np.hstack([log["observations"], log["next_observations"]]), columns=["x", "y", "x2", "y2"], dtype=float
    )
    table = table.assign(act=log["actions"], rewards=log["rewards"], end=log["terminations"], note="text")
    table.iloc[:, ::-1].to_csv(tmp_path / "log.csv")
    columns = {"observations": ["x", "y"], "next_observations": ["x2", "y2"], "actions": "act", "terminations": "end"}
    model = DMQ(Sign(), seed=0).learn_offline(pd.read_csv(tmp_path / "log.csv"), **columns)
    assert same_parameters(model, DMQ(Sign(), seed=0).learn_offline(log))
    with pytest.raises(ValueError, match="Did you mean 'act'"):
        DMQ(Sign()).learn_offline(table, **columns | {"actions": "acts"})
    with pytest.raises(ValueError, match="which column or columns hold the observations"):
        DMQ(Sign()).learn_offline(table)


@pytest.mark.parametrize(
    "settings", [{}, {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}]
)
def test_a_replay_buffer_that_has_wrapped_around(settings):
    dqn = DQN("MlpPolicy", vec(Sign), buffer_size=1200, learning_starts=10**6, seed=0, **settings).learn(2000)
    model = DMQ(Sign(), gamma=0.5, seed=0).learn_offline(dqn.replay_buffer)
    assert sign_accuracy(model) > 0.9 and model.offline_report.n_steps >= 1196


def test_the_scaled_actions_of_a_replay_buffer_are_unscaled():
    sac = SAC("MlpPolicy", Aim(gain=20, bound=20), learning_starts=10**6, buffer_size=4000, seed=0).learn(4000)
    assert aim_error(DMQ(Aim(gain=20, bound=20), gamma=0, seed=0).learn_offline(sac.replay_buffer), 20) < 0.3


def test_learn_goes_on_with_the_same_transitions(log, tmp_path):
    DMQ(Sign(), gamma=0.5, seed=0).learn_offline(log).save(tmp_path / "model")
    model = DMQ.load(tmp_path / "model", env=Sign())
    assert model.offline_report.n_steps == 1000
    model.learn(64)
    assert model._explorer.data.counts.sum() == 1064 and sign_accuracy(model) > 0.9 and model.offline_report is None


def changed(values, row, value):
    values = values.astype(object)
    values[row] = value
    return values


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("rewards", lambda values: values[:-1], "rewards has no row 999"),
        ("rewards", lambda values: changed(values, 7, np.nan), "rewards has nan in row 7"),
        ("rewards", lambda values: changed(values, 7, 1e200), r"rewards has 1e\+200 in row 7"),
        ("rewards", lambda values: changed(values, 7, "1,5"), "rewards has '1,5' in row 7"),
        ("next_observations", lambda values: changed(values, (8, 1), np.inf), r"next_observations .* 'obs\[1\]' in row 8"),
        ("observations", lambda values: [*values[:3], [1], *values[4:]], "observations has .* in row 3"),
        ("actions", lambda values: changed(values, 9, 2), "actions has 2.0 in row 9"),
        ("actions", lambda values: changed(values, 9, 0.5), "actions has 0.5 in row 9"),
        ("terminations", lambda values: changed(values, 4, 2), "terminations has 2.0 in row 4"),
    ],
)
def test_bad_data_are_named_by_row_and_change_nothing(log, name, change, message):
    model = DMQ(Sign())
    with pytest.raises(ValueError, match=message):
        model.learn_offline(log | {name: change(log[name])})
    assert same_parameters(model, DMQ(Sign())) and not len(model._explorer.data)


def test_masks_are_checked_and_obeyed():
    data = random_log(Inventory(), 2000)
    orders = DMQ(Inventory()).learn_offline(data).predict(Inventory.states())[0]
    assert Inventory.states()["action_mask"][np.arange(len(orders)), orders].all() and orders.any()
    with pytest.raises(ValueError, match=r"in row 5\. That row's mask"):
        DMQ(Inventory()).learn_offline(data | {"actions": changed(data["actions"], 5, 1)})


def test_bad_requests(log):
    for model, data, message in [
        (DMQ(Sign()), "log.csv", "not a str"),
        (DMQ(Sign()), {key: value for key, value in log.items() if key != "rewards"} | {"reward": 1}, "Did you mean 'reward'"),
        (DMQ(Sign()), {key: value[:0] for key, value in log.items()}, "no rows"),
        (DMQ(Sign(), explorer="recursive", horizon=3), log, "explorer='planning'"),
        (DMQ(VecNormalize(vec(Sign))), log, "without VecNormalize"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.learn_offline(data)


def test_columns_may_be_an_index_and_must_be_in_the_order_of_the_features(log):
    table = pd.DataFrame(np.hstack([log["observations"], log["next_observations"]]), columns=["a", "b", "next_a", "next_b"])
    table = table.assign(actions=log["actions"], rewards=log["rewards"], terminations=log["terminations"])
    model, same = (DMQ(Sign(), feature_names=["a", "b"], seed=0) for _ in range(2))
    model.learn_offline(table, observations=table.columns[:2], next_observations=table.columns[2:4], truncations=None)
    assert same_parameters(model, same.learn_offline(log | {"truncations": None}))
    with pytest.raises(ValueError, match="in another order"):
        model.learn_offline(table, observations=["b", "a"], next_observations=["next_b", "next_a"])
