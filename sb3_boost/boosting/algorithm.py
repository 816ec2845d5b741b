"""The outer loop of boosting: sample gains under the present policy, then boost."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy

from sb3_boost.boosting.default.newton import NewtonBooster
from sb3_boost.boosting.default.sampler import CriticSampler
from sb3_boost.boosting.distillation import Distillation, Distiller, Teacher, adopt_env
from sb3_boost.boosting.frank_wolfe import FrankWolfeBooster
from sb3_boost.boosting.gaussian import Gaussian
from sb3_boost.boosting.interfaces import Booster, Context, Sampler
from sb3_boost.boosting.mixture import Mixture
from sb3_boost.boosting.online import OnlineBooster
from sb3_boost.boosting.online_learners import StumpHedge
from sb3_boost.boosting.policies import TreePolicy
from sb3_boost.boosting.rollout_sampler import RolloutSampler
from sb3_boost.boosting.weak_learners import TreeLearner
from sb3_boost.common.actions import DEFAULT_FLOAT_LEVELS, ActionLevels, is_float_box
from sb3_boost.common.algorithm import ArrayAlgorithm
from sb3_boost.common.env.collector import Collector, ResetDistribution
from sb3_boost.common.env.vec_env import AnyEnv
from sb3_boost.common.saving.serialization import BuiltInClasses
from sb3_boost.common.settings import check_flag, find_part, make_part
from sb3_boost.export import ExportableAlgorithm, RealRule, TreeRule, attributions, tree_picture
from sb3_boost.export.rules import Reader

if TYPE_CHECKING:
    import shap
    from matplotlib.axes import Axes

#: The default discount for real-valued actions, whose envs tend to take short steps. The sampler works up to it.
REAL_VALUED_GAMMA = 0.997
BOOSTERS: dict[str, type[Booster]] = {"newton": NewtonBooster, "frank_wolfe": FrankWolfeBooster, "online": OnlineBooster}
SAMPLERS: dict[str, type[Sampler]] = {"critic": CriticSampler, "rollout": RolloutSampler}
_SKLEARN_TREES = [f"sklearn.tree:{kind}Tree{task}" for kind in ("Decision", "Extra") for task in ("Classifier", "Regressor")]


class BoostedPolicyIteration(ExportableAlgorithm, ArrayAlgorithm):
    """
    Policy iteration in which each improvement is boosted from small decision trees.

    Paper: Brukhim, Hazan and Singh, "A Boosting Approach to Reinforcement Learning".

    :param policy: ``"TreePolicy"``, ``"MlpPolicy"``, ``"MultiInputPolicy"`` (all the same) or a subclass of
        :class:`TreePolicy`. It may be left out, and the env passed first.
    :param env: An id, a Gymnasium env or vector env, or a ``VecEnv``.
    :param booster: How gains become a policy: ``"newton"``, the paper's ``"frank_wolfe"`` (Algorithm 2) or ``"online"``
        (Algorithm 5), or a subclass of ``Booster``.
    :param booster_kwargs: The booster's settings.
    :param sampler: How gains are estimated: ``"critic"``, the paper's ``"rollout"`` (Algorithm 3), or a ``Sampler`` subclass.
    :param sampler_kwargs: The sampler's settings.
    :param weak_learner: For the paper's boosters: ``"tree"`` or ``"stumps"`` (their defaults), a scikit-learn classifier or
        regressor, or a subclass of ``WeakLearner`` or ``OnlineLearner``.
    :param weak_learner_kwargs: The weak learner's settings.
    :param reset_distribution: The paper's ν: the ``options`` of ``env.reset`` that training episodes start with, or a function
        that draws them from a NumPy ``Generator``. Evaluations and logged returns use the env's own start.
    :param initial_policy: A rule to start from and improve: a function from an observation to an action, an SB3 model, or
        a fitted scikit-learn estimator.
    :param gamma: The discount; by default 0.99 with the critic, 0.997 for real-valued actions, and 0.95 with rollouts.
    :param n_steps: For the critic, steps per env and iteration. By default they grow with training.
    :param gae_lambda: For the critic, the λ of its returns and advantages.
    :param n_envs: How many envs to make from an id; 8 by default. Callback frequencies count steps of all of them at once.
    :param n_eval_episodes: Greedy episodes in one evaluation of an iterate (the paper's P).
    :param trial_interval: Iterations between evaluations, by default as needed. With 0, the last iterate stays.
    :param truncation_is_terminal: For an env that reports its true end as a truncation: do not bootstrap there.
    :param feature_names: A name for each number in the observation.
    :param action_levels: For a Box action space, a grid: the number of evenly spaced values per dimension, or the values.
        By default a float Box has real-valued actions, or 5 values with the paper's boosters and sampler.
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
    built_in_classes = BuiltInClasses(
        TreePolicy, *BOOSTERS.values(), *SAMPLERS.values(), TreeLearner, StumpHedge, *_SKLEARN_TREES
    )

    def __init__(
        self,
        policy: str | type[TreePolicy] | AnyEnv | None = None,
        env: AnyEnv | None = None,
        *,
        booster: str | type[Booster] = "newton",
        booster_kwargs: dict[str, Any] | None = None,
        sampler: str | type[Sampler] = "critic",
        sampler_kwargs: dict[str, Any] | None = None,
        weak_learner: Any = None,
        weak_learner_kwargs: dict[str, Any] | None = None,
        reset_distribution: ResetDistribution | None = None,
        initial_policy: Any = None,
        gamma: float | None = None,
        n_steps: int | None = None,
        gae_lambda: float | None = None,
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
        if not (reset_distribution is None or callable(reset_distribution) or isinstance(reset_distribution, Mapping)):
            raise ValueError(f"reset_distribution must be a dict of reset options or a function, not {reset_distribution!r}.")
        self.reset_distribution = reset_distribution
        sampler_class = find_part("sampler", sampler, SAMPLERS, Sampler)
        super().__init__(
            policy,
            env,
            n_envs=n_envs,
            gamma=sampler_class.default_gamma if gamma is None else gamma,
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
        self.booster = booster
        self.booster_kwargs = booster_kwargs
        self.sampler = sampler
        self.sampler_kwargs = sampler_kwargs
        self.weak_learner = weak_learner
        self.weak_learner_kwargs = weak_learner_kwargs
        self.initial_policy = initial_policy
        self.n_steps = n_steps
        self.gae_lambda = gae_lambda
        self.max_timesteps = sampler_class.max_timesteps
        # The discount, if the user did not choose it.
        self._default_gamma = self.gamma if gamma is None else None
        self._distillation: list[Any] | None = None
        self._booster, self._sampler = self._make_parts()
        if _init_setup_model:
            self._setup_model()
            self.set_random_seed(self.seed)

    def _make_parts(self) -> tuple[Booster, Sampler]:
        booster = make_part("booster", find_part("booster", self.booster, BOOSTERS, Booster), self.booster_kwargs)
        booster.use_weak_learner(self.weak_learner, self.weak_learner_kwargs)
        shortcuts = {name: getattr(self, name) for name in ("n_steps", "gae_lambda") if getattr(self, name) is not None}
        sampler_class = find_part("sampler", self.sampler, SAMPLERS, Sampler)
        sampler = make_part("sampler", sampler_class, self.sampler_kwargs, **shortcuts)
        sampler.prepare(booster, self.gamma)
        return booster, sampler

    def _setup_model(self) -> None:
        needs_grid = not (self._booster.takes_real_actions and self._sampler.takes_real_actions)
        if needs_grid and self.action_levels is None and is_float_box(getattr(self, "action_space", None)):
            self.action_levels = DEFAULT_FLOAT_LEVELS
        super()._setup_model()
        if isinstance(self.policy.decider, Gaussian) and self.gamma == self._default_gamma:
            self.gamma = REAL_VALUED_GAMMA
            self._default_gamma = REAL_VALUED_GAMMA

    def _training_state(self) -> dict[str, np.ndarray]:
        return self._sampler.to_arrays()

    def _load_training_state(self, arrays: Mapping[str, np.ndarray]) -> None:
        booster, sampler = self._make_parts()
        sampler.load_arrays(arrays, self.policy.heads, self.policy.n_categories)
        self._booster = booster
        self._sampler = sampler

    def _forget_data(self) -> None:
        self._load_training_state(self._training_state())

    def _recover(self) -> None:
        self._forget_data()

    def _trial_interval(self) -> int | None:
        return self._sampler.default_trial_interval if self.trial_interval is None else self.trial_interval

    def _starts_from_users_policy(self) -> bool:
        return self.initial_policy is not None

    def _users_decider(self) -> Mixture | Gaussian | None:
        return self.policy.decider if self.policy.follows_initial_policy else None

    def _rule_has_own_normalization(self) -> bool:
        return self.policy.initial_policy is not None and self.policy.initial_policy.has_own_normalization

    def _make_policy(self, **kwargs: Any) -> TreePolicy:
        return cast(TreePolicy, self.policy_class(**kwargs, initial_policy=self.initial_policy))

    def _context(self) -> Context:
        # The parts' interfaces are typed for categorical actions. Only those that take real-valued ones are given any.
        heads: Any = self.policy.heads
        return Context(
            heads=heads,
            n_categories=self.policy.n_categories,
            gamma=self.gamma,
            iteration=self._n_updates + 1,
            rng=self._rng,
            logger=self.logger,
            is_default_gamma=self.gamma == self._default_gamma,
            is_only_rule=self.policy.follows_initial_policy,
        )

    def _collect(self, collector: Collector) -> None:
        self._sampler.collect(collector, cast(Mixture, self.policy.decider), self._context())

    def _fit(self) -> None:
        context = self._context()
        batch = self._sampler.estimate(context)
        if len(batch.values):
            self.policy.decider = self._booster.improve(cast(Mixture, self.policy.decider), batch, context)
            self._distillation = None
        self.logger.record("train/n_trees", self.policy.n_trees)

    def action_probabilities(self, observation: Any, action_masks: np.ndarray | None = None) -> np.ndarray:
        """What ``predict(deterministic=False)`` draws from: see :meth:`TreePolicy.action_probabilities`."""
        return self.policy.action_probabilities(observation, action_masks)

    def distill(
        self,
        max_leaves: int = 8,
        n_trees: int = 1,
        *,
        env: AnyEnv | None = None,
        monotone: Mapping[str | int, Any] | None = None,
        max_steps: int | None = None,
        keep_rule: bool = False,
        n_iterations: int = 20,
        n_eval_episodes: int = 32,
        max_episode_steps: int | None = None,
    ) -> Self:
        """
        A new model of a few small trees that imitates this one. Its :attr:`distillation` says how well.

        :param max_leaves: Most leaves in a tree.
        :param n_trees: The number of trees.
        :param env: Where to play. By default the model's own, whose episodes then start afresh at the next ``learn``.
        :param monotone: For ordered actions, a sign by feature, as in ``{"stock": -1}``: as that feature alone grows, the
            action never rises (-1) or never falls (1). A list gives a sign for each entry of the action.
        :param max_steps: Most env steps, those of the report included.
        :param keep_rule: Keep ``initial_policy``, and fit one tree that says where to overrule it.
        :param n_iterations: Most rounds of fitting and playing. They end early if every episode equals the original's best.
        :param n_eval_episodes: Episodes behind each measured return.
        :param max_episode_steps: Where an episode is cut. By default, at the env's registered limit; without one, after
            1,000 steps or the longest recent training episode.
        """
        distiller = Distiller(
            max_leaves,
            n_trees,
            monotone=monotone,
            max_steps=max_steps,
            n_iterations=n_iterations,
            n_eval_episodes=n_eval_episodes,
            max_episode_steps=max_episode_steps,
        )
        if check_flag("keep_rule", keep_rule) and self.initial_policy is None:
            raise ValueError("keep_rule=True needs a model with an initial_policy. Remove it.")
        settings = {name: getattr(self, name) for name in self._setting_names()}
        # Without the settings that put Python code in a policy.
        settings |= dict.fromkeys(["weak_learner", "weak_learner_kwargs", *["initial_policy"] * (not keep_rule)])
        student = type(self)(self.policy_class, None, _init_setup_model=False, **settings)  # type: ignore[arg-type]
        student._default_gamma = self._default_gamma
        adopt_env(student, self, env)
        teacher = Teacher(self.policy.decider, None if keep_rule else self.policy.initial_policy)
        student._distillation = list(distiller.run(teacher, student, self.ep_info_buffer))
        return student

    @property
    def distillation(self) -> Distillation | None:
        """For a model from :meth:`distill` that has not learned since, its return and the original's."""
        return None if self._distillation is None else Distillation(*self._distillation)

    def rules(self, action_names: Sequence[str] | None = None, digits: int = 4) -> str:
        """
        The trees as text, in the env's own units.

        :param action_names: A name for each value of each entry of the action.
        :param digits: Significant digits of a threshold; 17 are exact.
        """
        return Reader(self._program(), action_names, digits).text()

    def plot_tree(
        self, tree: int = 0, action_names: Sequence[str] | None = None, digits: int = 4, ax: Axes | None = None
    ) -> Axes:
        """Draw one tree of :meth:`rules`, on ``ax`` or in a new pyplot figure."""
        return tree_picture.plot_tree(Reader(self._program(), action_names, digits), tree, ax)

    def feature_importances(self) -> dict[str, float]:
        """Each feature's share in how the trees tell the actions apart, highest first."""
        return attributions.feature_importances(self._program())

    def action_scores(self, observation: Any, action_masks: np.ndarray | None = None) -> np.ndarray:
        """
        The sum of the trees, each times its component's weight, for each action. Illegal ones have a score too.

        For real-valued actions it is the action before it is clipped to the bounds.
        """
        features, _, batched = self.policy.prepare(observation, action_masks)
        scores = self.policy.decider.action_scores(features)
        return scores if batched else scores[0]

    def explain(self, observation: Any, action_names: Sequence[str] | None = None) -> shap.Explanation:
        """
        SHAP values that, with their base values, add up to :meth:`action_scores`.

        :param observation: One observation or a batch, as ``predict`` takes it.
        :param action_names: A name for each value of each entry of the action.
        :return: Of shape (n_features, n_actions), after a batch axis if there is one.
        """
        features, batched = self.policy.encoder.encode(observation)
        features = self.policy.extend(features, np.ones((len(features), self.policy.heads.n_levels), bool))
        explanation = attributions.explain(self._program(), features, action_names)
        return explanation if batched else explanation[0]

    def _rule(self) -> TreeRule | RealRule:
        decider = self.policy.decider
        if isinstance(decider, Gaussian):
            return RealRule(decider.heads, decider.forest)
        if any(decider.others):
            raise ValueError(
                "This policy depends on a weak_learner that is not a tree. Call distill() for one that is made of trees alone."
            )
        return TreeRule(decider.forest, decider.groups, decider.weights)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_booster", "_sampler"]
