"""Both algorithms learn a known answer through every kind of space, mask and wrapper."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)

from sb3_boost.envs import FiniteMDP, FiniteMDPEnv
from tests.helpers import ALGORITHMS, SIGN_STATES, score, sign_accuracy, vec
from tests.toy_envs import Faulty, Sign

pytestmark = pytest.mark.parametrize("algorithm", ALGORITHMS)


class Quiz(gym.Env):
    """Shows one of a few observations, and pays for each entry of the action that is the one that belongs to it."""

    def __init__(self, observation_space, questions, action_space=None, answers=(0, 1)):
        self.observation_space, self.action_space = observation_space, action_space or spaces.Discrete(2)
        self.questions, self.answers = questions, answers

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.index = self.np_random.integers(len(self.questions))
        return self.questions[self.index], {}

    def step(self, action):
        assert action in self.action_space
        return self.questions[self.index], np.mean(action == self.answers[self.index]), True, False, {}


def assert_learns(algorithm, tmp_path, *quiz, steps=3000, **settings):
    model = algorithm(vec(lambda: Quiz(*quiz)), seed=0, **settings).learn(steps)
    model.save(tmp_path / "model")
    loaded, env = algorithm.load(tmp_path / "model", env=Quiz(*quiz)), Quiz(*quiz)
    for question, answer in zip(env.questions, env.answers, strict=True):
        action, _ = loaded.predict(question, deterministic=True)
        assert action in env.action_space
        np.testing.assert_array_equal(action, answer)
    return loaded


def image(row, column, channel):
    picture = np.zeros((5, 4, 3), np.uint8)
    picture[row, column, channel] = 255
    return picture


IMAGE = spaces.Box(0, 255, (5, 4, 3), np.uint8)
OBSERVATIONS = {
    "scalar box": (spaces.Box(0, 1, ()), [np.array(0.2, np.float32), np.array(0.7, np.float32)]),
    "matrix": (spaces.Box(-np.inf, np.inf, (2, 2), np.float64), [np.eye(2), np.diag([1, 1 + 1e-9])]),
    "integer box": (spaces.Box(0, 2**40, (1,), np.int64), [np.array([2**39]), np.array([2**39 + 1])]),
    "boolean box": (spaces.Box(0, 1, (2,), bool), [np.array([True, False]), np.array([True, True])]),
    "image": (IMAGE, [image(1, 2, 0), image(2, 1, 0)]),
    "discrete": (spaces.Discrete(3, start=-5), [-5, -3]),
    "multi-discrete": (spaces.MultiDiscrete([[2, 3]], start=[[7, -1]]), [np.array([[7, -1]]), np.array([[7, 1]])]),
    "multi-binary": (spaces.MultiBinary((2, 2)), [np.eye(2, dtype=np.int8), np.ones((2, 2), np.int8)]),
    "dict": (
        spaces.Dict(b=spaces.Discrete(2, start=4), a=IMAGE),
        [{"a": image(0, 0, 0), "b": 4}, {"a": image(0, 0, 0), "b": 5}],
    ),
    "tuple": (
        spaces.Tuple([spaces.Discrete(32), spaces.Box(0, 1, (1,))]),
        [(31, np.zeros(1, np.float32)), (31, np.ones(1, np.float32))],
    ),
}


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_observation_spaces(algorithm, name, tmp_path):
    assert_learns(algorithm, tmp_path, *OBSERVATIONS[name], steps=1200)


def test_unordered_categories(algorithm, tmp_path):
    answers = np.random.default_rng(0).integers(3, size=150)
    assert_learns(algorithm, tmp_path, spaces.Discrete(150), range(150), spaces.Discrete(3), answers, steps=12_000)


ACTIONS = {
    "offset": (spaces.Discrete(3, start=-1), [-1, 1], {}),
    "multi-discrete": (spaces.MultiDiscrete([3, 2], start=[10, 0]), [np.array([12, 0]), np.array([10, 1])], {}),
    "multi-binary": (spaces.MultiBinary(3), [np.array([1, 0, 1]), np.array([0, 0, 0])], {}),
    "box": (
        spaces.Box(np.float32([-2, 0]), np.float32([2, 1])),
        [np.array([-1, 1]), np.array([2, 0.25])],
        {"action_levels": 5},
    ),
    "finer box": (spaces.Box(0, 1, (1, 1)), [np.array([[0.125]]), np.array([[1]])], {"action_levels": 9}),
    "integer box": (spaces.Box(-3, 4, (1,), np.int16), [np.array([-2]), np.array([3])], {}),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_action_spaces(algorithm, name, tmp_path):
    space, answers, settings = ACTIONS[name]
    assert_learns(algorithm, tmp_path, spaces.Discrete(2), [0, 1], space, answers, **settings)


def test_an_image_means_the_same_with_its_channels_at_either_end(algorithm, tmp_path):
    questions = np.array(OBSERVATIONS["image"][1])
    transposed = VecTransposeImage(vec(lambda: Quiz(IMAGE, questions)))
    for model in (assert_learns(algorithm, tmp_path, IMAGE, questions), algorithm(transposed, seed=0).learn(1200)):
        for env in (transposed, vec(lambda: Quiz(IMAGE, questions))):
            model.set_env(env)
            assert evaluate_policy(model.learn(400), env)[0] == 1


def test_columns_are_named(algorithm):
    space = spaces.Dict(stock=spaces.Discrete(5), position=spaces.Box(0, 1, (2,)))
    assert algorithm(Quiz(space, [])).policy.encoder.names == ["stock", "position[0]", "position[1]"]
    assert algorithm("Blackjack-v1").policy.encoder.names == ["obs[0]", "obs[1]", "obs[2]"]


class Forbidden(gym.Env):
    """Higher actions pay more, but a random few are illegal. The state does not show which, unless the mask is in it."""

    def __init__(self, in_observation):
        self.action_space, self.observation_space = spaces.Discrete(4), spaces.Discrete(1)
        if in_observation:
            self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(4), nothing=spaces.Discrete(1))
        else:
            self.action_masks = lambda: self.mask

    def observe(self):
        self.mask = self.np_random.random(4) < 0.5
        self.mask[0] |= not self.mask.any()
        return 0 if hasattr(self, "action_masks") else {"action_mask": self.mask.astype(np.int8), "nothing": 0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.elapsed = 0
        return self.observe(), {}

    def step(self, action):
        assert self.mask[action]
        regret, self.elapsed = action - np.flatnonzero(self.mask)[-1], self.elapsed + 1
        return self.observe(), float(action), False, self.elapsed == 5, {"is_success": regret == 0}


def subprocesses(make_env):
    return SubprocVecEnv([make_env] * 2, start_method="fork")


def gymnasium_vector(mode, kind=gym.vector.SyncVectorEnv):
    return lambda make_env: kind([make_env] * 4, autoreset_mode=mode)


@pytest.mark.parametrize(
    "vectorise", [vec, subprocesses, gymnasium_vector("NextStep")], ids=["dummy", "subprocesses", "gymnasium"]
)
@pytest.mark.parametrize("in_observation", [False, True])
def test_masks_are_honoured(algorithm, vectorise, in_observation):
    callback = (EvalCallback if in_observation else MaskableEvalCallback)(
        vec(lambda: Forbidden(in_observation)), eval_freq=200, verbose=0
    )
    model = algorithm(vectorise(lambda: Forbidden(in_observation)), gamma=0.5, seed=0).learn(4000, callback)
    model.get_env().close()
    masks = np.array([[1, 1, 1, 1], [1, 1, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0], [0, 1, 0, 1]])
    given = (
        {"observation": {"action_mask": masks, "nothing": [0] * 5}}
        if in_observation
        else {"observation": [0] * 5, "action_masks": masks}
    )
    assert model.predict(**given, deterministic=True)[0].tolist() == [3, 2, 1, 0, 3]
    assert all(masks[np.arange(5), model.predict(**given)[0]].all() for _ in range(50))


def test_values_do_not_count_on_illegal_actions(algorithm):
    # From state 0, action 1 leads to where a large reward is illegal, and action 0 to where a small one is not.
    transitions = np.zeros((3, 2, 3))
    transitions[0, 0, 1] = transitions[0, 1, 2] = 1
    mdp = FiniteMDP(transitions, [[0, 0], [0, 1], [-1, 50]], [1, 0, 0], legal=[[1, 1], [1, 1], [1, 0]])
    model = algorithm(vec(lambda: FiniteMDPEnv(mdp)), seed=0).learn(2000)
    assert model.predict(np.arange(3), deterministic=True, action_masks=mdp.legal)[0].tolist() == [0, 1, 0]


def test_a_masked_model_does_not_guess_without_masks(algorithm, tmp_path):
    algorithm(Forbidden(False)).save(tmp_path / "model")
    model = algorithm.load(tmp_path / "model")
    for masks, message in [(None, "Pass action_masks"), ([0, 0, 0, 0], "allows no action"), ([1, 1], "needs 4 flags")]:
        with pytest.raises(ValueError, match=message):
            model.predict(0, action_masks=masks)


@pytest.mark.parametrize(
    "vectorise",
    [
        lambda make_env: DummyVecEnv([make_env] * 3),
        lambda make_env: VecMonitor(subprocesses(make_env)),
        lambda make_env: VecNormalize(vec(make_env), norm_obs=False),
        gymnasium_vector("NextStep"),
        gymnasium_vector("SameStep"),
        gymnasium_vector("NextStep", gym.vector.AsyncVectorEnv),
    ],
    ids=["unmonitored", "subprocesses", "normalised rewards", "next step", "same step", "async"],
)
def test_vector_envs(algorithm, vectorise):
    model = algorithm(vectorise(lambda: Sign(length=2)), seed=0).learn(3000)
    model.get_env().close()
    assert sign_accuracy(model) > 0.93
    assert {episode["l"] for episode in model.ep_info_buffer} == {2} and max(
        episode["r"] for episode in model.ep_info_buffer
    ) == 2


def test_gymnasiums_native_vector_env(algorithm):
    model = algorithm(gym.make_vec("CartPole-v1", 8), seed=0).learn(8000)
    assert score(model, "CartPole-v1") > 100


def test_a_frame_stack_gives_memory(algorithm):
    class Delayed(Sign):
        def step(self, action):
            previous, self.previous = getattr(self, "previous", None), self.state
            observation, _, *rest = super().step(action)
            return observation, float(self.elapsed > 1 and action == (previous[0] > 0)), *rest

    model = algorithm(VecFrameStack(vec(lambda: Delayed(length=4)), 2), gamma=0.3, seed=0).learn(5000)
    stacked = np.hstack([SIGN_STATES, SIGN_STATES[::-1]])
    assert np.mean(model.predict(stacked, deterministic=True)[0] == (SIGN_STATES[:, 0] > 0)) > 0.9


def test_normalisation_is_frozen_before_the_first_fit_and_travels_with_the_model(algorithm, tmp_path):
    def make_env():
        return gym.wrappers.TransformObservation(Sign(length=1), lambda obs: 50 + 9 * obs, spaces.Box(41, 59, (2,)))

    env, means = VecNormalize(vec(make_env)), []
    model = algorithm(env, seed=0)
    model.learn(4000, lambda *_: means.append((model._n_updates, env.obs_rms.mean[0])) or True).save(tmp_path / "model")
    assert len({mean for n_updates, mean in means if n_updates}) == 1

    fresh = VecNormalize(vec(make_env))
    loaded = algorithm.load(tmp_path / "model", env=fresh).learn(500)
    np.testing.assert_array_equal(fresh.obs_rms.var, env.obs_rms.var)
    actions, _ = loaded.predict(env.normalize_obs(50 + 9 * SIGN_STATES), deterministic=True)
    assert np.mean(actions == (SIGN_STATES[:, 0] > 0)) > 0.93


def test_episodes_that_never_end(algorithm):
    assert sign_accuracy(algorithm(vec(lambda: Sign(length=-1)), gamma=0.5, seed=0).learn(4000)) > 0.9


@pytest.mark.parametrize(
    "vectorise", [vec, gymnasium_vector("NextStep"), gymnasium_vector("SameStep")], ids=["dummy", "next step", "same step"]
)
@pytest.mark.parametrize(("truncation_is_terminal", "best"), [(False, 1), (True, 0)])
def test_time_limits_are_bootstrapped_from_the_final_observation(algorithm, vectorise, truncation_is_terminal, best):
    # In state 0, action 0 pays 1 and leads to a state that pays nothing; action 1 leads to one that pays 1 for ever.
    transitions = np.eye(3)[[[1, 2], [1, 1], [2, 2]]]
    mdp = FiniteMDP(transitions, [[1, 0], [0, 0], [1, 1]], [0.4, 0.3, 0.3])
    env = vectorise(lambda: gym.wrappers.TimeLimit(FiniteMDPEnv(mdp), 1))
    model = algorithm(env, gamma=0.8, truncation_is_terminal=truncation_is_terminal, trial_interval=0, seed=0).learn(8000)
    assert model.predict(0, deterministic=True)[0] == best


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda obs, reward, *rest: (obs, np.nan, *rest), "reward from Sign-v0 is nan in sub-env 0"),
        (lambda obs, reward, *rest: (obs, -np.inf, *rest), "reward from Sign-v0 is -inf"),
        (
            lambda obs, *rest: (obs + np.float32([0, np.inf]), *rest),
            "observation from Sign-v0 has the value inf for the feature 'speed'",
        ),
    ],
)
def test_numbers_that_are_not_finite_are_named_and_cost_nothing(algorithm, fault, message, tmp_path):
    env = Faulty(gym.make(gym.envs.registration.EnvSpec("Sign-v0", Sign)), 2005, fault)
    model = algorithm(env, feature_names=["angle", "speed"], gamma=0.5, seed=0)
    with pytest.raises(ValueError, match=message):
        model.learn(10_000)
    model.save(tmp_path / "model")
    assert sign_accuracy(algorithm.load(tmp_path / "model")) > 0.85
    assert sign_accuracy(model.learn(1000)) > 0.85


def test_a_category_out_of_range_and_an_empty_mask_are_named(algorithm):
    with pytest.raises(ValueError, match=r"value 3 for the feature 'obs'.*not a category"):
        algorithm(Quiz(spaces.Discrete(3), [0, 3]), seed=0).learn(100)
    space = spaces.Dict(action_mask=spaces.MultiBinary(2))
    with pytest.raises(ValueError, match="allows no action"):
        algorithm(Quiz(space, [{"action_mask": np.zeros(2)}])).learn(100)


@pytest.mark.parametrize(
    ("observation_space", "action_space", "message"),
    [
        (spaces.Text(5), None, "Text.* is not supported"),
        (spaces.Dict(a=spaces.Dict(b=spaces.Discrete(2))), None, "is not supported"),
        (spaces.Box(0, 255, (210, 160, 3), np.uint8), None, "100,800 numbers"),
        (spaces.Dict(action_mask=spaces.MultiBinary(3)), None, "has 3 entries"),
        (spaces.Discrete(2), spaces.Box(0, np.inf, (1,)), "unbounded"),
        (spaces.Discrete(2), spaces.Tuple([spaces.Discrete(2)]), "is not supported"),
        (spaces.Discrete(2), spaces.Discrete(10**12), "1,000,000,000,000 values"),
    ],
)
def test_spaces_that_cannot_be_taken_are_refused_at_construction(algorithm, observation_space, action_space, message):
    with pytest.raises(ValueError, match=message):
        algorithm(Quiz(observation_space, [], action_space))
