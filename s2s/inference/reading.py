"""Reads a source as a trained model can: mends what is safe to mend, and notes what is still unknown."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from s2s.config.kinds import shown
from s2s.data.codec import Codec
from s2s.data.text import SOURCE, normalize, split_tags, squeeze
from s2s.data.tokenizers import MAX_NAMED, listing
from s2s.inference.notes import LINE_BREAKS, MENDED, NO_TAGS, TABS, UNKNOWN, UNKNOWN_TAGS, UNUSED_TAGS, Note
from s2s.inference.results import Request


class Reading(NamedTuple):
    text: str
    factors: Sequence[str]
    streams: list[list[str]]  # the first model's tokens, then each factor's
    unknown: list[str]  # each once
    notes: list[Note]


def _is_invisible(character: str) -> bool:
    """Format characters, but for the Arabic number signs, which are drawn; and variation selectors."""
    if unicodedata.category(character) == "Cf":
        return unicodedata.bidirectional(character) != "AN"
    return "VARIATION SELECTOR" in unicodedata.name(character, "")


def _takes_text_as_it_comes(codec: Codec) -> bool:
    """As Sockeye's models do, converted or not."""
    return codec.config.tokenizer[SOURCE] == "word" and codec.config.unicode_normalization[SOURCE] == "none"


class SourceReader:
    """For an ensemble's codecs. A character is mended only if all lack it, and a token is noted if any does."""

    def __init__(self, codecs: Sequence[Codec], copies: bool) -> None:
        self.codecs = codecs
        self.copies = copies  # then a capital is left for copying
        self.mends = not any(map(_takes_text_as_it_comes, codecs))
        self.by_words = all(codec.config.tokenizer[SOURCE] == "word" for codec in codecs)
        self.lowercases = all(codec.config.lowercases(SOURCE) for codec in codecs)

    @functools.cached_property
    def alphabet(self) -> set[str]:
        return set("".join(token for codec in self.codecs for token in codec.source_vocabs[0].tokens))

    def read(self, request: Request, allow_tabs: bool, stand_ins: Collection[str] = ()) -> Reading:
        """It is no fault if the model lacks the `stand_ins` for protected text."""
        text = request.text
        if self.codecs[0].vector_size:
            return Reading(text, (), [request.vectors.labels() if request.vectors else []], [], [])
        reading = self._as_it_is(text, request.factors, stand_ins)
        if reading.unknown and self.mends:
            reading = self._mended(reading, stand_ins)
        if reading.streams[0]:
            reading.notes.extend(self._tag_notes(request.features))
        if not allow_tabs and "\t" in text.strip():
            reading.notes.append(Note(TABS, "holds a tab, which is read as a space"))
        if "\n" in text.strip():  # only JSON input gets here with one, and is read as by Sockeye
            reading.notes.append(Note(LINE_BREAKS, "holds a line break, which is read as a space"))
        return reading

    def by_sentence(
        self, whole: Reading, sentences: Sequence[str], factors: Sequence[str]
    ) -> tuple[Reading, list[range]]:
        """A line's reading, with the tokens that its sentences have by themselves; and where each one's lie."""
        columns = [iter(squeeze(factor).split()) for factor in factors]
        streams: list[list[str]] = [[] for _ in whole.streams]
        separator, spans = self.codecs[0].source_tokenizer.separator, list[range]()
        for sentence in sentences:
            count = len(sentence.replace("\0", " ").split())
            own = tuple(" ".join(itertools.islice(column, count)) for column in columns)
            tokens = self.read(Request(sentence, own), True).streams
            if not tokens[0]:
                continue
            if spans and separator:
                for stream, first in zip(streams, (*separator, *(part[0] for part in tokens[1:])), strict=True):
                    stream.append(first)
            spans.append(range(len(streams[0]), len(streams[0]) + len(tokens[0])))
            for stream, part in zip(streams, tokens, strict=True):
                stream += part
        return whole._replace(streams=streams), spans

    def _tag_notes(self, features: str) -> Iterator[Note]:
        if not self.codecs[0].feature_vocab:
            if features:
                yield Note(UNUSED_TAGS, "has features, which the model does not take")
            return
        if not split_tags(features, self.codecs[0].config):
            yield Note(NO_TAGS, "has no features")
        lacking: list[str] = []
        for codec in self.codecs:
            assert codec.feature_vocab
            lacking += codec.feature_vocab.lacking(split_tags(features, codec.config))
        if lacking:
            named = ", ".join(map(shown, list(dict.fromkeys(lacking))[:MAX_NAMED]))
            yield Note(UNKNOWN_TAGS, f"has the tag {named}, which the model lacks and ignores")

    def _as_it_is(self, text: str, factors: Sequence[str], stand_ins: Collection[str]) -> Reading:
        by_model = [codec.source_tokens(text, factors) for codec in self.codecs]
        unknown: list[str] = []
        unknown_factors: list[str] = []
        for codec, streams in zip(self.codecs, by_model, strict=True):
            unknown += codec.source_vocabs[0].lacking(streams[0])
            for vocab, stream in zip(codec.source_vocabs[1:], streams[1:], strict=False):
                unknown_factors += vocab.lacking(stream)
        if stand_ins and unknown:
            rest = re.sub(r"\S*\d\S*", lambda word: "" if re.sub(r"\D", "", word[0]) in stand_ins else word[0], text)
            others = {token for codec in self.codecs for token in codec.source_tokens(rest)[0]}
            unknown = [token for token in unknown if token in others or not re.search(r"\d", token)]
        notes = []
        if unknown:
            unknown = list(dict.fromkeys(unknown))
            limit = " and can only copy" if self.copies else ""
            notes.append(Note(UNKNOWN, f"holds {listing(unknown)}, which the model lacks{limit}"))
        if unknown_factors:
            named = listing(list(dict.fromkeys(unknown_factors)))
            notes.append(Note(UNKNOWN, f"has the factor {named}, which the model lacks"))
        return Reading(text, factors, by_model[0], unknown, notes)

    def _mended(self, reading: Reading, stand_ins: Collection[str]) -> Reading:
        text = reading.text.lower() if self.lowercases else reading.text
        words = normalize(text, self.codecs[0].config.unicode_normalization[SOURCE]).split()
        if self.alphabet.issuperset("".join(words)):
            return reading
        mended = list(map(self._mended_word, words))
        if mended == words:
            return reading
        kept = [index for index, word in enumerate(mended) if word]
        columns = [squeeze(factor).split() for factor in reading.factors]
        factors = [" ".join(column[index] for index in kept) for column in columns]
        result = self._as_it_is(" ".join(mended[index] for index in kept), factors, stand_ins)
        changed = "".join(old for old, new in zip(words, mended, strict=True) if old != new)
        remaining = set(result.text)
        gone = [c for c in dict.fromkeys(changed) if c not in self.alphabet and (self.by_words or c not in remaining)]
        if invisible := [character for character in gone if _is_invisible(character)]:
            result.notes.append(Note(MENDED, f"is read without {listing(invisible)}, which the model lacks"))
        if capitals := [character for character in gone if not _is_invisible(character)]:
            result.notes.append(
                Note(MENDED, f"is read with small letters for {listing(capitals)}, which the model lacks")
            )
        return result

    def _mended_word(self, word: str) -> str:
        if self.alphabet.issuperset(word):
            return word
        lowered = word.lower()  # as a whole, for a final sigma
        if len(lowered) != len(word):
            lowered = "".join(character.lower()[0] for character in word)  # İ would keep its dot as an accent
        mended = ""
        for character, small in zip(word, lowered, strict=True):
            if character in self.alphabet:
                mended += character
            elif not _is_invisible(character):
                mended += small if small in self.alphabet and not self.copies else character
        # A word that stays unknown is left as it was typed, for --replace-unknown.
        if self.by_words and mended and all(codec.source_vocabs[0].lacking([mended]) for codec in self.codecs):
            return word
        return mended
