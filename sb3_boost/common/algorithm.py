"""``learn``, for both algorithms."""

import time
from abc import abstractmethod
from typing import Any, Self

from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import safe_mean

from sb3_boost._threads import thread_pools
from sb3_boost.common.env import normalization
from sb3_boost.common.env.collector import Collector, StoppedByCallback
from sb3_boost.common.model import ArrayModel
from sb3_boost.common.policies import Decider
from sb3_boost.common.selection.report import Selection
from sb3_boost.common.selection.selector import Selector
from sb3_boost.common.settings import check_integer


class ArrayAlgorithm(ArrayModel):
    """Alternates :meth:`_collect` and :meth:`_fit`, and leaves the best iterate."""

    #: Where ``learn()`` stops at the latest.
    max_timesteps = 2_000_000
    # A list, which is saved as JSON.
    _selection: list[Any] | None = None

    @abstractmethod
    def _collect(self, collector: Collector) -> None:
        """Gather the data of one iteration, taking at least one step and no more than remain."""

    @abstractmethod
    def _fit(self) -> None:
        """Update the policy from that data, by one assignment to its decider."""

    @abstractmethod
    def _recover(self) -> None:
        """Make training possible again after an exception in :meth:`_collect` or :meth:`_fit`, which may come at any line."""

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

    def _users_decider(self) -> Decider | None:
        """The present decider, if it does nothing but follow the user's policy."""
        return None

    def _rule_has_own_normalization(self) -> bool:
        return False

    @property
    def selection(self) -> Selection | None:
        """Which policy the last ``learn`` left, and on what evidence."""
        return None if self._selection is None else Selection._make(self._selection)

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
        Train, and leave the best policy that there is evidence for.

        :attr:`stop_reason` says why it returned, and :attr:`selection` which policy it left.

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
        self._adapt_to_env()
        collector = self._collector
        # After any failure the env may be half way through a step or a reset, so the next call must start afresh.
        self._collector = None
        resets = collector is None or collector.is_evaluating or reset_num_timesteps
        collector = collector or Collector(self, self.policy, self._rng, self.reset_distribution, self.truncation_is_terminal)
        if resets:
            self._last_obs = None
            collector.prepare_reset()
        if reset_num_timesteps:
            self._iteration = 0
        total_timesteps, callback = self._setup_learn(budget, callback, reset_num_timesteps, tb_log_name, progress_bar)

        self.stop_reason = None
        self._selection = None
        callback.on_training_start(locals(), globals())
        try:
            self._collector = collector
            with collector.training(callback):
                if self._must_settle_normalization():
                    self._settle_normalization(collector, total_timesteps)
                elif resets:
                    collector.start(self._last_obs)
                else:
                    collector.resume(self._last_obs)
                if self.normalization is not None and self._vec_normalize_env is not None:
                    normalization.share_with_callbacks(self.normalization, callback)
                self.stop_reason = self._train(collector, total_timesteps, open_ended, log_interval)
        except StoppedByCallback:
            self.stop_reason = "callback"
        except BaseException as error:
            self._collector = None
            self.stop_reason = "interrupted" if isinstance(error, KeyboardInterrupt) else "error"
            if not collector.is_stepping:
                self._recover()
            raise
        finally:
            self._selection = self._selection or list(Selection("last", self.num_timesteps))
            callback.on_training_end()
        if self.verbose and log_interval is not None:
            self.logger.info(str(self.selection))
        if open_ended and self.verbose:
            self.logger.info(f"Stopped after {self.num_timesteps:,} steps: {self.stop_reason}")
        return self

    def _train(self, collector: Collector, end: int, open_ended: bool, log_interval: int | None) -> str:
        has_baseline = self._n_updates > 0 or self._starts_from_users_policy()
        selector = Selector(
            collector,
            end=end,
            open_ended=open_ended,
            n_episodes=self.n_eval_episodes,
            interval=self._trial_interval(),
            trusts_training=self._training_shows_iterate(),
            baseline=self.policy.decider if has_baseline else None,
            baseline_wins_ties=self._starts_from_users_policy(),
            initial=self._users_decider(),
            rng=self._rng,
        )
        reason = None
        while reason is None and self.num_timesteps < (training_end := selector.training_end()):
            previous = self.policy.decider
            with collector.rollout(training_end):
                self._collect(collector)
            # The matrices are too small to gain from threads, and one thread keeps results the same on any core count.
            with thread_pools().limit(limits=1, user_api="blas"):
                self._fit()
            self._iteration += 1
            self._n_updates += 1
            self._update_current_progress_remaining(self.num_timesteps, end)
            explored = open_ended and self._is_explored()
            reason = "explored" if explored else selector.review(previous, self.policy.decider, self._iteration)
            if log_interval is not None and self._iteration % log_interval == 0:
                self.dump_logs()

        # A confirmed threshold settles the matter, unless the policy that the call began with may be better still.
        plays = reason != "explored" and (reason != "reward_threshold" or has_baseline)
        steps_before = self.num_timesteps
        self.policy.decider, selection = selector.choose(self.policy.decider, plays)
        self._selection = list(selection)
        if log_interval is not None and self.num_timesteps > steps_before:
            self.dump_logs()
        return reason or ("max_timesteps" if open_ended else "total_timesteps")

    def _must_settle_normalization(self) -> bool:
        return (
            self.normalization is None and not self._n_updates and normalization.observation_normalizer(self.env) is not None
        )

    def _settle_normalization(self, collector: Collector, end: int) -> None:
        """Gather ``VecNormalize``'s statistics on random steps unless the user has frozen them, and start new episodes."""
        normalizer = self._vec_normalize_env
        assert normalizer is not None
        if self._rule_has_own_normalization() and normalization.has_statistics(normalizer):
            normalizer.training = False
        if normalizer.training and self._starts_from_users_policy() and not self._rule_has_own_normalization():
            raise ValueError(
                "initial_policy would be shown observations under statistics that it has never seen. Remove VecNormalize, "
                "which trees do not need, or give it the statistics that the policy expects and training=False."
            )
        if end <= self.num_timesteps:  # No step, so nothing to gather or to fit.
            return
        if normalizer.training:
            warm_up_end = self.num_timesteps + min(normalization.WARM_UP_STEPS, (end - self.num_timesteps) // 4)
            with normalization.gathering(normalizer) as record:
                self._adapt_to_env()
                collector.reset()
                while self.num_timesteps < warm_up_end:
                    collector.step(self.policy.heads.random(collector.masks, self._rng))
                    record()
        self.normalization = normalization.statistics_of(normalizer)
        self._adapt_to_env()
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
