"""Tunes the process for glibc's allocator, for forks, and for cores that other programs use. It changes no result.

Idle OpenMP threads spin, which is fastest when each has its own core. On a shared core, a thread wastes its
time slices spinning, and is then descheduled just when the other threads are waiting for it.
"""

import contextlib
import ctypes
import functools
import os
import platform
import threading
import time
from pathlib import Path

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stops glibc from returning freed memory to the system, or every step would fault its pages in again.

    The largest blocks are still returned, because they would fragment the heap.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 20 << 20)


INTERVAL = 0.25  # seconds
_OMP_PAUSE_SOFT = 1
crowded = False


def openmp_entry() -> "ctypes._NamedFuncPointer":
    """Returns the function that starts a team of threads in the OpenMP runtime that torch has loaded."""
    return ctypes.CDLL(torch._C.__file__).GOMP_parallel


def busy_seconds(statistics: str, cores: set[int]) -> float:
    """Sums these cores' user and system time from /proc/stat. Niced programs yield the CPU, so they do not count."""
    names = {f"cpu{core}" for core in cores}
    rows = [row for row in map(str.split, statistics.splitlines()) if row and row[0] in names]
    return sum(int(row[1]) + int(row[3]) for row in rows) / os.sysconf("SC_CLK_TCK")


def _used_by_others(cores: set[int]) -> float:
    own = os.times()
    counted = own.system + (0 if os.nice(0) > 0 else own.user)
    return busy_seconds(Path("/proc/stat").read_text(encoding="ascii"), cores) - counted


def _end_idle_threads() -> None:
    with contextlib.suppress(OSError, AttributeError):  # other OpenMP runtimes handle forks themselves
        if is_libgomp():
            ctypes.CDLL(torch._C.__file__).omp_pause_resource_all(_OMP_PAUSE_SOFT)


@functools.cache
def survive_forks() -> None:
    """Ends libgomp's idle threads before every fork, because a child lacks them and would wait for them for ever.

    Each process starts new threads when it next needs them.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_end_idle_threads)


def is_libgomp() -> bool:
    """Detects GNU OpenMP. LLVM's and Intel's have its API, but spare threads neither stop their spinning nor exit."""
    return not hasattr(ctypes.CDLL(torch._C.__file__), "kmp_get_blocktime")


def _hold_spare_threads(size: int, release: threading.Event) -> None:
    """Keeps sleeping threads until `release`, since libgomp hardly spins while it has more threads than cores."""
    openmp_entry()(ctypes.CDLL(None).getpid, None, size, 0)
    release.wait()


def _monitor_load(threads: int) -> None:
    global crowded
    with contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError):  # not Linux, or out of threads
        cores, release = os.sched_getaffinity(0), threading.Event()
        openmp_entry()
        before, then = _used_by_others(cores), time.monotonic()
        while True:
            time.sleep(INTERVAL)
            used, now = _used_by_others(cores), time.monotonic()
            free_cores = len(cores) - (used - before) / (now - then)
            was_crowded = crowded
            crowded = free_cores < threads - 0.3
            before, then = used, now
            if crowded and not was_crowded and is_libgomp():
                release = threading.Event()
                spare = max(2, len(cores) - threads + 2)
                threading.Thread(target=_hold_spare_threads, args=(spare, release), daemon=True).start()
            elif not crowded:
                release.set()


@functools.cache
def watch_neighbours(threads: int) -> None:
    """Starts a thread that watches other programs' CPU load until the process exits, and keeps `crowded` current."""
    with contextlib.suppress(RuntimeError):  # no memory for another thread
        threading.Thread(target=_monitor_load, args=(threads,), name="s2s-neighbours", daemon=True).start()


def cache_folder() -> Path:
    """Returns the cache folder, which may not exist yet. Raises RuntimeError if the user has no home directory."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "s2s"
