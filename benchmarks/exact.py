"""Three practical problems, each with a plain rule and a way to value a policy with little or no noise."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_boost.compare.tables import digits
from sb3_boost.envs import Battery, Inventory, LostSales
from sb3_boost.envs.inventory import N_DAYS
from sb3_boost.envs.lost_sales import HOLDING_COST, LARGEST_ORDER, LOST_SALE_COST, MEAN_DEMAND

LOST_SALES_NAMES = ["on_hand", "due_1", "due_2", "due_3", "position"]


class Problem(NamedTuple):
    make_env: Callable
    #: Takes one observation or a batch, as the policies that ``value`` takes do.
    rule: Callable
    value: Callable[[Callable], float]
    unit: str


def battery_rule(observation):
    """Buy below 42, sell above 60, and sell all in the last four hours."""
    hour = observation[..., 0]
    price = observation[..., 2]
    return np.select([hour >= 20, price < 42, price > 60], [0, 4, 0], 2)


def reorder_rule(observation):
    """When the stock is down to 3, order up to 9, or as much as is legal."""
    wanted = np.where(observation["stock"] <= 3, 9 - observation["stock"], 0)
    return np.minimum(wanted, observation["action_mask"].sum(axis=-1) - 1)


def base_stock_rule(observation):
    """Order up to a position of 25."""
    return np.clip(25 - observation[..., -1], 0, LARGEST_ORDER).astype(int)


def inventory_value(policy):
    mdp = Inventory.mdp()
    return 100 * mdp.start @ mdp.values(policy(Inventory.states()), horizon=N_DAYS) / mdp.optimal_value(horizon=N_DAYS)


def lost_sales_cost(policy, n_runs=400, n_periods=500):
    """The long-run cost per period, on the same demands for every policy. The first 20 periods are left out."""
    demands = np.random.default_rng(1).poisson(MEAN_DEMAND, (20 + n_periods, n_runs))
    pipeline = np.tile([5, 4, 4, 4], (n_runs, 1))
    costs = []
    for demand in demands:
        orders = policy(np.column_stack([pipeline, pipeline.sum(axis=1)]).astype(np.float32))
        surplus = pipeline[:, 0] - demand
        costs.append(np.where(surplus > 0, HOLDING_COST * surplus, -LOST_SALE_COST * surplus).mean())
        pipeline = np.column_stack([pipeline[:, 1] + np.maximum(surplus, 0), pipeline[:, 2:], orders])
    return np.mean(costs[20:])


BATTERY = Problem(Battery, battery_rule, lambda policy: 100 * Battery.value(policy) / Battery.value(), "% of the optimum")
INVENTORY = Problem(Inventory, reorder_rule, inventory_value, "% of the optimum")
LOST_SALES = Problem(LostSales, base_stock_rule, lost_sales_cost, "cost per period")


def greedy(model):
    return lambda observations: model.predict(observations, deterministic=True)[0]


def median_and_range(values):
    precision = 4 if np.abs(values).max() >= 1000 else 3
    median, low, high = (digits(value, precision) for value in (np.median(values), np.min(values), np.max(values)))
    return median if low == high else f"{median} ({low} to {high})"
