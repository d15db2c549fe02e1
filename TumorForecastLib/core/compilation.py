"""Compilation of the inner loops that array libraries cannot fuse."""

from collections.abc import Callable

import numba

# NaN and infinity keep their semantics, because the kernels clamp indices by comparison.
_FAST_MATH_FLAGS = {"arcp", "contract", "nsz", "reassoc"}


def compile_kernel[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Compile `function` at its first call, cache it on disk, and release the GIL while it runs.

    The cache follows only the file of `function`, so it must use no kernel or constant of another.
    """
    options = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": _FAST_MATH_FLAGS}
    return numba.njit(**options)(function)
