"""The one place where the env is stepped: budget, callbacks, episode statistics and checks on what comes back."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.vec_env import VecNormalize

from sb3_boost.common.env.gymnasium_vec_env import GymnasiumVecEnv
from sb3_boost.common.env.observations import all_finite, map_arrays
from sb3_boost.common.env.sub_envs import SubEnvs, has_mask_method
from sb3_boost.common.env.vec_env import seed_env, vec_layers
from sb3_boost.common.policies import ArrayPolicy

#: The ``options`` of ``env.reset``, or a function that draws them with a NumPy ``Generator``.
ResetDistribution = Mapping[str, Any] | Callable[[np.random.Generator], Mapping[str, Any]]

RECENT_EPISODES = 32


class StoppedByCallback(Exception):
    """A callback asked to stop. Unwinds whatever is collecting."""


class Step(NamedTuple):
    """
    One step of every sub-env. With a leading time axis, several. No array is the env's own.

    :param features: The states acted in.
    :param masks: What was legal there.
    :param choices: What was chosen.
    :param rewards: As the outermost env returns them and the callbacks leave them, but never scaled by ``VecNormalize``.
    :param next_features: The states reached, never the start of the next episode. Meaningless where ``terminated``.
    :param next_masks: What is legal there. A row of False says that it is not known.
    :param terminated: The episode ended, and nothing follows.
    :param done: The episode ended, for that reason or at a limit.
    :param valid: False where a Gymnasium vector env spent the step on a reset.
    """

    features: np.ndarray
    masks: np.ndarray
    choices: np.ndarray
    rewards: np.ndarray
    next_features: np.ndarray
    next_masks: np.ndarray
    terminated: np.ndarray
    done: np.ndarray
    valid: np.ndarray


def stack_steps(steps: list[Step]) -> Step:
    """Join steps along a new first axis."""
    return Step(*(np.array(field) for field in zip(*steps, strict=True)))


class Collector:
    """
    Holds the episodes in progress, from one ``learn`` call to the next.

    :param model: Whose env is stepped and whose ``num_timesteps`` is counted.
    :param policy: Encodes observations and decodes choices.
    :param rng: What a reset distribution draws from.
    :param reset_distribution: Where training episodes start, if not at the env's own start.
    :param truncation_is_terminal: Treat an episode that the env truncates as ended for good.
    """

    #: The states to act in, what is legal there, and how long their episodes have lasted.
    features: np.ndarray
    masks: np.ndarray
    episode_steps: np.ndarray

    def __init__(
        self,
        model: BaseAlgorithm,
        policy: ArrayPolicy,
        rng: np.random.Generator,
        reset_distribution: ResetDistribution | None = None,
        truncation_is_terminal: bool = False,
    ):
        assert model.env is not None
        self.model = model
        self.policy = policy
        self.env = model.env
        self.n_envs = self.env.num_envs
        self.reset_distribution = reset_distribution
        self.truncation_is_terminal = truncation_is_terminal
        #: Steps and resets so far. Data taken at consecutive values is contiguous.
        self.clock = 0
        #: The returns and lengths of the latest training episodes.
        self.recent: deque[tuple[float, int]] = deque(maxlen=RECENT_EPISODES)
        #: The return of each sub-env's last finished episode, and of its present one so far.
        self.last_returns = np.zeros(self.n_envs)
        self.episode_returns = np.zeros(self.n_envs)
        #: Whether the present episodes evaluate a policy, and are not for training.
        self.is_evaluating = False
        #: Whether a step has begun and not returned.
        self.is_stepping = False

        self._rng = rng
        self._sub_envs = SubEnvs(self.env)
        self._description = self._sub_envs.description
        self._observation_source = f"An observation from {self._description.name}"
        self._mask_source = f"An action mask from {self._description.name}"
        layers = vec_layers(self.env)
        self._normalizers = [layer for layer in layers if isinstance(layer, VecNormalize)]
        self._adapter = layers[-1] if isinstance(layers[-1], GymnasiumVecEnv) else None
        self._has_mask_method = has_mask_method(self.env)
        self._all_valid = np.ones(self.n_envs, bool)
        self._callback: BaseCallback | None = None
        self._callback_edits_rewards = False
        self._has_common_seed = False
        self._rollout_end = 0
        self._n_rollout_steps = 0
        self._lowest_rewards = np.full(self.n_envs, np.inf)
        self._highest_rewards = np.full(self.n_envs, -np.inf)

    @property
    def reward_bounds(self) -> tuple[float, float]:
        """The lowest and the highest reward so far."""
        return float(self._lowest_rewards.min()), float(self._highest_rewards.max())

    @property
    def remaining(self) -> int:
        """Steps left to the present :meth:`rollout`, over all sub-envs. Whoever steps stops when it is no longer positive."""
        return self._rollout_end - self.model.num_timesteps

    @property
    def valid(self) -> np.ndarray:
        """The sub-envs that will act on the next choice, rather than reset."""
        return self._all_valid if self._adapter is None else ~self._adapter.resetting

    @property
    def can_restart(self) -> bool:
        """Whether one sub-env's episode can be ended without the others."""
        return self._sub_envs.are_reachable

    @property
    def time_limit(self) -> int | None:
        """The most steps in an episode, if the env says."""
        return self._description.time_limit

    @property
    def reward_threshold(self) -> float | None:
        """The registered one, unless something may have changed the task or the rewards that it is stated for."""
        return None if self._callback_edits_rewards else self._description.reward_threshold

    @contextmanager
    def training(self, callback: BaseCallback) -> Iterator[None]:
        """One call of ``learn``: report each step to ``callback``, and start episodes from the reset distribution."""
        is_empty = type(callback) is ConvertCallback and callback.callback is None
        self._callback = None if is_empty else callback
        try:
            yield
        finally:
            # The user's callback holds frames and modules, which cannot be copied.
            self._callback = None
            if self.reset_distribution is not None:
                with suppress(EOFError, OSError, gym.error.Error):  # Ctrl-C ends the workers too.
                    self._sub_envs.set_start_options(dict.fromkeys(range(self.n_envs)))

    @contextmanager
    def rollout(self, end: int) -> Iterator[None]:
        """The collecting of one iteration, which may go on until ``num_timesteps`` is ``end``."""
        self._rollout_end = end
        self._n_rollout_steps = 0
        if self._callback is not None:
            self._callback.on_rollout_start()
        yield
        if self._callback is not None:
            self._callback.update_locals({"n_steps": self._n_rollout_steps})
            self._callback.on_rollout_end()

    def prepare_reset(self, evaluating: bool = False, seed: int | None = None) -> None:
        """
        Get the env ready for a reset: to evaluate, to its own start; to train, to the reset distribution.

        :param seed: For common random numbers. The next reset without one gets a new seed, so that it repeats nothing.
        """
        if seed is not None or self._has_common_seed:
            seed_env(self.env, int(self._rng.integers(2**31)) if seed is None else seed)
        self._has_common_seed = seed is not None
        self.is_evaluating = evaluating
        self._sub_envs.prepare_reset()
        self._draw_starts(self._all_valid)

    def reset(self, evaluating: bool = False, seed: int | None = None) -> None:
        """Start new episodes in all sub-envs."""
        self.prepare_reset(evaluating, seed)
        self.start(self.env.reset())

    def start(self, observations: Any) -> None:
        """Take up episodes that have just been reset."""
        self.clock += 1
        self.episode_steps = np.zeros(self.n_envs, np.int64)
        self.episode_returns = np.zeros(self.n_envs)
        self.model._last_episode_starts = np.ones(self.n_envs, bool)
        self.resume(observations)

    def resume(self, observations: Any) -> None:
        """Go on with the episodes in progress."""
        self._draw_starts(self._all_valid)
        self._observe(observations)

    def step(self, choices: np.ndarray, cut: np.ndarray | None = None) -> Step:
        """
        :param choices: A row per sub-env.
        :param cut: The sub-envs whose episode is to end with this step, if :attr:`can_restart`. Passing it, even all False,
            marks the episodes as samples, whose returns would skew the logs and are kept out of them.
        :raises StoppedByCallback: After the step, if a callback says so.
        """
        self.is_stepping = True
        model = self.model
        features = self.features
        masks = self.masks
        valid = self.valid
        actions = self.policy.heads.to_env(choices)
        if cut is not None and np.count_nonzero(cut):
            self._sub_envs.cut(np.flatnonzero(cut & valid).tolist())
        if self._callback is not None:
            # Before the step, which may write into the same array.
            model._last_obs = map_arrays(np.array, model._last_obs)
        new_obs, rewards, dones, infos = self._step_env(actions)
        model.num_timesteps += self.n_envs
        self.clock += 1

        go_on = True
        if self._callback is not None:
            go_on, rewards = self._call_back(self._callback, actions, new_obs, rewards, dones, infos)
        self._n_rollout_steps += 1

        # Read after the callbacks, which may edit them as they can for PPO.
        rewards = self._checked_rewards(rewards)
        dones = np.array(dones, bool).reshape(self.n_envs)
        self.episode_steps = self.episode_steps + valid
        self.episode_returns += rewards
        is_counted = valid is self._all_valid or valid
        np.minimum(self._lowest_rewards, rewards, out=self._lowest_rewards, where=is_counted)
        np.maximum(self._highest_rewards, rewards, out=self._highest_rewards, where=is_counted)
        self._observe(new_obs)
        model._last_episode_starts = dones
        step = Step(features, masks, choices, rewards, self.features, self.masks, dones, dones, valid)
        is_logged = cut is None and (self.is_evaluating or self.reset_distribution is None)
        if is_logged:
            self._log_episodes(dones, infos)
        if np.count_nonzero(dones):
            step = self._with_endings(step, infos)
            self._close_episodes(dones, is_logged)
        if not go_on:
            raise StoppedByCallback
        self.is_stepping = False
        return step

    def run(self, choose: Callable[[np.ndarray, np.ndarray], np.ndarray], n_steps: int) -> list[Step]:
        """Take at least ``n_steps`` steps over all sub-envs, or what remains, choosing by ``choose(features, masks)``."""
        n_calls = -(-min(n_steps, self.remaining) // self.n_envs)
        return [self.step(choose(self.features, self.masks)) for _ in range(n_calls)]

    def _observe(self, observations: Any) -> None:
        """Take ``observations`` as the states to act in."""
        self.model._last_obs = observations
        features, _ = self.policy.encoder.encode(observations, self._observation_source, is_from_env=True)
        given = self.env.env_method("action_masks") if self._has_mask_method else None
        valid = self.valid
        if valid is self._all_valid or valid.all():
            self.masks = self.policy.legal(features, given, self._mask_source)
        else:  # A final state may allow nothing, and its action is ignored.
            self.masks = np.ones((self.n_envs, self.policy.heads.n_levels), bool)
            if valid.any():
                given = None if given is None else [given[index] for index in np.flatnonzero(valid)]
                self.masks[valid] = self.policy.legal(features[valid], given, self._mask_source)
        self.features = self.policy.extend(features, self.masks)

    def _step_env(self, actions: np.ndarray) -> tuple[Any, ...]:
        """Step with ``VecNormalize``'s reward scaling off, so that it clips nothing, also for wrappers outside it."""
        scaling = [normalizer for normalizer in self._normalizers if normalizer.norm_reward]
        try:
            for normalizer in scaling:
                normalizer.norm_reward = False
            return self.env.step(actions)
        finally:
            for normalizer in scaling:
                normalizer.norm_reward = True

    def _call_back(
        self, callback: BaseCallback, actions: np.ndarray, new_obs: Any, rewards: Any, dones: Any, infos: Any
    ) -> tuple[bool, np.ndarray]:
        """Call ``on_step`` with PPO's locals. Return whether to go on, and the rewards as it left them."""
        editable = np.array(rewards, np.float64)
        before = editable.tobytes()
        callback.update_locals(
            {
                "self": self.model,
                "env": self.env,
                "n_steps": self._n_rollout_steps,
                "obs_tensor": map_arrays(th.from_numpy, self.model._last_obs),
                "action_masks": self.masks.copy(),
                "actions": actions,
                "clipped_actions": actions,
                "new_obs": new_obs,
                "rewards": editable,
                "dones": dones,
                "infos": infos,
            }
        )
        go_on = bool(callback.on_step())
        edited = np.asarray(callback.locals["rewards"], np.float64)
        self._callback_edits_rewards |= edited.tobytes() != before
        return go_on, edited

    def _checked_rewards(self, given: Any) -> np.ndarray:
        rewards = np.array(given, np.float64).ravel()
        if len(rewards) != self.n_envs:
            raise ValueError(
                f"The rewards from {self._description.name} have the shape {np.shape(given)}. "
                f"Return one number for each of the {self.n_envs} sub-env(s)."
            )
        if not all_finite(rewards):
            index = np.flatnonzero(~np.isfinite(rewards))[0]
            raise ValueError(
                f"The reward from {self._description.name} is {rewards[index]} in sub-env {index}. "
                "Rewards must be finite as float32: fix or clip it in the env."
            )
        return rewards

    def _with_endings(self, step: Step, infos: list[dict[str, Any]]) -> Step:
        next_features = step.next_features.copy()
        next_masks = step.next_masks.copy()
        terminated = step.done.copy()
        encoder = self.policy.encoder
        for index in np.flatnonzero(step.done):
            info = infos[index]
            if self.truncation_is_terminal or not info.get("TimeLimit.truncated") or "terminal_observation" not in info:
                continue
            terminated[index] = False
            last, _ = encoder.encode(info["terminal_observation"], self._observation_source)
            # The auto-reset has come before action_masks() could be asked about the last state.
            next_masks[index] = encoder.observed_masks(last)[0] if encoder.mask_columns else not self._has_mask_method
            next_features[index] = self.policy.extend(last, step.masks[index, None])[0]
        return step._replace(next_features=next_features, next_masks=next_masks, terminated=terminated)

    def _log_episodes(self, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        """Log a monitor's episodes as SB3 does; one may span several lives. Without a monitor, log the env's own."""
        model: Any = self.model
        for index, done in enumerate(dones.tolist()):
            info = infos[index]
            if not (done or "episode" in info):
                continue
            episode = info.get("episode")
            if not (isinstance(episode, Mapping) and "r" in episode and "l" in episode):
                is_own = done and not self._description.is_monitored
                episode = {"r": self.episode_returns[index], "l": self.episode_steps[index]} if is_own else None
            model._episode_num += done
            if model.ep_info_buffer is not None:
                model._update_info_buffer([{**info, "episode": episode}], dones[index, None])

    def _close_episodes(self, dones: np.ndarray, are_whole: bool) -> None:
        self.last_returns[dones] = self.episode_returns[dones]
        if are_whole and not self.is_evaluating:
            self.recent.extend(zip(self.episode_returns[dones].tolist(), self.episode_steps[dones].tolist(), strict=True))
        self.episode_steps[dones] = 0
        self.episode_returns[dones] = 0
        if callable(self.reset_distribution) and not self.is_evaluating:
            self._draw_starts(dones)

    def _draw_starts(self, sub_envs: np.ndarray) -> None:
        """Tell these sub-envs where their next episode starts."""
        if self.reset_distribution is not None:
            indices = np.flatnonzero(sub_envs).tolist()
            self._sub_envs.set_start_options({index: None if self.is_evaluating else self._draw_start() for index in indices})

    def _draw_start(self) -> dict[str, Any]:
        distribution = self.reset_distribution
        options = distribution(self._rng) if callable(distribution) else distribution
        if not isinstance(options, Mapping):
            raise ValueError(f"reset_distribution must return a dict of options for env.reset, not {options!r}.")
        return dict(options)
