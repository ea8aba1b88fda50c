"""Memory for what a training pass keeps, used again by the next pass.

malloc would either take blocks this large from the system each time, and pay for every page again, or leave holes.
"""

import contextlib
import math
import mmap
import threading
import weakref

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT, _LARGE = 64, 2**19  # bytes


def empty(*shape: int) -> Tensor:
    """A large one comes from plain malloc. glibc cannot fit an aligned block, as torch's are, into its own hole."""
    size = 4 * math.prod(shape)
    if size < _LARGE:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    block = np.empty(size + _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    return torch.from_numpy(block[start : start + size].view(np.float32).reshape(shape))


def _pages(size: int) -> mmap.mmap:
    try:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError from None
    with contextlib.suppress(OSError, AttributeError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


class Arena(threading.local):
    """A stack. A block is free once no tensor uses it or any later block."""

    def __init__(self) -> None:
        self.memory: mmap.mmap | bytearray = bytearray()
        self.taken: list[tuple[weakref.ref[np.ndarray], int]] = []  # each block, and where it ends
        self.needed = 0

    def __reduce__(self) -> tuple[type["Arena"], tuple[()]]:
        return Arena, ()

    def take(self, *shape: int) -> Tensor:
        """As `torch.empty`. What does not fit gets pages of its own, and the stack grows when it is next empty."""
        while self.taken and self.taken[-1][0]() is None:
            self.taken.pop()
        if not self.taken and self.needed > len(self.memory):
            self.memory = bytearray()
            self.memory = _pages(self.needed + self.needed // 16)
        count, start = math.prod(shape), self.taken[-1][1] if self.taken else 0
        end = start + 4 * count + -4 * count % _ALIGNMENT
        memory, offset = (self.memory, start) if end <= len(self.memory) else (_pages(end - start), 0)
        block = np.frombuffer(memory, np.float32, count, offset)
        self.taken.append((weakref.ref(block), end))
        self.needed = max(self.needed, end)
        return torch.from_numpy(block.reshape(shape))
