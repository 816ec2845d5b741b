"""The outer loop of boosting: sample gains under the present policy, then boost."""

from collections.abc import Sequence
from typing import Any, ClassVar, cast

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy

from sb3_boost.boosting.critic_sampler import CriticSampler
from sb3_boost.boosting.interfaces import Booster, Context, Sampler
from sb3_boost.boosting.newton import NewtonBooster
from sb3_boost.boosting.policies import TreePolicy
from sb3_boost.common.algorithm import ArrayAlgorithm
from sb3_boost.common.collector import Collector
from sb3_boost.common.settings import find_part, make_part
from sb3_boost.common.vec_env import AnyEnv

BOOSTERS: dict[str, type[Booster]] = {"newton": NewtonBooster}
SAMPLERS: dict[str, type[Sampler]] = {"critic": CriticSampler}
_BUILT_IN: list[type] = [TreePolicy, *BOOSTERS.values(), *SAMPLERS.values()]


class BoostedPolicyIteration(ArrayAlgorithm):
    """
    Policy iteration in which each improvement is boosted from small decision trees.

    Paper: Brukhim, Hazan and Singh, "A Boosting Approach to Reinforcement Learning".

    :param policy: ``"TreePolicy"``, ``"MlpPolicy"``, ``"MultiInputPolicy"`` (all the same) or a subclass of
        :class:`TreePolicy`. It may be left out, and the env passed first.
    :param env: An id, a Gymnasium env or vector env, or a ``VecEnv``.
    :param booster: How gains become a policy: ``"newton"``, or a subclass of ``Booster``.
    :param booster_kwargs: The booster's settings.
    :param sampler: How gains are estimated: ``"critic"``, or a subclass of ``Sampler``.
    :param sampler_kwargs: The sampler's settings.
    :param gamma: The discount.
    :param n_steps: For the critic, steps per env and iteration. By default they grow with training.
    :param gae_lambda: For the critic, the λ of its returns and advantages.
    :param n_envs: How many envs to make from an id; 8 by default. Callback frequencies count steps of all of them at once.
    :param n_eval_episodes: Greedy episodes in one trial of an iterate (the paper's P).
    :param trial_interval: Iterations between trials. By default they are held as needed; with 0, the last iterate stays.
    :param truncation_is_terminal: For an env that reports its true end as a truncation: do not bootstrap there.
    :param feature_names: A name for each number in the observation.
    :param action_levels: For a Box action space, the number of evenly spaced values per dimension.
    :param stats_window_size: Episodes that the logged means cover.
    :param tensorboard_log: The folder for TensorBoard logs.
    :param policy_kwargs: Arguments for a subclass of :class:`TreePolicy`.
    :param verbose: 0 for silence, 1 for logs.
    :param seed: Seeds training, ``predict`` and the env.
    :param device: Accepted for compatibility with SB3. Everything runs on the CPU.
    :param _init_setup_model: Whether to build the policy now.
    """

    policy: TreePolicy
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ["TreePolicy", "MlpPolicy", "MultiInputPolicy"], TreePolicy
    )
    saved_name = "BoostedPolicyIteration"
    built_in_classes: ClassVar[dict[str, type]] = {cls.__name__: cls for cls in _BUILT_IN}

    def __init__(
        self,
        policy: str | type[TreePolicy] | AnyEnv | None = None,
        env: AnyEnv | None = None,
        *,
        booster: str | type[Booster] = "newton",
        booster_kwargs: dict[str, Any] | None = None,
        sampler: str | type[Sampler] = "critic",
        sampler_kwargs: dict[str, Any] | None = None,
        gamma: float = 0.997,
        n_steps: int | None = None,
        gae_lambda: float | None = None,
        n_envs: int | None = None,
        n_eval_episodes: int = 8,
        trial_interval: int | None = None,
        truncation_is_terminal: bool = False,
        feature_names: Sequence[str] | None = None,
        action_levels: int | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "cpu",
        _init_setup_model: bool = True,
        **unknown: Any,
    ):
        super().__init__(
            policy,
            env,
            n_envs=n_envs,
            gamma=gamma,
            n_eval_episodes=n_eval_episodes,
            trial_interval=trial_interval,
            truncation_is_terminal=truncation_is_terminal,
            feature_names=feature_names,
            action_levels=action_levels,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            unknown=unknown,
        )
        self.booster, self.booster_kwargs = booster, booster_kwargs
        self.sampler, self.sampler_kwargs = sampler, sampler_kwargs
        self.n_steps, self.gae_lambda = n_steps, gae_lambda
        self._forget_data()
        if _init_setup_model:
            self._setup_model()
            self.set_random_seed(self.seed)

    def _forget_data(self) -> None:
        self._booster = make_part("booster", find_part("booster", self.booster, BOOSTERS, Booster), self.booster_kwargs)
        shortcuts = {name: getattr(self, name) for name in ("n_steps", "gae_lambda") if getattr(self, name) is not None}
        sampler_class = find_part("sampler", self.sampler, SAMPLERS, Sampler)
        self._sampler = make_part("sampler", sampler_class, self.sampler_kwargs, **shortcuts)

    def _make_policy(self, **kwargs: Any) -> TreePolicy:
        return cast(TreePolicy, self.policy_class(**kwargs))

    def _context(self) -> Context:
        return Context(self.policy.heads, self.policy.n_categories, self.gamma, self._n_updates + 1, self._rng, self.logger)

    def _collect(self, collector: Collector) -> None:
        self._sampler.collect(collector, self.policy.decider, self._context())

    def _fit(self) -> None:
        context = self._context()
        batch = self._sampler.estimate(context)
        if len(batch.values):
            self.policy.decider = self._booster.improve(self.policy.decider, batch, context)
        self.logger.record("train/n_trees", self.policy.n_trees)

    def action_probabilities(self, observation: Any, action_masks: np.ndarray | None = None) -> np.ndarray:
        """What ``predict(deterministic=False)`` draws from: see :meth:`TreePolicy.action_probabilities`."""
        return self.policy.action_probabilities(observation, action_masks)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_booster", "_sampler"]
