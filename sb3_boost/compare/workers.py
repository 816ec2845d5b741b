"""Spreads calls over local processes or a Dask cluster, with joblib."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import joblib

CONNECT_SECONDS = 10


def spread[Result](
    function: Callable[..., Result], calls: Sequence[tuple], n_jobs: int | None, dask: str | None
) -> Iterator[Result]:
    """
    Yield each call's result as soon as it is there.

    :param function: What to call.
    :param calls: The arguments of each call.
    :param n_jobs: The number of local processes; by default one per physical core.
    :param dask: The address of a Dask scheduler, to use in their place.
    """
    if not calls:
        return
    with ExitStack() as stack:
        backend: Any = "loky"
        n_jobs = min(n_jobs or joblib.cpu_count(only_physical_cores=True), len(calls))
        if dask is not None:
            backend = _dask_backend(stack.enter_context(_connect(dask)))
            n_jobs = -1
        # Batches would hold finished results back.
        parallel = joblib.Parallel(n_jobs, backend, return_as="generator_unordered", batch_size=1)
        yield from stack.enter_context(closing(parallel(joblib.delayed(function)(*call) for call in calls)))


def _connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ConnectionError(f"No Dask scheduler answers at {address}. Start one, or correct the address.") from error


def _dask_backend(client: Any) -> Any:
    from joblib._dask import DaskDistributedBackend

    class Backend(DaskDistributedBackend):
        def effective_n_jobs(self, n_jobs: int) -> int:
            # Given a cluster with one thread, joblib would run everything in this process.
            return max(2, super().effective_n_jobs(n_jobs))

        def submit(self, func: Any, callback: Any = None) -> Any:
            # joblib would wait for ever for a task that Dask itself gave up on, as when it kills its workers.
            future = super().submit(func, callback)
            future.add_done_callback(lambda done: done.exception() and callback(done.exception()))
            return future

    return Backend(client=client)
