"""Implements --corpus-weights: chooses the pairs of an epoch from several concatenated corpora."""

from collections.abc import Sequence

import numpy as np


class Mixture:
    """A mix of corpora. An epoch has as many pairs as they have together, shared out in proportion to the weights.

    Each corpus is cycled through in a fixed random order, so all its pairs are used equally often.
    """

    def __init__(self, sizes: Sequence[int], weights: Sequence[float], seed: int) -> None:
        self.sizes = sizes
        self.seed = seed
        spare = sum(sizes) - len(sizes)  # every corpus gives at least one pair
        ends = np.round(np.cumsum(weights) / sum(weights) * spare).astype(np.int64)
        self.counts: list[int] = (np.diff(ends, prepend=0) + 1).tolist()

    def apply(self, rows: np.ndarray, epoch: int) -> None:
        """Overwrites `rows`, all pair indices in order, with the epoch's. Those after the last corpus are kept."""
        start = filled = 0
        for number, (size, count) in enumerate(zip(self.sizes, self.counts, strict=True)):
            order = np.arange(start, start + size, dtype=rows.dtype)
            np.random.default_rng([self.seed, number, size]).shuffle(order)
            rows[filled : filled + count] = np.resize(np.roll(order, -(epoch * count % size)), count)
            start += size
            filled += count
