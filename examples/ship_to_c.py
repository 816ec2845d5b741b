"""From training to rules that fit on a postcard, and to a C program that needs no Python."""

import subprocess
from pathlib import Path

from sb3_boost import BoostedPolicyIteration

MAIN = r"""
#include <stdio.h>
#include "policy.c"

int main(void) {
  const double falling[2][POLICY_N_FEATURES] = {{0, 0, -0.1, -0.8}, {0, 0, 0.1, 0.8}};
  for (int i = 0; i < 2; i++) {
    policy_action action[POLICY_N_ACTIONS];
    if (policy_predict(falling[i], action) != POLICY_OK) return 1;
    printf("angle %+.1f: push %s\n", falling[i][2], action[0] ? "right" : "left");
  }
  return 0;
}
"""

model = BoostedPolicyIteration("CartPole-v1", feature_names=["position", "speed", "angle", "spin"], seed=0).learn()
small = model.distill(max_leaves=4, max_steps=150_000)
print(f"From {model.policy.n_trees} trees to one: {small.distillation}")
print(small.rules(action_names=["push left", "push right"]))

small.export("policy.c")
Path("main.c").write_text(MAIN)
subprocess.run(["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-O2", "main.c", "-o", "balance"], check=True)
print(subprocess.check_output(["./balance"], text=True), end="")
