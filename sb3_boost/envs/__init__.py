"""Small problems with known optimal values, and their exact solver."""

from sb3_boost.envs.combination_lock import CombinationLock
from sb3_boost.envs.deep_sea import DeepSea
from sb3_boost.envs.finite_mdp import FiniteMDP, FiniteMDPEnv
from sb3_boost.envs.inventory import Inventory

__all__ = ["CombinationLock", "DeepSea", "FiniteMDP", "FiniteMDPEnv", "Inventory"]
