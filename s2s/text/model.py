"""What the text modules need to know about a model."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from s2s.text.characters import with_accents
from s2s.text.known import KnownWords
from s2s.text.profile import Profile
from s2s.text.tokenizers import SPACE, UNKNOWN_TOKEN, Tokenizer


class LookAlikes(NamedTuple):
    """Maps letters that a model lacks to known ones that look the same."""

    in_its_script: dict[str, str] = {}
    in_another_script: dict[str, str] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class TextSide:
    tokenizer: Tokenizer
    tokens: Sequence[str]  # the vocabulary without its special symbols, most frequent first
    lowercase: bool = False

    @functools.cached_property
    def known(self) -> frozenset[str]:
        return frozenset([*self.tokens, UNKNOWN_TOKEN])

    @functools.cached_property
    def alphabet(self) -> frozenset[str]:
        return frozenset(self.tokenizer.spell("".join(self.tokens)))


@dataclasses.dataclass(frozen=True, eq=False)
class TextModel:
    source: TextSide
    target: TextSide
    normalization: str  # of the source
    copies: bool = False
    tags: Sequence[str] | None = None  # None for a model without features
    tag_separator: str = ";"
    factors: Sequence[frozenset[str]] = ()  # the possible values of each factor
    profile: Profile = Profile()
    known: KnownWords = KnownWords()
    look_alikes: Callable[[], LookAlikes] = LookAlikes  # they are slow to find, and few lines need them
    writes_labels: bool = False

    @functools.cached_property
    def writes_phones(self) -> bool:
        """Returns whether the outputs are spaced symbols, or transcriptions in the IPA, where no spelling belongs."""
        has_spaced_letters = not self.copies and SPACE in self.target.tokens[:1] and self.profile.unit != "lines"
        if self.target.tokenizer.kind == "word" or has_spaced_letters:
            return True
        return sum("\u0250" <= character <= "\u02d0" for character in self.target.alphabet - self.source.alphabet) > 4

    def cleaned(self, text: str) -> str:
        """Applies the lowercasing and Unicode normalisation of training to a source text."""
        return with_accents(text.lower() if self.source.lowercase else text, self.normalization)

    def source_tokens(self, text: str) -> list[str]:
        """Cleans and tokenises a source text whose words are already separated by single spaces."""
        return self.source.tokenizer.split(self.cleaned(text))
