"""An n-gram model with interpolated, modified Kneser-Ney smoothing (Chen and Goodman, 1998), kept as a trie.

The trie has a level for each order. A context that was seen only once, and whose shorter context was too, has no
entries: they would only repeat what the shorter one says.
"""

import io
import itertools
import zipfile
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from s2s.data.vocab import BOS

SYMBOL_BITS = 32  # a key is the number of an n-gram's context, followed by its last symbol in so many bits
LABEL_BITS = 16  # a symbol is a source token's id, followed by its label's id in so many bits
START = BOS << LABEL_BITS | BOS
ABSENT = -1  # in place of a node
_LAST_SYMBOL = (1 << SYMBOL_BITS) - 1


class Level(NamedTuple):
    """The n-grams of one order."""

    keys: np.ndarray  # sorted; a context's number is its index in the level below
    counts: np.ndarray  # of occurrences at the top order, and below it of the different symbols that came before
    discounts: np.ndarray  # for a count of 0, 1, 2, and 3 or more


def _discounts(counts: np.ndarray, pruned: int) -> np.ndarray:
    times = np.bincount(counts.clip(max=5), minlength=6).astype(float)  # how many n-grams have each count
    times[1] += pruned
    ratio, small = times[1] / max(1, times[1] + 2 * times[2]), np.arange(1, 4)
    estimates = small - (small + 1) * ratio * times[2:5] / times[1:4].clip(1)
    return np.append(0, estimates.clip(0.1, small - 0.05))


def _numbered(keys: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sorts the places by their keys. Returns the distinct keys, each place's index among those, and the places.

    The next order's keys are then nearly sorted, which makes them faster to sort.
    """
    order = keys.argsort(kind="stable")
    keys.sort()  # in place, to save memory
    is_new = np.append(True, keys[1:] != keys[:-1])[: len(keys)]
    return keys[is_new], is_new.cumsum(dtype=np.int32) - 1, places[order]


def count_ngrams(symbols: np.ndarray, starts: np.ndarray, order: int) -> list[Level]:
    """Counts the n-grams of rows that lie end to end. Each begins at one of `starts`, with a start marker."""
    is_start = np.zeros(len(symbols) + 1, bool)
    is_start[starts] = is_start[-1] = True
    lengths = np.diff(starts, append=len(symbols))
    places = np.arange(len(symbols), dtype=np.int32)  # where each n-gram ends
    contexts = np.zeros(len(symbols), np.int32)
    ending_at = np.zeros(len(symbols), np.int32)  # the number of the n-gram of the last order that ends at each place
    found, is_repeated = list[tuple[np.ndarray, np.ndarray, np.ndarray, int]](), np.ones(1, bool)
    for size in range(1, order + 1):
        keys, numbers, places = _numbered(contexts.astype(np.int64) << SYMBOL_BITS | symbols[places], places)
        counts, ends = np.bincount(numbers, minlength=len(keys)).astype(np.int32), np.empty(len(keys), np.int32)
        ends[numbers] = places
        suffixes = ending_at[ends]
        if found:  # a shorter n-gram counts the different symbols before it, unless it opens a row or occurs once
            _, shorter, keeps_count, _ = found[-1]
            shorter[~keeps_count] = np.bincount(suffixes, minlength=len(shorter))[~keeps_count]
        goes_on = ~is_start[places + 1] & is_repeated[suffixes][numbers]
        is_repeated, ending_at[places] = counts > 1, numbers
        counts[is_start[ends]] = 0  # the start marker is never predicted
        pruned = int((lengths - size + 1).clip(0).sum()) - len(places)
        found.append((keys, counts, is_start[ends - size + 1] | ~is_repeated, pruned))
        places, contexts = places[goes_on] + 1, numbers[goes_on]
    return [Level(keys, counts, _discounts(counts, pruned)) for keys, counts, _, pruned in found]


def added(old: Sequence[Level], new: Sequence[Level]) -> list[Level]:
    """Adds the counts of two tries. The sum has the discounts of the first."""
    levels, numbers = [], [np.zeros(1, np.int64)] * 2
    for pair in zip(old, new, strict=True):
        parts = [
            own[level.keys >> SYMBOL_BITS] << SYMBOL_BITS | level.keys & _LAST_SYMBOL
            for own, level in zip(numbers, pair, strict=True)
        ]
        keys, inverse = np.unique(np.concatenate(parts), return_inverse=True)
        counts = np.bincount(inverse, np.concatenate([level.counts for level in pair])).astype(np.int64)
        levels.append(Level(keys, counts, pair[0].discounts))
        numbers = np.split(inverse, [len(parts[0])])
    return levels


def smallest(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def packed(levels: Sequence[Level]) -> np.ndarray:
    """Returns the bytes of a compressed NumPy archive, which docs/formats.md describes."""
    symbols, arrays, contexts = levels[0].keys, {}, 1
    for n, (keys, counts, discounts) in enumerate(levels, 1):
        arrays[f"children{n}"] = smallest(np.bincount(keys >> SYMBOL_BITS, minlength=contexts))
        arrays[f"symbols{n}"] = smallest(symbols.searchsorted(keys & _LAST_SYMBOL) if n > 1 else keys)
        arrays[f"counts{n}"], arrays[f"discounts{n}"], contexts = smallest(counts), discounts, len(keys)
    np.savez_compressed(archive := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return np.frombuffer(archive.getbuffer(), np.uint8)


def unpacked(content: np.ndarray, order: int) -> list[Level]:
    """Reads what `packed` wrote. Raises ValueError if it is not a trie of this order."""
    levels: list[Level] = []
    try:
        arrays = np.load(io.BytesIO(content.tobytes()))
        for n in range(1, order + 1):
            children, symbols, counts = (arrays[f"{name}{n}"] for name in ("children", "symbols", "counts"))
            contexts = np.arange(len(levels[-1].keys) if levels else 1).repeat(children)
            keys = contexts << SYMBOL_BITS | (levels[0].keys[symbols] if levels else symbols.astype(np.int64))
            levels.append(Level(keys, counts.reshape(keys.shape), arrays[f"discounts{n}"].reshape(4)))
    except (KeyError, IndexError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(str(error)) from None
    return levels


class CountTrie(NamedTuple):
    """All levels in one array, with the probabilities. Node 0 is the empty context.

    p(symbol | context) = the share of that n-gram + the rest of the context * p(symbol | the shorter context).
    """

    keys: np.ndarray  # sorted; a context's number is its index in this same array
    shares: np.ndarray
    rests: np.ndarray

    def child_counts(self) -> np.ndarray:
        return np.bincount(self.keys[1:] >> SYMBOL_BITS, minlength=len(self.keys))

    @classmethod
    def of(cls, levels: Sequence[Level]) -> "CountTrie":
        firsts = itertools.accumulate([1, *(len(level.keys) for level in levels)], initial=0)
        keys, shares, rests, contexts = [np.array([-1])], [np.zeros(1, np.float32)], [], 1
        for level, first_context in zip(levels, firsts, strict=False):
            owners = level.keys >> SYMBOL_BITS
            totals = np.bincount(owners, level.counts, contexts).clip(1)
            own = (level.counts - level.discounts[level.counts.clip(max=3)]) / totals[owners]
            keys.append(level.keys + (first_context << SYMBOL_BITS))
            shares.append(own.astype(np.float32))
            rests.append((1 - np.bincount(owners, own, contexts)).astype(np.float32))
            contexts = len(level.keys)
        return cls(
            np.concatenate(keys), np.concatenate(shares), np.concatenate([*rests, np.ones(contexts, np.float32)])
        )
