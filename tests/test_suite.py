"""The suite's probes, on one seed each, and short runs of its real tasks."""

from contextlib import ExitStack

import pytest

from benchmarks.suite.__main__ import main
from benchmarks.suite.ablations import DISCRETE, REAL_VALUED
from benchmarks.suite.probe_envs import AsRealValued
from benchmarks.suite.probes import PROBES
from benchmarks.suite.tasks import TASKS, ppo_for, run_task
from sb3_boost import BoostedPolicyIteration
from tests.helpers import same_parameters, vec
from tests.toy_envs import Sign

SEED = 100
# Most of those that hold on at least 9 seeds in 10. docs/benchmarks.md has the results of all.
RELIABLE = [
    "pendulum_plus_1000",
    "pendulum_in_20_files",
    "mountain_car_saved_early",
    "offset_in_episodes_of_fixed_length",
    "offset_in_episodes_of_fixed_length,_real_valued",
    "an_episode_without_end,_real_valued",
    "rare_prize",
    "rare_loss,_real_valued",
    "heavy_tailed_noise",
    "reversal_in_a_new_env",
    "ten_arms_in_one_step",
    "an_episode_without_end",
    "delayed_prize",
    "cartpole_with_a_tiny_column",
    "cartpole_with_20_noise_columns",
    "battery_in_5000_steps",
]


@pytest.mark.parametrize("name", RELIABLE)
def test_a_probe_holds(name):
    assert PROBES[name].run(SEED) >= PROBES[name].bar


@pytest.mark.parametrize(
    ("name", "floor"),
    [("pendulum_on_256_envs", -400), ("rare_loss", 0.65), ("reversal_unannounced", 0.8), ("short_corridor", -20)],
)
def test_a_probe_that_often_misses_its_bar_stays_far_from_the_wrong_answer(name, floor):
    assert PROBES[name].run(SEED) >= floor


@pytest.mark.parametrize(
    ("name", "steps", "bar"), [("Acrobot", 6000, -120), ("LostSales", 100_000, -1050), ("KeyCorridorS3R1", 30_000, 0.9)]
)
def test_a_real_task_is_learned(name, steps, bar):
    assert run_task(name, "boost", SEED, steps=steps)["return"] >= bar


@pytest.mark.parametrize("name", TASKS)
def test_ppo_can_take_every_task(name):
    contender = ppo_for(TASKS[name])
    assert contender.make_model(contender.make_envs(TASKS[name].make_env), SEED).num_timesteps == 0


@pytest.mark.parametrize(("study", "make_env"), [(DISCRETE, Sign), (REAL_VALUED, lambda: AsRealValued(Sign()))])
def test_each_ablation_patches_something_that_exists(study, make_env):
    for patches in study.mechanisms.values():
        with ExitStack() as stack:
            for patch in patches:
                stack.enter_context(patch)
            model = BoostedPolicyIteration(vec(make_env), seed=0).learn(700)
        assert not same_parameters(model, BoostedPolicyIteration(make_env()))


def test_the_command_prints_a_table(tmp_path, capsys):
    main(["probes", "battery_in_5000_steps", "--seeds", "1", "--jobs", "1", "--out", str(tmp_path)])
    assert "| battery in 5000 steps | share of the optimum | 0.65 |" in capsys.readouterr().out
