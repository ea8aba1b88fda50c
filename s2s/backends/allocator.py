"""Settings of glibc's allocator, which holds every tensor on a CPU. They are for commands, which own their process."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc would hand a step's memory back at its end, and the next step would pay for every page again.

    The largest blocks still go back, because their holes in the heap would be hard to fill.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 20 << 20)
