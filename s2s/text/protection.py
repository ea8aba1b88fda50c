"""Splits a line into sentences, and masks the protected text, which must reach the output unchanged.

Markup is simply removed. Other protected text is replaced by a *stand-in*, a small number that the model reads.
"""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from s2s.text.characters import LETTER, NON_SPACE, UNSPACED
from s2s.text.model import TextModel
from s2s.text.segments import Fragment, Kept, Segment, SegmentMaker, literal
from s2s.text.sentences import sentence_cuts
from s2s.text.spans import WITHOUT_STAND_IN, Span, built_in_spans, ends_a_block
from s2s.text.spelling import Speller

_STAND_INS = "45678932"  # models translate the surrounding words best when the stand-in is a single digit
_JOINS_A_NUMBER = re.compile(rf"(?![{UNSPACED}])[^\W_]")


def _masked(line: str, spans: Sequence[Span]) -> str:
    """Masks the spans for the sentence splitter, so that it sees no markup and no full stop inside an address."""
    parts, done = [], 0
    for start, end, kind in spans:
        if kind != "number":
            parts += [line[done:start], (" " if kind in WITHOUT_STAND_IN else "x") * (end - start)]
            done = end
    return "".join(parts) + line[done:]


def cuts_around_spans(line: str, spans: Sequence[Span], language: str) -> list[int]:
    """Returns the offsets of the line's sentence boundaries, leaving out those that fall inside a span."""
    if not spans:
        return sentence_cuts(line, language)
    cuts = {*sentence_cuts(_masked(line, spans), language), *(s.start for s in spans if ends_a_block(line, s))}
    return sorted(
        cut for cut in cuts if spans[bisect.bisect_left(spans, (cut,)) - 1].end <= cut or cut <= spans[0].start
    )


def trimmed(line: str, start: int, end: int, spans: Sequence[Span]) -> tuple[int, int, Sequence[Span]]:
    """Strips white space and markup from both ends of `line[start:end]`. Returns the new bounds and their spans."""
    first, last = bisect.bisect_left(spans, (start,)), bisect.bisect_left(spans, (end,))
    while first < last and spans[first].kind in WITHOUT_STAND_IN and not line[start : spans[first].start].strip():
        start, first = spans[first].end, first + 1
    while first < last and spans[last - 1].kind in WITHOUT_STAND_IN and not line[spans[last - 1].end : end].strip():
        end, last = spans[last - 1].start, last - 1
    text = line[start:end]
    return end - len(text.lstrip()), max(start + len(text.rstrip()), end - len(text.lstrip())), spans[first:last]


def _between(start: int, end: int, spans: Sequence[Span]) -> Iterator[tuple[int, int]]:
    """Yields the bounds of the text before each span, and of the text after the last."""
    return zip([start, *(span.end for span in spans)], [*(span.start for span in spans), end], strict=True)


def unprotected_text(line: str, start: int, end: int, spans: Sequence[Span]) -> str:
    return " ".join(line[first:last] for first, last in _between(start, end, spans))


def has_words(text: str) -> bool:
    return LETTER.search(re.sub(r"&\w+;", "", text) if "&" in text else text) is not None


class SentenceMaker:
    """Makes the segments of one line's sentences. Without a `speller`, words are not respelt."""

    def __init__(self, line: str, maker: SegmentMaker, speller: Speller | None, phrases: Sequence[str]) -> None:
        self.line = line
        self.maker = maker
        self.speller = speller
        self.usual_case: Callable[[str, bool], str] | None = None  # is given a word, and whether it is the first
        self.start = 0  # of the sentence that is being made
        self.in_phrases = {number for phrase in phrases for number in re.findall(r"\d+", phrase)}

    def _free_numbers(self, taken: Counter[str]) -> Iterator[str]:
        """Yields unused numbers for stand-ins, starting with the digits that both vocabularies have."""
        model = self.maker.model
        digits = sorted(_STAND_INS, key=lambda digit: digit not in model.source.alphabet & model.target.alphabet)
        numbers = itertools.chain(digits, map(str, itertools.count(10)))
        return (number for number in numbers if number not in taken and number not in self.in_phrases)

    def _stand_ins(self, start: int, end: int, spans: Sequence[Span]) -> tuple[list[str], list[str]]:
        """Returns the spans' stand-ins, and others for a contrast. A digit stands for itself, so its noun agrees."""
        taken = Counter(re.findall(r"\d+", self.line[start:end]))
        free, stand_ins = self._free_numbers(taken), []
        for span in spans:
            text = self.line[span.start : span.end]
            is_digit = len(text) == 1 and text in "123456789" and taken[text] == 1
            stand_ins.append("" if span.kind in WITHOUT_STAND_IN else text if is_digit else next(free))
        return stand_ins, [stand_in and next(free) for stand_in in stand_ins]

    def _is_spaced(self, offset: int) -> bool:
        return not NON_SPACE.match(self.line, offset, offset + 1)

    def _words(self, start: int, end: int, set_apart: bool) -> Iterator[Fragment]:
        for word in NON_SPACE.finditer(self.line, start, end):
            text = self.usual_case(word[0], word.start() == self.start) if self.usual_case else word[0]
            text = self.speller.read(text) if self.speller else text
            spaced = word.start() > start or (set_apart and bool(_JOINS_A_NUMBER.match(text)))
            yield Fragment(text, word.start(), spaced)

    def _fragments(self, start: int, end: int, spans: Sequence[Span], stand_ins: Sequence[str]) -> list[Fragment]:
        """Returns the words, and a fragment at each span's offset. Spaces keep a stand-in from touching a letter."""
        fragments = list(self._words(start, spans[0].start if spans else end, False))
        after = itertools.islice(_between(start, end, spans), 1, None)
        for span, stand_in, rest in zip(spans, stand_ins, after, strict=True):
            is_word = span.kind not in WITHOUT_STAND_IN or span.kind == "pictograph" or ends_a_block(self.line, span)
            touches = is_word and bool(_JOINS_A_NUMBER.match(self.line, span.start - 1))
            fragments.append(Fragment(stand_in, span.start, touches or self._is_spaced(span.start - 1)))
            fragments += self._words(*rest, is_word)
        return fragments

    def make(
        self, start: int, end: int, spans: Sequence[Span], usual_case: Callable[[str, bool], str] | None = None
    ) -> Segment:
        """Makes the segment for `line[start:end]`. `spans` must be the spans within that range."""
        self.start, self.usual_case = start, usual_case
        if not spans:
            return self.maker.make(self._fragments(start, end, (), ()))
        stand_ins, others = self._stand_ins(start, end, spans)
        fragments = self._fragments(start, end, spans, stand_ins)
        segment = self.maker.make(fragments)
        ranges = self.maker.token_ranges(segment, fragments)
        by_offset = {fragment.offset: tokens for fragment, tokens in zip(fragments, ranges, strict=True)}
        kept = []
        for (first, last, kind), stand_in in zip(spans, stand_ins, strict=True):
            spaces = self._is_spaced(first - 1), self._is_spaced(last)
            kept.append(Kept(literal(self.line[first:last]), kind, stand_in, by_offset[first], *spaces))
        variants = [[""] * len(spans), others] if any(stand_ins) else []
        contrasts = [self.maker.make(self._fragments(start, end, spans, variant)) for variant in variants]
        return segment._replace(kept=kept, contrasts=[contrast for contrast in contrasts if contrast.tokens])


def _as_a_whole(text: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\d){re.escape(text)}(?!\d)")


def is_in_a_phrase(text: str, phrases: Sequence[str]) -> bool:
    return any(text in phrase and _as_a_whole(text).search(phrase) for phrase in phrases)


def with_stand_ins(
    constraints: Sequence[str], segments: Sequence[Segment], gaps: Sequence[str], model: TextModel
) -> list[str]:
    """Replaces protected text in the constraints by its stand-in, so that the output does not contain it twice."""
    if not constraints:
        return []
    stand_ins = {kept.text: kept.stand_in for segment in segments for kept in segment.kept}
    if not model.copies:
        writable = model.target.known.issuperset
        stand_ins = {text: sub * writable(model.target.tokenizer.split(sub)) for text, sub in stand_ins.items()}
    stand_ins |= {gap[start:end]: "" for gap in gaps for start, end, _ in built_in_spans(gap)}
    if not (stand_ins and segments):
        return list(constraints) if segments else []
    pattern = re.compile("|".join(_as_a_whole(text).pattern for text in sorted(stand_ins, key=len, reverse=True)))
    phrases = (pattern.sub(lambda match: stand_ins[match[0]], phrase) for phrase in constraints)
    return [phrase for phrase in phrases if phrase.strip()]
