"""The result of preprocessing a line: segments for the model, and the text between them, which is left unchanged."""

import bisect
import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from s2s.text.characters import NO_BREAK_SPACES, NON_SPACE, squeeze
from s2s.text.known import BY_DICTIONARY, BY_MODEL, BY_TABLE, Entry
from s2s.text.model import TextModel
from s2s.text.notes import Note

_BREAKING = re.compile(rf"[^\S {NO_BREAK_SPACES}]|\0")


class Kept(NamedTuple):
    """Protected text inside a segment."""

    text: str
    kind: str  # the same as `Span.kind`
    stand_in: str  # the small number that the model reads in its place; markup has none
    tokens: range  # the stand-in's source tokens; for markup, an empty range at its position
    space_before: bool
    space_after: bool


class Segment(NamedTuple):
    """A sentence or a word that is translated on its own."""

    text: str  # as the model reads it
    tokens: list[str]
    factors: Sequence[str] = ()
    typed: str = ""  # the original text, if the output is to get its spelling back
    kept: Sequence[Kept] = ()
    contrasts: Sequence["Segment"] = ()  # the same segment without stand-ins, and with different ones
    case: str = ""  # UPPER or TITLE, if the source had that case and the output is to get it
    originals: Sequence[str] = ()  # for a model that writes labels: each token as it was typed, if any differs


class LookedUp(NamedTuple):
    """A word that was looked up. Its best answer is in one of the reading's gaps."""

    entry: Entry
    gap: int = 0
    offset: int = 0


class Reading(NamedTuple):
    segments: Sequence[Segment]
    gaps: Sequence[str]  # before each segment, and after the last
    notes: list[Note]
    unknown: Sequence[str] = ()  # the tokens that the model lacks, each once
    tags: Sequence[str] = ()
    constraints: Sequence[str] = ()  # as the model is to write them
    error: str | None = None  # why nothing can be read
    known: Sequence[LookedUp] = ()
    is_partial: bool = False  # whether the model could not read some of the line's words, or some of their letters

    @property
    def answered_by(self) -> str:
        """Returns where the line's answer comes from. If its words differ in that, the least reliable origin counts."""
        if self.segments or self.is_partial or not self.known:
            return BY_MODEL
        return BY_DICTIONARY if all(word.entry.origin == BY_DICTIONARY for word in self.known) else BY_TABLE

    @property
    def variants(self) -> tuple[str, ...]:
        """Returns all answers for a line that is one looked-up word, with any marks around it."""
        if self.answered_by == BY_MODEL or len(self.known) > 1:
            return ()
        return tuple(self.with_variants([rank]).gaps[0].strip() for rank in range(len(self.known[0].entry.answers)))

    def probability(self, searched: Sequence[float | None]) -> float | None:
        """Returns the probability that all of the looked-up and the searched outputs are right, or None if unknown."""
        chances = [chance for chance in searched if chance is not None]
        if self.is_partial or len(chances) < len(searched) or not (self.known or searched):
            return None
        return math.prod([*chances, *(word.entry.probabilities[0] for word in self.known)])

    def with_variants(self, ranks: Sequence[int]) -> "Reading":
        """Returns the reading in which each looked-up word has its answer of this rank."""
        gaps, known = list(self.gaps), []
        for (entry, gap, offset), rank in reversed(list(zip(self.known, ranks, strict=True))):
            if rank:
                gaps[gap] = gaps[gap][:offset] + entry.answers[rank] + gaps[gap][offset + len(entry.answers[0]) :]
            known.append(LookedUp(Entry(entry.answers[rank:], entry.probabilities[rank:], entry.origin)))
        return self._replace(gaps=gaps, known=known[::-1])


class Fragment(NamedTuple):
    """A word, or a part of one."""

    text: str  # as the model reads it
    offset: int  # in the line
    spaced: bool  # whether a space comes before it


def literal(text: str) -> str:
    """Prepares text to be copied to the output: white space that could break a line or a column becomes a space."""
    return " " if text.isspace() else _BREAKING.sub(" ", text)


def gaps_around(line: str, places: Sequence[range]) -> list[str]:
    starts, ends = [0, *(place.stop for place in places)], [*(place.start for place in places), len(line)]
    return [literal(line[start:end]) for start, end in zip(starts, ends, strict=True)]


class SegmentMaker:
    """Builds the segments of one line. Each word gets the factors of the input word that it comes from."""

    def __init__(self, model: TextModel, line: str, factors: Sequence[str]) -> None:
        self.model = model
        self.factors = [squeeze(factor).split() for factor in factors]
        self.word_starts = [word.start() for word in NON_SPACE.finditer(line)] if factors else []

    def make(self, fragments: Sequence[Fragment]) -> Segment:
        words: list[str] = []
        offsets: list[int] = []
        is_open = False
        for fragment in fragments:
            is_open = is_open and not fragment.spaced
            if fragment.text and is_open:
                words[-1] += fragment.text
            elif fragment.text:
                words.append(fragment.text)
                offsets.append(fragment.offset)
                is_open = True
        origins = [bisect.bisect(self.word_starts, offset) - 1 for offset in offsets]
        factors = [" ".join(values[origin] for origin in origins) for values in self.factors]
        text = " ".join(words)
        return Segment(text, self.model.source_tokens(text), factors)

    def token_ranges(self, segment: Segment, fragments: Sequence[Fragment]) -> list[range]:
        """Returns each fragment's range of tokens in the segment that was made from `fragments`."""
        spell = self.model.source.tokenizer.spell
        token_starts = [0, *itertools.accumulate(len(spell(token).strip()) for token in segment.tokens)]
        bounds = [0, *itertools.accumulate(len(self.model.cleaned(fragment.text)) for fragment in fragments)]
        ranges = []
        for start, end in itertools.pairwise(bounds):
            first = min(bisect.bisect_left(token_starts, start), len(segment.tokens))
            first -= token_starts[first] > start
            ranges.append(range(first, bisect.bisect_left(token_starts, end) if end > start else first))
        return ranges
