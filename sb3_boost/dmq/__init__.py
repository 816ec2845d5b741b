"""Difference Maximization Q-learning, by Du, Luo, Wang and Zhang."""

from sb3_boost.dmq.algorithm import DMQ
from sb3_boost.dmq.policies import LinearQPolicy

__all__ = ["DMQ", "LinearQPolicy"]
