"""Control of torch's CPU threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

_MAX_WORKER_COUNT = 4
"""More would mostly wait for the interpreter lock."""


@contextmanager
def set_torch_threads(thread_count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    if thread_count == previous_count:  # setting it also clears torch's cache of convolutions
        yield
        return
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Divide torch's threads among `items`, which is faster than sharing each small operation."""
    items = list(items)
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, _MAX_WORKER_COUNT, len(items))
    if worker_count <= 1:
        return list(map(function, items))
    # The mode is local to each thread.
    function = torch.inference_mode()(function) if torch.is_inference_mode_enabled() else function
    with set_torch_threads(thread_count // worker_count), ThreadPoolExecutor(worker_count) as pool:
        return list(pool.map(function, items))
