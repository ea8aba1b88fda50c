"""Shortcuts for workers on one Linux machine: votes by pipes, and sums in shared memory.

Over loopback, gloo takes milliseconds for a vote and several times as long for a sum. Pipes and buffers have no name
in any file system, so they need no room in /dev/shm, and go with the last process that has them.
"""

import contextlib
import mmap
import os
import select
from collections.abc import Sequence

import torch
from torch import Tensor

from s2s.training.distributed.team import Team

_RUN = 2**16  # elements, which stay in the cache between being added and being copied
_VOTE = 8  # bytes; a pipe passes them whole


def _swap(team: Team, offered: Sequence[int], mode: int, stack: contextlib.ExitStack) -> list[int] | None:
    """Each worker offers a descriptor to each, or none at all. Returns all that were offered to this one, by rank.

    If any worker lacks any, all get None. The inode shows that a path means the same in both processes.
    """
    offers = team.all_gather([(f"/proc/{os.getpid()}/fd/{own}", os.fstat(own).st_ino) for own in offered])
    opened = []
    with contextlib.suppress(OSError):
        for path, inode in (offer[team.rank] for offer in offers if offer):
            if os.stat(path).st_ino == inode:
                opened.append(os.open(path, mode))
                stack.callback(os.close, opened[-1])
    return None if team.reduce_max(len(opened) < team.size) else opened


class Pipes:
    """One from each worker to each. A worker's end, however it comes, closes its pipes."""

    MAX_WORKERS = 64  # each holds three descriptors for each

    def __init__(self, team: Team) -> None:
        self.stack, ends = contextlib.ExitStack(), list[int]()
        with contextlib.suppress(OSError):
            for _ in range(team.size if team.size <= self.MAX_WORKERS else 0):
                ends += os.pipe()  # the reading end stays open here too, so no write fails
                for end in ends[-2:]:
                    self.stack.callback(os.close, end)
        self.outgoing = ends[1::2]
        self.incoming = _swap(team, ends[::2] if len(self.outgoing) == team.size else [], os.O_RDONLY, self.stack)

    def reduce_max(self, number: int, timeout: float) -> int:
        assert self.incoming
        for end in self.outgoing:
            os.write(end, number.to_bytes(_VOTE, signed=True))
        for end in self.incoming:
            poll = select.poll()
            poll.register(end, select.POLLIN)
            if not poll.poll(min(1000 * timeout, 2**31 - 1)):
                raise TimeoutError
            if not (vote := os.read(end, _VOTE)):
                raise RuntimeError("it has ended")
            number = max(number, int.from_bytes(vote, signed=True))
        return number

    def close(self) -> None:
        self.stack.close()


def share_buffers(team: Team, size: int) -> list[Tensor] | None:
    """Each worker's buffer of fp32 zeros, by rank; None on all workers if any cannot reach them."""
    with contextlib.ExitStack() as stack:
        offered = []
        with contextlib.suppress(AttributeError, OSError):
            own = os.memfd_create("s2s")
            stack.callback(os.close, own)
            os.posix_fallocate(own, 0, 4 * size)
            offered = [own] * team.size
        buffers = []
        with contextlib.suppress(OSError):
            for file in _swap(team, offered, os.O_RDWR, stack) or ():
                buffers.append(torch.frombuffer(mmap.mmap(file, 0), dtype=torch.float32))
        return None if team.reduce_max(len(buffers) < team.size) else buffers


def all_reduce_shared(team: Team, buffers: Sequence[Tensor]) -> None:
    """Each worker adds up a part, in the order of the ranks, and writes it to all."""
    team.barrier()
    parts = (buffer.tensor_split(team.size)[team.rank].split(_RUN) for buffer in buffers)
    for total, *others in zip(*parts, strict=True):
        for other in others:
            total.add_(other)
        for other in others:
            other.copy_(total)
    team.barrier()
