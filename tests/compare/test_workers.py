import os
import socket

import dask
import pytest
from distributed import KilledWorker, LocalCluster

from sb3_boost.compare import compare, workers
from sb3_boost.compare.workers import spread
from tests.toy_envs import Sign


@pytest.fixture(scope="module")
def address():
    # Even without a dashboard, the scheduler serves its status, by default on a fixed port.
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster,
    ):
        yield cluster.scheduler_address


def curves(folder, **where):
    result = compare(lambda: Sign(7), ["boost", "dmq"], seeds=2, steps=800, out=folder, progress_bar=False, **where)
    assert not result.failures
    return [(run.algorithm, run.seed, run.steps, run.returns) for runs in result.runs.values() for run in runs]


def test_a_cluster_gives_the_results_of_this_process(address, tmp_path):
    assert curves(tmp_path / "there", dask=address) == curves(tmp_path / "here", n_jobs=1)


@pytest.mark.expensive
def test_local_processes_give_the_results_of_this_one(tmp_path):
    assert curves(tmp_path / "there", n_jobs=2) == curves(tmp_path / "here", n_jobs=1)


def test_the_calls_run_elsewhere(address):
    for n_jobs, cluster in [(2, None), (None, address)]:
        pids = list(spread(os.getpid, [()] * 3, n_jobs, cluster))
        assert len(pids) == 3 and os.getpid() not in pids


def test_a_task_that_kills_its_worker_ends_the_wait(address):
    with pytest.raises(KilledWorker):
        list(spread(os._exit, [(1,)], None, address))


def test_an_address_without_a_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="No Dask scheduler answers"):
            list(spread(os.getpid, [()], None, f"127.0.0.1:{deaf.getsockname()[1]}"))
