"""--corpus-weights: which pairs make up an epoch, when several corpora lie end to end."""

from collections.abc import Sequence

import numpy as np


class Mixture:
    """An epoch has as many pairs as the corpora together, and each corpus's share of it is its share of the weights.

    Each corpus is gone through in a fixed random order, round and round. So all its pairs come equally often.
    """

    def __init__(self, sizes: Sequence[int], weights: Sequence[float], seed: int) -> None:
        self.sizes = sizes
        self.seed = seed
        spare = sum(sizes) - len(sizes)  # every corpus gives at least one pair
        ends = np.round(np.cumsum(weights) / sum(weights) * spare).astype(np.int64)
        self.counts: list[int] = (np.diff(ends, prepend=0) + 1).tolist()

    def apply(self, rows: np.ndarray, epoch: int) -> None:
        """Turn the numbers of all pairs, in rising order, into the epoch's. Those after the last corpus stay."""
        start = filled = 0
        for number, (size, count) in enumerate(zip(self.sizes, self.counts, strict=True)):
            order = np.arange(start, start + size, dtype=rows.dtype)
            np.random.default_rng([self.seed, number, size]).shuffle(order)
            rows[filled : filled + count] = np.resize(np.roll(order, -(epoch * count % size)), count)
            start += size
            filled += count
