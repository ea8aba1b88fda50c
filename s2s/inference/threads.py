"""Threads that run searches in parallel.

Part of every search step is serial, so on a CPU two searches with half the threads each get more done than one.
"""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import torch


def parallel_searches(device: torch.device) -> int:
    return 2 if device.type == "cpu" and torch.get_num_threads() > 1 else 1


def search_threads(count: int) -> ThreadPoolExecutor:
    """Returns a pool that divides the caller's torch threads. Later threads are affected, so only commands use it."""
    threads = torch.get_num_threads() // count

    def start() -> None:
        torch.get_num_threads()  # a thread takes the process's setting at its first use of torch, so use it first
        torch.set_num_threads(threads)
        # A search thread that wakes must not preempt the thread that feeds it, which may hold the GIL.
        with contextlib.suppress(AttributeError, OSError):  # Linux only
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

    return ThreadPoolExecutor(count, initializer=start)
