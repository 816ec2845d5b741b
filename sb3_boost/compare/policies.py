"""Finished policies, side by side on the same episodes."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_boost.boosting import BoostedPolicyIteration, TreePolicy
from sb3_boost.common.actions import ActionDistribution, ActionLevels
from sb3_boost.common.algorithm import ArrayAlgorithm
from sb3_boost.common.env.collector import Collector
from sb3_boost.common.env.normalization import frozen
from sb3_boost.common.env.vec_env import AnyEnv, as_vec_env
from sb3_boost.common.external_policy import ExternalPolicy, forget_episodes, lend_statistics
from sb3_boost.common.real_actions import RealActions
from sb3_boost.common.selection.evaluation import DEFAULT_HORIZON, Candidate, Estimate
from sb3_boost.common.settings import check_integer
from sb3_boost.compare.evaluation import FIRST_SEED
from sb3_boost.compare.tables import digits, markdown_table
from sb3_boost.export.labels import one_line

#: Most envs that are made from an id or a function, and stepped together.
MAX_N_ENVS = 25


@dataclass(frozen=True)
class PolicyComparison:
    """
    What :func:`compare_policies` found. Print it for the report.

    :param returns: By name, the return of each episode. The first policy is the baseline.
    :param cut_at: The length at which episodes were cut, if any was.
    """

    returns: dict[str, np.ndarray]
    cut_at: int | None

    def mean_return(self, name: str) -> Estimate:
        """A policy's return, with its ``mean``, ``error`` and 95% ``interval``."""
        return Estimate.of(self.returns[name])

    def difference(self, name: str) -> Estimate:
        """Its return less the baseline's, episode by episode."""
        return Estimate.of(self.returns[name] - next(iter(self.returns.values())))

    def __str__(self) -> str:
        baseline, *_ = self.returns
        rows = [
            {
                "policy": one_line(name).replace("|", r"\|"),
                "return": _with_interval(self.mean_return(name)),
                "difference from the first": "" if name == baseline else _with_interval(self.difference(name)),
                "verdict": "" if name == baseline else _verdict(self.difference(name)),
            }
            for name in self.returns
        ]
        method = f"Means of the same {len(self.returns[baseline]):,} greedy episodes, with 95% intervals."
        cut = "" if self.cut_at is None else f" Episodes were cut at {self.cut_at:,} steps."
        return f"{markdown_table(rows)}\n\n{method}{cut}"


def _with_interval(estimate: Estimate) -> str:
    low, high = estimate.interval
    return f"{digits(estimate.mean, 4)} ({digits(low, 4)} to {digits(high, 4)})"


def _verdict(difference: Estimate) -> str:
    low, high = difference.interval
    return "better" if low > 0 else "worse" if high < 0 else "no clear difference"


class _AnyAction(TreePolicy):
    """Passes every action of a Box to the env as it is, integers too."""

    def _make_heads(self, action_levels: ActionLevels | None) -> ActionDistribution:
        if isinstance(self.action_space, gym.spaces.Box) and action_levels is None:
            return RealActions(self.action_space)
        return super()._make_heads(action_levels)


def compare_policies(
    env: AnyEnv | Callable[[], gym.Env],
    policies: Mapping[str, Any],
    n_episodes: int = 100,
    *,
    seed: int = FIRST_SEED,
    max_episode_steps: int | None = None,
    feature_names: list[str] | None = None,
) -> PolicyComparison:
    """
    Play each policy greedily on the same episodes. What they share cancels in a difference, which few episodes then resolve.

    :param env: An id, a function that makes an env, an env or a vector env.
    :param policies: By name: SB3 models, functions from an observation to an action, or fitted scikit-learn estimators.
        The first is the baseline. A model that has its ``VecNormalize`` statistics is shown observations under those.
    :param n_episodes: Episodes per policy.
    :param seed: Episode ``i`` starts with ``reset(seed=seed + i)``.
    :param max_episode_steps: Where an episode is cut. By default at the env's own limit, or else after 1,000 steps.
    :param feature_names: For an estimator that was fitted on a DataFrame, a name for each number in the observation.
    """
    if not (isinstance(policies, Mapping) and policies and all(isinstance(name, str) for name in policies)):
        raise ValueError(f"policies must be a dict by name, such as {{'rule': rule, 'learned': model}}, not {policies!r}.")
    n_episodes = check_integer("n_episodes", n_episodes, 2)
    seed = check_integer("seed", seed, 0, 2**31)
    horizon = None if max_episode_steps is None else check_integer("max_episode_steps", max_episode_steps, 1)
    with ExitStack() as stack:
        n_envs = -(-n_episodes // -(-n_episodes // MAX_N_ENVS))
        if isinstance(env, str) or callable(env):
            env = stack.enter_context(
                closing(as_vec_env(env, n_envs) if isinstance(env, str) else DummyVecEnv([env] * n_envs))
            )
        for policy in policies.values():
            lend_statistics(policy, env)
        host = BoostedPolicyIteration(_AnyAction, env, feature_names=feature_names, action_levels=_masked_grid(policies))
        stack.enter_context(frozen(host.env))
        collector = Collector(host, host.policy, host._rng)
        candidates = {
            name: Candidate(ExternalPolicy(policy, host.policy.encoder, host.policy.heads, repr(name)))
            for name, policy in policies.items()
        }
        for policy in policies.values():
            forget_episodes(policy, host.env)
        # Round by round, so that a policy that fails does so at once.
        for _ in range(-(-n_episodes // host.n_envs)):
            for candidate in candidates.values():
                candidate.play_round(collector, horizon or collector.time_limit or DEFAULT_HORIZON, seed)
    returns = {name: np.array(candidate.returns[:n_episodes]) for name, candidate in candidates.items()}
    return PolicyComparison(returns, next((one.cut_at for one in candidates.values() if one.cut_at), None))


def _masked_grid(policies: Mapping[str, Any]) -> ActionLevels | None:
    """The grid that the env's masks refer to, if it has masks and a Box of actions."""
    for model in policies.values():
        if isinstance(model, ArrayAlgorithm) and isinstance(model.action_space, gym.spaces.Box):
            policy = model.policy
            if policy.needs_masks or policy.encoder.mask_columns is not None:
                return [part.tolist() for part in np.split(policy.heads.levels, policy.heads.offsets[1:-1])]  # type: ignore[attr-defined]
    return None
