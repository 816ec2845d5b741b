"""Both algorithms in RL Baselines3 Zoo, with their configs and search spaces."""

from sb3_boost.zoo.launcher import register

__all__ = ["register"]
