"""Measures how the targets of some rows follow from their sources, which tells a rewrite from a translation."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from rapidfuzz.distance import LCSseq

from s2s.data.labels import Labels, TokenPair
from s2s.data.vocab import UNK
from s2s.text.characters import with_accents

_TOKENS_OF_WORDS, _TOKENS_OF_LINES = 30_000, 8000  # in the sample that is aligned
_LONG_ROW, _LONGEST_TO_ALIGN = 20, 2000  # source tokens
_HELD_OUT_EVERY = 5  # rows


def _small_sample(pairs: Sequence[TokenPair]) -> Sequence[TokenPair]:
    """Long rows take much longer to align than as many tokens in words, so they get a smaller sample."""
    pairs = [pair for pair in pairs if len(pair[0]) <= _LONGEST_TO_ALIGN]
    tokens = sum(len(source) for source, _ in pairs)
    return pairs[:: 1 + tokens // (_TOKENS_OF_WORDS if tokens < _LONG_ROW * len(pairs) else _TOKENS_OF_LINES)]


def alignment_gain(pairs: Sequence[TokenPair], is_spaced: bool) -> float:
    """Returns the share of the bits in held-out targets that is saved by aligning them with their sources.

    Without the source, each target token is coded by its frequency. With it, each source token's label is coded by
    its frequency for that token, and a new label is spelt out. A monotonic rewrite saves much, and a translation none.
    """
    pairs = _small_sample(pairs)
    held_out, others = pairs[::_HELD_OUT_EVERY], [pair for k, pair in enumerate(pairs) if k % _HELD_OUT_EVERY]
    if not others:
        return 0.0
    frequencies = Counter(token for _, target in pairs for token in target)
    bits = {token: math.log2((frequencies.total() + 1) / count) for token, count in frequencies.items()}
    labels = Labels.none(is_spaced).extended(others)
    totals = Counter(token for source, _ in others for token in source)
    saved = whole = 0.0
    for (source, target), ids in zip(held_out, labels.encode(held_out), strict=True):
        whole += sum(map(bits.__getitem__, target))
        for token, label, name in zip(source, ids, labels.vocab.decode(ids), strict=True):
            cost = math.log2((totals[token] + 1) / max(1, labels.counts[token, name]))
            saved += (label != UNK) * sum(bits[written] for written in labels.tokens_of(name, token)) - cost
    return saved / whole


def kept_characters(sources: Sequence[str], targets: Sequence[str]) -> float:
    """Returns the share of the sources' characters that their targets have in the same order, in any case or accent."""
    sides = (sources, _LONGEST_TO_ALIGN), (targets, 4 * _LONGEST_TO_ALIGN)
    plain = ([with_accents(text[:most].casefold(), "nfd") for text in side] for side, most in sides)
    kept = [(LCSseq.similarity(source, target), len(source)) for source, target in zip(*plain, strict=True)]
    return sum(common for common, _ in kept) / sum(length for _, length in kept)


def shared_words(sources: Sequence[str], targets: Sequence[str]) -> float:
    """Returns the share of the targets' words and numbers that their sources have too, in any place or case."""
    found: list[bool] = []
    for source, target in zip(sources, targets, strict=True):
        own = set(re.findall(r"\w+", source.casefold()))
        found += (word in own for word in re.findall(r"\w+", target.casefold()))
    return sum(found) / max(1, len(found))
