"""What a model of either algorithm is: its settings, env and policy, made by a call or read from a file."""

import functools
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecFrameStack, unwrap_vec_normalize

from sb3_boost.common.actions import ActionLevels
from sb3_boost.common.env import normalization
from sb3_boost.common.env.collector import Collector, ResetDistribution
from sb3_boost.common.env.observations import MASK_KEY, same_observations
from sb3_boost.common.env.sub_envs import has_mask_method, has_sub_envs
from sb3_boost.common.env.vec_env import AnyEnv, as_vec_env, own_shapes, seed_env, vec_layers
from sb3_boost.common.policies import ArrayPolicy, State
from sb3_boost.common.saving.archive import File, SavedModel, write_archive
from sb3_boost.common.settings import check_flag, check_integer, check_real, parameter_names, refuse_unknown, suggest

# Constructor arguments that say where and on what a model runs, and are not saved as settings.
_NOT_SETTINGS = ("policy", "env", "n_envs", "device")
_COUNTERS = ("num_timesteps", "n_envs", "_total_timesteps", "_episode_num", "_n_updates")


class _WarningClassMethod(classmethod):
    """A class method that warns when it is called on a model, which looks as if it changed that model."""

    def __get__(self, model: Any, owner: type | None = None) -> Callable[..., Any]:
        load = super().__get__(model, owner)
        if model is None:
            return load

        @functools.wraps(load)
        def load_with_warning(*args: Any, **kwargs: Any) -> Any:
            warnings.warn(
                f"load returns a new model and leaves this one as it is. Write model = {type(model).__name__}.load(path), "
                "or call model.set_parameters(path).",
                stacklevel=2,
            )
            return load(*args, **kwargs)

        return load_with_warning


if TYPE_CHECKING:  # Type checkers know only the built-in.
    from builtins import classmethod as _load_method
else:
    _load_method = _WarningClassMethod


class ArrayModel(BaseAlgorithm):
    """
    The subclasses document the parameters.

    A subclass keeps each constructor argument as an attribute of the same name, which is how it is saved.
    """

    policy: ArrayPolicy
    #: The name that saved models carry, and the classes that they may name.
    saved_name: ClassVar[str]
    built_in_classes: ClassVar[Mapping[str, type]]
    reset_distribution: ResetDistribution | None = None

    def __init__(
        self,
        policy: str | type[BasePolicy] | AnyEnv | None,
        env: AnyEnv | None,
        *,
        n_envs: int | None,
        gamma: float,
        n_eval_episodes: int,
        trial_interval: int | None,
        truncation_is_terminal: bool,
        feature_names: Sequence[str] | None,
        action_levels: ActionLevels | None,
        stats_window_size: int,
        tensorboard_log: str | None,
        policy_kwargs: dict[str, Any] | None,
        verbose: int,
        seed: int | None,
        unknown: dict[str, Any],
    ):
        known = [*_NOT_SETTINGS, *self._setting_names()]
        refuse_unknown(type(self).__name__, unknown, known, known)
        policy_class, env = self._read_call_shape(policy, env)
        if not isinstance(policy_kwargs or {}, dict):
            raise ValueError(f"policy_kwargs must be a dict, not {policy_kwargs!r}.")
        if policy_class in self.policy_aliases.values():
            refuse_unknown(type(self).__name__, policy_kwargs or {}, known, known)
            if policy_kwargs:
                raise ValueError(f"Pass {', '.join(policy_kwargs)} to {type(self).__name__} itself, not in policy_kwargs.")
        self.stats_window_size = check_integer("stats_window_size", stats_window_size, 1)
        super().__init__(
            policy_class,
            None,
            learning_rate=0.0,
            policy_kwargs=policy_kwargs,
            stats_window_size=self.stats_window_size,
            tensorboard_log=tensorboard_log,
            device="cpu",
            seed=None if seed is None else check_integer("seed", seed, 0, 2**32 - 1),
        )
        self.verbose = check_integer("verbose", int(verbose) if isinstance(verbose, bool) else verbose, 0)
        self.gamma = check_real("gamma", gamma, 0, 1)
        self.n_eval_episodes = check_integer("n_eval_episodes", n_eval_episodes, 1)
        self.trial_interval = None if trial_interval is None else check_integer("trial_interval", trial_interval, 0)
        self.truncation_is_terminal = check_flag("truncation_is_terminal", truncation_is_terminal)
        self.feature_names = feature_names
        self.action_levels = action_levels
        #: Why the last ``learn`` returned: "total_timesteps", "callback", "interrupted" or "error", and without
        #: a budget "reward_threshold", "no_progress", "explored" or "max_timesteps".
        self.stop_reason: str | None = None
        #: The frozen statistics of the ``VecNormalize`` that it was trained under, if any.
        self.normalization: normalization.Normalization | None = None
        self._iteration = 0
        self._collector: Collector | None = None
        self._rng = np.random.default_rng()
        if env is not None:
            self._attach(env, n_envs)

    @abstractmethod
    def _make_policy(self, **kwargs: Any) -> ArrayPolicy:
        """An untrained policy, given the arguments that all policies take."""

    @abstractmethod
    def _forget_data(self) -> None:
        """Drop the steps that were gathered, because they describe another env."""

    def _training_state(self) -> dict[str, np.ndarray]:
        """What training needs, beside the policy, in order to go on from a file."""
        return {}

    def _load_training_state(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Go on from what :meth:`_training_state` returned, or raise a KeyError or ValueError if it is malformed."""

    @classmethod
    def _setting_names(cls) -> list[str]:
        return [name for name in parameter_names(cls) if name not in (*_NOT_SETTINGS, "unknown")]

    def _read_call_shape(self, policy: Any, env: Any) -> tuple[type[BasePolicy], Any]:
        """Tell ``Algorithm(env)`` from ``Algorithm(policy, env)``."""
        default = self.policy_aliases["MlpPolicy"]
        if isinstance(policy, type) and issubclass(policy, default):
            return policy, env
        if isinstance(policy, str) and policy in self.policy_aliases:
            return self.policy_aliases[policy], env
        if policy is None:
            return default, env
        if env is None and not isinstance(policy, type):
            return default, policy
        raise ValueError(f"policy={policy!r} is not a policy of {type(self).__name__}. {suggest(policy, self.policy_aliases)}")

    def _setup_model(self) -> None:
        if not hasattr(self, "observation_space"):
            raise ValueError(f"{type(self).__name__} needs an env, as in {type(self).__name__}('CartPole-v1').")
        self.policy = self._make_policy(
            observation_space=self.observation_space,
            action_space=self.action_space,
            feature_names=self.feature_names,
            action_levels=self.action_levels,
            **self.policy_kwargs,
        )
        if self.feature_names is not None:
            self.feature_names = self.policy.encoder.names
        self._adapt_to_env()
        self._seed_generators(self.seed)

    def _adapt_to_env(self) -> None:
        """Have the policy read observations as the env returns them, and the env normalise them as the policy expects."""
        if self.env is None:
            return
        policy = self.policy
        encoder = policy.encoder
        if policy.n_stacked_masks > 1:
            is_stacked = any(isinstance(layer, VecFrameStack) for layer in vec_layers(self.env))
            mask_shape = self.env.observation_space[MASK_KEY].shape  # type: ignore[index]
            if not is_stacked and mask_shape[-1] != policy.heads.n_levels:
                raise policy.mask_size_error(policy.n_stacked_masks * policy.heads.n_levels)
        statistics = self.normalization
        normalizer = normalization.observation_normalizer(self.env)
        if normalizer is not None:
            if statistics is not None:
                normalization.impose(statistics, normalizer)
            elif self._n_updates:
                normalization.impose(normalization.identity_for(normalizer), normalizer)
            else:
                statistics = normalization.statistics_of(normalizer)
        shapes = own_shapes(self.env)
        takes_raw = statistics is not None and normalizer is None
        encoder.set_format(encoder.dtypes, [shapes[field.key] for field in encoder.fields], statistics, takes_raw)
        policy.needs_masks = has_mask_method(self.env) and encoder.mask_columns is None

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed training, ``predict`` and the env, and, as SB3 does, the global generators that an env may draw from."""
        if seed is not None:
            set_random_seed(seed)
            self.action_space.seed(seed)
            self._seed_generators(seed)

    def _seed_generators(self, seed: int | None) -> None:
        # With the step count mixed in, a resumed run does not replay its beginning.
        entropy = None if seed is None else [seed, self.num_timesteps]
        self._rng, self.policy.rng = np.random.default_rng(entropy).spawn(2)
        self._collector = None
        if seed is not None and self.env is not None:
            seed_env(self.env, int(self._rng.integers(2**31)) if self.num_timesteps else seed)

    def _attach(self, env: AnyEnv, n_envs: int | None) -> None:
        env = as_vec_env(env, n_envs)
        if not hasattr(self, "observation_space"):
            self.observation_space = env.observation_space
            self.action_space = env.action_space
        elif not same_observations(self.observation_space, env.observation_space, self.normalization is not None):
            raise ValueError(f"Observation spaces do not match: {self.observation_space} != {env.observation_space}")
        elif self.action_space != env.action_space:
            raise ValueError(f"Action spaces do not match: {self.action_space} != {env.action_space}")
        if self.reset_distribution is not None and not has_sub_envs(env):
            raise ValueError(
                "reset_distribution needs sub-envs that can be reset one by one. "
                "Use an env id, a DummyVecEnv, a SubprocVecEnv, or Gymnasium's SyncVectorEnv or AsyncVectorEnv."
            )
        self.env = env
        self.n_envs = env.num_envs
        self._vec_normalize_env = unwrap_vec_normalize(env)

    def set_env(self, env: AnyEnv, force_reset: bool = True) -> None:
        """
        Train on another env with the same spaces from now on. The policy stays; the steps gathered in an earlier env
        are dropped. A model that was loaded without an env keeps those of its file.

        ``predict`` then takes observations as this env returns them, with or without ``VecNormalize``.

        :param env: An id, an env, or any number of envs.
        :param force_reset: Accepted for compatibility with SB3. A new env is always reset.
        """
        if env is not self.env:
            previous = {name: vars(self).get(name) for name in ("env", "n_envs", "_vec_normalize_env")}
            try:
                self._attach(env, None)
                self._adapt_to_env()
            except ValueError:
                vars(self).update(previous)
                raise
            if previous["env"] is not None:
                self._forget_data()
        self._collector = None

    def predict(
        self,
        observation: Any,
        state: State = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, State]:
        """The action for one observation or a batch, and the next state: see :meth:`ArrayPolicy.predict`."""
        return self.policy.predict(observation, state, episode_start, deterministic, action_masks)

    def _excluded_save_params(self) -> list[str]:
        episodes = [
            "_collector",
            "_last_obs",
            "_last_episode_starts",
            "_last_original_obs",
            "ep_info_buffer",
            "ep_success_buffer",
        ]
        clocks = ["start_time", "_iteration", "_num_timesteps_at_start", "_current_progress_remaining", "_stats_window_size"]
        networks = ["learning_rate", "action_noise", "use_sde", "sde_sample_freq"]
        return [*super()._excluded_save_params(), "_rng", *episodes, *clocks, *networks]

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """
        Write the model to a zip file. An existing file is replaced only once the new one is complete.

        :param path: A path, which gets ``.zip`` if it has no suffix, or a binary file.
        :param exclude: Attributes to leave out. ``"training_state"`` leaves out what only training needs: boosting's critic,
            and the transitions that DMQ has stored.
        :param include: Attributes to save that would be left out.
        """
        self.policy.check_parameters()
        left_out = {*(exclude or ()), *self._excluded_save_params()}.difference(include or ())
        attributes = {name: value for name, value in vars(self).items() if name not in left_out}
        attributes["_observation_format"] = self.policy.encoder.get_format()
        training_state = {} if "training_state" in left_out else self._training_state()
        write_archive(path, self.saved_name, attributes, self.policy.to_arrays(), training_state, self.built_in_classes)

    @_load_method
    def load(
        cls,
        path: File,
        env: AnyEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        trusted: bool = False,
        **kwargs: Any,
    ) -> Self:
        """
        Read a saved model. Unless ``trusted``, no code from the file is run. Global generators are left alone.

        :param path: A path, with or without ``.zip``, or a binary file.
        :param env: To train on: an id, an env, or any number of envs. Not needed to predict. If it is given, ``predict``
            takes observations as it returns them, and a ``VecNormalize`` in it gets the model's statistics.
        :param device: Accepted for compatibility with SB3. Everything runs on the CPU.
        :param custom_objects: Values that replace saved attributes of the same name.
        :param print_system_info: Print the versions that the model was saved with.
        :param force_reset: Accepted for compatibility with SB3. The env is always reset.
        :param trusted: Unpickle the Python objects that the file holds and the caller has not supplied.
        :param kwargs: Settings to change, checked as the constructor checks them.
        """
        saved = SavedModel(path, cls.saved_name, cls.built_in_classes)
        if print_system_info:
            print(f"== SAVED MODEL SYSTEM INFO ==\n{saved.system_info}")
        n_envs = kwargs.pop("n_envs", None)
        if "policy" in kwargs:
            kwargs["policy_class"] = kwargs.pop("policy")
        attributes = saved.attributes((custom_objects or {}) | kwargs, check_flag("trusted", trusted))
        settings = {name: attributes.pop(name) for name in cls._setting_names() if name in attributes}
        settings |= {name: value for name, value in kwargs.items() if name not in attributes}
        saved.warn_of_defaults([name for name in cls._setting_names() if name not in settings])
        observation_format = attributes.pop("_observation_format", None)
        model = cls(policy=attributes.pop("policy_class", None), env=None, _init_setup_model=False, **settings)  # type: ignore[call-arg]
        with saved.blaming_damage():
            model._restore(attributes)
        model._set_up_with(saved.arrays(trusted))
        with saved.blaming_damage():
            model._load_training_state(saved.training_state)
            model._set_format(observation_format)
        if env is not None:
            model._attach(env, n_envs)
            model._adapt_to_env()
            model._seed_generators(model.seed)
        return model

    def _rebuild_from_version_1(self) -> None:
        """Give a model that was unpickled with the attributes of that release those of this one, and no env."""
        old = vars(self)
        arrays = self.policy.to_arrays()
        settings = {name: old[name] for name in self._setting_names() if name in old}
        model = type(self)(policy=self.policy_class, env=None, _init_setup_model=False, **settings)  # type: ignore[call-arg]
        model._restore({name: old[name] for name in ("observation_space", "action_space", "normalization", *_COUNTERS)})
        model._set_up_with(arrays)
        model._set_format(None)
        old.clear()
        old.update(vars(model))

    def _set_up_with(self, arrays: Mapping[str, np.ndarray]) -> None:
        vars(self).update(self.policy_class.settings_for(arrays, vars(self)))  # type: ignore[attr-defined]
        self._setup_model()
        self.policy.load_arrays(arrays)

    def _set_format(self, observation_format: dict[str, Any] | None) -> None:
        encoder = self.policy.encoder
        encoder.set_format(**observation_format or encoder.format_of_version_1() | {"normalization": self.normalization})

    def _restore(self, attributes: dict[str, Any]) -> None:
        if not all(isinstance(attributes[name], spaces.Space) for name in ("observation_space", "action_space")):
            raise ValueError("its spaces are not spaces")
        for name, value in attributes.items():
            if not callable(getattr(self, name, None)):  # A file may not replace a method.
                setattr(self, name, check_integer(name, value, 0) if name in _COUNTERS else value)

    def set_parameters(
        self,
        load_path_or_dict: File | dict[str, Any],
        exact_match: bool = True,
        device: th.device | str = "auto",
        trusted: bool = False,
    ) -> None:
        """
        Replace the policy's parameters. A file also brings the ``VecNormalize`` statistics that they were fitted on.

        :param load_path_or_dict: A saved model, or what ``get_parameters`` returned.
        :param exact_match: Require every parameter, and nothing else.
        :param device: Accepted for compatibility with SB3.
        :param trusted: Unpickle fitted estimators that the file holds.
        """
        if isinstance(load_path_or_dict, dict):
            if unknown := load_path_or_dict.keys() - {"policy"}:
                raise ValueError(f"{sorted(unknown)} name nothing in this model. Its parameters are all under 'policy'.")
            super().set_parameters(load_path_or_dict, exact_match)
            return
        saved = SavedModel(load_path_or_dict, self.saved_name, self.built_in_classes)
        previous = self.policy.decider, self.normalization
        self.policy.load_state_dict(saved.arrays(trusted), exact_match)
        # The parameters mean something only under the statistics that they were fitted on.
        self.normalization = saved.plain_attribute("normalization")
        if self.normalization != previous[1]:
            try:
                if self.env is None:
                    encoder = self.policy.encoder
                    encoder.set_format(encoder.dtypes, encoder.env_shapes, self.normalization, takes_raw=False)
                self._adapt_to_env()
            except ValueError:
                self.policy.decider, self.normalization = previous
                raise
            self._forget_data()
            self._collector = None
