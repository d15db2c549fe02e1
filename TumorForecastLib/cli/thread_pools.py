"""Settings for the native thread pools, which their libraries read once, on import."""

import os

_DEFAULTS = {
    # An idle OpenMP thread spins for milliseconds, which starves another process on a busy machine.
    "GOMP_SPINCOUNT": "3000",
    "KMP_BLOCKTIME": "0",
    # numpy's matrices are small here, and its own idle threads spin too.
    "OPENBLAS_NUM_THREADS": "1",
}


def configure_thread_pools() -> None:
    """Apply the defaults that the environment does not override."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
