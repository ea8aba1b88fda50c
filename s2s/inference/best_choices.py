"""Lists the best ways to choose one alternative for each part of a line."""

import heapq
from collections.abc import Iterator, Sequence


def best_choices(costs: Sequence[Sequence[float]]) -> Iterator[list[int]]:
    """Yields an index for each part, by rising total cost. Each part's costs must be in rising order.

    A choice is kept as the list of parts that were moved on by one alternative. That list never goes back to an earlier
    part, so no choice is reached twice.
    """
    waiting: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    while waiting:
        total, moves = heapq.heappop(waiting)
        indices = [0] * len(costs)
        for part in moves:
            indices[part] += 1
        yield indices
        for part in range(moves[-1] if moves else 0, len(costs)):
            if (index := indices[part] + 1) < len(costs[part]):
                heapq.heappush(waiting, (total + costs[part][index] - costs[part][index - 1], (*moves, part)))
