"""The second pass over training text, which turns chunks of cleaned lines into arrays of provisional token ids.

The vocabulary is known only at the end. So each process numbers tokens in order of appearance and reports the
new ones, and `TokenCounts` merges those numberings and counts the tokens. The stored result depends only on the
tokens and their counts, not on which process saw them first.
"""

import os
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from s2s.data.prepare.cleaning import Chunk
from s2s.data.prepare.word_index import Index, WordIndex
from s2s.text.tokenizers import Tokenizer

MAX_REMEMBERED = 1_000_000  # words or tokens of one stream in one process; then it starts afresh


class Stream(NamedTuple):
    """One column of a chunk: its source, its target, a factor or its tags."""

    known: int  # the process's numbers below this mean what they did in its last chunk
    new: list[str]  # the tokens numbered from `known` on
    kept: np.ndarray  # the concatenated token numbers of the kept pairs
    dropped: np.ndarray  # the same for the dropped pairs


class Numbered(NamedTuple):
    process: int
    streams: list[Stream]
    lengths: np.ndarray  # (streams, pairs kept)
    empty: int
    too_long: int


class _Numberer:
    """Numbers the tokens that `tokenizer.split` would give, with the fastest method for the kind of tokenizer.

    Each method takes a chunk's text, and returns the concatenated token numbers and each line's length.
    """

    def __init__(self, kind: str, tokenizer: Tokenizer, text_bytes: int) -> None:
        self.kind, self.tokenizer = kind, tokenizer
        self.words, self.tokens = WordIndex(text_bytes if kind in ("word", "bpe") else 0), Index[str]()
        self.pieces, self.piece_offsets = array("i"), array("q", [0])  # of each word
        self.starts_word = bytearray()  # for each token

    def _by_words(self, text: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Tokenizes each distinct word once and caches its pieces, since no BPE merge crosses a space."""
        words, counts = self.words.number_text(text)
        for word in self.words.since(len(self.piece_offsets) - 1):
            self.pieces.extend(self.tokens.number(self.tokenizer.split(word.decode())))
            self.piece_offsets.append(len(self.pieces))
        offsets = np.frombuffer(self.piece_offsets, np.int64)
        starts = offsets.take(words)
        sizes = offsets.take(words + 1) - starts
        before = np.concatenate([[0], np.cumsum(sizes)])
        places = np.repeat(starts - before[:-1], sizes) + np.arange(before[-1])
        return np.frombuffer(self.pieces, np.int32).take(places), np.diff(before[np.cumsum(counts)], prepend=0)

    def _by_characters(self, text: bytes) -> tuple[np.ndarray, np.ndarray]:
        codes = np.frombuffer(text.decode().encode("utf-32-le"), "<i4")
        is_end = codes == ord("\n")
        codes = codes[~is_end]
        table = np.bincount(codes).astype(np.int32)
        present = np.flatnonzero(table)
        table[present] = self.tokens.number(self.tokenizer.split("".join(map(chr, present))))
        return table.take(codes), np.diff(np.flatnonzero(is_end), prepend=-1) - 1

    def _by_lines(self, text: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Tokenizes whole lines. Rounding breaks a unigram model's ties, so pieces can depend on earlier words."""
        numbers, ends = array("i"), [0]
        for line in text.decode().split("\n")[:-1]:
            numbers.extend(self.tokens.number(self.tokenizer.split(line)))
            ends.append(len(numbers))
        return np.frombuffer(numbers, np.int32), np.diff(ends)

    def number(self, text: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Numbers a chunk's tokens, and sets `known` and `new` as in `Stream`."""
        self.known = len(self.starts_word)
        if self.kind == "word":
            found = self.words.number_text(text)
            self.new = [word.decode() for word in self.words.since(self.known)]
        else:
            found = {"bpe": self._by_words, "char": self._by_characters}.get(self.kind, self._by_lines)(text)
            self.new = self.tokens.since(self.known)
        self.starts_word.extend(map(self.tokenizer.starts_word, self.new))
        return found

    def word_indices(self, numbers: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Returns the index of each token's word, counted over the whole chunk."""
        starts = np.frombuffer(self.starts_word, bool)[numbers]
        starts[(np.cumsum(lengths) - lengths)[lengths > 0]] = True
        return np.cumsum(starts) - 1


@dataclass
class ChunkNumberer:
    """Numbers a chunk's tokens and drops its empty and overlong pairs. Each helper process has its own copy."""

    kinds: Sequence[str]
    tokenizers: Sequence[Tokenizer]
    limits: tuple[int, int]
    has_features: bool
    numberers: list[_Numberer] = field(default_factory=list)

    def __call__(self, chunk: Chunk) -> Numbered:
        if not self.numberers or any(max(len(n.words), len(n.tokens)) > MAX_REMEMBERED for n in self.numberers):
            self.numberers = list(map(_Numberer, self.kinds, self.tokenizers, map(len, chunk)))
            self.numberers += (_Numberer("word", Tokenizer(), len(text)) for text in chunk[2:])
        columns = [numberer.number(text) for numberer, text in zip(self.numberers, chunk, strict=True)]
        if len(columns) > 2 and not self.has_features:  # every piece of a word gets the word's factors
            words = self.numberers[0].word_indices(*columns[0])
            columns[2:] = [(numbers[words], columns[0][1]) for numbers, _ in columns[2:]]
        lengths = np.stack([counts for _, counts in columns])
        filled = lengths[:2].all(0)
        keep = filled & (lengths[0] <= self.limits[0]) & (lengths[1] <= self.limits[1])
        streams = []
        for numberer, (numbers, counts) in zip(self.numberers, columns, strict=True):
            kept = np.repeat(keep, counts)
            streams.append(Stream(numberer.known, numberer.new, numbers[kept], numbers[~kept]))
        return Numbered(os.getpid(), streams, lengths[:, keep], int((~filled).sum()), int((filled & ~keep).sum()))


class TokenCounts:
    """Counts one stream's tokens over all processes. As in Sockeye, the counts include dropped pairs."""

    def __init__(self) -> None:
        self.tokens = Index[str]()
        self.totals = array("q")
        self.tables: dict[int, array] = {}  # for each process, from its numbers to these

    def add(self, process: int, stream: Stream) -> np.ndarray:
        """Counts a chunk's tokens, and returns those of the kept pairs as their numbers in `tokens`."""
        table = self.tables.setdefault(process, array("i"))
        table[stream.known :] = array("i", self.tokens.number(stream.new))
        self.totals.extend([0] * (len(self.tokens) - len(self.totals)))
        kept, dropped = (np.frombuffer(table, np.int32).take(part) for part in (stream.kept, stream.dropped))
        for part in (kept, dropped):
            np.add.at(np.frombuffer(self.totals, np.int64), part, 1)
        return kept

    def counts(self) -> Counter[str]:
        counts = Counter[str]()
        dict.update(counts, zip(self.tokens.numbers, self.totals, strict=True))
        return counts
