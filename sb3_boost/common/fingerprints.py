"""Recognising a state that has come before, without keeping it."""

import numpy as np

from sb3_boost._jit import kernel


def observation_fingerprints(states: np.ndarray) -> np.ndarray:
    """:func:`fingerprints` that ignore masks and levels."""
    return fingerprints(states, np.ones((len(states), 0), bool), np.zeros(len(states), np.int64))


@kernel
def fingerprints(states: np.ndarray, legal: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each state. Among 100,000 states, the chance that any two share one is 3 in 10¹⁰."""
    keys = np.empty(len(states), np.uint64)
    bits = states.view(np.uint64)
    for row in range(len(states)):
        key = _mix(np.uint64(1), np.uint64(levels[row]))
        for column in range(states.shape[1]):
            if states[row, column] != 0:
                key = _mix(_mix(key, np.uint64(column)), bits[row, column])
        for action in range(legal.shape[1]):
            if not legal[row, action]:
                key = _mix(key, np.uint64(states.shape[1] + action))
        keys[row] = key
    return keys


@kernel
def _mix(key: np.uint64, value: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser."""
    key = (key ^ value) + np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))
