"""Stable-Baselines3 algorithms that learn policies made of small decision trees or linear weights."""

from sb3_boost.boosting import BoostedPolicyIteration, TreePolicy

__all__ = ["BoostedPolicyIteration", "TreePolicy"]
