"""Reads a line for a model that gives each source token a label, and turns the labels into the target's tokens.

A label is the target text that one source token becomes. It may be empty, and may hold a placeholder for the token.
"""

import functools
import unicodedata
from collections.abc import Sequence

from s2s.text.characters import script_of
from s2s.text.model import TextModel
from s2s.text.restoring import Written
from s2s.text.segments import Segment
from s2s.text.spelling import Speller
from s2s.text.tokenizers import OTHER_CASE, SAME, UNKNOWN_TOKEN, Piece, Tokenizer


def _is_accent(character: str) -> bool:
    return unicodedata.category(character)[0] == "M"


def _read_as(character: str, speller: Speller) -> str:
    """Returns the nearest character that the model knows: in the other case, without its accents, or both."""
    base = unicodedata.normalize("NFD", character)[0]
    options = (case(plain) for plain in (character, base) for case in (str, speller.lower, speller.upper))
    return next((option for option in options if option in speller.alphabet), character)


def line_segment(model: TextModel, speller: Speller, text: str) -> Segment:
    """Makes one segment of a whole line. A character that the model lacks keeps its typed form in `originals`."""
    tokenizer, typed = model.source.tokenizer, model.cleaned(text)
    if speller.alphabet.issuperset(typed):
        return Segment(text, tokenizer.split(typed))
    known = {character: _read_as(character, speller) for character in set(typed) - speller.alphabet}
    read: list[str] = []
    originals: list[str] = []
    for character, token in zip(typed, tokenizer.split(typed), strict=True):
        if character in known and _is_accent(character) and read and read[-1] != " ":
            originals[-1] += token
        else:
            read.append(known.get(character, character))
            originals.append(token)
    return Segment("".join(read), tokenizer.split("".join(read)), originals=originals)


def _for_the_original(label: str, token: str, original: str) -> str:
    """Applies a token's label to what was typed in its place, which keeps its case and, in its script, its accents."""
    label = label.replace(OTHER_CASE, SAME)
    is_transliterated = label[:1].isalpha() and script_of(label[0]) != script_of(token[0])
    if is_transliterated or original.casefold() == token.casefold():
        change_case = str.upper if original.isupper() else str.lower
        return label.replace(SAME, original) if SAME in label else change_case(label[:1]) + label[1:]
    if SAME not in label:
        return original
    return "".join(character for character in label if not _is_accent(character)).replace(SAME, original)


@functools.lru_cache(maxsize=2**14)
def run_of(label: str, token: str) -> str:
    """Returns the text that a label writes. A label that was too rare to learn writes nothing."""
    return "" if label == UNKNOWN_TOKEN else label.replace(SAME, token).replace(OTHER_CASE, token.swapcase())


def split_run(run: str, is_spaced: bool) -> list[str]:
    return run.split() if is_spaced else list(run)


def written_by(labels: Sequence[str], segment: Segment, piece: Piece, target: Tokenizer, is_aligned: bool) -> Written:
    """Returns the output of a piece of a segment, given a label for each of its tokens."""
    tokens, is_spaced = segment.tokens[piece.start : piece.end], target.kind == "word"
    runs = list(map(run_of, labels, tokens))
    if segment.originals:
        originals = segment.originals[piece.start : piece.end]
        for k, (label, token, original) in enumerate(zip(labels, tokens, originals, strict=False)):
            if original != token:
                runs[k] = _for_the_original(label, token, original)
    alignment = [k for k, run in enumerate(runs) for _ in split_run(run, is_spaced)] if is_aligned else None
    return Written(split_run((" " if is_spaced else "").join(runs), is_spaced), alignment)
