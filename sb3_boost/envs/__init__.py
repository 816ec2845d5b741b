"""Small problems with known optimal values, and their exact solver."""

from sb3_boost.envs.finite_mdp import FiniteMDP, FiniteMDPEnv

__all__ = ["FiniteMDP", "FiniteMDPEnv"]
