"""The collective operations of a run's workers. All workers must make the same calls in the same order."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from s2s.training.distributed.rank import RankInfo


class Team:
    """A team of one, for which every call is trivial. `DistributedTeam` is the team of several.

    The leader, rank 0, is the only one that touches the model folder.
    """

    def __init__(self, rank_info: RankInfo | None = None) -> None:
        self.rank_info = rank_info or RankInfo()
        self.rank, self.size, self.leads = self.rank_info.rank, self.rank_info.size, self.rank_info.rank == 0

    def use(self, device: torch.device) -> None:
        """Sets the device that this worker's tensors will be on."""

    def broadcast(self, value: Any) -> Any:
        """Returns the leader's value, which torch.distributed sends pickled."""
        return value

    def all_gather(self, value: Any) -> list[Any]:
        """Returns every worker's value, in order of rank."""
        return [value]

    def collect(self, part: list[Any]) -> list[Any]:
        """Returns the whole list, of which each worker passes the items `[rank::size]`."""
        parts = self.all_gather(part)
        return [parts[k % self.size][k // self.size] for k in range(sum(map(len, parts)))]

    def reduce_max(self, number: int) -> int:
        """Returns the maximum of all workers' numbers. The hosts wait for each other, but not for their GPUs."""
        return number

    def barrier(self) -> None:
        self.reduce_max(0)

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Overwrites the tensors in place with the leader's."""

    def all_reduce(self, tensor: Tensor) -> None:
        """Sums the tensor over all workers, in place. Every worker gets the same bits."""
