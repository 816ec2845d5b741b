"""How every compiled kernel is declared."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, **options: Any) -> Function:
    """
    Compile ``function`` on its first call and cache the machine code on disk.

    Numba notices edits per file, so a kernel calls only kernels of its own module.
    Kernels do not check bounds: whoever builds their arrays does.
    """
    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    except RuntimeError:  # Neither the package folder nor the user's cache folder is writable.
        return numba.njit(nogil=True, error_model="numpy", **options)(function)


def simd_kernel(function: Function) -> Function:
    """A :func:`kernel` that may reorder its sums, as BLAS does, so that they use vector instructions."""
    return kernel(function, fastmath={"reassoc", "contract", "nsz", "arcp"})
