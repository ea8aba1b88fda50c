"""A parallel corpus as flat arrays of token ids: 4 bytes a token and 16 a pair."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from s2s.data.vocab import UNK


@dataclass(frozen=True)
class Side:
    """Sentences end to end, without markers."""

    ids: np.ndarray  # int32 (tokens, streams): the word, then its factors
    offsets: np.ndarray  # int64 (sentences + 1,)

    @classmethod
    def from_lengths(cls, ids: np.ndarray, lengths: np.ndarray) -> "Side":
        return cls(ids, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def from_lists(cls, sentences: Sequence[Sequence[Sequence[int]]]) -> "Side":
        """Each sentence is a list of ids for each stream."""
        streams = [[index for ids in stream for index in ids] for stream in zip(*sentences, strict=True)]
        lengths = np.array([len(sentence[0]) for sentence in sentences], dtype=np.int64)
        return cls.from_lengths(np.array(streams, dtype=np.int32).T, lengths)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def unknown_rate(self) -> float:
        return np.count_nonzero(self.ids[:, 0] == UNK) / max(1, len(self.ids))


@dataclass(frozen=True)
class Corpus:
    source: Side
    target: Side

    def __len__(self) -> int:
        return len(self.source.offsets) - 1

    def length_ratio(self, source_with_eos: bool) -> tuple[float, float]:
        """Mean and deviation of target length over source length, markers included."""
        ratios = (self.target.lengths + 1) / (self.source.lengths + source_with_eos)
        return float(ratios.mean()), float(ratios.std())
