"""Fits a process to its machine: glibc's allocator, forks, and cores that others use. No result depends on it.

Idle OpenMP threads spin, which is fastest on cores of their own. On a shared core a thread spends its
turns spinning, and is then off the core when the others wait for it.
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
    """glibc would hand a step's memory back at its end, and the next step would pay for every page again.

    The largest blocks still go back, because their holes in the heap would be hard to fill.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 20 << 20)


INTERVAL = 0.25  # seconds
_OMP_PAUSE_SOFT = 1
crowded = False


def openmp_entry() -> "ctypes._NamedFuncPointer":
    """What starts a team of threads in the runtime that torch has loaded."""
    return ctypes.CDLL(torch._C.__file__).GOMP_parallel


def busy_seconds(statistics: str, cores: set[int]) -> float:
    """From /proc/stat: time in programs and the kernel. Niced programs give way, and are left out."""
    names = {f"cpu{core}" for core in cores}
    rows = [row for row in map(str.split, statistics.splitlines()) if row and row[0] in names]
    return sum(int(row[1]) + int(row[3]) for row in rows) / os.sysconf("SC_CLK_TCK")


def _used_by_others(cores: set[int]) -> float:
    own = os.times()
    counted = own.system + (0 if os.nice(0) > 0 else own.user)
    return busy_seconds(Path("/proc/stat").read_text(encoding="ascii"), cores) - counted


def _end_idle_threads() -> None:
    with contextlib.suppress(OSError, AttributeError):  # another runtime, which sees to this itself
        if is_libgomp():
            ctypes.CDLL(torch._C.__file__).omp_pause_resource_all(_OMP_PAUSE_SOFT)


@functools.cache
def survive_forks() -> None:
    """A forked child has none of libgomp's idle threads, and would wait for them for ever.

    So they are ended before a fork. Each process starts new ones when it next needs them.
    """
    os.register_at_fork(before=_end_idle_threads)


def is_libgomp() -> bool:
    """LLVM's and Intel's runtimes answer to the same calls, but spare threads neither calm them nor ever end."""
    return not hasattr(ctypes.CDLL(torch._C.__file__), "kmp_get_blocktime")


def _hold_a_team(size: int, release: threading.Event) -> None:
    """libgomp all but stops spinning while it has more threads than cores. These sleep, and end with this one."""
    openmp_entry()(ctypes.CDLL(None).getpid, None, size, 0)
    release.wait()


def _watch(threads: int) -> None:
    global crowded
    with contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError):  # another system, or no more threads
        cores, release = os.sched_getaffinity(0), threading.Event()
        openmp_entry()
        before, then = _used_by_others(cores), time.monotonic()
        while True:
            time.sleep(INTERVAL)
            used, now = _used_by_others(cores), time.monotonic()
            free_cores = len(cores) - (used - before) / (now - then)
            was = crowded
            crowded = free_cores < threads - 0.3
            before, then = used, now
            if crowded and not was and is_libgomp():
                release = threading.Event()
                spare = max(2, len(cores) - threads + 2)
                threading.Thread(target=_hold_a_team, args=(spare, release), daemon=True).start()
            elif not crowded:
                release.set()


@functools.cache
def watch_neighbours(threads: int) -> None:
    """For the rest of the process's life."""
    with contextlib.suppress(RuntimeError):  # no memory for another thread
        threading.Thread(target=_watch, args=(threads,), name="s2s-neighbours", daemon=True).start()


def cache_folder() -> Path:
    """It may not exist yet. Raises RuntimeError for a user without a home."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "s2s"
