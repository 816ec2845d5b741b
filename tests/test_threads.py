import threading

import numpy as np
import pytest
import torch as th
from threadpoolctl import threadpool_limits

from sb3_boost import DMQ, BoostedPolicyIteration, _threads
from tests.helpers import same_parameters


def blocks_of(n_rows, work_per_row):
    blocks = []
    _threads.over_rows(lambda *block: blocks.append((*block, threading.current_thread())), n_rows, work_per_row)
    return sorted(blocks, key=lambda block: block[0])


def test_only_large_work_leaves_the_calling_thread():
    here = threading.current_thread()
    with threadpool_limits(3, "openmp"):
        assert blocks_of(10, 100) == [(0, 10, here)]
        assert blocks_of(1, 10**9) == [(0, 1, here)]
        blocks = blocks_of(10, 10**9)
    assert [(start, stop, thread is here) for start, stop, thread in blocks] == [(0, 3, True), (3, 6, False), (6, 10, False)]


def test_pytorchs_limit_on_threads_holds():
    with threadpool_limits(3, "openmp"):
        before = th.get_num_threads()
        th.set_num_threads(1)
        try:
            assert len(blocks_of(10, 10**9)) == 1
        finally:
            th.set_num_threads(before)


def test_an_error_in_another_thread_is_raised():
    def fail_late(start, stop):
        if start:
            raise MemoryError

    with threadpool_limits(2, "openmp"), pytest.raises(MemoryError):
        _threads.over_rows(fail_late, 10, 10**9)


@pytest.mark.parametrize("algorithm", [BoostedPolicyIteration, DMQ])
def test_results_do_not_depend_on_the_number_of_threads(algorithm, monkeypatch):
    monkeypatch.setattr(_threads, "WORK_PER_THREAD", 2000)
    states, models, actions = np.random.default_rng(0).normal(0, 0.1, (1001, 4)), [], []
    for n_threads in (1, 3):
        with threadpool_limits(n_threads):
            models.append(algorithm("CartPole-v1", seed=0).learn(1500))
            actions.append(models[-1].predict(states, deterministic=True)[0])
    assert same_parameters(*models)
    np.testing.assert_array_equal(*actions)
