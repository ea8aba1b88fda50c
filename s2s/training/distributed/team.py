"""What the workers of a run do together. All of them must make the same calls in the same order."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from s2s.training.distributed.rank import Place


class Team:
    """A team of one, for which every call is trivial. `Workers` is the team of several.

    The leader, rank 0, is the only one that touches the model folder.
    """

    def __init__(self, place: Place | None = None) -> None:
        self.place = place or Place()
        self.rank, self.size, self.leads = self.place.rank, self.place.size, self.place.rank == 0

    def use(self, device: torch.device) -> None:
        """Name the device that this worker's tensors will be on."""

    def share(self, value: Any) -> Any:
        """The leader's value, which must be plain data as in JSON."""
        return value

    def gather(self, value: Any) -> list[Any]:
        """Every worker's plain value, by rank."""
        return [value]

    def collect(self, part: list[Any]) -> list[Any]:
        """The whole list, of which each worker has made the items `[rank::size]`."""
        parts = self.gather(part)
        return [parts[k % self.size][k // self.size] for k in range(sum(map(len, parts)))]

    def highest(self, number: int) -> int:
        """Of all workers' numbers. Hosts wait for each other, but none for its GPU."""
        return number

    def wait(self) -> None:
        """Until every worker has got here."""
        self.highest(0)

    def copy_from_leader(self, tensors: Iterable[Tensor]) -> None:
        """In place."""

    def new_buffer(self, like: Tensor, size: int) -> Tensor:
        """Zeros, which `add_up` may be faster on than on other tensors."""
        return like.new_zeros(size)

    def add_up(self, tensor: Tensor) -> None:
        """In place. Every worker gets the same bits."""
