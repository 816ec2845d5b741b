"""Small problems with known optimal values, and their exact solver."""

from sb3_boost.envs.battery import Battery
from sb3_boost.envs.catch import Catch
from sb3_boost.envs.combination_lock import CombinationLock
from sb3_boost.envs.deep_sea import DeepSea
from sb3_boost.envs.finite_mdp import FiniteMDP, FiniteMDPEnv
from sb3_boost.envs.inventory import Inventory
from sb3_boost.envs.lost_sales import LostSales
from sb3_boost.envs.regulator import Regulator

__all__ = [
    "Battery",
    "Catch",
    "CombinationLock",
    "DeepSea",
    "FiniteMDP",
    "FiniteMDPEnv",
    "Inventory",
    "LostSales",
    "Regulator",
]
