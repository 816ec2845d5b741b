"""The fixtures were saved by release 0.1.0 on Python 3.11, from a script with the definitions below."""

import dataclasses
import enum
import io
import sys
from pathlib import Path

import numpy as np
import pytest

from sb3_boost import BoostedPolicyIteration
from sb3_boost.boosting import WeakLearner

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_1"


class Fit(enum.Enum):
    LEAST_SQUARES = 1


@dataclasses.dataclass
class LinearPolicy:
    weights: np.ndarray
    fit: Fit = Fit.LEAST_SQUARES

    def predict(self, features):
        return np.eye(self.weights.shape[1])[np.argmax(features @ self.weights, axis=1)]


class LinearLearner(WeakLearner):
    def fit(self, features, gains, context):
        return LinearPolicy(np.linalg.lstsq(features, gains)[0])


def follow_the_spin(observation):
    return int(observation[3] > 0)


def assert_acts_as_saved(model, name):
    expected = np.load(FIXTURES / f"{name}.npz")
    np.testing.assert_array_equal(model.predict(expected["observations"], deterministic=True)[0], expected["actions"])
    np.testing.assert_allclose(model.action_probabilities(expected["observations"]), expected["probabilities"], atol=1e-6)


@pytest.mark.filterwarnings("ignore:Too few steps")
@pytest.mark.parametrize("name", ["script_classes", "script_function"])
def test_what_a_script_defined_is_found_by_name(name, monkeypatch):
    for definition in (Fit, LinearPolicy, LinearLearner, follow_the_spin):
        monkeypatch.setattr(sys.modules["__main__"], definition.__name__, definition, raising=False)
    model = BoostedPolicyIteration.load(FIXTURES / name, env="CartPole-v1", trusted=True)
    assert_acts_as_saved(model, name)
    file = io.BytesIO()
    model.save(file)
    assert_acts_as_saved(BoostedPolicyIteration.load(file, trusted=True), name)
    assert model.learn(400).num_timesteps == 400


@pytest.mark.parametrize(
    ("name", "lacking"),
    [("script_classes", "LinearLearner"), ("script_function", "follow_the_spin"), ("script_lambda", "<lambda>")],
)
def test_what_is_not_defined_is_named(name, lacking):
    with pytest.raises(ValueError, match=f"{lacking} was saved by another release of Python.*custom_objects"):
        BoostedPolicyIteration.load(FIXTURES / name, trusted=True)


def test_a_lambda_can_be_passed_again():
    model = BoostedPolicyIteration.load(FIXTURES / "script_lambda", initial_policy=follow_the_spin)
    assert_acts_as_saved(model, "script_function")
