"""Finds the training words that an ensemble would get wrong, for its table of known words."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from s2s.auto.answers import Answerer
from s2s.auto.encoding import EncodedWords, Tokens, corpus_of, tokens_of
from s2s.auto.side_by_side import run_all
from s2s.auto.words import Word
from s2s.data.batches import group, make_batch
from s2s.data.copying import copy_table
from s2s.data.corpus import Corpus
from s2s.model.members.predictor import Voice, member_logprobs
from s2s.text.known import BY_TABLE, Entry, KnownWords

MOST_SEARCHED = 2000  # words in doubt; if there are more, all are kept
_BATCH_TOKENS = 2000


@torch.inference_mode()
def _logprobs(voice: Voice, corpus: Corpus, signals: list[int], report: Callable[[float], object]) -> np.ndarray:
    scores = np.zeros(len(corpus))
    for rows in group(corpus, np.arange(len(corpus)), _BATCH_TOKENS, "word"):
        if not signals:
            batch = make_batch(corpus, rows, True)
            scores[rows] = member_logprobs(voice, batch.source, batch.target()).sum(0)
    return scores


def _are_sure(answerer: Answerer, rows: Sequence[Tokens], workers: int) -> np.ndarray:
    """Whether each target has over half the probability, in the search and after it. Then nothing can beat it."""
    codec, predictor = answerer.ensemble.codec, answerer.predictor
    corpus = replace(corpus_of(rows, codec), copying=copy_table(codec) if answerer.ensemble.copying else None)
    scores = np.stack(run_all([partial(_logprobs, voice, corpus) for voice in answerer.voices], workers), 1)
    lengths = torch.from_numpy(corpus.text_source.lengths + 1)
    whole = (scores * predictor.weights.of(lengths).numpy()).sum(1)
    searched = (scores[:, predictor.forward] * predictor.shares.of(lengths).numpy()).sum(1)
    return np.minimum(whole, searched) > math.log(0.5)


def _is_plain(answerer: Answerer, word: Word, row: Tokens) -> bool:
    """Whether it is read as it was taught, and the model can spell its target."""
    codec, reading = (
        answerer.ensemble.codec,
        answerer.pipeline.reader.read(word.request.text, (), word.request.features),
    )
    if len(reading.segments) != 1 or reading.segments[0].typed or reading.unknown or any(map(str.strip, reading.gaps)):
        return False
    is_spelt = not codec.target_vocab.lacking(row.target) and codec.target_tokenizer.join(row.target) == word.commonest
    return is_spelt and reading.segments[0].tokens == row.source and sorted(reading.tags) == sorted(row.tags)


def _entry(word: Word, is_running_text: bool, doubt: float) -> Entry:
    answers, counts = zip(*word.targets.most_common(), strict=True)
    chances = [round(count / (sum(counts) + doubt), 3) if is_running_text else 1.0 for count in counts]
    return Entry(list(answers), chances, BY_TABLE)


def table_of(
    answerer: Answerer, encoded: EncodedWords, is_running_text: bool, doubt: float, workers: int
) -> KnownWords:
    """A word with variants is always kept, so that a lexicon gets them all."""
    single = [word for word in encoded.words if is_running_text or len(word.targets) == 1]
    rows = [tokens_of(word, word.commonest, encoded.data.codec) for word in single]
    plain = [k for k, row in enumerate(rows) if encoded.fits(row) and _is_plain(answerer, single[k], row)]
    are_sure = _are_sure(answerer, [rows[k] for k in plain], workers) if plain else np.zeros(0)
    right = {single[k].key for k, is_sure in zip(plain, are_sure, strict=True) if is_sure}
    doubtful = [single[k] for k in plain if single[k].key not in right]
    if len(doubtful) <= MOST_SEARCHED:
        results = zip(doubtful, answerer.translate(doubtful), strict=True)
        right |= {word.key for word, result in results if result.text == word.commonest}
    return KnownWords({w.key: _entry(w, is_running_text, doubt) for w in encoded.words if w.key not in right})
