"""Word translation probabilities from a parallel corpus.

This is IBM model 1 (Brown et al., 1993) with a fixed prior that favours the diagonal (Dyer et al., 2013), trained
by expectation maximisation. The corpus comes a chunk at a time and the table has a cap, so memory is bounded.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from s2s.data.corpus import Corpus
from s2s.data.vocab import EOS

NULL = EOS  # the source of target tokens that translate nothing
ITERATIONS = 2  # more would sharpen the table, and a shortlist would then miss more words
MAX_ENTRIES = 8_000_000
_NULL_PRIOR, _TENSION = 0.08, 4.0
_FLOOR = 1e-7  # the probability of a pair that the cap has pushed out


class WordTable(NamedTuple):
    """A sparse table from pairs of a source id and a target id to counts or probabilities."""

    keys: np.ndarray  # sorted int64: the source id in the upper 32 bits, the target id in the lower
    values: np.ndarray

    @classmethod
    def empty(cls) -> "WordTable":
        return cls(np.zeros(0, np.int64), np.zeros(0))

    @property
    def sources(self) -> np.ndarray:
        return self.keys >> 32

    @property
    def targets(self) -> np.ndarray:
        return self.keys & 0xFFFFFFFF

    def shares(self) -> np.ndarray:
        """Returns the values, normalised to sum to 1 for each source id."""
        sources = self.sources
        return self.values / np.bincount(sources, self.values)[sources].clip(np.finfo(float).tiny)

    def look_up(self, keys: np.ndarray) -> np.ndarray:
        if not len(self.keys):
            return np.full(len(keys), _FLOOR)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.values[places], 0).clip(_FLOOR)

    def plus(self, keys: np.ndarray, values: np.ndarray) -> "WordTable":
        """Returns the table with these values added. Beyond `MAX_ENTRIES`, it drops the smallest `shares`."""
        keys = np.concatenate([self.keys, keys])
        order = np.argsort(keys, kind="stable")  # merges runs that are in order already
        keys, values = keys[order], np.concatenate([self.values, values])[order]
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        total = WordTable(keys[firsts], np.add.reduceat(values, firsts))
        if len(firsts) <= MAX_ENTRIES:
            return total
        kept = np.sort(np.argpartition(-total.shares(), MAX_ENTRIES)[:MAX_ENTRIES])
        return WordTable(total.keys[kept], total.values[kept])


def pair_keys(sources: np.ndarray | int, targets: np.ndarray) -> np.ndarray:
    return np.asarray(sources, np.int64) << 32 | targets


def _links(corpus: Corpus) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Links each target token to NULL and its sentence's source tokens. Returns the keys, priors and token indices."""
    source, target = corpus.text_source, corpus.target
    sentence = np.repeat(np.arange(len(corpus)), target.lengths)
    tokens, choices = np.arange(len(sentence)), source.lengths[sentence]
    target_place = (tokens - target.offsets[sentence] + 0.5) / target.lengths[sentence]
    token = np.repeat(tokens, choices)
    position = np.arange(len(token)) - (np.cumsum(choices) - choices)[token]
    prior = np.exp(-_TENSION * np.abs((position + 0.5) / choices[token] - target_place[token]))
    prior *= ((1 - _NULL_PRIOR) / np.bincount(token, prior))[token]
    keys = pair_keys(source.ids[source.offsets[sentence][token] + position, 0], target.ids[token, 0])
    return (
        np.concatenate([keys, pair_keys(NULL, target.ids[:, 0])]),
        np.concatenate([prior, np.full(len(tokens), _NULL_PRIOR)]),
        np.concatenate([token, tokens]),
    )


def _expected_counts(corpus: Corpus, probabilities: WordTable) -> WordTable:
    keys, prior, token = _links(corpus)
    keys, entry = np.unique(keys, return_inverse=True)
    weights = prior * probabilities.look_up(keys)[entry]
    return WordTable(keys, np.bincount(entry, weights / np.bincount(token, weights)[token]))


def translation_table(chunks: Callable[[], Iterable[Corpus]]) -> WordTable:
    """Estimates p(target | source). Each call of `chunks` must restart the corpus, and no sentence may be empty."""
    probabilities = WordTable.empty()
    for _ in range(ITERATIONS):
        counts = WordTable.empty()
        for chunk in chunks():
            counts = counts.plus(*_expected_counts(chunk, probabilities))
        probabilities = WordTable(counts.keys, counts.shares())
    return probabilities
