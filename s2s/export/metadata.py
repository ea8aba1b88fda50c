"""Reads an ONNX file's metadata, and uses it to encode the graph's inputs. It is part of the runtime."""

import base64
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from s2s.text.characters import normalize
from s2s.text.guessing import guess_profile
from s2s.text.known import KnownWords
from s2s.text.model import LookAlikes, TextModel, TextSide
from s2s.text.profile import Profile
from s2s.text.segments import Segment
from s2s.text.tokenizers import SPECIAL_COUNT, Piece, SubwordTokenizer, copy_of, plain_tokenizer, split_into_pieces

PAD_ID, UNKNOWN_ID = 0, 1


class GraphRow(NamedTuple):
    """One row of a batch: a segment, or a piece of one that is too long to search whole."""

    piece: Piece
    inputs: dict[str, list[Any]]  # one row of each of the graph's inputs, except the lengths
    copied: dict[int, str]  # the tokens that can only be copied, by their ids


def _text_side(fields: dict[str, Any], lowercase: bool) -> TextSide:
    kind, subwords = fields["tokenizer"], fields["subword_model"]
    tokenizer = SubwordTokenizer(kind, base64.b64decode(subwords)) if subwords else plain_tokenizer(kind)
    return TextSide(tokenizer, fields["vocabulary"][SPECIAL_COUNT:], lowercase)


def _text_model(fields: dict[str, Any]) -> TextModel:
    model = TextModel(
        source=_text_side(fields["source"], fields["lowercase"]),
        target=_text_side(fields["target"], fields.get("lowercase_target", False)),
        normalization=fields["unicode_normalization"],
        copies=fields["copy"],
        tags=fields["tag_vocabulary"] and fields["tag_vocabulary"][SPECIAL_COUNT:],
        tag_separator=fields["tag_separator"],
        factors=[frozenset(tokens[SPECIAL_COUNT:]) for tokens in fields["factor_vocabularies"]],
        known=KnownWords.from_stored(fields.get("known_words", ())),
        look_alikes=lambda: LookAlikes(**fields.get("look_alikes", {})),
        writes_labels=bool(fields.get("labels")),
    )
    if "profile" in fields:
        return dataclasses.replace(model, profile=Profile.from_plain(fields["profile"]))
    is_from_sockeye = (model.source.tokenizer.kind, model.normalization) == ("word", "none")
    return model if is_from_sockeye else dataclasses.replace(model, profile=guess_profile(model))


def _ids_of(vocabulary: Sequence[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(vocabulary) if index >= SPECIAL_COUNT}


def _encoded(tokens: Sequence[str], ids: dict[str, int]) -> list[int]:
    return [ids.get(token, UNKNOWN_ID) for token in tokens]


class Metadata:
    def __init__(self, fields: dict[str, Any]) -> None:
        self.model = _text_model(fields)
        self.columns: list[str] = fields["columns"]
        self.longest: int = fields["max_input_tokens"]
        self.beam_size: int = fields["beam_size"]
        self.alpha: float = fields["length_penalty_alpha"]
        self.beta: float = fields["length_penalty_beta"]
        self.target_tokens: list[str] = fields.get("labels") or fields["target"]["vocabulary"]
        self.source_ids = _ids_of(fields["source"]["vocabulary"])
        self.target_ids = _ids_of(self.target_tokens)
        self.factor_ids = list(map(_ids_of, fields["factor_vocabularies"]))
        self.tag_ids = _ids_of(fields["tag_vocabulary"] or ())

    def _copies(self, tokens: Sequence[str]) -> tuple[list[int], dict[int, str]]:
        ids, copy_only = [], dict[str, int]()
        for position, token in enumerate(tokens):
            copy = copy_of(token, self.model.source.tokenizer, self.model.target.tokenizer) or ""
            if copy and copy not in self.target_ids:
                copy_only.setdefault(copy, len(self.target_tokens) + position)
            ids.append(self.target_ids.get(copy) or copy_only.get(copy, PAD_ID))
        return ids, {index: token for token, index in copy_only.items()}

    def _factors(self, segment: Segment) -> list[list[int]]:
        """Returns each token's factor ids, which are those of the word that it belongs to."""
        by_factor = [
            _encoded(normalize(values, self.model.normalization).split(), ids)
            for values, ids in zip(segment.factors, self.factor_ids, strict=True)
        ]
        return [[ids[word] for ids in by_factor] for word in self.model.source.tokenizer.word_indices(segment.tokens)]

    def rows(self, segment: Segment, tags: Sequence[str]) -> list[GraphRow]:
        by_token: dict[str, list[Any]] = {"source": _encoded(segment.tokens, self.source_ids)}
        if self.factor_ids:
            by_token["factors"] = self._factors(segment)
        rows = []
        for piece in split_into_pieces(segment.tokens, self.model.source.tokenizer, self.longest):
            inputs, copied = {name: ids[piece.start : piece.end] for name, ids in by_token.items()}, dict[int, str]()
            if self.model.tags is not None:
                inputs["tags"] = _encoded(tags, self.tag_ids)
            if self.model.copies and not self.model.writes_labels:
                inputs["copies"], copied = self._copies(segment.tokens[piece.start : piece.end])
            rows.append(GraphRow(piece, inputs, copied))
        return rows
