"""Buffers that the workers of one Linux machine add up in place, several times faster than over loopback.

They are anonymous files, so they take no room in /dev/shm, and go with the last process that has them.
"""

import contextlib
import mmap
import os
import secrets

import torch
from torch import Tensor

from s2s.training.team import Team

_RUN = 2**16  # elements, which stay in the cache between being added and being copied


def _mapped(path: str, name: str) -> Tensor:
    """The name shows that the path means the same in this process as in the one that gave it."""
    if name not in os.readlink(path):
        raise FileNotFoundError(path)
    with open(path, "r+b") as file:
        return torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.float32)


def share_buffers(team: Team, size: int) -> list[Tensor] | None:
    """Each worker's buffer of zeros, by rank; None on all workers if any cannot reach them."""
    name, offer, buffers = f"s2s-{secrets.token_hex(8)}", None, None
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(AttributeError, OSError):
            descriptor = os.memfd_create(name)
            stack.callback(os.close, descriptor)
            os.posix_fallocate(descriptor, 0, 4 * size)
            offer = f"/proc/{os.getpid()}/fd/{descriptor}", name
        offers = team.gather(offer)
        with contextlib.suppress(OSError):
            buffers = [_mapped(*offer) for offer in offers] if all(offers) else None
        return None if team.highest(buffers is None) else buffers


def add_up_shared(team: Team, buffers: list[Tensor]) -> None:
    """Each worker adds up a part, in the order of the ranks, and writes it to all."""
    team.wait()
    parts = (buffer.tensor_split(team.size)[team.rank].split(_RUN) for buffer in buffers)
    for total, *others in zip(*parts, strict=True):
        for other in others:
            total.add_(other)
        for other in others:
            other.copy_(total)
    team.wait()
