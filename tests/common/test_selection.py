"""The selection is tested on a booster that follows a script, so that the best iterate is known."""

import numpy as np
import pytest

from sb3_boost import BoostedPolicyIteration
from sb3_boost.boosting.interfaces import Booster
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.trees.forest import NODE, Forest
from tests.helpers import sign_accuracy, vec
from tests.toy_envs import Sign


class Scripted(Booster):
    def __init__(self, threshold_at):
        self.threshold_at = threshold_at

    def improve(self, policy, batch, context):
        nodes = np.array(
            [(self.threshold_at(context.iteration), 0, 1, -1, 1), (np.inf, 0, 1, -1, 0), (np.inf, 0, 2, -1, 0)], NODE
        )
        return Mixture.single(context.heads, Forest.from_tree(nodes, np.array([[0, 0], [1, 0], [0, 1]])))


def scripted(threshold_at, make_env=Sign, **settings):
    return BoostedPolicyIteration(
        vec(make_env), booster=Scripted, booster_kwargs={"threshold_at": threshold_at}, seed=0, **settings
    )


@pytest.mark.parametrize("settings", [{}, {"trial_interval": 1}])
def test_an_earlier_iterate_replaces_a_worse_last_one(settings):
    assert sign_accuracy(scripted(lambda t: 0.0 if t == 4 else 0.5, **settings).learn(12_000)) == 1


def test_without_evidence_against_it_the_last_iterate_stays():
    model = scripted(lambda t: t * 1e-9).learn(12_000)
    assert model.policy.decider.forest.nodes["threshold"][0] == model._n_updates * 1e-9


def test_learn_stops_when_progress_has_ended(monkeypatch):
    monkeypatch.setattr("sb3_boost.common.selection.stopping.PATIENCE", 5000)
    model = scripted(lambda t: 0.5 if t < 20 else 0.0).learn()
    assert model.stop_reason == "no_progress" and sign_accuracy(model) == 1 and model.num_timesteps < 50_000


def test_trials_can_be_switched_off():
    assert sign_accuracy(scripted(lambda t: 0.0 if t == 4 else 0.5, trial_interval=0).learn(12_000)) < 0.8


def test_training_on_does_not_lose_a_better_policy():
    model = scripted(lambda t: 0.0 if t == 1 else 0.5).learn(100)
    assert sign_accuracy(model.learn(5000)) == 1


def test_policies_are_compared_in_an_env_that_never_ends():
    model = scripted(lambda t: 0.0 if t == 1 else 0.5, lambda: Sign(length=-1)).learn(100)
    assert sign_accuracy(model.learn(45_000)) == 1


def test_the_model_says_what_it_kept_and_why(tmp_path):
    model = scripted(lambda t: 0.0 if t == 4 else 0.5).learn(12_000)
    selection = model.selection
    assert (selection.kept, selection.n_steps, selection.mean_return) == ("checkpoint", 4 * 320, 10)
    # A threshold of 0.5 is wrong in a quarter of the states.
    assert selection.difference == pytest.approx(2.5, abs=3 * selection.difference_error)
    assert str(selection).startswith("Kept an earlier iterate, from step 1,280. It returned 10: +")
    assert model.learn(5000).selection.kept == "baseline"
    assert (
        str(scripted(lambda t: 0.5, trial_interval=0).learn(500).selection) == "Kept the last iterate, without evaluating it."
    )


def test_policies_meet_the_same_episodes():
    selection = scripted(lambda t: 0.5 + t * 1e-9).learn(12_000).selection
    assert selection.kept == "last" and selection.n_episodes >= 4 and selection.difference == selection.difference_error == 0


class Gamble(Sign):
    """Action 1 pays 1, and -300 one time in 100."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, action * (-300.0 if self.np_random.random() < 0.01 else 1.0), *rest


@pytest.mark.parametrize("seed", range(5))
def test_a_few_lucky_episodes_do_not_bring_back_a_policy_with_a_rare_loss(seed):
    model = scripted(lambda t: 0.6 if t < 20 else 9.0, Gamble)
    model.set_random_seed(seed)
    assert model.learn(12_000).selection.kept == "last"
