"""A parallel corpus as flat arrays of token ids: 4 bytes a token and 16 a pair."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from s2s.data.arrays import blocks, spans
from s2s.data.vocab import EOS, PAD, UNK


class Sentences(ABC):
    """The interface that sorting, batching and search need of a source, whether of tokens or of vectors."""

    offsets: np.ndarray  # int64 (sentences + 1,): where each sentence starts when all are concatenated

    @abstractmethod
    def pad(self, indices: np.ndarray, with_eos: bool) -> tuple[np.ndarray, np.ndarray]:
        """Returns the padded ids or vectors of these sentences, (length, B, n), and their lengths (B,)."""

    def unknown_rate(self) -> float:
        return 0.0

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def lengths_in(self, span: slice) -> np.ndarray:
        return np.diff(self.offsets[span.start : span.stop + 1])

    def marked_lengths(self) -> np.ndarray:
        """Returns the lengths with an end marker, in the smallest dtype that holds them, usually one byte."""
        count = len(self.offsets) - 1
        longest = max((int(self.lengths_in(span).max()) for span in spans(count)), default=0)
        lengths = np.empty(count, np.min_scalar_type(longest + 1))
        for span in spans(count):
            lengths[span] = self.lengths_in(span) + 1
        return lengths


@dataclass(frozen=True)
class Side(Sentences):
    """The concatenated token ids of one side of a corpus, without start or end markers."""

    ids: np.ndarray  # int32 (tokens, streams): the word, then its factors
    offsets: np.ndarray  # int64 (sentences + 1,)
    unknown: np.ndarray | None = None  # int64 (n, 2): each unknown token's place in `ids`, and its copy key

    @classmethod
    def from_lengths(cls, ids: np.ndarray, lengths: np.ndarray) -> "Side":
        return cls(ids, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def from_lists(cls, sentences: Sequence[Sequence[Sequence[int]]]) -> "Side":
        """Builds a side from sentences that each have one list of ids per stream."""
        streams = [np.fromiter(itertools.chain(*stream), np.int32) for stream in zip(*sentences, strict=True)]
        lengths = np.array([len(sentence[0]) for sentence in sentences], dtype=np.int64)
        return cls.from_lengths(np.array(streams, dtype=np.int32).T, lengths)

    def sentence(self, row: int) -> np.ndarray:
        return self.ids[self.offsets[row] : self.offsets[row + 1]]

    def pad(self, indices: np.ndarray, with_eos: bool) -> tuple[np.ndarray, np.ndarray]:
        starts = self.offsets[indices]
        lengths = self.offsets[indices + 1] - starts
        steps = np.arange(lengths.max() + with_eos)[:, None]
        real = steps < lengths
        ids = np.full((len(steps), len(indices), self.ids.shape[1]), PAD, dtype=np.int64)
        ids[real] = self.ids[(starts + steps)[real]]
        if with_eos:
            ids[steps == lengths] = EOS
        return ids, lengths + with_eos

    def take(self, rows: np.ndarray, flipped: bool = False) -> "Side":
        """Returns the sentences at `rows`, each reversed if `flipped`. The copy keys in `unknown` are not kept."""
        lengths = self.lengths[rows]
        places = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        if flipped:
            places = np.repeat(lengths - 1, lengths) - places
        return Side.from_lengths(self.ids[np.repeat(self.offsets[rows], lengths) + places], lengths)

    def unknown_rate(self) -> float:
        return sum(int(np.count_nonzero(block[:, 0] == UNK)) for block in blocks(self.ids)) / max(1, len(self.ids))


class CopyTable(NamedTuple):
    """The copy key of each source token, as `data/copying.py` explains."""

    keys: np.ndarray  # by source id
    target_size: int


@dataclass(frozen=True)
class Corpus:
    source: Sentences
    target: Side
    features: Side | None = None  # each pair's tags
    copying: CopyTable | None = None  # set if batches must compute their copy ids
    copy_ids: Side | None = None  # or else precomputed copy ids, which the target then uses too

    @property
    def text_source(self) -> Side:
        assert isinstance(self.source, Side)
        return self.source

    def __len__(self) -> int:
        return len(self.source.offsets) - 1

    def take(self, rows: np.ndarray, flipped: bool = False) -> "Corpus":
        features = self.features and self.features.take(rows)
        return Corpus(self.text_source.take(rows, flipped), self.target.take(rows, flipped), features, self.copying)

    def at_most(self, tokens: int) -> "Corpus":
        """Returns the corpus, or else evenly spread rows of it that have about so many source tokens."""
        rows = max(1, len(self) * tokens // int(self.source.offsets[-1]))
        return self if rows >= len(self) else self.take(np.arange(rows) * len(self) // rows)

    def _ratios(self, source_with_eos: bool) -> Iterator[np.ndarray]:
        for span in spans(len(self)):
            yield (self.target.lengths_in(span) + 1) / (self.source.lengths_in(span) + source_with_eos)

    def length_ratio(self, source_with_eos: bool) -> tuple[float, float]:
        """Returns the mean and standard deviation of target length over source length, markers included."""
        mean = sum(part.sum() for part in self._ratios(source_with_eos)) / len(self)
        squares = sum(np.square(part - mean).sum() for part in self._ratios(source_with_eos))
        return float(mean), float(np.sqrt(squares / len(self)))

    def largest_length_ratio(self, source_with_eos: bool) -> float:
        return float(max(part.max() for part in self._ratios(source_with_eos)))
