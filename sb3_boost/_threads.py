"""Where the package uses more than one core, and where it does not."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from threadpoolctl import ThreadpoolController

#: The least that is worth a thread, in simple operations: about half a millisecond.
WORK_PER_THREAD = 1_000_000


@functools.cache
def thread_pools() -> ThreadpoolController:
    """The BLAS and OpenMP libraries of the process."""
    return ThreadpoolController()


def over_rows(kernel: Callable[..., None], n_rows: int, work_per_row: int, *arguments: Any) -> None:
    """
    Call ``kernel(*arguments, start, stop)`` on blocks that cover the rows, in threads if there is enough work.

    The kernel must compute each row by itself, so that the result is the same for any number of threads. That number is
    at most OpenMP's, which ``OMP_NUM_THREADS``, ``torch.set_num_threads`` and ``threadpool_limits`` all set.
    """
    n_threads = min(n_rows * work_per_row // WORK_PER_THREAD, n_rows)
    if n_threads > 1:
        n_threads = min(n_threads, min((pool.num_threads for pool in _openmp()), default=1))
    if n_threads <= 1:
        kernel(*arguments, 0, n_rows)
        return
    first, *others = [(n_rows * block // n_threads, n_rows * (block + 1) // n_threads) for block in range(n_threads)]
    # New threads each time: those of a lasting pool would be missing in a forked process.
    with ThreadPoolExecutor(len(others)) as executor:
        futures = [executor.submit(kernel, *arguments, *block) for block in others]
        kernel(*arguments, *first)
        for future in futures:
            future.result()


def _openmp() -> list[Any]:
    return [pool for pool in thread_pools().lib_controllers if pool.user_api == "openmp"]
