"""The outer loop of DMQ: let the explorer gather data, then take its Q function."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy

from sb3_boost._threads import thread_pools
from sb3_boost.boosting import BoostedPolicyIteration
from sb3_boost.common.actions import ActionLevels
from sb3_boost.common.algorithm import ArrayAlgorithm
from sb3_boost.common.env.collector import Collector
from sb3_boost.common.env.normalization import observation_normalizer
from sb3_boost.common.env.vec_env import AnyEnv
from sb3_boost.common.saving.serialization import BuiltInClasses
from sb3_boost.common.settings import check_integer, find_part, make_part
from sb3_boost.distilling import distill
from sb3_boost.dmq.explorer import Explorer, Problem
from sb3_boost.dmq.features import FeatureChooser, check_features
from sb3_boost.dmq.logs import read_log
from sb3_boost.dmq.offline import OfflineFit, OfflineReport, add_log
from sb3_boost.dmq.planning_explorer import PlanningExplorer
from sb3_boost.dmq.policies import LinearQPolicy
from sb3_boost.dmq.reading import linear_rule, weights_by_name
from sb3_boost.dmq.recursive_explorer import RecursiveExplorer
from sb3_boost.export import ExportableAlgorithm, LinearRule
from sb3_boost.linear.feature_maps import checked_array

EXPLORERS: dict[str, type[Explorer]] = {"planning": PlanningExplorer, "recursive": RecursiveExplorer}

MAX_HORIZON = 10_000
#: Most steps that a trained policy waits for new data to catch up with those that it was fitted on.
MAX_CATCH_UP = 20_000


class DMQ(ExportableAlgorithm, ArrayAlgorithm):
    """
    Difference Maximization Q-learning: linear Q-learning that explores wherever two functions that fit the data disagree.

    Paper: Du, Luo, Wang and Zhang, "Provably Efficient Q-learning with Function Approximation via Distribution Shift
    Error Checking Oracle".

    :param policy: ``"LinearQPolicy"``, ``"MlpPolicy"``, ``"MultiInputPolicy"`` (all the same) or a subclass of
        :class:`LinearQPolicy`. It may be left out, and the env passed first.
    :param env: An id, a Gymnasium env or vector env, or a ``VecEnv``.
    :param explorer: ``"planning"``, ``"recursive"`` (the paper's Algorithms 1-3), or a subclass of ``Explorer``.
    :param explorer_kwargs: The explorer's settings.
    :param features: A function from a matrix with a row per observation to a matrix of features, or a scikit-learn
        transformer, which is fitted on the visited states unless it is fitted already. By default they are chosen.
    :param horizon: Maximise the return of this many steps, with weights for each. ``predict`` then needs its ``state``.
    :param gamma: The discount: by default 0.99, or 1 with a horizon.
    :param n_steps: For planning, steps per env between plans. By default they grow with the cost of a plan.
    :param n_envs: How many envs to make from an id; 8 by default. Callback frequencies count steps of all of them at once.
    :param n_eval_episodes: Greedy episodes in one evaluation of an iterate.
    :param trial_interval: Iterations between evaluations, by default as needed. With 0, the last iterate stays.
    :param truncation_is_terminal: For an env that reports its true end as a truncation: do not bootstrap there.
    :param feature_names: A name for each number in the observation.
    :param action_levels: For a Box action space, its grid: the number of evenly spaced values per dimension, or the values.
    :param stats_window_size: Episodes that the logged means cover.
    :param tensorboard_log: The folder for TensorBoard logs.
    :param policy_kwargs: Arguments for a subclass of :class:`LinearQPolicy`.
    :param verbose: 0 for silence, 1 for logs.
    :param seed: Seeds training, ``predict`` and the env.
    :param device: Accepted for compatibility with SB3. Everything runs on the CPU.
    :param _init_setup_model: Whether to build the policy now.
    """

    policy: LinearQPolicy
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ["LinearQPolicy", "MlpPolicy", "MultiInputPolicy"], LinearQPolicy
    )
    saved_name = "DMQ"
    built_in_classes = BuiltInClasses(LinearQPolicy, *EXPLORERS.values())

    def __init__(
        self,
        policy: str | type[LinearQPolicy] | AnyEnv | None = None,
        env: AnyEnv | None = None,
        *,
        explorer: str | type[Explorer] = "planning",
        explorer_kwargs: dict[str, Any] | None = None,
        features: Any = None,
        horizon: int | None = None,
        gamma: float | None = None,
        n_steps: int | None = None,
        n_envs: int | None = None,
        n_eval_episodes: int = 8,
        trial_interval: int | None = None,
        truncation_is_terminal: bool = False,
        feature_names: Sequence[str] | None = None,
        action_levels: ActionLevels | None = None,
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
            gamma=(0.99 if horizon is None else 1.0) if gamma is None else gamma,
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
        self.explorer = explorer
        self.explorer_kwargs = explorer_kwargs
        self.n_steps = n_steps
        self.features = check_features(features)
        self.horizon = None if horizon is None else check_integer("horizon", horizon, 1, MAX_HORIZON)
        if self.horizon is None and self.gamma == 1:
            raise ValueError("gamma=1 needs a horizon, or values have no bound. Pass horizon=..., or a gamma below 1.")
        #: Of the latest exploration: how often the oracle was asked and said True, and whether it has gone quiet.
        self.n_oracle_calls = 0
        self.n_flags = 0
        self.exploration_finished = False
        #: |Π_h| for each level. Planning has one entry, its number of plans.
        self.policy_set_sizes: list[int] = []
        #: Visits that every state and action within reach is known to have had.
        self.min_visits = 0
        self._offline_report: list[Any] | None = None
        self._n_steps_fitted = 0
        self._forget_data()
        if _init_setup_model:
            self._setup_model()
            self.set_random_seed(self.seed)

    def _forget_data(self) -> None:
        explorer_class = find_part("explorer", self.explorer, EXPLORERS, Explorer)
        if explorer_class.is_level_by_level and self.horizon is None:
            raise ValueError(f"explorer={self.explorer!r} learns step by step. Pass the episode's length as horizon=...")
        shortcuts = {} if self.n_steps is None else {"n_steps": self.n_steps}
        self._explorer = make_part("explorer", explorer_class, self.explorer_kwargs, **shortcuts)
        self._n_steps_gathered = 0

    def _recover(self) -> None:
        if not (hasattr(self._explorer, "problem") and self._explorer.recover()):
            self._forget_data()

    def _make_policy(self, **kwargs: Any) -> LinearQPolicy:
        return cast(LinearQPolicy, self.policy_class(horizon=self.horizon, features=self.features, **kwargs))

    def _started_explorer(self) -> Explorer:
        if not hasattr(self._explorer, "problem"):
            actions = self.policy.actions
            encoder = self.policy.encoder
            chooser = FeatureChooser(self.features, encoder, self.horizon or 1, actions.n)
            self._explorer.start(Problem(actions, encoder.n_categories, chooser, self.horizon, self.gamma))
        return self._explorer

    def _training_state(self) -> dict[str, np.ndarray]:
        arrays = self._explorer.to_arrays()
        return arrays and {**arrays, "n_steps_gathered": np.array(self._n_steps_gathered, np.int64)}

    def _load_training_state(self, arrays: Mapping[str, np.ndarray]) -> None:
        if arrays:
            self._started_explorer().load_arrays(arrays)
            if self._explorer.to_arrays():
                self._n_steps_gathered = int(checked_array(arrays, "n_steps_gathered", np.int64))

    def learn_offline(self, data: Any, **columns: str | Sequence[str]) -> Self:
        """
        Learn from logged steps, and take none in the env. Where the log says little about an action, the policy avoids it.

        :attr:`offline_report` then says what the log shows about the policy. ``learn`` can go on with the same steps.

        :param data: A mapping with the arrays ``observations``, ``actions``, ``rewards``, ``next_observations``,
            ``terminations`` and, if there are any, ``truncations``, ``action_masks`` and ``next_action_masks``.
            Or an SB3 replay buffer, or a pandas DataFrame.
        :param columns: For a DataFrame, the column or the list of columns that holds each of those arrays.
        """
        explorer = self._started_explorer()
        if not isinstance(explorer, PlanningExplorer):
            raise ValueError(f"explorer={self.explorer!r} gathers its own data. To learn from a log, use explorer='planning'.")
        if observation_normalizer(self.env) is not None:
            raise ValueError("A log holds raw observations, and DMQ scales them itself. Pass an env without VecNormalize.")
        log = read_log(data, columns, self.policy)
        if self.truncation_is_terminal:
            log = log._replace(terminated=log.done)
        problem = explorer.problem
        explorer.data.merge()
        transitions = explorer.data.snapshot()
        with thread_pools().limit(limits=1, user_api="blas"):
            times = add_log(log, transitions, problem)
            fit = OfflineFit(transitions, problem, self._rng)
            report = fit.report(log, times)
        transitions.shrink(fit.leverages[transitions.sources, transitions.actions] + 1e-12, self._rng)
        explorer.keep(transitions)
        self.policy.decider = fit.q
        self._offline_report = list(report)
        self._selection = None
        self._n_updates += 1
        self._n_steps_gathered += len(times)
        self._n_steps_fitted = self._n_steps_gathered
        if self.verbose:
            print(report)
        return self

    @property
    def offline_report(self) -> OfflineReport | None:
        """After :meth:`learn_offline`, and until the policy changes, what the log shows about it."""
        return None if self._offline_report is None else OfflineReport._make(self._offline_report)

    def _train(self, collector: Collector, end: int, open_ended: bool, log_interval: int | None) -> str:
        before = self.policy.decider
        try:
            reason = super()._train(collector, end, open_ended, log_interval)
        finally:
            if self.policy.decider is not before:
                self._offline_report = None
        if not self._explorer.has_policy and self._n_steps_gathered >= self._n_steps_fitted:
            warnings.warn(
                f"explorer={self.explorer!r} fits the first step of an episode last, and has not got there, so the policy is "
                "still blank. Call learn again with more steps, or with no budget, or use explorer='planning'.",
                stacklevel=3,
            )
        return reason

    def _collect(self, collector: Collector) -> None:
        self._started_explorer()
        before = self.num_timesteps
        self._explorer.collect(collector, self._rng)
        self._n_steps_gathered += self.num_timesteps - before

    def _fit(self) -> None:
        explorer = self._explorer
        q = explorer.fit(self._rng)
        # After set_env the data start afresh, and a fit to the first few would undo the policy.
        catch_up = self._n_steps_fitted if explorer.is_level_by_level else min(self._n_steps_fitted, MAX_CATCH_UP)
        if q is not None and (explorer.finished or self._n_steps_gathered >= catch_up):
            self.policy.decider = q
            self._n_steps_fitted = self._n_steps_gathered
        self.n_oracle_calls = explorer.n_oracle_calls
        self.n_flags = explorer.n_flags
        self.exploration_finished = explorer.finished
        self.policy_set_sizes = explorer.policy_set_sizes()
        self.min_visits = explorer.min_visits
        self.logger.record("train/min_visits", self.min_visits)
        self.logger.record("train/oracle_calls", self.n_oracle_calls)
        self.logger.record("train/oracle_flags", self.n_flags)
        self.logger.record("train/largest_policy_set", max(self.policy_set_sizes, default=0))
        self.logger.record("train/n_policies", sum(self.policy_set_sizes))
        self.logger.record("train/exploration_finished", int(self.exploration_finished))
        self.logger.record("train/n_features", self.policy.decider.feature_map.n_features)

    def _is_explored(self) -> bool:
        return self._explorer.finished

    def _training_shows_iterate(self) -> bool:
        return False

    def _trial_interval(self) -> int | None:
        return 0 if self.trial_interval is None and self._explorer.is_level_by_level else self.trial_interval

    def q_values(self, observation: Any, step: Any = None, action_masks: np.ndarray | None = None) -> np.ndarray:
        """The estimate of Q* for each action: see :meth:`LinearQPolicy.q_values`."""
        return self.policy.q_values(observation, step, action_masks)

    def weights_by_name(self, step: int | None = None) -> dict[str, np.ndarray]:
        """The weight of each feature on each action, in the observation's own units. With a horizon, those of ``step``."""
        return weights_by_name(self.policy, self.normalization, step)

    def distill(
        self, max_leaves: int = 8, n_trees: int = 1, *, env: AnyEnv | None = None, **settings: Any
    ) -> BoostedPolicyIteration:
        """A model of a few small trees that imitates this one: see :meth:`BoostedPolicyIteration.distill`."""
        return distill(self, env, max_leaves, n_trees, **settings)

    def _rule(self) -> LinearRule:
        return linear_rule(self.policy)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_explorer", "_n_steps_gathered"]
