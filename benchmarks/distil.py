"""
What a distilled policy keeps of the return, and its size and speed in C: prints the table of docs/benchmarks.md.

    python -m benchmarks.distil
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_boost import BoostedPolicyIteration

SEEDS = range(1000, 1005)
#: Leaves per tree, and trees.
SIZES = {"CartPole-v1": (4, 1), "Acrobot-v1": (8, 1), "LunarLander-v3": (16, 32)}
COLUMNS = {"original": ".0f", "distilled": ".0f", "C file, kB": ".1f", "ns a decision": ".0f", "s to distil": ".0f"}
N_EPISODES, N_STATES = 100, 4096

# Goes over visited states in random order, so that the processor cannot guess a path from the one before.
TIMER = r"""
#include <stdio.h>
#include <time.h>
#include "policy.c"

static double states[N_STATES][POLICY_N_FEATURES];
static volatile policy_action sink;

int main(void) {
  policy_action action[POLICY_N_ACTIONS];
  if (fread(states, sizeof states, 1, stdin) != 1) return 1;
  const clock_t start = clock();
  for (int i = 0; i < 250 * N_STATES; i++) {
    if (policy_predict(states[i % N_STATES], action) != POLICY_OK) return 1;
    sink = action[0];
  }
  printf("%f", 1e9 * (double)(clock() - start) / CLOCKS_PER_SEC / (250 * N_STATES));
  return 0;
}
"""


def play(model, env_id, seed):
    """The mean return on episodes that neither training nor distilling saw, and the states visited."""
    states, env = [], make_vec_env(env_id, 10, seed=100 * seed, env_kwargs={"render_mode": None})
    mean, _ = evaluate_policy(model, env, N_EPISODES, callback=lambda step, _: states.append(step["observations"][step["i"]]))
    return mean, np.array(states, np.float64)


def measure_c(model, states):
    """The file's size in kB, and the CPU time of a decision in ns."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model.export(folder / "policy.c")
        (folder / "timer.c").write_text(TIMER)
        subprocess.run(["cc", "-std=c99", "-O2", f"-DN_STATES={N_STATES}", "timer.c", "-o", "timer"], cwd=folder, check=True)
        sample = np.random.default_rng(0).choice(states, N_STATES)
        nanoseconds = float(subprocess.check_output([folder / "timer"], input=sample.tobytes()))
        return (folder / "policy.c").stat().st_size / 1000, nanoseconds


def run(env_id, seed):
    model = BoostedPolicyIteration(env_id, seed=seed).learn()
    began = time.process_time()
    small = model.distill(*SIZES[env_id])
    seconds = time.process_time() - began
    mean, states = play(small, env_id, seed)
    return play(model, env_id, seed)[0], mean, *measure_c(small, states), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=SIZES, default=list(SIZES))
    print(f"| env | trees × leaves | {' | '.join(COLUMNS)} |\n{'| --- ' * (2 + len(COLUMNS))}|")
    for env_id in parser.parse_args().envs:
        results, (max_leaves, n_trees) = np.array([run(env_id, seed) for seed in SEEDS]), SIZES[env_id]
        cells = [
            f"{np.median(values):{style}} ({values.min():{style}} to {values.max():{style}})"
            for values, style in zip(results.T, COLUMNS.values(), strict=True)
        ]
        print(f"| {env_id} | {n_trees} × {max_leaves} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
