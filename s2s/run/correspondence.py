"""Measures how the targets of some rows follow from their sources, which tells a rewrite from a translation."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from s2s.data.labels import LabelSet, TokenPair
from s2s.data.prepare.length_limit import MOST_LIMIT
from s2s.text.tokenizers import OTHER_CASE, SAME

_TOKENS_OF_WORDS, _TOKENS_OF_LINES = 30_000, 8000  # in the sample that is aligned
_LONG_ROW = 20  # source tokens
_HELD_OUT_EVERY = 5  # rows


def _small_sample(pairs: Sequence[TokenPair]) -> Sequence[TokenPair]:
    """Long rows take much longer to align than as many tokens in words, so they get a smaller sample."""
    pairs = [pair for pair in pairs if len(pair[0]) <= MOST_LIMIT]
    tokens = sum(len(source) for source, _ in pairs)
    step = 1 + tokens // (_TOKENS_OF_WORDS if tokens < _LONG_ROW * len(pairs) else _TOKENS_OF_LINES)
    return pairs[:: min(step, max(1, len(pairs) // (2 * _HELD_OUT_EVERY)))]


class Correspondence(NamedTuple):
    gain: float = 0.0  # the share of the bits in held-out targets that is saved by aligning them with their sources
    rare_edits: float = 0.0  # if targets mostly copy their sources: the share of the edits that occur only once


def _rare_edits(labels: LabelSet) -> float:
    edits = [count for (_, label), count in labels.counts.items() if label not in (SAME, OTHER_CASE)]
    return edits.count(1) / max(1, sum(edits)) if labels.mostly_copies else 0.0


def correspondence(pairs: Sequence[TokenPair], is_spaced: bool) -> Correspondence:
    """Aligns a sample of the pairs, and measures the result on some of them that are held out.

    Without the source, each target token is coded by its frequency. With it, each source token's label is coded by
    its frequency for that token, and a new label is spelt out. A rewrite saves much, and a translation little.
    """
    pairs = _small_sample(pairs)
    held_out, others = pairs[::_HELD_OUT_EVERY], [pair for k, pair in enumerate(pairs) if k % _HELD_OUT_EVERY]
    if not others:
        return Correspondence()
    frequencies = Counter(token for _, target in pairs for token in target)
    bits = {token: math.log2((frequencies.total() + 1) / count) for token, count in frequencies.items()}
    labels = LabelSet.none(is_spaced).extended(others)
    totals = Counter(token for source, _ in others for token in source)
    saved = whole = 0.0
    for (source, target), ids in zip(held_out, labels.encode(held_out), strict=True):
        whole += sum(map(bits.__getitem__, target))
        for token, label in zip(source, labels.vocab.decode(ids), strict=True):
            cost = math.log2((totals[token] + 1) / max(1, labels.counts[token, label]))
            saved += sum(bits[written] for written in labels.tokens_of(label, token)) - cost
    return Correspondence(saved / whole, _rare_edits(labels))


def shared_words(sources: Sequence[str], targets: Sequence[str]) -> float:
    """Returns the share of the targets' words and numbers that their sources have too, in any place or case."""
    found: list[bool] = []
    for source, target in zip(sources, targets, strict=True):
        own = set(re.findall(r"\w+", source.casefold()))
        found += (word in own for word in re.findall(r"\w+", target.casefold()))
    return sum(found) / max(1, len(found))
