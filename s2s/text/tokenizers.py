"""Cuts cleaned text into tokens, and joins tokens into text."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from s2s.text.characters import squeeze

SPACE = "\u2581"
UNKNOWN_TOKEN = "<unk>"
SAME, OTHER_CASE = "\t", "\v"  # in a label, these stand for the source token: as it is, and in the other case
SUBWORD_KINDS = ("bpe", "unigram")
SPECIAL_COUNT = 4  # the ids of padding, the unknown token and the two markers


def hide_reserved(text: str) -> str:
    """Swaps the two characters that sentencepiece reserves for kinds of white space that cleaned text never has."""
    return text.replace(SPACE, "\u2003").replace("\u2585", "\u2002")


def _single_spaced(text: str) -> str:
    return squeeze(text, keep_no_break=True) or text.strip()  # an output of only invisible characters is kept


class Tokenizer:
    """The white-space tokenizer, and the base class of the others."""

    kind = "word"
    model: bytes | None = None  # the sentencepiece model to store, if there is one
    separator: tuple[str, ...] = ()  # the tokens that stand between two words

    def split(self, text: str) -> list[str]:
        return text.split()

    def join(self, tokens: Sequence[str]) -> str:
        return _single_spaced(" ".join(tokens))

    def spell(self, token: str) -> str:
        """Returns the text that the token stands for, including any space."""
        return token + " "

    def starts_word(self, token: str) -> bool:
        return True

    def word_indices(self, tokens: Sequence[str]) -> list[int]:
        """Returns the index of the word that each token is part of. A space belongs to the word after it."""
        return list(itertools.accumulate(int(k > 0 and self.starts_word(token)) for k, token in enumerate(tokens)))

    def inventory(self) -> list[str]:
        """Returns the tokens that the tokenizer can produce even if the training text does not contain them."""
        return []


class CharTokenizer(Tokenizer):
    kind = "char"
    separator: tuple[str, ...] = (SPACE,)

    def split(self, text: str) -> list[str]:
        return list(hide_reserved(text).replace(" ", SPACE))

    def join(self, tokens: Sequence[str]) -> str:
        return _single_spaced(self.spell("".join(tokens)))

    def spell(self, token: str) -> str:
        return token.replace(SPACE, " ").replace("\u2003", SPACE).replace("\u2002", "\u2585")

    def starts_word(self, token: str) -> bool:
        return token.startswith(SPACE)


class SubwordTokenizer(CharTokenizer):
    model: bytes
    separator = ()

    def __init__(self, kind: str, model: bytes) -> None:
        self.kind = kind
        self.model = model

    @functools.cached_property
    def processor(self) -> Any:
        """Loads the sentencepiece model on first use, since joining tokens does not need it."""
        import sentencepiece

        processor = sentencepiece.SentencePieceProcessor()
        processor.LoadFromSerializedProto(self.model)
        return processor

    def split(self, text: str) -> list[str]:
        return self.processor.encode(hide_reserved(text), out_type=str)

    def inventory(self) -> list[str]:
        return [self.processor.id_to_piece(k) for k in range(SPECIAL_COUNT, self.processor.get_piece_size())]


def plain_tokenizer(kind: str) -> Tokenizer:
    return CharTokenizer() if kind == "char" else Tokenizer()


def copy_of(token: str, source: Tokenizer, target: Tokenizer) -> str | None:
    """Returns the target token with the same text as this source token, or None if no single token can have it."""
    if token == UNKNOWN_TOKEN:
        return None
    if source.kind == target.kind:
        return token
    if target.kind == "word":
        return source.join([token]) or None
    if source.kind == "word":
        token = "".join(target.split(token))
    return token if target.kind in SUBWORD_KINDS or len(token) == 1 else None


class Piece(NamedTuple):
    """A range of a segment's tokens that is short enough for one search."""

    start: int
    end: int
    opens_word: bool  # false where a single word had to be cut


def split_into_pieces(tokens: Sequence[str], tokenizer: Tokenizer, longest: int) -> list[Piece]:
    """Splits the tokens into pieces of at most `longest` tokens, between words where possible."""
    pieces, start, opens_word = [], 0, True
    while len(tokens) - start > longest:
        boundary = next((k for k in range(start + longest, start, -1) if tokenizer.starts_word(tokens[k])), None)
        end = boundary or start + longest
        pieces.append(Piece(start, end, opens_word))
        # A character model's sources never start with the space between two words.
        start, opens_word = end + (len(tokenizer.separator) if boundary else 0), bool(boundary)
    return [*pieces, Piece(start, len(tokens), opens_word)]
