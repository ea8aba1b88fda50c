"""Threads that run searches in parallel.

Part of every search step is serial, so on a CPU two searches with half the threads each get more done than one.
"""

import contextlib
import gc
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

_MANY_LINES = 256


def parallel_searches(device: torch.device) -> int:
    return 2 if device.type == "cpu" and torch.get_num_threads() > 1 else 1


def search_threads(count: int) -> ThreadPoolExecutor:
    """Returns a pool that divides the caller's torch threads. Threads that start later are affected too."""
    threads = torch.get_num_threads() // count

    def start() -> None:
        torch.get_num_threads()  # a thread takes the process's setting at its first use of torch, so use it first
        torch.set_num_threads(threads)
        # A search thread that wakes must not preempt the thread that feeds it, which may hold the GIL.
        with contextlib.suppress(AttributeError, OSError):  # Linux only
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

    return ThreadPoolExecutor(count, initializer=start)


@contextlib.contextmanager
def for_one_call(lines: int, device: torch.device) -> Iterator[ThreadPoolExecutor | None]:
    """Gives a call of the API with many lines the search threads that a command has, and leaves no trace of them.

    It also pauses the garbage collector, which would walk through all of torch and the results again and again.
    """
    with contextlib.ExitStack() as stack:
        if lines >= _MANY_LINES and gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        if lines < _MANY_LINES or (count := parallel_searches(device)) == 1:
            yield None
            return
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        pool = search_threads(count)
        stack.callback(pool.shutdown, cancel_futures=True)
        yield pool
