"""How every compiled kernel is declared."""

import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event


class _CompilingNotice(event.Listener):
    """Says once why the first run is slow. Numba sends the event only if its cache lacks the kernel."""

    has_spoken = False

    def on_start(self, event: event.Event) -> None:
        if not self.has_spoken and event.data["dispatcher"].py_func.__module__.startswith("sb3_boost."):
            self.has_spoken = True
            print("sb3_boost is compiling its inner loops. That takes some seconds, once per install.", file=sys.stderr)

    def on_end(self, event: event.Event) -> None:
        """There is nothing to add."""


event.register("numba:compile", _CompilingNotice())


def kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """
    Compile ``function`` on its first call and cache the machine code on disk.

    Numba notices edits per file, so a kernel calls only kernels of its own module.
    Kernels do not check bounds: whoever builds their arrays does.
    """
    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    except RuntimeError:  # Neither the package folder nor the user's cache folder is writable.
        return numba.njit(nogil=True, error_model="numpy", **options)(function)


def simd_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A :func:`kernel` that may reorder its sums, as BLAS does, so that they use vector instructions."""
    return kernel(function, fastmath={"reassoc", "contract", "nsz", "arcp"})
