"""From a word task's rows to its codec, and to the ids that members are trained on."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from s2s.auto.words import Word, WordRows
from s2s.config.commands import TrainConfig
from s2s.config.options import require, spell
from s2s.data.codec import Codec
from s2s.data.corpus import Corpus, Side
from s2s.data.prepare.build import TrainingData, build_vocabularies
from s2s.data.prepare.extension import extended_codec
from s2s.data.prepare.length_limit import tightened_limits, usual_limit
from s2s.data.text import split_tags
from s2s.data.vocab import Vocabulary
from s2s.text.tokenizers import plain_tokenizer


class Tokens(NamedTuple):
    source: list[str]
    target: list[str]
    tags: list[str]


def tokens_of(word: Word, target: str, codec: Codec) -> Tokens:
    tags = split_tags(word.request.features, codec.config)
    return Tokens(codec.source_tokenizer.split(word.key[0]), codec.target_tokenizer.split(target), tags)


def corpus_of(rows: Sequence[Tokens], codec: Codec) -> Corpus:
    def side(index: int, vocab: Vocabulary) -> Side:
        lengths = np.array([len(row[index]) for row in rows], np.int64)
        ids = vocab.encode(itertools.chain.from_iterable(row[index] for row in rows))
        return Side.from_lengths(np.array(ids, np.int32)[:, None], lengths)

    tags = side(2, codec.feature_vocab) if codec.feature_vocab else None
    return Corpus(side(0, codec.source_vocabs[0]), side(1, codec.target_vocab), tags)


def _taught(words: Sequence[Word], is_running_text: bool) -> list[tuple[Word, str]]:
    """A common word of running text is taught no more often than a rare one, since new words are like the rare."""
    return [(word, target) for word in words for target in ([word.commonest] if is_running_text else word.targets)]


def _learnt_codec(blank: Codec, rows: Sequence[Tokens], config: TrainConfig, parent: Codec | None) -> Codec:
    counts = [Counter(itertools.chain.from_iterable(column)) for column in zip(*rows, strict=True)]
    vocab, tokenizers = config.data.vocab, [blank.source_tokenizer, blank.target_tokenizer]
    if parent:
        return extended_codec(parent, vocab, tokenizers, counts) if config.extends_vocab else parent
    shared = vocab.shared_vocab or config.model.shares_vocabulary
    source, target = build_vocabularies(vocab, tokenizers, counts[:2], shared)
    tags = Vocabulary.build(counts[2]) if "features" in blank.columns.roles else None
    return replace(blank, source_vocabs=(source,), target_vocab=target, feature_vocab=tags)


class EncodedWords(NamedTuple):
    data: TrainingData  # of all the words
    words: Sequence[Word]

    @classmethod
    def of(cls, rows: WordRows, config: TrainConfig, parent: Codec | None = None) -> "EncodedWords":
        text, empty, words = config.data.text, Vocabulary.build({}), rows.words(config.data.text)
        source, target = map(plain_tokenizer, text.tokenizer)
        blank = Codec(text, source, target, (empty,), empty, columns=rows.columns)
        every = [tokens_of(*row, blank) for row in _taught(words, rows.is_running_text)]
        given = config.data.corpus.max_seq_len
        limits = [
            given[k] or usual_limit([len(row[k]) for row in every], name) for k, name in enumerate(Tokens._fields[:2])
        ]
        kept = [row for row in every if len(row.source) <= limits[0] and len(row.target) <= limits[1]]
        require(kept, f"every pair is longer than --max-seq-len {spell(limits)}", "raise it")
        codec = _learnt_codec(blank, kept, config, parent)
        corpus, dropped = corpus_of(kept, codec), {"empty": rows.dropped, "too long": len(every) - len(kept)}
        return cls(TrainingData(corpus, codec, {}, dropped, tightened_limits(given, corpus)), words)

    def fits(self, row: Tokens) -> bool:
        return len(row.source) <= self.data.max_seq_len[0] and len(row.target) <= self.data.max_seq_len[1]

    def part(self, rows: WordRows) -> Corpus:
        """Of some of the rows."""
        codec = self.data.codec
        every = [tokens_of(*row, codec) for row in _taught(rows.words(codec.config), rows.is_running_text)]
        kept = list(filter(self.fits, every))
        return corpus_of(kept, codec) if kept else self.data.corpus
