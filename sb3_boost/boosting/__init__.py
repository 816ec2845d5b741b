"""Brukhim, Hazan and Singh, "A Boosting Approach to Reinforcement Learning"."""

from sb3_boost.boosting.algorithm import BoostedPolicyIteration
from sb3_boost.boosting.interfaces import Batch, Booster, Context, OnlineLearner, OnlineRun, Sampler, WeakLearner
from sb3_boost.boosting.policies import TreePolicy

__all__ = [
    "Batch",
    "BoostedPolicyIteration",
    "Booster",
    "Context",
    "OnlineLearner",
    "OnlineRun",
    "Sampler",
    "TreePolicy",
    "WeakLearner",
]
