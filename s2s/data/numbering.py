"""The second pass over training text: chunks of cleaned lines to arrays of token numbers.

The vocabulary is known only at the end. So each process numbers tokens as it meets them and reports the
new ones, and `Census` turns those numbers into its own and counts them. What ends up stored depends on the
tokens and their counts alone, not on which process met them first.
"""

import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from s2s.data.cleaning import Chunk
from s2s.data.tokenizers import Tokenizer

MOST_REMEMBERED = 500_000  # words or tokens of one stream in one process; then it starts afresh
_END = -1  # of a line
_END_WORD = b"\0"  # cleaned text has no NUL
_SLICE = 1 << 15  # bytes, whose words stay in the processor's cache


class _Memo(dict):
    def __init__(self, make: Callable[[Any], Any]) -> None:
        self.make = make

    def __missing__(self, key: Any) -> Any:
        value = self[key] = self.make(key)
        return value


class Stream(NamedTuple):
    """A chunk's source, target or factor."""

    known: int  # the process's numbers below this mean what they did in its last chunk
    new: list[str]  # the tokens of the numbers from there on
    kept: np.ndarray  # the numbers of the pairs that are kept, end to end
    dropped: np.ndarray  # and of the others


class Numbered(NamedTuple):
    process: int
    streams: list[Stream]
    lengths: np.ndarray  # (2, pairs kept)
    empty: int
    too_long: int


class _Numberer:
    """Gives the tokens that `tokenizer.split` gives for each line, by the quickest way for its kind."""

    def __init__(self, kind: str, tokenizer: Tokenizer) -> None:
        self.kind, self.tokenizer = kind, tokenizer
        self.numbers, self.words = _Memo(self._new_token), _Memo(self._new_word)
        self.new: list[str] = []
        self.starts_word = bytearray()  # by number

    def _new_token(self, token: str) -> int:
        self.new.append(token)
        self.starts_word.append(self.tokenizer.starts_word(token))
        return len(self.starts_word) - 1

    def _new_word(self, word: bytes) -> int | bytes:
        if self.kind == "word":
            return _END if word == _END_WORD else self._new_token(word.decode())
        pieces = [_END] if word == _END_WORD else map(self.numbers.__getitem__, self.tokenizer.split(word.decode()))
        return array("i", pieces).tobytes()

    def _by_words(self, text: bytes) -> np.ndarray:
        """No BPE merge crosses a space, so a word is cut once, and looked up from then on."""
        parts, start = [np.empty(0, np.int32)], 0
        while start < len(text):
            end = text.find(b"\n", start + _SLICE) + 1 or len(text)
            words = text[start:end].replace(b"\n", b" %s " % _END_WORD).split()
            found = map(self.words.__getitem__, words)
            if self.kind == "word":
                parts.append(np.fromiter(found, np.int32, len(words)))
            else:
                parts.append(np.frombuffer(b"".join(found), np.int32))
            start = end
        return np.concatenate(parts)

    def _by_characters(self, text: bytes) -> np.ndarray:
        codes = np.frombuffer(text.decode().encode("utf-32-le"), "<i4")
        counts = np.bincount(codes)
        table = np.full(len(counts), _END, np.int32)
        for code in set(np.flatnonzero(counts).tolist()) - {ord("\n")}:
            table[code] = self.numbers[self.tokenizer.split(chr(code))[0]]
        return table.take(codes)

    def _by_lines(self, text: bytes) -> np.ndarray:
        """Rounding settles a unigram model's ties, so a word's pieces can depend on the words before it."""
        found = array("i")
        for line in text.decode().split("\n")[:-1]:
            found.extend(map(self.numbers.__getitem__, self.tokenizer.split(line)))
            found.append(_END)
        return np.frombuffer(found, np.int32)

    def number(self, text: bytes) -> tuple[np.ndarray, np.ndarray]:
        """The lines' numbers end to end, and how many each line has."""
        if max(len(self.words), len(self.numbers)) > MOST_REMEMBERED:
            for memory in (self.words, self.numbers, self.starts_word):
                memory.clear()
        self.new = []
        ways = {"word": self._by_words, "bpe": self._by_words, "char": self._by_characters}
        marked = ways.get(self.kind, self._by_lines)(text)
        is_end = marked == _END
        return marked[~is_end], np.diff(np.flatnonzero(is_end), prepend=-1) - 1

    def word_indices(self, numbers: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """For each token, the word of the whole chunk that it is part of."""
        starts = np.frombuffer(self.starts_word, bool)[numbers]
        starts[(np.cumsum(lengths) - lengths)[lengths > 0]] = True
        return np.cumsum(starts) - 1


class ChunkNumberer:
    """The job of a worker process."""

    def __init__(self, kinds: Sequence[str], tokenizers: Sequence[Tokenizer], limits: tuple[int, int]) -> None:
        self.kinds, self.tokenizers, self.limits = kinds, tokenizers, limits
        self.numberers: list[_Numberer] = []

    def __call__(self, chunk: Chunk) -> Numbered:
        if not self.numberers:
            self.numberers += map(_Numberer, self.kinds, self.tokenizers)
            self.numberers += (_Numberer("word", Tokenizer()) for _ in chunk[2:])
        columns = [numberer.number(text) for numberer, text in zip(self.numberers, chunk, strict=True)]
        if len(columns) > 2:  # every piece of a word gets the word's factors
            words = self.numberers[0].word_indices(*columns[0])
            columns[2:] = [(numbers[words], columns[0][1]) for numbers, _ in columns[2:]]
        lengths = np.stack([columns[0][1], columns[1][1]])
        filled = lengths.all(0)
        keep = filled & (lengths[0] <= self.limits[0]) & (lengths[1] <= self.limits[1])
        streams = []
        for numberer, (numbers, counts) in zip(self.numberers, columns, strict=True):
            kept, known = np.repeat(keep, counts), len(numberer.starts_word) - len(numberer.new)
            streams.append(Stream(known, numberer.new, numbers[kept], numbers[~kept]))
        return Numbered(os.getpid(), streams, lengths[:, keep], int((~filled).sum()), int((filled & ~keep).sum()))


class Census:
    """One stream's tokens from all processes. Like Sockeye's, its counts include the pairs that are dropped."""

    def __init__(self) -> None:
        self.numbers: defaultdict[str, int] = defaultdict()
        self.numbers.default_factory = self.numbers.__len__
        self.totals = array("q")
        self.tables: dict[int, array] = {}  # for each process, from its numbers to these

    def add(self, process: int, stream: Stream) -> np.ndarray:
        """The kept tokens, as indices into `numbers`."""
        table = self.tables.setdefault(process, array("i"))
        table[stream.known :] = array("i", map(self.numbers.__getitem__, stream.new))
        self.totals.extend([0] * (len(self.numbers) - len(self.totals)))
        kept, dropped = (np.frombuffer(table, np.int32).take(part) for part in (stream.kept, stream.dropped))
        for part in (kept, dropped):
            np.add.at(np.frombuffer(self.totals, np.int64), part, 1)
        return kept

    def counts(self) -> Counter[str]:
        counts = Counter[str]()
        dict.update(counts, zip(self.numbers, self.totals, strict=True))
        return counts
