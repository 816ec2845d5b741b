"""
Stock control with illegal orders: both algorithms beside a textbook rule and MaskablePPO (which needs sb3-contrib).

Every policy is valued exactly, on the problem's transition table, so the figures carry no evaluation noise.
"""

import argparse
import time

import numpy as np
import torch as th
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_boost import DMQ, BoostedPolicyIteration
from sb3_boost.envs.inventory import CAPACITY, N_DAYS, Inventory

# The zoo has no entry for this env. These give PPO more and cheaper updates than its defaults.
PPO_SETTINGS = {"n_steps": 256, "batch_size": 256, "gae_lambda": 0.8, "learning_rate": 1e-3, "device": "cpu"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=300_000)
parser.add_argument("--seeds", type=int, default=5)
arguments = parser.parse_args()
th.set_num_threads(1)

mdp, states = Inventory.mdp(), Inventory.states()
optimum = mdp.optimal_value(horizon=N_DAYS)


def share_of_optimum(orders):
    return mdp.start @ mdp.values(orders, horizon=N_DAYS) / optimum


def reorder_rule(reorder_point, target):
    """The (s, S) rule: when the stock is down to s, order up to S, or as much as is legal."""
    wanted = np.where(states["stock"] <= reorder_point, target - states["stock"], 0)
    return np.minimum(wanted, states["action_mask"].sum(axis=1) - 1)


print(f"The optimum earns {optimum:.1f} in {N_DAYS} days.")
share, *levels = max((share_of_optimum(reorder_rule(s, S)), s, S) for S in range(CAPACITY + 1) for s in range(S))
print(f"Best (s, S) rule, {tuple(levels)}: {share:.1%}")

for algorithm in (BoostedPolicyIteration, DMQ, MaskablePPO):
    shares, seconds = [], []
    for seed in range(1000, 1000 + arguments.seeds):
        started = time.process_time()
        settings = PPO_SETTINGS if algorithm is MaskablePPO else {}
        model = algorithm("MultiInputPolicy", make_vec_env(Inventory, 8), seed=seed, **settings).learn(arguments.steps)
        seconds.append(time.process_time() - started)
        shares.append(share_of_optimum(model.predict(states, deterministic=True, action_masks=states["action_mask"])[0]))
    print(
        f"{algorithm.__name__}: {np.median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%}) in {np.median(seconds):.0f} s"
    )
