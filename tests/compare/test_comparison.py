import csv
import functools
import math
import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_boost.compare import Run, comparison, evaluation
from sb3_boost.compare import compare as unabridged_compare
from tests.toy_envs import Sign

QUICK_PPO = {"ppo": {"n_steps": 64, "n_epochs": 1}}


@pytest.fixture
def compare(tmp_path):
    return functools.partial(
        unabridged_compare, algos=["boost"], seeds=1, steps=400, out=tmp_path, n_eval_episodes=4, n_jobs=1, progress_bar=False
    )


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(comparison, "_WRITERS", {name: w for name, w in comparison._WRITERS.items() if ".png" not in name})


@pytest.fixture
def trained(monkeypatch, no_pictures):
    """The seeds that are trained on, in order."""
    seeds, train = [], comparison.train
    monkeypatch.setattr(comparison, "train", lambda *arguments: seeds.append(arguments[-1]) or train(*arguments))
    return seeds


class Lottery(Sign):
    """The return depends on the seed of the episode, and on nothing else."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(observation[1]), *rest


class Endless(Sign):
    def step(self, action):
        return self.observe(), 1.0, False, False, {}


class Masked(Sign):
    """Only the right action is legal."""

    def action_masks(self):
        return np.arange(2) == (self.state[0] > 0)


class FailsOnSeed(Sign):
    error = RuntimeError

    def reset(self, *, seed=None, options=None):
        if seed == 100 and "SIMULATOR_IS_UP" not in os.environ:
            raise self.error("the simulator is down")
        return super().reset(seed=seed)


def lottery_mean(n_episodes):
    env, total = Lottery(), 0.0
    for episode in range(n_episodes):
        env.reset(seed=evaluation.FIRST_SEED + episode)
        total += sum(env.step(0)[1] for _ in range(env.length))
    return total / n_episodes


def test_all_four_algorithms_are_scored_on_the_same_episodes(compare, tmp_path):
    settings = {"ppo": {**QUICK_PPO["ppo"], "normalize": True, "frame_stack": 2}}
    result = compare(
        Lottery, algos=["boost", "dmq", "ppo", "dqn"], seeds=[3, 7], steps=160, eval_interval=80, settings=settings
    )
    scores = [score for runs in result.runs.values() for run in runs for score in run.returns]
    assert len(scores) >= 16 and scores == pytest.approx([lottery_mean(4)] * len(scores), abs=1e-5)

    with (tmp_path / "results.csv").open() as results, (tmp_path / "curves.csv").open() as curves:
        rows, points = list(csv.DictReader(results)), list(csv.DictReader(curves))
    assert [(row["algorithm"], row["seed"]) for row in rows] == [(a, s) for a in ["boost", "dmq", "ppo", "dqn"] for s in "37"]
    # PPO is stopped in the middle of a rollout.
    assert {int(row["steps"]) for row in rows} == {160, 161}
    assert [float(point["return"]) for point in points] == scores
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("steps.png", "seconds.png"))


def test_a_run_stops_at_the_threshold_and_screening_does_not_move_it(compare, no_pictures):
    race = functools.partial(compare, Sign, steps=5000, threshold=9, stop_at_threshold=True, eval_interval=100)
    (run,), (screened,) = race().runs["boost"], race(screen=8).runs["boost"]
    assert max(run.returns[:-1]) < 9 <= run.returns[-1]
    assert run.cost(9) == (run.steps[-1], run.seconds[-1]) and run.steps[-1] < 2000
    assert screened.steps == run.steps and screened.returns[0] != run.returns[0]


def test_the_clock_stops_for_evaluations(compare, no_pictures, monkeypatch):
    now = [0.0]

    class Slow(Sign):
        def step(self, action):
            now[0] += 1
            return super().step(action)

    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    (run,) = compare(Slow, steps=2000, max_seconds=1000).runs["boost"]
    assert run.seconds == run.steps and len(run.steps) > 2
    assert run.env_seconds == run.steps[-1] == 1000


def test_peers_get_the_zoos_settings_for_an_id_and_say_so(compare, no_pictures):
    tuned = compare("Pendulum-v1", algos=["ppo", "dqn"], steps=8, n_eval_episodes=1)
    assert tuned.contenders[0].settings["use_sde"] and "ppo had RL Zoo's entry for this env" in str(tuned)
    assert list(tuned.runs) == ["ppo"] and "dqn was skipped" in str(tuned) and "Box" in tuned.skipped["dqn"]
    changed = compare("Pendulum-v1", algos=["ppo"], steps=8, n_eval_episodes=1, env_kwargs={"g": 3.0})
    assert "use_sde" not in changed.contenders[0].settings and "not tuned for this env" in str(changed)


def test_masks_reach_those_who_can_use_them(compare, no_pictures):
    result = compare(Masked, algos=["boost", "dmq", "ppo", "ppo_mask"], steps=80)
    assert {name: runs[0].returns[-1] for name, runs in result.runs.items()} == {"boost": 10, "dmq": 10, "ppo_mask": 10}
    assert "action masks" in result.skipped["ppo"]


def test_peers_take_dict_observations(compare, no_pictures):
    def make_env():
        return gym.wrappers.TransformObservation(Sign(), lambda x: {"x": x}, spaces.Dict(x=Sign().observation_space))

    assert list(compare(make_env, algos=["boost", "ppo"], steps=16).runs) == ["boost", "ppo"]


def test_only_an_env_without_a_time_limit_has_its_episodes_cut(compare, no_pictures):
    compare = functools.partial(compare, steps=8, n_eval_episodes=1)
    result = compare(Endless)
    assert result.runs["boost"][0].returns == [1000] and "cut at 1,000 steps" in str(result)
    assert compare(lambda: gym.wrappers.TimeLimit(Endless(), 1500)).runs["boost"][0].returns == [1500]


def test_a_rerun_does_only_what_is_missing_or_damaged(compare, trained, tmp_path):
    first = compare(lambda: Sign(5), seeds=2)
    next((tmp_path / "runs").glob("boost-1-*")).write_text('{"algorithm": "bo')
    second = compare(lambda: Sign(length=5), seeds=3)
    assert trained == [0, 1, 1, 2]
    assert second.runs["boost"][0] == first.runs["boost"][0]
    assert second.runs["boost"][1].returns == first.runs["boost"][1].returns


@pytest.mark.parametrize(
    "change",
    [{"env": lambda: Sign(6)}, {"steps": 88}, {"n_eval_episodes": 2}, {"settings": {"boost": {"gamma": 0.5}}}],
    ids=lambda change: next(iter(change)),
)
def test_results_of_other_settings_are_neither_used_nor_lost(compare, trained, change):
    for options in ({}, change, {}):
        compare(**{"env": Sign, "steps": 80} | options)
    assert trained == [0, 0]


def test_a_failed_run_is_reported_and_tried_again(compare, trained, monkeypatch, tmp_path):
    result = compare(FailsOnSeed, seeds=[0, 100, 200])
    assert [run.seed for run in result.runs["boost"]] == [0, 200]
    assert "boost failed on seed 100: RuntimeError: the simulator is down" in str(result)
    assert "raise self.error" in (tmp_path / "report.txt").read_text()
    monkeypatch.setenv("SIMULATOR_IS_UP", "1")
    assert not compare(FailsOnSeed, seeds=[0, 100, 200]).failures
    assert trained == [0, 100, 200, 100]


def test_an_interruption_keeps_the_finished_runs(compare, trained, monkeypatch):
    monkeypatch.setattr(FailsOnSeed, "error", KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        compare(FailsOnSeed, seeds=[0, 100])
    monkeypatch.setenv("SIMULATOR_IS_UP", "1")
    compare(FailsOnSeed, seeds=[0, 100])
    assert trained == [0, 100, 100]


def test_a_file_of_the_users_is_not_overwritten(compare, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="another folder"):
        compare(Sign)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_an_envs_name_stays_text(compare, tmp_path):
    name = r"=SUM($\nonsense$)"
    assert str(compare(type(name, (Sign,), {}), steps=8)).startswith(name)
    assert not any("SUM" in path.read_text() for path in tmp_path.glob("*.csv"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": Sign()}, "an id or a function"),
        ({"env": lambda: gym.make_vec("CartPole-v1")}, "one Gymnasium env"),
        ({"stop_at_threshold": True}, "no registered threshold"),
        ({"threshold": 5, "screen": 6}, "screen must be"),
        ({"seeds": []}, "at least one"),
        ({"dask": "unused"}, "either its address or a number of jobs"),
        ({"settings": {"boost": {"env_kwargs": {}}}}, "for boost alone"),
    ],
)
def test_bad_requests_are_refused(compare, options, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"env": Sign} | options)


@pytest.mark.parametrize(("n_in_a_row", "steps"), [(1, 10), (2, 30), (3, np.inf)])
def test_a_crossing_counts_only_if_it_holds(n_in_a_row, steps):
    run = comparison.Run("boost", 0, [10, 20, 30, 40], [1, 2, 3, 4], [6, 4, 5, 7], 0, 0, 0)
    assert run.cost(5, n_in_a_row) == (steps, steps / 10)


def test_the_summary_counts_unsolved_runs():
    def summary(finals):
        runs = [Run("ppo", 0, [10, 1000 * n], [0.1, n], [0, final], n / 4, 2000, 3e-5) for n, final in enumerate(finals, 1)]
        rules = comparison.Rules(5, 1, False, None, 1, None, 0, None, True)
        return comparison.Comparison(None, rules, [], {"ppo": runs}, {}, {}).summary("ppo")

    # Student's t for two degrees of freedom is 4.303, and the standard error is 2 / √3.
    assert summary([4, 6, 8]) == {
        "algorithm": "ppo",
        "final return": f"6 +/- {4.303 * 2 / math.sqrt(3):.2g}",
        "solved": "2/3",
        "steps to solve": "3k (2k to unsolved)",
        "seconds to solve": "3 (2 to unsolved)",
        "seconds in all": "2",
        "in the env": "25%",
        "model size": "2 kB",
        "predict": "30 us",
    }
    assert summary([6, 4, 4])["seconds to solve"] == "unsolved (1 to unsolved)"
