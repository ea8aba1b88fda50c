"""Aligns pairs of strings monotonically, so that each source symbol writes a short run of the target's symbols.

The model is p(run | source symbol), fitted by expectation-maximisation (Jiampojamarn et al., 2007). A symbol is one
character here, so a caller with longer symbols, such as phones, gives each of them a character.

Time and memory are linear in a pair's length, because only a band around the diagonal is searched. Long pairs in one
alphabet are first cut where they agree, and equal parts are aligned only once.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from random import Random

import numpy as np
from rapidfuzz.distance import Levenshtein

from s2s.text.tokenizers import SPACE

Strings = tuple[str, str]  # a source and a target
UNEXPLAINED = -1  # in place of a run's length

LONGEST_RUN = 12
_BAND = 48  # target positions that are tried for each source position
_SHORTEST_TO_CUT = 24  # source symbols
_ROUNDS, _SYMBOLS_TO_FIT_ON = 5, 200_000
_EDGES_AT_ONCE = 1 << 19
_TABLE_BITS = 21  # counts are kept in a hash table, where a rare collision does no harm
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

# Before any counts, a run has this chance of being empty, or of starting with a copy of its source symbol.
_EMPTY_PRIOR, _COPY_PRIOR = 0.1, 1.0
_SYMBOL_PRIOR = 0.02  # for every other symbol of the run
_LONG_RUN_PENALTY = 0.3  # for each symbol after the first, since EM alone would fit long runs to rare words
_PREFIX_PENALTY = 0.001  # for an insertion before a copy, so that insertions belong to the symbol before them


def _cut_points(source: str, target: str) -> Iterator[tuple[int, int]]:
    """Yields places where both sides agree on what comes before and after: between words, or else amid a long match."""
    for start, place, size in Levenshtein.editops(source, target).as_matching_blocks():
        offsets = [k for k in range(1, size) if source[start + k - 1] == SPACE]
        for offset in offsets or [size // 2] * (size >= 6):
            yield start + offset, place + offset


def _parts(source: str, target: str) -> list[Strings]:
    if len(source) < _SHORTEST_TO_CUT:
        return [(source, target)]
    bounds = itertools.pairwise([(0, 0), *_cut_points(source, target), (len(source), len(target))])
    return [(source[start:end], target[first:last]) for (start, first), (end, last) in bounds]


def _codes(texts: Sequence[str], width: int) -> np.ndarray:
    joined = "".join(text.ljust(width, "\0") for text in texts)
    return np.frombuffer(joined.encode("utf-32-le"), np.uint32).reshape(len(texts), width).astype(np.uint64)


def _hashed(hashes: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    return (hashes + symbols + np.uint64(1)) * _MULTIPLIER


def _slots(sources: np.ndarray, run_hashes: np.ndarray) -> np.ndarray:
    return (_hashed(run_hashes, sources) >> np.uint64(64 - _TABLE_BITS)).astype(np.intp)


def _shifted(bands: np.ndarray, shifts: np.ndarray, width: int) -> np.ndarray:
    """Returns `width` positions of each pair's band (W, B), from the one that its shift gives. Those outside are 0."""
    padded = np.zeros((LONGEST_RUN + len(bands) + width, len(shifts)))
    padded[LONGEST_RUN : LONGEST_RUN + len(bands)] = bands
    if not shifts.any():
        return padded[LONGEST_RUN : LONGEST_RUN + width]
    return np.take_along_axis(padded, LONGEST_RUN + shifts + np.arange(width)[:, None], 0)


class _Lattice:
    """The alignments of B pairs whose sources have N symbols. An edge is indexed (N, K, W, B).

    It leads from one of the W target positions in the band, by a run of 0 to K - 1 symbols.
    The pairs come last, since NumPy is fast only along a long last axis.
    """

    def __init__(self, pairs: Sequence[Strings], longest_run: int) -> None:
        sources, targets = zip(*pairs, strict=True)
        steps, ends = len(sources[0]), np.array(list(map(len, targets)))
        self.width = min(_BAND, int(ends.max()) + 1)
        diagonal = np.arange(steps + 1)[:, None] * ends // steps
        starts = (diagonal - self.width // 2).clip(0, (ends + 1 - self.width).clip(0))  # of the band, (N + 1, B)
        self.shifts, self.last = np.diff(starts, axis=0), ends - starts[-1]
        self.pairs = np.arange(len(pairs))
        self.sources = _codes(sources, steps).T[:, None].copy()
        symbols = _codes(targets, int(ends.max()) + longest_run + 1)
        places = (starts[:-1] if starts.any() else starts[:1])[:, None] + np.arange(self.width)[:, None]
        shape = steps, longest_run + 1, self.width, len(pairs)
        self.slots, self.priors = np.empty(shape, np.intp), np.empty(shape, np.float32)
        self.penalties = np.ones(shape, np.float32)
        hashes, is_copy, has_prefix = np.zeros(places.shape, np.uint64), np.False_, np.False_
        self.slots[:, 0], self.priors[:, 0] = _slots(self.sources, hashes), _EMPTY_PRIOR
        for size in range(1, longest_run + 1):
            added = symbols[self.pairs, places + size - 1]
            hashes, matches = _hashed(hashes, added), added == self.sources
            is_copy, has_prefix = (matches, has_prefix) if size == 1 else (is_copy, has_prefix | (matches & ~is_copy))
            self.slots[:, size] = _slots(self.sources, hashes)
            self.priors[:, size] = np.where(is_copy, _COPY_PRIOR, _SYMBOL_PRIOR) * _SYMBOL_PRIOR ** (size - 1)
            self.penalties[:, size] = np.where(has_prefix, _PREFIX_PENALTY, 1) * _LONG_RUN_PENALTY ** (size - 1)

    def _weights(self, counts: np.ndarray) -> np.ndarray:
        """The weights need no normalising, since every alignment of a pair has one edge for each source symbol."""
        return (counts.take(self.slots) + self.priors) * self.penalties

    def _reached(self, before: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns the weight of reaching each target position by each size of run, (K, W + K, B)."""
        reached = np.zeros((len(weights), self.width + len(weights), len(self.pairs)))
        for size, edges in enumerate(weights):
            np.multiply(before, edges, out=reached[size, size : size + self.width])
        return reached

    def _at(self, positions: np.ndarray | int) -> np.ndarray:
        band = np.zeros((self.width, len(self.pairs)))
        band[positions, self.pairs] = 1
        return band

    def add_expected_counts(self, counts: np.ndarray, totals: np.ndarray) -> None:
        """Runs the forward-backward algorithm with `counts`, and adds each edge's posterior to `totals`."""
        weights, forward = self._weights(counts), [self._at(0)]
        for edges, shifts in zip(weights[:-1], self.shifts, strict=False):
            forward.append(_normalized(_shifted(self._reached(forward[-1], edges).sum(0), shifts, self.width), 0))
        backward = self._at(self.last)
        for edges, shifts, before in zip(weights[::-1], self.shifts[::-1], forward[::-1], strict=True):
            ahead = _shifted(backward, -shifts, self.width + len(edges))
            onward = edges * np.array([ahead[size : size + self.width] for size in range(len(edges))])
            backward, edges[:] = _normalized(onward.sum(0), 0), _normalized(onward * before, (0, 1))
        np.add.at(totals, self.slots.ravel(), weights.ravel())

    def best_runs(self, counts: np.ndarray) -> np.ndarray:
        """Returns the runs' lengths (B, N) on the likeliest path. Of equal paths, the earlier writer wins."""
        best, ways = self._at(0), []
        for edges, shifts in zip(self._weights(counts), self.shifts, strict=True):
            reached = self._reached(best, edges)
            reached[0] *= 1 + 1e-6
            ways.append(reached)
            best = _normalized(_shifted(reached.max(0), shifts, self.width), 0)
        positions, sizes = self.last, []
        for reached, shifts in zip(ways[::-1], self.shifts[::-1], strict=True):
            sizes.append(reached[:, positions + shifts, self.pairs].argmax(0))
            positions = (positions + shifts - sizes[-1]).clip(0, self.width - 1)
        return np.where(best[self.last, self.pairs] > 0, sizes[::-1], UNEXPLAINED).T.astype(np.int8)


def _normalized(weights: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    return weights / (weights.sum(axis) + 1e-300)


def _lattices(pairs: Iterable[Strings]) -> Iterator[tuple[Sequence[Strings], _Lattice]]:
    """Batches the pairs by shape. It leaves out those whose targets are too long for their sources."""
    groups = defaultdict[tuple[int, int, int], list[Strings]](list)
    for source, target in pairs:
        if source and len(target) <= LONGEST_RUN * len(source):
            longest_run = min(LONGEST_RUN, 2 + max(1, -(-len(target) // len(source))))
            groups[len(source), longest_run, min(_BAND, len(target) + 1)].append((source, target))
    for (steps, longest_run, width), group in groups.items():
        size = max(1, _EDGES_AT_ONCE // (steps * (longest_run + 1) * width))
        for start in range(0, len(group), size):
            yield group[start : start + size], _Lattice(group[start : start + size], longest_run)


class Aligner:
    """Aligns pairs of strings by how often each source symbol has written each run. The counts may start empty."""

    def __init__(self, counts: Mapping[Strings, int]) -> None:
        self.counts = np.zeros(1 << _TABLE_BITS, np.float32)
        for size, group in itertools.groupby(sorted(counts, key=lambda pair: len(pair[1])), lambda pair: len(pair[1])):
            pairs = list(group)
            sources, runs = zip(*pairs, strict=True)
            hashes = np.zeros(len(pairs), np.uint64)
            for symbols in _codes(runs, size).T:
                hashes = _hashed(hashes, symbols)
            np.add.at(self.counts, _slots(_codes(sources, 1)[:, 0], hashes), [counts[pair] for pair in pairs])

    def fit(self, pairs: Sequence[Strings]) -> None:
        """Adds the expected counts of a sample of these pairs."""
        sample, symbols, given = dict[Strings, None](), 0, self.counts
        for pair in Random(0).sample(pairs, len(pairs)):
            if (symbols := symbols + len(pair[0])) > _SYMBOLS_TO_FIT_ON and sample:
                break
            sample |= dict.fromkeys(_parts(*pair))
        for _ in range(_ROUNDS):
            totals = given.copy()
            for _, lattice in _lattices(sample):
                lattice.add_expected_counts(self.counts, totals)
            self.counts = totals

    def run_lengths(self, pairs: Sequence[Strings]) -> list[list[int]]:
        """Returns how many target symbols each source symbol writes. A pair that has no alignment gets UNEXPLAINED."""
        numbers: dict[Strings, int] = {}
        by_pair = [[numbers.setdefault(part, len(numbers)) for part in _parts(*pair)] for pair in pairs]
        found: list[list[int] | None] = [None] * len(numbers)
        for parts, lattice in _lattices(numbers):
            for part, sizes in zip(parts, lattice.best_runs(self.counts).tolist(), strict=True):
                found[numbers[part]] = None if sizes[0] == UNEXPLAINED else sizes
        results = []
        for (source, _), own in zip(pairs, by_pair, strict=True):
            sizes = [size for number in own for size in found[number] or ()]
            results.append(sizes if len(sizes) == len(source) else [UNEXPLAINED] * len(source))
        return results
