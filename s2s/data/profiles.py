"""Measures a model's profile on its corpus, or guesses it if the model's folder has none."""

import numpy as np

from s2s.config.model import Architecture, LengthConfig
from s2s.data.codec import Codec
from s2s.data.corpus import Corpus, Side
from s2s.data.text import SOURCE
from s2s.data.vocab import Vocabulary
from s2s.text.guessing import guess_profile
from s2s.text.profile import Example, Profile, measure_profile

_SAMPLE = 5000  # rows, spread evenly


def _tokens(side: Side, vocab: Vocabulary, row: int) -> list[str]:
    return vocab.decode(side.sentence(row)[:, 0].tolist())


def _example(corpus: Corpus, codec: Codec, row: int) -> Example:
    source, target = (side.sentence(row)[:, 0].tolist() for side in (corpus.text_source, corpus.target))
    return Example(
        codec.source_tokenizer.join(codec.source_vocabs[0].decode(source)),
        codec.output_text(source, target),
        _tokens(corpus.features, codec.feature_vocab, row) if corpus.features and codec.feature_vocab else (),
    )


def sample_rows(corpus: Corpus, codec: Codec) -> list[Example]:
    rows = np.unique(np.linspace(0, len(corpus) - 1, _SAMPLE).astype(np.int64))
    return [_example(corpus, codec, row) for row in rows.tolist()]


def measured_profile(corpus: Corpus, codec: Codec, parent: Profile | None, reads_lines: bool) -> Profile:
    """Measures the profile. A model that is fine-tuned from a Sockeye model leaves its text alone, like its parent."""
    if codec.vector_size or (parent and parent.unit == "unknown"):
        return Profile()
    return measure_profile(sample_rows(corpus, codec), parent, reads_lines)


def guessed_profile(codec: Codec, model: Architecture, lengths: LengthConfig, several_sentences: float) -> Profile:
    """Guesses the profile. Unnormalised words and no stored lengths mark a Sockeye model, which gets the default."""
    as_in_sockeye = codec.config.tokenizer[SOURCE] == "word" and codec.config.unicode_normalization[SOURCE] == "none"
    if codec.vector_size or (as_in_sockeye and not lengths.longest_target):
        return Profile()
    return guess_profile(codec.text_model(model.copy, Profile()), several_sentences)
