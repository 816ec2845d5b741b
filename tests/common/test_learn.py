import copy
import csv
import sys

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common import callbacks
from stable_baselines3.common.logger import configure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import ALGORITHMS, SIGN_STATES, same_parameters, score, sign_accuracy, vec
from tests.toy_envs import Faulty, Sign, raising

pytestmark = pytest.mark.parametrize("algorithm", ALGORITHMS)


class Recorder(callbacks.BaseCallback):
    def __init__(self, stop_at=None, verdict=False):
        super().__init__()
        self.events, self.deciders, self.stop_at, self.verdict = [], [], stop_at, verdict

    def _on_training_start(self):
        self.events.append("start")

    def _on_rollout_start(self):
        self.events.append("(")

    def _on_step(self):
        self.deciders.append(self.model.policy.decider)
        return self.verdict if self.n_calls == self.stop_at else True

    def _on_rollout_end(self):
        self.events.append(")")

    def _on_training_end(self):
        self.events.append("end")


@pytest.mark.parametrize(("n_envs", "budget"), [(1, 0), (1, 1), (1, 64), (1, 3001), (4, 1e3), (7, 6000)])
def test_the_budget_is_exact_and_every_step_is_counted(algorithm, n_envs, budget):
    env, recorder = vec(Sign, n_envs), Recorder()
    model = algorithm(env, seed=0).learn(budget, recorder)
    assert budget <= model.num_timesteps < budget + n_envs
    assert sum(env.get_attr("n_steps")) == model.num_timesteps == recorder.n_calls * n_envs
    assert model.stop_reason == "total_timesteps"


def test_a_short_run_fits_on_its_last_steps(algorithm):
    assert sign_accuracy(algorithm(Sign(length=1), seed=0).learn(200)) > 0.85


def test_callbacks_are_called_in_sb3s_order_with_its_locals(algorithm):
    recorder = Recorder()
    model = algorithm(vec(Sign), seed=0).learn(2000, recorder)
    assert recorder.events == ["start", *["(", ")"] * model._n_updates, "end"]
    assert {"new_obs", "actions", "rewards", "dones", "infos", "total_timesteps"} <= recorder.locals.keys()
    assert recorder.locals["self"] is model


@pytest.mark.parametrize("verdict", [False, None, np.False_])
@pytest.mark.parametrize("stop_at", [1, 700, 1990])
def test_a_callback_stops_at_once_and_keeps_what_it_saw(algorithm, stop_at, verdict):
    recorder = Recorder(stop_at, verdict)
    model = algorithm(Sign(), seed=0).learn(2000, recorder)
    assert (model.num_timesteps, model.stop_reason, recorder.events[-1]) == (stop_at, "callback", "end")
    assert model.policy.decider is recorder.deciders[-1]


def test_built_in_callbacks(algorithm, tmp_path):
    good_enough = callbacks.StopTrainingOnRewardThreshold(9.5)
    evaluation = callbacks.EvalCallback(vec(Sign), good_enough, eval_freq=100, best_model_save_path=tmp_path, verbose=0)
    every = callbacks.EveryNTimesteps(100, callbacks.CheckpointCallback(1, tmp_path))
    model = algorithm(vec(Sign), seed=0)
    model.learn(50_000, [evaluation, every, callbacks.LogEveryNTimesteps(8)], log_interval=None, progress_bar=True)
    assert model.stop_reason == "callback"
    assert same_parameters(algorithm.load(tmp_path / "best_model"), model)
    assert algorithm.load(tmp_path / "rl_model_100_steps").num_timesteps == 100

    assert algorithm(Sign()).learn(1000, callbacks.StopTrainingOnMaxEpisodes(7)).num_timesteps == 70
    stagnant = callbacks.StopTrainingOnNoModelImprovement(2)
    evaluation = callbacks.EvalCallback(vec(Sign), callback_after_eval=stagnant, eval_freq=200, verbose=0)
    assert algorithm(vec(Sign), seed=0).learn(50_000, evaluation).stop_reason == "callback"


def test_logs(algorithm, tmp_path, capsys):
    model = algorithm(vec(Sign), seed=0)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(8000)
    with (tmp_path / "progress.csv").open() as file:
        last = list(csv.DictReader(file))[-1]
    assert int(last["time/total_timesteps"]) == 8000 and float(last["rollout/ep_len_mean"]) == 10
    assert float(last["rollout/ep_rew_mean"]) > 7 and float(last["rollout/success_rate"]) > 0.7
    assert {"time/fps", "time/iterations", "time/time_elapsed", "train/n_updates"} <= last.keys()

    capsys.readouterr()
    algorithm(Sign()).learn(600)
    algorithm(Sign(), verbose=1).learn(600, log_interval=None)
    assert capsys.readouterr().out == ""
    algorithm(Sign(), verbose=1, tensorboard_log=str(tmp_path)).learn(600)
    assert "ep_rew_mean" in capsys.readouterr().out
    assert "rollout/ep_rew_mean" in EventAccumulator(str(tmp_path / f"{algorithm.__name__}_1")).Reload().Tags()["scalars"]


def test_a_seed_fixes_the_result_whatever_is_evaluated_meanwhile(algorithm):
    evaluation = callbacks.EvalCallback(vec(Sign), eval_freq=50, deterministic=False, verbose=0)
    plain = algorithm(vec(Sign), seed=3).learn(3000)
    assert same_parameters(plain, algorithm(vec(Sign), seed=3).learn(3000, evaluation))
    assert not same_parameters(plain, algorithm(vec(Sign), seed=4).learn(3000))


def test_early_progress_does_not_depend_on_the_budget(algorithm):
    short, long = (algorithm(vec(Sign), seed=0).learn(budget, Recorder(stop_at=1000)) for budget in (10_000, 1_000_000))
    assert same_parameters(short, long)


def test_training_continues_in_small_calls_and_on_any_number_of_envs(algorithm):
    model = algorithm(vec(Sign, 2), seed=0)
    for _ in range(10):
        model.learn(100, reset_num_timesteps=False)
    assert model.num_timesteps == 1000 and {episode["l"] for episode in model.ep_info_buffer} == {10}
    model.set_env(vec(Sign, 5))
    assert model.learn(3000).num_timesteps == 3000
    assert sign_accuracy(model) > 0.9
    with pytest.raises(ValueError, match="Observation spaces do not match"):
        model.set_env("CartPole-v1")


@pytest.mark.parametrize(("error", "reason"), [(KeyboardInterrupt, "interrupted"), (ZeroDivisionError, "error")])
def test_ctrl_c_or_a_crash_in_the_env_leaves_a_usable_model(algorithm, error, reason, tmp_path):
    model = algorithm(Faulty(Sign(), 2500, raising(error)), seed=0)
    with pytest.raises(error):
        model.learn(10_000, progress_bar=True)
    assert model.stop_reason == reason and sign_accuracy(model) > 0.85
    model.save(tmp_path / "model")
    assert same_parameters(model, algorithm.load(tmp_path / "model"))
    assert sign_accuracy(model.learn(1000, reset_num_timesteps=False, progress_bar=True)) > 0.85


def interrupt_at_line(countdown):
    """A trace function that raises as Ctrl-C does, at the package's line of that number."""

    def trace(frame, event, _):
        nonlocal countdown
        countdown -= event == "line"
        if countdown == 0:
            raise KeyboardInterrupt
        return trace if "sb3_boost" in frame.f_code.co_filename else None

    return trace


def test_ctrl_c_at_any_line_leaves_a_model_that_trains_on(algorithm):
    model = algorithm(vec(Sign), n_steps=2, gamma=0.5, trial_interval=0, seed=0).learn(200)
    for line in np.random.default_rng(0).integers(1, 2000, 150):
        with pytest.raises(KeyboardInterrupt):
            sys.settrace(interrupt_at_line(line))
            model.learn(10**6, reset_num_timesteps=False)
        sys.settrace(None)
        assert model.learn(16, reset_num_timesteps=False).stop_reason == "total_timesteps"
    assert sign_accuracy(model) > 0.85


def test_parameters_move_between_models(algorithm, tmp_path):
    trained, fresh = algorithm(vec(Sign), seed=0).learn(2000), algorithm(Sign())
    parameters = trained.get_parameters()
    fresh.set_parameters(parameters)
    for tensor in parameters["policy"].values():
        tensor.zero_()
    assert same_parameters(trained, fresh) and sign_accuracy(fresh) > 0.85

    trained.save(tmp_path / "model")
    fresh = algorithm(Sign())
    fresh.set_parameters(tmp_path / "model")
    assert same_parameters(trained, fresh)

    for wrong, error in [({}, ValueError), ({"actor": {}}, ValueError), ({"policy": {}}, RuntimeError)]:
        with pytest.raises(error):
            fresh.set_parameters(wrong)
    with pytest.raises(RuntimeError, match="unexpected"):
        fresh.set_parameters({"policy": {**algorithm(Sign()).get_parameters()["policy"], "bias": np.zeros(1)}})
    assert same_parameters(trained, fresh)

    trained.policy.save(tmp_path / "policy.pth")
    policy = type(trained.policy).load(tmp_path / "policy.pth")
    np.testing.assert_array_equal(*(one.predict(SIGN_STATES, deterministic=True)[0] for one in (policy, trained)))


def test_a_trained_model_can_be_copied_and_the_copy_trains_alike(algorithm):
    model = algorithm(vec(Sign), seed=0).learn(1000, Recorder())
    twin = copy.deepcopy(model)
    assert same_parameters(model.learn(1000), twin.learn(1000))


def registered_sign(threshold):
    return gym.make(gym.envs.registration.EnvSpec("Sign-v0", Sign, reward_threshold=threshold))


def test_learn_stops_at_a_confirmed_threshold(algorithm):
    model = algorithm(vec(lambda: registered_sign(9.0)), seed=0).learn()
    assert model.stop_reason == "reward_threshold" and score(model, Sign) >= 9


def test_a_threshold_in_other_units_is_ignored(algorithm):
    model = algorithm(vec(lambda: gym.wrappers.TransformReward(registered_sign(9.0), lambda reward: 100 * reward)), seed=0)
    model.max_timesteps = 7000
    assert model.learn().stop_reason == "max_timesteps" and sign_accuracy(model) > 0.95


def test_learn_stops_at_its_cap(algorithm):
    model = algorithm(vec(Sign), seed=0)
    model.max_timesteps = 600
    assert (model.learn().stop_reason, model.num_timesteps) == ("max_timesteps", 600)


@pytest.mark.parametrize("budget", [-1, 0.5, "1e5", float("inf")])
def test_a_bad_budget_is_refused(algorithm, budget):
    with pytest.raises(ValueError, match="total_timesteps must be a whole number"):
        algorithm(Sign()).learn(budget)
