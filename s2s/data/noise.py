"""Makes up rows for a model that corrects noisy lines: real targets, with new errors of the usual kinds.

The model then meets each word with many different errors, and so learns the language, not its rows' few errors.
"""

import functools
from collections import defaultdict

import numpy as np

from s2s.data.codec import Codec
from s2s.data.corpus import Corpus, Side
from s2s.data.labels import LabelSet
from s2s.data.vocab import UNK, Vocabulary
from s2s.text.tokenizers import SAME

_STRAY_SHARE = 0.5  # of the tokens that write nothing; the others come in long runs, which single ones do not imitate


def _clean_rows(corpus: Corpus, vocab: Vocabulary, labels: LabelSet) -> Side:
    """Returns the targets as source ids. A token whose label was too rare to learn stays as it is."""
    same, rows = labels.vocab.encode([SAME])[0], []
    for row in range(len(corpus)):
        tokens, ids = vocab.decode(corpus.text_source.sentence(row)[:, 0].tolist()), corpus.target.sentence(row)[:, 0]
        rows.append([vocab.encode(labels.decode(tokens, np.where(ids == UNK, same, ids).tolist()) or tokens)])
    return Side.from_lists(rows)


def _claimed(places: list[int], are_pairs: bool, is_taken: bytearray) -> list[int]:
    """Takes each free place in turn, or each free pair that starts at one. Returns the indices of those it took."""
    kept = []
    for index, place in enumerate(places):
        if not (is_taken[place] or is_taken[place + are_pairs]):
            is_taken[place] = is_taken[place + are_pairs] = True
            kept.append(index)
    return kept


def _with_errors(clean: Side, vocab: Vocabulary, labels: LabelSet, rate: float, seed: int) -> tuple[Side, Side]:
    """Returns sources and labels. Each error occurs `rate` times as often as in training, wherever its text does."""
    rng, text = np.random.default_rng(seed), clean.ids[:, 0]
    following = np.roll(text, -1)
    following[clean.offsets[1:] - 1] = -1
    errors = defaultdict[tuple[int, ...], list[tuple[int, ...]]](list)  # by the text that they stand for
    for (token, label), count in sorted(labels.counts.items()):
        if label != SAME and len(run := labels.tokens_of(label, token)) <= 2:
            errors[tuple(vocab.encode(run))].append((*vocab.encode([token]), *labels.vocab.encode([label]), count))

    @functools.cache
    def occurrences(token: int) -> tuple[np.ndarray, np.ndarray]:
        places = np.flatnonzero(text == token).astype(np.int32)
        return places, following[places]

    # Each place has two slots, for a stray token and for its own. A slot holds a token and a label, or else -1.
    slots = np.full((len(text), 2, 2), -1, np.int32)
    slots[:, 1, 0], slots[:, 1, 1] = text, labels.vocab.encode([SAME])[0]
    is_taken = bytearray(len(text) + 1)
    for ids, kinds in errors.items():
        places, next_tokens = occurrences(ids[0]) if ids else (np.arange(len(text)), following)
        places = places[next_tokens == ids[1]] if len(ids) == 2 else places
        table = np.array(kinds)
        drawn = table[:, :2].repeat(rng.poisson(table[:, 2] * rate * (1 if ids else _STRAY_SHARE)), 0)
        if not len(places):
            continue
        places = rng.choice(places, len(drawn))
        kept = _claimed(places.tolist(), len(ids) == 2, is_taken)
        slots[places[kept, None] + np.arange(len(ids)), 1] = -1
        slots[places[kept], 1 if ids else 0] = drawn[kept]
    is_filled = slots[:, :, 0] >= 0
    filled, offsets = slots[is_filled], np.append(0, is_filled.sum(1).cumsum())[clean.offsets]
    return Side(filled[:, :1], offsets), Side(filled[:, 1:], offsets)


def with_noisy_rows(corpus: Corpus, codec: Codec, count: int, seed: int) -> Corpus:
    """Appends `count` made-up rows to a labelled corpus. They depend only on the corpus, the labels and the seed."""
    assert codec.labels
    vocab, real = codec.source_vocabs[0], np.arange(len(corpus))
    rows = np.resize(np.random.default_rng(seed).permutation(real), count)
    clean = _clean_rows(corpus, vocab, codec.labels).take(rows)
    made_up = _with_errors(clean, vocab, codec.labels, len(clean.ids) / codec.labels.counts.total(), seed)
    source, target = (
        Side.from_lengths(np.concatenate([old.ids, new.ids]), np.concatenate([old.lengths, new.lengths]))
        for old, new in zip((corpus.text_source, corpus.target), made_up, strict=True)
    )
    return Corpus(source, target, corpus.features and corpus.features.take(np.concatenate([real, rows])))
