"""Brukhim, Hazan and Singh, "A Boosting Approach to Reinforcement Learning"."""

from sb3_boost.boosting.algorithm import BoostedPolicyIteration
from sb3_boost.boosting.policies import TreePolicy

__all__ = ["BoostedPolicyIteration", "TreePolicy"]
