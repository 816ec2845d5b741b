"""Scores a policy on episodes that are the same for every contender, seed and moment."""

import timeit
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv

from sb3_boost.common.env.normalization import sync_normalization
from sb3_boost.compare.contenders import Contender
from sb3_boost.compare.task import Rules, Task

#: Episode ``i`` starts from this seed plus ``i``, far from those that runs train on.
FIRST_SEED = 2**30
#: Where an env has no time limit, a greedy policy might never end an episode.
EPISODE_LIMIT = 1000
SCREEN_EPISODES = 2


class _OneEpisode(gym.Wrapper):
    """Plays the episode of a seeded reset, and then idles while the other envs finish theirs."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._idle = seed is None
        self._first, info = self.env.reset(seed=seed, options=options)
        return self._first, info

    def step(self, action: Any) -> Any:
        return (self._first, 0.0, False, False, {}) if self._idle else self.env.step(action)


class Evaluator:
    """
    :param task: The env.
    :param rules: How many episodes to play, and how.
    :param contender: Whose wrappers the env gets.
    :param training_env: Whose normalisation it follows.
    """

    def __init__(self, task: Task, rules: Rules, contender: Contender, training_env: VecEnv):
        self.task = task
        self.rules = rules
        self.contender = contender
        self.training_env = training_env
        self._all = self._make_envs(rules.n_eval_episodes)
        self._few = None if rules.screen is None else self._make_envs(SCREEN_EPISODES)

    def _make_envs(self, n_envs: int) -> VecEnv:
        def make_env() -> gym.Env:
            env = self.task.make_env()
            return env if self.task.has_time_limit else gym.wrappers.TimeLimit(env, EPISODE_LIMIT)

        return self.contender.make_envs(make_env, n_envs, _OneEpisode)

    def score(self, model: BaseAlgorithm, may_screen: bool = False) -> float:
        """The mean return. With ``may_screen``, that of the first episodes if they all fall short of the screen."""
        if may_screen and self._few is not None:
            returns = self._play(model, self._few)
            if returns.max() < self.rules.screen:
                return float(returns.mean())
        return float(self._play(model, self._all).mean())

    def _play(self, model: Any, env: VecEnv) -> np.ndarray:
        from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks

        sync_normalization(self.training_env, env)
        env.seed(FIRST_SEED)
        evaluate: Any = evaluate_with_masks if self.task.has_masks else evaluate_policy
        return np.array(evaluate(model, env, env.num_envs, self.rules.deterministic, return_episode_rewards=True)[0])

    def predict_seconds(self, model: BaseAlgorithm) -> float:
        """The median time of ``predict`` for one observation."""
        with closing(self._make_envs(1)) as env:
            sync_normalization(self.training_env, env)
            env.seed(FIRST_SEED)
            observation: Any = env.reset()
            options: dict[str, Any] = {"episode_start": np.ones(1, bool), "deterministic": self.rules.deterministic}
            if self.task.has_masks:
                options["action_masks"] = np.stack(env.env_method("action_masks"))
        return float(np.median(timeit.repeat(lambda: model.predict(observation, **options), number=1, repeat=51)))

    def close(self) -> None:
        for env in (self._all, self._few):
            if env is not None:
                env.close()
