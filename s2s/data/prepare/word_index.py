"""Numbers the words of a large text with array operations.

Splitting a text and looking each word up in a dict creates an object per word, with several cache misses
for each. Here a vectorised hash table in front of the dict resolves nearly all words at once.
With the dict alone, preparing takes two thirds longer.
"""

import itertools
from collections.abc import Iterable
from typing import Generic, TypeVar

import numpy as np

Key = TypeVar("Key")

_KEY_BYTES = 24  # longer words always go to the dict
_ROW_BYTES = 32  # a word, padded with the NULs that cleaned text never holds, then its number
_MAX_SLOT_BITS = 21
_STEP = 8192  # words per lookup, so that the arrays stay in the CPU cache
_MASKS = np.tril(np.full((_KEY_BYTES + 1, _ROW_BYTES), 255, np.uint8), -1).view(np.uint64)  # by a word's length
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93], np.uint64)


class Index(Generic[Key]):
    """Numbers keys in order of first appearance."""

    def __init__(self) -> None:
        self.numbers: dict[Key, int] = {}

    def __len__(self) -> int:
        return len(self.numbers)

    def number(self, keys: Iterable[Key]) -> list[int]:
        numbers = self.numbers
        return [numbers.setdefault(key, len(numbers)) for key in keys]

    def since(self, number: int) -> list[Key]:
        """Returns the keys whose numbers are at least `number`."""
        return list(itertools.islice(reversed(self.numbers), len(self) - number))[::-1]


class WordIndex(Index[bytes]):
    def __init__(self, text_bytes: int) -> None:
        """Sizes the hash table for texts of about `text_bytes`."""
        super().__init__()
        bits = min(_MAX_SLOT_BITS, text_bytes.bit_length() + 2)
        self.table, self.shift = np.zeros((1 << bits, _ROW_BYTES // 8), np.uint64), np.uint64(64 - bits)

    def number_text(self, text: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Returns the concatenated word numbers and each line's word count, for cleaned lines that end in LF."""
        codes = np.frombuffer(text, np.uint8)
        ends = np.flatnonzero((codes == ord(" ")) | (codes == ord("\n")))
        sizes = np.diff(ends, prepend=-1) - 1
        last = np.flatnonzero(codes[ends] == ord("\n"))
        counts = np.diff(last, prepend=-1) - (sizes[last] == 0)
        ends, sizes = ends[sizes > 0], sizes[sizes > 0]
        windows: np.ndarray = np.ndarray(len(text), f"V{_ROW_BYTES}", text + bytes(_ROW_BYTES), strides=(1,))
        numbers = np.empty(len(ends), np.int32)
        for start in range(0, len(ends), _STEP):
            some = slice(start, start + _STEP)
            numbers[some] = self._look_up(text, windows, ends[some] - sizes[some], sizes[some])
        return numbers, counts

    def _look_up(self, text: bytes, windows: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Returns the words' numbers. A slot holds the whole last word hashed to it, so collisions cost only time."""
        rows = windows[starts].view(np.uint64).reshape(len(starts), -1) & _MASKS.take(sizes, 0, mode="clip")
        mixed = rows[:, 0] * _MIXERS[0] + rows[:, 1] * _MIXERS[1] + rows[:, 2] * _MIXERS[2]
        slots = (mixed >> self.shift).view(np.int64)
        found = self.table.take(slots, 0) ^ rows  # where the word is there, only its number remains
        missed = np.flatnonzero((found[:, 0] | found[:, 1] | found[:, 2]).astype(bool) | (sizes > _KEY_BYTES))
        places = zip(starts[missed].tolist(), (starts[missed] + sizes[missed]).tolist(), strict=True)
        found[missed, 3] = rows[missed, 3] = self.number([text[start:end] for start, end in places])
        stored = missed[sizes[missed] <= _KEY_BYTES]
        whole = f"V{_ROW_BYTES}"  # so that of two words for one slot, one wins entirely
        self.table.view(whole)[slots[stored]] = rows.view(whole)[stored]
        return found[:, 3]
