"""Execution of a study's jobs: sequentially in this process, or on a Dask cluster."""

import ctypes
import os
import platform
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.motion.threads import set_torch_threads
from TumorForecastLib.study.failures import Failure, Stage, StageError, enter_stage

type Job = Callable[[str], Any]
"""Takes the name of a device. It must be picklable."""
type Runner = Callable[[Stage, Mapping[str, Job]], Iterator[tuple[str, Any]]]
"""Yields each job's name with its result or `Failure`, in order of completion."""

_MAX_THREAD_COUNT = 4
_CONNECTION_TIMEOUT_S = 10
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_JOB_LOCK = threading.Lock()  # torch's seed and thread count are global to the process


def _run_job(job: Job, stage: Stage, device: str, thread_count: int) -> Any:
    """Every machine uses the same `thread_count`, because it affects the rounding of sums."""
    try:
        with _JOB_LOCK, set_torch_threads(thread_count), enter_stage(stage):
            return job(device)
    except StageError as error:
        return error.failure


def _restore_malloc_thresholds() -> None:
    """Set the thresholds that glibc reaches by itself unless `MALLOC_TRIM_THRESHOLD_` is set.

    Dask sets it to 64 kB. Every tensor is then mapped anew, and a job takes 50 % longer.
    """
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def _run_job_on_worker(job: Job, stage: Stage, device: str, thread_count: int) -> Any:
    """Workers on a host with several GPUs use one each."""
    _restore_malloc_thresholds()
    if device != "cpu" and torch.cuda.device_count() > 1:
        from distributed import get_client, get_worker

        address = get_worker().address
        host = address.rpartition(":")[0]
        addresses = sorted(
            other for other in get_client().nthreads() if other.startswith(f"{host}:")
        )
        device = f"cuda:{addresses.index(address) % torch.cuda.device_count()}"
    return _run_job(job, stage, device, thread_count)


@contextmanager
def open_runner(scheduler: str | None, device: str) -> Iterator[Runner]:
    """Yield a runner on the Dask scheduler at the address `scheduler`, or a local one for None."""
    thread_count = min(torch.get_num_threads(), _MAX_THREAD_COUNT)

    def run_locally(stage: Stage, jobs: Mapping[str, Job]) -> Iterator[tuple[str, Any]]:
        for name, job in jobs.items():
            yield name, _run_job(job, stage, device, thread_count)

    if scheduler is None:
        yield run_locally
        return
    try:
        import distributed
    except ImportError:
        raise InputError(
            "A scheduler needs Dask. Install it with `pip install distributed`."
        ) from None
    try:
        client = distributed.Client(scheduler, timeout=_CONNECTION_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot connect to a Dask scheduler at {scheduler}. Check the address."
        ) from error

    def run_on_cluster(stage: Stage, jobs: Mapping[str, Job]) -> Iterator[tuple[str, Any]]:
        names = {
            client.submit(_run_job_on_worker, job, stage, device, thread_count, pure=False): name
            for name, job in jobs.items()
        }
        for future in distributed.as_completed(names, loop=client.loop):
            try:
                yield names[future], future.result()
            except distributed.KilledWorker:
                yield names[future], Failure(stage, "workers terminated, possibly out of memory")

    with client:
        yield run_on_cluster
