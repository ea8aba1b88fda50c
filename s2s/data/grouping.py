"""Sorts sentences by length and finds where batches begin, with no Python object for a sentence or a batch."""

import bisect
import itertools
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from s2s.data.arrays import spans
from s2s.data.corpus import Corpus

_SOURCE_SLACK = 3  # a batch's padded sources may be this many times what is usual for its size
_SORT_BITS = 63


@dataclass(frozen=True)
class Runs:
    """A sequence of slices of `order`, in which run k is `order[bounds[k] : bounds[k + 1]]`."""

    order: np.ndarray
    bounds: np.ndarray

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, number: int) -> np.ndarray:
        return self.order[self.bounds[number] : self.bounds[number + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.order[start:end] for start, end in itertools.pairwise(self.bounds.tolist()))

    def join(self, numbers: np.ndarray) -> np.ndarray:
        joined, end = np.empty(np.diff(self.bounds)[numbers].sum(), self.order.dtype), 0
        for run in map(self.__getitem__, numbers):
            joined[end : end + len(run)] = run
            end += len(run)
        return joined


def find_bounds(total: int, budgets: Sequence[tuple[np.ndarray, float]], most: int) -> np.ndarray:
    """Returns the bounds of runs over `total` sentences. A budget is their lengths and a run's padded-token limit."""
    differs = np.zeros(max(0, total - 1), bool)
    for lengths, _ in budgets:
        differs |= lengths[1:] != lengths[:-1]
    changes = [*(np.flatnonzero(differs) + 1).tolist(), total]
    bounds = array("q", [0])
    while (start := bounds[-1]) < total:
        count = min(most, total - start)
        for lengths, budget in budgets:
            count = min(count, int(budget // max(1, int(lengths[start]))))
            longest = np.maximum.accumulate(lengths[start : start + count])
            count = int(np.count_nonzero(longest * np.arange(1, count + 1) <= budget))
        count = max(1, count)
        # Until a length changes, all runs have this size.
        bounds.extend(range(start + count, max(start + count, changes[bisect.bisect(changes, start)]) + 1, count))
    return np.frombuffer(bounds, np.int64)


def _look_up(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Returns `values[indices]`, a block at a time so that `indices` is never converted to int64 all at once."""
    found = np.empty(len(indices), values.dtype)
    for span in spans(len(indices)):
        found[span] = values.take(indices[span])
    return found


def _sorted(indices: np.ndarray, key: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Sorts `indices` stably by `key`. Each key is packed with its position into one integer, for an in-place sort."""
    bits, packed = len(indices).bit_length(), np.empty(len(indices), np.int64)
    for span in spans(len(indices)):
        packed[span] = key(indices[span]) << bits | np.arange(span.start, span.stop)
    packed.sort()
    packed &= (1 << bits) - 1
    return _look_up(indices, packed)


class Grouper:
    def __init__(self, corpus: Corpus) -> None:
        self.source, self.target = corpus.source.marked_lengths(), corpus.target.marked_lengths()
        self.source_range, self.target_range = (int(side.max(initial=0)) + 1 for side in (self.source, self.target))
        self.ratio = int(self.source.sum(dtype=np.int64)) / max(1, int(self.target.sum(dtype=np.int64)))

    def _target(self, indices: np.ndarray) -> np.ndarray:
        return self.target.take(indices).astype(np.int64)

    def _zigzag(self, indices: np.ndarray) -> np.ndarray:
        """Returns a key that sorts source lengths up and down in turn, so they stay similar across target lengths."""
        source = self.source.take(indices).astype(np.int64)
        return np.where(self.target.take(indices) & 1, source, self.source_range - 1 - source)

    def _by_length(self, indices: np.ndarray) -> np.ndarray:
        if (self.source_range * self.target_range).bit_length() + len(indices).bit_length() > _SORT_BITS:
            return _sorted(_sorted(indices, self._zigzag), self._target)
        return _sorted(indices, lambda some: self._target(some) * self.source_range + self._zigzag(some))

    def group(self, indices: np.ndarray, size: int, unit: str) -> Runs:
        """Returns the batches that `batches.group` describes."""
        order, budgets = self._by_length(indices), []
        if unit != "sentence":
            limits = (self.target, size), (self.source, _SOURCE_SLACK * (size * max(1.0, self.ratio)))
            budgets = [(_look_up(lengths, order), budget) for lengths, budget in limits]
        return Runs(order, find_bounds(len(order), budgets, size))

    def by_size(self, batches: Runs, most: int = 256) -> list[np.ndarray]:
        """Returns up to `most` batches, at even steps from the one with the most padded tokens down to the smallest."""
        source, target = (
            np.maximum.reduceat(_look_up(lengths, batches.order), batches.bounds[:-1]).astype(np.int64) - 1
            for lengths in (self.source, self.target)
        )
        ranked = np.argsort(-np.diff(batches.bounds) * (source + target), kind="stable")
        return [batches[number].astype(np.int64) for number in ranked[:: -(-len(ranked) // most)].tolist()]
