"""From a CSV file of logged steps to a policy and its report. It writes a log first, so that it runs anywhere."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from sb3_boost import DMQ
from sb3_boost.envs import Battery

STATE = ["hour", "charge", "price"]
NEXT_STATE = [f"next_{name}" for name in STATE]


def write_log(path, n_steps=5000):
    """An operator who buys below 42, sells above 60 and in the evening, and does something else one time in five."""
    env = Battery()
    rng = np.random.default_rng(1)
    state, _ = env.reset(seed=0)
    rows = []
    for _ in range(n_steps):
        hour, _, price = state
        usual = 0 if hour >= 20 or price > 60 else 4 if price < 42 else 2
        action = rng.integers(5) if rng.random() < 0.2 else usual
        following, income, is_midnight, _, _ = env.step(action)
        rows.append([*state, action, income, *following, is_midnight])
        state = env.reset()[0] if is_midnight else following
    pd.DataFrame(rows, columns=[*STATE, "action", "income", *NEXT_STATE, "is_midnight"]).to_csv(path, index=False)


with tempfile.TemporaryDirectory() as folder:
    write_log(Path(folder) / "log.csv")
    log = pd.read_csv(Path(folder) / "log.csv")

# The env only gives the spaces. It is never stepped.
model = DMQ(Battery(), feature_names=STATE, seed=0)
model.learn_offline(
    log, observations=STATE, actions="action", rewards="income", next_observations=NEXT_STATE, terminations="is_midnight"
)
print(model.offline_report)

value = Battery.value(lambda states: model.predict(states, deterministic=True)[0])
print(f"This problem can be solved exactly: the policy earns {value / Battery.value():.0%} of the optimum.")
