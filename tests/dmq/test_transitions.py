from collections import defaultdict

import numpy as np
import pytest

from sb3_boost.common.env.collector import Step
from sb3_boost.dmq.transitions import END, Transitions, thin


def add(data, states, actions, rewards, following, levels=0, terminated=False, keep=True):
    n = len(states)
    states, following = (np.array(one, float).reshape(n, 1) for one in (states, following))
    terminated, keep, levels = (np.broadcast_to(one, n) for one in (terminated, keep, levels))
    step = Step(states, None, None, np.array(rewards, float), following, None, terminated, terminated, keep)
    data.add(step, keep, np.array(actions), np.ones((2, n, 2), bool), np.array([levels, levels + 1]))
    data.merge()


def test_merging_matches_a_dictionary():
    rng, data, expected = np.random.default_rng(0), Transitions(1000, 1, 2), defaultdict(list)
    for _ in range(5):
        states, actions, rewards, following, levels, ends, drops = rng.integers(2, size=(7, 100))
        add(data, states, actions, rewards, following, levels, ends == 1, drops == 0)
        for i in np.flatnonzero(drops == 0):
            expected[levels[i], states[i], actions[i], None if ends[i] else following[i]].append(rewards[i])
    assert len(data) == len(expected) and np.all(np.diff(data.levels[data.sources]) >= 0)
    for i, (source, successor) in enumerate(zip(data.sources, data.successors, strict=True)):
        after = None if successor == END else data.states[successor, 0]
        rewards = expected[data.levels[source], data.states[source, 0], data.actions[i], after]
        assert (data.counts[i], data.rewards[i]) == pytest.approx((len(rewards), np.mean(rewards)))
        assert data.reward_variances[i] == pytest.approx(np.var(rewards))


@pytest.mark.parametrize(
    ("states", "rewards", "following", "expected"),
    [
        ([0, 0], [0.1, 0.1], [1, 1], True),
        ([0, 0], [0, 1], [1, 1], False),
        ([0, 0], [0, 0], [1, 2], False),
        ([0, 1], [0, 0], [1, 2], False),
    ],
)
def test_determinism_takes_a_repeat_with_the_same_outcome(states, rewards, following, expected):
    data = Transitions(10, 1, 2)
    add(data, states, [0, 0], rewards, following)
    assert data.look_deterministic() == expected


def test_shrinking_keeps_the_cap_and_the_rare():
    data = Transitions(50, 1, 2)
    add(data, range(1000), [0] * 1000, range(1000), range(1, 1001))
    data.shrink(np.where(data.rewards == 7, 1, 1e-3), np.random.default_rng(0))
    assert len(data) == 50 and len(data.states) <= 100 and 7 in data.rewards
    assert np.array_equal(data.states[data.sources, 0], data.rewards)
    assert np.array_equal(data.states[data.successors, 0], data.rewards + 1)


def test_thinning_keeps_the_odds_of_common_and_rare_outcomes():
    thinned = thin(np.repeat([1.0, 50.0], [50_000, 1000]), np.ones(51_000), 6000, np.random.default_rng(0))
    assert np.count_nonzero(thinned) == 6000 and thinned[:50_000].sum() == pytest.approx(thinned[50_000:].sum(), rel=0.06)
