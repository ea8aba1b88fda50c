"""The memory of a recorded program: its blocks, which of them share an address, and the pages that runs reuse."""

import contextlib
import math
import mmap
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from s2s.backends.cpu.library import Array
from s2s.backends.cpu.sizes import Count

FLOAT, ALIGNMENT = 4, 64  # bytes
_LARGE, _MAX_CACHED = 2**19, 2**27  # bytes


def empty(*shape: int) -> Tensor:
    """Allocates an fp32 tensor. A large one comes from plain malloc, because torch's blocks are aligned, and glibc
    cannot fit an aligned block into the hole that an equal one has left.
    """
    size = FLOAT * math.prod(shape)
    if size < _LARGE:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    block = np.empty(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return torch.from_numpy(block[start : start + size].view(np.float32).reshape(shape))


@dataclass(eq=False)
class Block:
    """A buffer: a number of `floats` that the program allocates, a tensor, or an array found or given for each job."""

    floats: Count | None = None
    tensor: Tensor | None = None
    find: Callable[[Any], Array] | None = None


class Rows(NamedTuple):
    """A matrix of floats in a block. With `steps`, it is one matrix for each time step, stored end to end."""

    block: Block
    rows: Count
    width: Count
    stride: Count
    steps: Count | None = None
    start: Count = 0

    @classmethod
    def new(cls, rows: Count, width: Count, steps: Count | None = None) -> "Rows":
        return cls(Block(rows * width * (steps or 1)), rows, width, width, steps)

    @property
    def all_rows(self) -> Count:
        return self.rows * (self.steps or 1)

    def columns(self, first: Count, width: Count) -> "Rows":
        return self._replace(start=self.start + first, width=width)

    def some_rows(self, first: Count, rows: Count) -> "Rows":
        return self._replace(start=self.start + first * self.stride, rows=rows, steps=None)

    def some_steps(self, first: int, steps: Count | None) -> "Rows":
        return self._replace(start=self.start + first * self.rows * self.stride, steps=steps)


def shared_places(sizes: Sequence[int], lives: Mapping[int, tuple[int, int]]) -> list[list[int]]:
    """Groups blocks so that no two in a group are in use at once. `lives` has each block's first and last call.

    The largest blocks are placed first, each in the first group that is free (Pisarchyk and Lee, 2020).
    """
    places: list[list[int]] = []
    taken: list[int] = []  # for each place, a bit for each call
    for block in sorted(lives, key=lambda block: -sizes[block]):
        first, last = lives[block]
        calls = (2 << last) - (1 << first)
        place = next((k for k, others in enumerate(taken) if not others & calls), len(places))
        if place == len(places):
            places.append([])
            taken.append(0)
        places[place].append(block)
        taken[place] |= calls
    return places


def _pages(size: int) -> np.ndarray:
    try:
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except (OSError, OverflowError):
        raise MemoryError from None
    with contextlib.suppress(OSError, AttributeError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


class Workspace:
    """Keeps memory from run to run. Several threads may use it at once.

    malloc would either take blocks this large from the system each time, and pay for every page again, or leave holes.
    """

    def __init__(self) -> None:
        self.idle = deque[np.ndarray](maxlen=4)

    @contextlib.contextmanager
    def borrowed(self, size: int, will_recur: bool) -> Iterator[np.ndarray]:
        """Lends at least `size` bytes. Unless the need will recur, a huge new buffer then goes back to the system."""
        memory = None
        with contextlib.suppress(IndexError):
            memory = self.idle.pop()
        is_kept = True
        if memory is None or len(memory) < size:
            del memory
            memory, is_kept = _pages(size + size // 8 + 1), will_recur or size <= _MAX_CACHED
        yield memory
        if is_kept:
            self.idle.append(memory)
