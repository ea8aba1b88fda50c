"""Prefetches the next batch in a thread while the model trains. This helps when sources are read from files."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from s2s.data.batches import Batch


class ReadAhead:
    """Holds at most one prefetched batch. A batch that was not expected is built on demand."""

    def __init__(self, make: Callable[[np.ndarray], Batch]) -> None:
        self.make = make
        self.thread = ThreadPoolExecutor(1, "s2s-read-ahead")
        self.expected: list[np.ndarray] = []  # the caller lists here the batches that will follow the next one
        self.pending: tuple[np.ndarray, Future[Batch]] | None = None

    def take(self, indices: np.ndarray) -> Batch:
        pending, self.pending = self.pending, None
        batch = pending[1].result() if pending and np.array_equal(pending[0], indices) else self.make(indices)
        if self.expected:
            following = self.expected.pop(0)
            self.pending = following, self.thread.submit(self.make, following)
        return batch
