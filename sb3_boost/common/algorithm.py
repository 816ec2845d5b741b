"""``learn``, for both algorithms."""

import time
from abc import abstractmethod
from typing import Self

from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import safe_mean

from sb3_boost._threads import thread_pools
from sb3_boost.common import normalization
from sb3_boost.common.candidates import Candidate
from sb3_boost.common.collector import Collector, StoppedByCallback
from sb3_boost.common.model import ArrayModel
from sb3_boost.common.selection import Selector
from sb3_boost.common.settings import check_integer
from sb3_boost.common.vec_env import reward_threshold


class ArrayAlgorithm(ArrayModel):
    """Alternates :meth:`_collect` and :meth:`_fit`, and leaves the best iterate."""

    #: Where ``learn()`` stops at the latest.
    max_timesteps = 2_000_000

    @abstractmethod
    def _collect(self, collector: Collector) -> None:
        """Gather the data of one iteration, taking at least one step and no more than remain."""

    @abstractmethod
    def _fit(self) -> None:
        """Update the policy from that data, by one assignment to its decider."""

    def _is_explored(self) -> bool:
        """Whether the algorithm can tell that more steps would teach it nothing."""
        return False

    def _trial_interval(self) -> int | None:
        return self.trial_interval

    def _training_shows_iterate(self) -> bool:
        """Whether the returns of training episodes say how good the iterate that played them is."""
        return self.reset_distribution is None

    def _starts_from_users_policy(self) -> bool:
        return False

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """
        Train, and leave the best policy that there is evidence for. :attr:`stop_reason` says why it returned.

        :param total_timesteps: Steps to take, those spent comparing policies included. If None, stop when the env's
            ``reward_threshold`` is confirmed, when there is nothing left to learn, or after :attr:`max_timesteps`.
        :param callback: Called at every step. If it asks to stop, the policy that it saw stays.
        :param log_interval: Iterations between log dumps; None for none.
        :param tb_log_name: The run's name in TensorBoard.
        :param reset_num_timesteps: Restart the step count. The policy trains on either way.
        :param progress_bar: Show a progress bar, which needs tqdm and rich.
        """
        if self.env is None:
            raise ValueError("This model has no env to learn from. Call set_env(env), or load(path, env=env).")
        open_ended = total_timesteps is None
        budget = self.max_timesteps if open_ended else check_integer("total_timesteps", total_timesteps, 0)
        log_interval = None if log_interval is None else check_integer("log_interval", log_interval, 1)
        tb_log_name = tb_log_name or self.saved_name
        if self.normalization is not None:
            normalization.impose(self.normalization, self._vec_normalize_env)
        if self._collector is None or self._collector.in_trial or reset_num_timesteps:
            self._last_obs = None
        resets = self._last_obs is None
        if reset_num_timesteps:
            self._iteration = 0
        total_timesteps, callback = self._setup_learn(budget, callback, reset_num_timesteps, tb_log_name, progress_bar)

        self.stop_reason = None
        callback.on_training_start(locals(), globals())
        try:
            collector = self._resume_collector(callback, resets)
            self.stop_reason = self._train(collector, total_timesteps, open_ended, log_interval)
        except StoppedByCallback:
            self.stop_reason = "callback"
        except BaseException as error:
            # The env may be half way through a step.
            self.stop_reason, self._collector = "interrupted" if isinstance(error, KeyboardInterrupt) else "error", None
            raise
        finally:
            if self._collector is not None:
                # The user's holds frames and modules, which cannot be copied.
                self._collector.callback = ConvertCallback(None)
            callback.on_training_end()
        if open_ended and self.verbose:
            self.logger.info(f"Stopped after {self.num_timesteps:,} steps: {self.stop_reason}")
        return self

    def _resume_collector(self, callback: BaseCallback, was_reset: bool) -> Collector:
        if self._collector is None:
            self._collector = Collector(self, self.policy, self._rng, self.reset_distribution, self.truncation_is_terminal)
        collector = self._collector
        collector.callback, collector.in_trial = callback, False
        if not was_reset:
            collector.observe(self._last_obs)
        elif self.reset_distribution is None:
            collector.start(self._last_obs)
        else:
            collector.reset()
        return collector

    def _train(self, collector: Collector, end: int, open_ended: bool, log_interval: int | None) -> str:
        selector = Selector(
            collector, self.n_eval_episodes, end, open_ended, self._trial_interval(), reward_threshold(collector.env)
        )
        selector.trusts_training = self._training_shows_iterate()
        if self._n_updates or self._starts_from_users_policy():
            selector.incumbent, selector.incumbent_wins_ties = Candidate(self.policy.decider), self._starts_from_users_policy()
        collector.limit = end
        self._settle_normalization(collector)

        reason = None
        while reason is None:
            collector.limit = selector.training_limit()
            if collector.remaining <= 0:
                break
            previous = self.policy.decider
            collector.callback.on_rollout_start()
            self._collect(collector)
            collector.callback.on_rollout_end()
            # The matrices are too small to gain from threads, and one thread keeps results the same on any core count.
            with thread_pools().limit(limits=1, user_api="blas"):
                self._fit()
            self._iteration, self._n_updates = self._iteration + 1, self._n_updates + 1
            self._update_current_progress_remaining(self.num_timesteps, end)
            explored = open_ended and self._is_explored()
            reason = "explored" if explored else selector.review(previous, self.policy.decider, self._iteration)
            if log_interval is not None and self._iteration % log_interval == 0:
                self.dump_logs()

        # A confirmed threshold settles the matter, unless the policy that the call began with may be better still.
        if reason != "explored" and (reason != "reward_threshold" or selector.incumbent):
            steps_before = self.num_timesteps
            self.policy.decider = selector.choose(self.policy.decider, spend_all=not open_ended)
            if log_interval is not None and self.num_timesteps > steps_before:
                self.dump_logs()
        return reason or ("max_timesteps" if open_ended else "total_timesteps")

    def _settle_normalization(self, collector: Collector) -> None:
        normalizer = self._vec_normalize_env
        if normalizer is None or not normalizer.norm_obs or self.normalization is not None or collector.remaining <= 0:
            return
        if self._n_updates:
            raise ValueError("This model was trained on raw observations. Remove VecNormalize, or give it norm_obs=False.")
        if normalizer.training and self._starts_from_users_policy():
            raise ValueError(
                "initial_policy would be shown observations under statistics that it has never seen. Remove VecNormalize, "
                "which trees do not need, or give it the statistics that the policy expects and training=False."
            )
        if normalizer.training:
            heads = self.policy.heads
            n_steps = min(normalization.WARM_UP_STEPS, collector.remaining // 4)
            collector.run(lambda _, masks: heads.sample(heads.uniform(masks), self._rng), n_steps)
        self.normalization = normalization.freeze(normalizer)
        collector.reset()

    def dump_logs(self) -> None:
        """Write the episode statistics, the timings and what the last update recorded."""
        elapsed = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        if self.ep_info_buffer:
            self.logger.record("rollout/ep_rew_mean", safe_mean([episode["r"] for episode in self.ep_info_buffer]))
            self.logger.record("rollout/ep_len_mean", safe_mean([episode["l"] for episode in self.ep_info_buffer]))
        if self.ep_success_buffer:
            self.logger.record("rollout/success_rate", safe_mean(list(self.ep_success_buffer)))
        self.logger.record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / elapsed))
        self.logger.record("time/iterations", self._iteration, exclude="tensorboard")
        self.logger.record("time/time_elapsed", int(elapsed), exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)
