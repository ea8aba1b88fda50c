"""Derives the maximum sequence lengths from the data, so that only outliers are dropped."""

from collections.abc import Sequence

import numpy as np

from s2s.config.options import require
from s2s.data.corpus import Corpus
from s2s.data.prepare.cleaning import CleanText
from s2s.text.tokenizers import Tokenizer

LEAST_LIMIT = 99
MOST_LIMIT = 5000  # attention's memory grows with the product of a pair's lengths
_SAMPLE, _SAMPLE_BYTES = 20_000, 4_000_000


def usual_limit(lengths: Sequence[int], side: str) -> int:
    """Returns twice the 99th percentile of the lengths, clamped to the allowed range."""
    usual = int(np.quantile(lengths, 0.99, method="lower"))
    require(
        usual <= MOST_LIMIT,
        f"one {side} in a hundred has {usual} tokens or more, and the limit is {MOST_LIMIT}",
        "put one sentence or paragraph on each line, or give --max-seq-len",
    )
    return min(max(2 * usual, LEAST_LIMIT), MOST_LIMIT)


def length_limits(given: tuple[int, int], cleaned: CleanText, tokenizers: Sequence[Tokenizer]) -> tuple[int, int]:
    """Returns the `given` limits, with each 0 replaced by one that is estimated from a sample."""
    if all(given):
        return given
    sources, targets = cleaned.sample(_SAMPLE, _SAMPLE_BYTES, seed=0)
    return (
        given[0] or usual_limit([len(tokenizers[0].split(line)) for line in sources], "source"),
        given[1] or usual_limit([len(tokenizers[1].split(line)) for line in targets], "target"),
    )


def tightened_limits(given: tuple[int, int], corpus: Corpus) -> tuple[int, int]:
    """Replaces each 0 by the lowest limit that keeps the same pairs, so later inputs are not much longer than these."""
    source, target = (max(LEAST_LIMIT, int(side.lengths.max())) for side in (corpus.source, corpus.target))
    return given[0] or source, given[1] or target
