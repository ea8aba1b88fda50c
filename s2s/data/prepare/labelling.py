"""Turns a corpus of target tokens into one of labels, for the models that label each source token."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from s2s.data.codec import Codec
from s2s.data.corpus import Corpus, Side
from s2s.data.labels import LabelSet, TokenPair
from s2s.data.vocab import UNK, Vocabulary
from s2s.files.logs import BRIEF
from s2s.text.tokenizers import SPACE

logger = logging.getLogger("s2s.data")

_TOKENS_TO_LEARN_FROM, _TOKENS_AT_ONCE = 3_000_000, 1_000_000


def _rows(side: Side, vocab: Vocabulary) -> list[list[str]]:
    tokens = np.array(vocab.tokens, object)[side.ids[:, 0]].tolist()
    return [tokens[start:end] for start, end in itertools.pairwise(side.offsets.tolist())]


def _pairs(corpus: Corpus, codec: Codec) -> list[TokenPair]:
    sources, targets = _rows(corpus.text_source, codec.source_vocabs[0]), _rows(corpus.target, codec.target_vocab)
    return list(zip(sources, targets, strict=True))


def with_learnt_labels(codec: Codec, corpus: Corpus) -> Codec:
    """Adds the corpus's labels to those that the codec has."""
    labels = codec.labels or LabelSet.none(is_spaced=codec.target_tokenizer.kind == "word")
    return replace(codec, labels=labels.extended(_pairs(corpus.at_most(_TOKENS_TO_LEARN_FROM), codec)))


def labelled(corpus: Corpus, codec: Codec) -> Corpus:
    """Returns the corpus with labels as its targets, if the codec has labels."""
    if not codec.labels:
        return corpus
    offsets = corpus.text_source.offsets
    blocks = np.array_split(np.arange(len(corpus)), min(len(corpus), 1 + offsets[-1] // _TOKENS_AT_ONCE))
    rows = (ids for block in blocks for ids in codec.labels.encode(_pairs(corpus.take(block), codec)))
    return replace(corpus, target=Side(np.fromiter(itertools.chain.from_iterable(rows), np.int32)[:, None], offsets))


def _row_keys(corpus: Corpus) -> Iterator[tuple[bytes, bytes]]:
    def of(side: Side) -> Iterator[bytes]:
        return (side.ids[start:end, 0].tobytes() for start, end in itertools.pairwise(side.offsets.tolist()))

    return zip(of(corpus.text_source), of(corpus.target), strict=True)


def labelled_again(corpus: Corpus, codec: Codec, earlier: Corpus, labels: Side) -> Corpus:
    """Does what `labelled` does, but aligns only the rows that are not in `earlier`, whose `labels` are known."""
    if not codec.labels:
        return corpus
    numbers = {key: number for number, key in enumerate(_row_keys(earlier))}
    rows = np.array([numbers.get(key, -1) for key in _row_keys(corpus)])
    is_new, lengths = rows < 0, corpus.source.lengths
    ids = np.empty((lengths.sum(), 1), np.int32)
    ids[~is_new.repeat(lengths)] = labels.take(rows[~is_new]).ids
    if is_new.any():
        ids[is_new.repeat(lengths)] = labelled(corpus.take(np.flatnonzero(is_new)), codec).target.ids
    return replace(corpus, target=Side(ids, corpus.source.offsets))


def log_labels(corpus: Corpus, labels: LabelSet) -> None:
    unexplained = np.logical_or.reduceat(corpus.target.ids[:, 0] == UNK, corpus.target.offsets[:-1]).sum()
    message = "Alignment gives %d labels. %s of %s rows need one that is too rare, and are learnt only in part."
    logger.info(message, len(labels.vocab), f"{unexplained:,}", f"{len(corpus):,}", extra=BRIEF)


def _piece_starts(spaces: np.ndarray, start: int, end: int, longest: int, rng: np.random.Generator) -> list[int]:
    starts = [start]
    while end - starts[-1] > longest:
        wanted = starts[-1] + int(rng.integers(longest // 2, longest))
        space = spaces[np.searchsorted(spaces, wanted)]
        starts.append(space + 1 if space + 1 < min(end, wanted + longest // 2) else wanted)
    return starts


def in_pieces(corpus: Corpus, codec: Codec, longest: int, seed: int) -> Corpus:
    """Cuts the long rows of a labelled corpus into pieces of about `longest` tokens, between words if it can."""
    source, rng = corpus.text_source, np.random.default_rng(seed)
    is_space = source.ids[:, 0] == codec.source_vocabs[0].encode([SPACE])[0]
    spaces = np.append(np.flatnonzero(is_space), len(is_space))
    starts = [_piece_starts(spaces, *bounds, longest, rng) for bounds in itertools.pairwise(source.offsets.tolist())]
    offsets = np.array([*itertools.chain.from_iterable(starts), len(source.ids)])
    features = corpus.features and corpus.features.take(np.repeat(np.arange(len(corpus)), list(map(len, starts))))
    return Corpus(Side(source.ids, offsets), Side(corpus.target.ids, offsets), features)
