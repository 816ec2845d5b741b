"""The one place where the env is stepped: budget, callbacks, episode statistics and checks on what comes back."""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_boost.common.gymnasium_vec_env import GymnasiumVecEnv
from sb3_boost.common.observations import all_finite
from sb3_boost.common.policies import ArrayPolicy
from sb3_boost.common.restarts import ResetDistribution, Restarter, can_restart
from sb3_boost.common.vec_env import env_spec

RECENT_EPISODES = 32


class StoppedByCallback(Exception):
    """A callback asked to stop. Unwinds whatever is collecting."""


class Step(NamedTuple):
    """
    One step of every sub-env. With a leading time axis, several.

    :param features: The states acted in.
    :param masks: What was legal there.
    :param choices: What was chosen.
    :param rewards: In the env's own units, also under ``VecNormalize``.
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

    callback: BaseCallback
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
        self.model, self.policy, self.env = model, policy, model.env
        self.n_envs = self.env.num_envs
        self.reset_distribution, self.truncation_is_terminal = reset_distribution, truncation_is_terminal
        spec = env_spec(self.env)
        self.time_limit = spec.max_episode_steps if spec else None
        self.can_restart = can_restart(self.env)
        #: ``remaining`` counts down to this value of ``num_timesteps``.
        self.limit = 0
        #: Steps and resets so far. Data taken at consecutive values is contiguous.
        self.clock = 0
        #: The returns and lengths of the latest training episodes.
        self.recent: deque[tuple[float, int]] = deque(maxlen=RECENT_EPISODES)
        #: The return of each sub-env's last finished episode, and of its present one so far.
        self.last_returns, self.episode_returns = np.zeros(self.n_envs), np.zeros(self.n_envs)
        #: Whether the present episodes are trials of a policy rather than training.
        self.in_trial = False

        self._name = spec.id if spec else "the env"
        self._observation_source, self._mask_source = f"An observation from {self._name}", f"An action mask from {self._name}"
        self._restarter = Restarter(self.env, rng)
        self._normalizer = unwrap_vec_normalize(self.env)
        self._adapter = self.env.unwrapped if isinstance(self.env.unwrapped, GymnasiumVecEnv) else None
        self._has_mask_method = self.env.has_attr("action_masks")
        self._all_valid = np.ones(self.n_envs, bool)

    @property
    def remaining(self) -> int:
        """Steps left to take, over all sub-envs. Whoever steps stops when it is no longer positive."""
        return self.limit - self.model.num_timesteps

    @property
    def valid(self) -> np.ndarray:
        """The sub-envs that will act on the next choice, rather than reset."""
        return self._all_valid if self._adapter is None else ~self._adapter.resetting

    def reset(self, trial: bool = False) -> None:
        """Start new episodes: for a trial, from the env's own start; for training, from the reset distribution."""
        self.in_trial = trial
        with self._env(cut=None) as env:
            self.start(env.reset())

    def start(self, observations: Any) -> None:
        """Take up episodes that have just been reset."""
        self.clock += 1
        self.episode_steps, self.episode_returns = np.zeros(self.n_envs, np.int64), np.zeros(self.n_envs)
        self.observe(observations)

    def observe(self, observations: Any) -> None:
        """Take ``observations`` as the states to act in."""
        self.model._last_obs = observations
        features, _ = self.policy.encoder.encode(observations, self._observation_source)
        given = np.array(self.env.env_method("action_masks")) if self._has_mask_method else None
        valid = self.valid
        if valid is self._all_valid or valid.all():
            self.masks = self.policy.legal(features, given, self._mask_source)
        else:  # A final state may allow nothing, and its action is ignored.
            self.masks = np.ones((self.n_envs, self.policy.heads.n_levels), bool)
            self.masks[valid] = self.policy.legal(features[valid], None if given is None else given[valid], self._mask_source)
        self.features = self.policy.extend(features, self.masks)

    def step(self, choices: np.ndarray, cut: np.ndarray | None = None) -> Step:
        """
        :param choices: A row per sub-env.
        :param cut: The sub-envs whose episode is to end with this step, if :attr:`can_restart`. Passing it, even all False,
            marks the episodes as samples, whose returns would skew the logs and are kept out of them.
        :raises StoppedByCallback: After the step, if a callback says so.
        """
        model, features, masks, valid = self.model, self.features, self.masks, self.valid
        actions = self.policy.heads.to_env(choices)
        with self._env(cut if cut is not None and self.can_restart and cut.any() else None) as env:
            new_obs, rewards, dones, infos = env.step(actions)
        model.num_timesteps += self.n_envs
        self.clock += 1

        raw_rewards = self._raw_rewards(rewards)
        self.episode_steps = self.episode_steps + valid
        self.episode_returns += raw_rewards
        self.observe(new_obs)
        step = Step(features, masks, choices, raw_rewards, self.features, self.masks, dones, dones, valid)
        if any_done := np.count_nonzero(dones):
            step = self._with_endings(step, infos)

        model._last_episode_starts = dones
        self.callback.update_locals(
            {
                "self": model,
                "env": self.env,
                "actions": actions,
                "new_obs": new_obs,
                "rewards": rewards,
                "dones": dones,
                "infos": infos,
            }
        )
        go_on = self.callback.on_step()
        if any_done:
            self._close_episodes(dones, infos, log=cut is None and (self.in_trial or self.reset_distribution is None))
        if not go_on:
            raise StoppedByCallback
        return step

    def run(self, choose: Callable[[np.ndarray, np.ndarray], np.ndarray], n_steps: int) -> list[Step]:
        """Take at least ``n_steps`` steps over all sub-envs, or what remains, choosing by ``choose(features, masks)``."""
        n_calls = -(-min(n_steps, self.remaining) // self.n_envs)
        return [self.step(choose(self.features, self.masks)) for _ in range(n_calls)]

    def _env(self, cut: np.ndarray | None) -> AbstractContextManager[VecEnv]:
        distribution = None if self.in_trial else self.reset_distribution
        return nullcontext(self.env) if cut is None and distribution is None else self._restarter.inserted(cut, distribution)

    def _raw_rewards(self, rewards: np.ndarray) -> np.ndarray:
        if self._normalizer is not None and self._normalizer.norm_reward:
            rewards = self._normalizer.get_original_reward()
        rewards = rewards.astype(np.float64)
        if not all_finite(rewards):
            index = np.flatnonzero(~np.isfinite(rewards))[0]
            raise ValueError(
                f"The reward from {self._name} is {rewards[index]} in sub-env {index}. "
                "Rewards must be finite as float32: fix or clip it in the env."
            )
        return rewards

    def _with_endings(self, step: Step, infos: list[dict[str, Any]]) -> Step:
        next_features, next_masks, terminated = step.next_features.copy(), step.next_masks.copy(), step.done.copy()
        encoder = self.policy.encoder
        for index in np.flatnonzero(step.done):
            info = infos[index]
            if self.truncation_is_terminal or not info.get("TimeLimit.truncated") or "terminal_observation" not in info:
                continue
            terminated[index] = False
            last, _ = encoder.encode(info["terminal_observation"], self._observation_source)
            # The auto-reset has come before action_masks() could be asked about the last state.
            next_masks[index] = last[0, encoder.mask_columns] != 0 if encoder.mask_columns else not self._has_mask_method
            next_features[index] = self.policy.extend(last, step.masks[index, None])[0]
        return step._replace(next_features=next_features, next_masks=next_masks, terminated=terminated)

    def _close_episodes(self, dones: np.ndarray, infos: list[dict[str, Any]], log: bool) -> None:
        for index in np.flatnonzero(dones):
            # A Monitor, where there is one, sees the rewards before any wrapper outside it.
            episode = infos[index].get("episode") or {"r": self.episode_returns[index], "l": self.episode_steps[index]}
            self.last_returns[index] = episode["r"]
            if log:
                self.model._episode_num += 1
                self.model._update_info_buffer([{**infos[index], "episode": episode}], dones[index, None])
                if not self.in_trial:
                    self.recent.append((float(episode["r"]), int(self.episode_steps[index])))
        self.episode_steps[dones] = self.episode_returns[dones] = 0
