"""Assembles a line's output from the outputs of its segments."""

import re
from collections.abc import Sequence

from s2s.text.characters import UNSPACED
from s2s.text.reading import LineReader
from s2s.text.restoring import Restorer, Written, with_kept_text
from s2s.text.segments import Kept, Reading, Segment
from s2s.text.tokenizers import Piece, Tokenizer

_UNSPACED_MARK = re.compile(rf"[{UNSPACED}？”](?<!\w)(?<!(?<![{UNSPACED}？])”)")


def joined_pieces(pieces: Sequence[Piece], outputs: Sequence[Written], tokenizer: Tokenizer) -> Written:
    if len(outputs) == 1:
        return outputs[0]
    tokens: list[str] = []
    alignment: list[int] = []
    for piece, output in zip(pieces, outputs, strict=True):
        separator = tokenizer.separator if tokens and piece.opens_word else ()
        tokens += [*separator, *output.tokens]
        alignment += [piece.start + position for position in (*[0] * len(separator), *(output.alignment or ()))]
    return Written(tokens, None if outputs[0].alignment is None else alignment)


def needs_contrasts(segment: Segment, written: Written, tokenizer: Tokenizer) -> bool:
    return bool(segment.contrasts) and Restorer(segment, written, tokenizer).needs_contrasts


def segment_text(
    reader: LineReader, reading: Reading, segment: Segment, written: Written, contrasts: Sequence[Sequence[str]]
) -> str:
    """Returns the output text, respelt and with protected text restored. `contrasts` has the contrasts' outputs."""
    tokenizer = reader.first.target.tokenizer
    text = tokenizer.join(written.tokens)
    if segment.typed and not segment.case:
        text = reader.speller.respelt(segment.typed, segment.text, text)
        written = _respelt_tokens(written, text, tokenizer) if segment.kept else written
    parts, order = [text], list[Kept]()
    if segment.kept:
        parts, order = Restorer(segment, written, tokenizer).restored(contrasts, reading.constraints)
    if segment.case:
        parts = reader.truecaser.restored(parts, segment.case, segment.typed)
    return with_kept_text(segment, parts, order) if order else parts[0]


def _respelt_tokens(written: Written, text: str, tokenizer: Tokenizer) -> Written:
    """Gives the tokens the characters of `text`, unless a change of case has altered the number of characters."""
    characters = [character for character in text if not character.isspace()]
    if len(characters) != len("".join(tokenizer.join(written.tokens).split())):
        return written
    supply = iter(characters)
    tokens = ["".join(c if tokenizer.spell(c).isspace() else next(supply) for c in token) for token in written.tokens]
    return written._replace(tokens=tokens)


def line_text(reading: Reading, outputs: Sequence[str]) -> str:
    """Joins outputs and gaps. Sentences get a space between them, except after punctuation of an unspaced script."""
    parts = [reading.gaps[0].lstrip()]
    for number, (output, gap) in enumerate(zip(outputs, reading.gaps[1:], strict=True), 1):
        if number < len(outputs) and gap in ("", " "):
            gap = "" if not output or _UNSPACED_MARK.match(output, len(output) - 1) else " "
        parts += [output, gap]
    return "".join(parts).strip()
