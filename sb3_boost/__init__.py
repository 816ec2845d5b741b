"""Stable-Baselines3 algorithms that learn policies made of small decision trees or linear weights."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from sb3_boost.boosting import BoostedPolicyIteration, TreePolicy
    from sb3_boost.distilling import distill
    from sb3_boost.dmq import DMQ, LinearQPolicy

__all__ = ["DMQ", "BoostedPolicyIteration", "LinearQPolicy", "TreePolicy", "distill"]

_HOMES = {
    "BoostedPolicyIteration": "boosting",
    "TreePolicy": "boosting",
    "DMQ": "dmq",
    "LinearQPolicy": "dmq",
    "distill": "distilling",
}

gymnasium.register("sb3_boost/DeepSea-v0", "sb3_boost.envs.deep_sea:DeepSea")
gymnasium.register("sb3_boost/CombinationLock-v0", "sb3_boost.envs.combination_lock:CombinationLock")
gymnasium.register("sb3_boost/Inventory-v0", "sb3_boost.envs.inventory:Inventory")
gymnasium.register("sb3_boost/Battery-v0", "sb3_boost.envs.battery:Battery")
gymnasium.register("sb3_boost/Catch-v0", "sb3_boost.envs.catch:Catch")
gymnasium.register("sb3_boost/LostSales-v0", "sb3_boost.envs.lost_sales:LostSales")
gymnasium.register("sb3_boost/Regulator-v0", "sb3_boost.envs.regulator:Regulator")


def __getattr__(name: str) -> Any:
    # On first use, so that the command line answers without importing PyTorch.
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
