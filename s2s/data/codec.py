"""The tokenizers and vocabularies that turn a model's text into ids and back, and their files in a model folder."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s2s.config.data import COLUMNS, ROLES, Columns, TextConfig
from s2s.data.labels import LabelSet
from s2s.data.look_alikes import look_alikes_of
from s2s.data.subwords import read_subwords
from s2s.data.text import SOURCE, TARGET, clean, clean_factor, split_tags
from s2s.data.vocab import SPECIALS, Vocabulary
from s2s.text.model import TextModel, TextSide
from s2s.text.profile import Profile
from s2s.text.tags import TagReader
from s2s.text.tokenizers import SUBWORD_KINDS, Tokenizer, plain_tokenizer

_SUBWORD_FILES = ("subword.src.model", "subword.trg.model")
_TARGET_VOCAB = "vocab.trg.0.json"
_FEATURE_VOCAB = "vocab.features.json"
_LABELS = "vocab.labels.json"


def restored_columns(stored: Mapping[str, Any]) -> Columns:
    return Columns(COLUMNS.convert(stored.get("columns", ())), tuple(map(str, stored.get("column_names", ()))))


@dataclass(frozen=True, eq=False)
class Codec:
    config: TextConfig
    source_tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    source_vocabs: tuple[Vocabulary, ...]  # words, then factors
    target_vocab: Vocabulary
    feature_vocab: Vocabulary | None = None  # the tags, if the columns have features
    columns: Columns = Columns()  # of the training rows, if they came from a table
    vector_size: int = 0  # if sources are arrays of vectors; then the source's vocabulary is empty
    labels: LabelSet | None = None  # if the model writes a label for each source token, in place of target tokens

    @property
    def output_vocab(self) -> Vocabulary:
        """Returns the vocabulary that the network chooses from at each step."""
        return self.labels.vocab if self.labels else self.target_vocab

    def output_text(self, source_ids: Sequence[int], output_ids: Sequence[int]) -> str:
        if self.labels:
            return self.target_tokenizer.join(self.labels.decode(self.source_vocabs[0].decode(source_ids), output_ids))
        return self.target_tokenizer.join(self.target_vocab.decode(output_ids))

    @property
    def factor_count(self) -> int:
        return len(self.source_vocabs) - 1

    def source_tokens(self, text: str, factors: Sequence[str] = ()) -> list[list[str]]:
        """Returns the tokens of a raw source line, then of each factor. A word's pieces all get its factors."""
        tokens = self.source_tokenizer.split(clean(text, self.config, SOURCE))
        if not factors:
            return [tokens]
        words = self.source_tokenizer.word_indices(tokens)
        columns = [clean_factor(factor, self.config).split() for factor in factors]
        return [tokens, *([column[word] for word in words] for column in columns)]

    def source_ids(self, streams: Sequence[Sequence[str]]) -> list[list[int]]:
        return [vocab.encode(tokens) for vocab, tokens in zip(self.source_vocabs, streams, strict=True)]

    def target_tokens(self, text: str) -> list[str]:
        return self.target_tokenizer.split(clean(text, self.config, TARGET))

    def tag_ids(self, features: str) -> list[int]:
        return self.feature_vocab.encode(split_tags(features, self.config)) if self.feature_vocab else []

    @functools.cached_property
    def tag_reader(self) -> TagReader:
        tags = self.feature_vocab.tokens[len(SPECIALS) :] if self.feature_vocab else []
        return TagReader(tags, self.config.feature_separator, self.config.unicode_normalization[SOURCE])

    def text_model(self, copies: bool, profile: Profile) -> TextModel:
        config, first = self.config, len(SPECIALS)
        source = TextSide(self.source_tokenizer, self.source_vocabs[0].tokens[first:], config.lowercases(SOURCE))
        return TextModel(
            source=source,
            target=TextSide(self.target_tokenizer, self.target_vocab.tokens[first:], config.lowercases(TARGET)),
            normalization=config.unicode_normalization[SOURCE],
            copies=copies,
            tags=self.feature_vocab.tokens[first:] if self.feature_vocab else None,
            tag_separator=config.feature_separator,
            factors=[frozenset(vocab.tokens[first:]) for vocab in self.source_vocabs[1:]],
            profile=profile,
            look_alikes=lambda: look_alikes_of(source.alphabet),
            writes_labels=self.labels is not None,
        )

    def stored_columns(self) -> dict[str, list[str]]:
        names = {"column_names": list(self.columns.names)} if self.columns.names else {}
        return {"columns": [] if self.columns.roles == ROLES[:2] else list(self.columns.roles)} | names

    def files(self) -> dict[str, bytes]:
        files = {f"vocab.src.{k}.json": vocab.to_json() for k, vocab in enumerate(self.source_vocabs)}
        files[_TARGET_VOCAB] = self.target_vocab.to_json()
        if self.feature_vocab:
            files[_FEATURE_VOCAB] = self.feature_vocab.to_json()
        if self.labels:
            files[_LABELS] = self.labels.to_json()
        models = self.source_tokenizer.model, self.target_tokenizer.model
        return files | {name: model for name, model in zip(_SUBWORD_FILES, models, strict=True) if model}

    @classmethod
    def load(
        cls,
        folder: Path,
        config: TextConfig,
        factor_count: int,
        columns: Columns,
        vector_size: int = 0,
        has_labels: bool = False,
    ) -> "Codec":
        kinds = ("word", config.tokenizer[TARGET]) if vector_size else config.tokenizer
        source, target = (
            read_subwords(kind, folder / name) if kind in SUBWORD_KINDS else plain_tokenizer(kind)
            for kind, name in zip(kinds, _SUBWORD_FILES, strict=True)
        )
        vocabs = tuple(Vocabulary.load(folder / f"vocab.src.{k}.json") for k in range(1 + factor_count))
        tags = Vocabulary.load(folder / _FEATURE_VOCAB) if "features" in columns.roles else None
        labels = LabelSet.load(folder / _LABELS, is_spaced=kinds[TARGET] == "word") if has_labels else None
        target_vocab = Vocabulary.load(folder / _TARGET_VOCAB)
        return cls(config, source, target, vocabs, target_vocab, tags, columns, vector_size, labels)
