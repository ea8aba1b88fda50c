"""Finds what a word model can read in a line. It is given no character that it would have to invent a sound for."""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence

from s2s.text.characters import LETTER, NON_SPACE
from s2s.text.known import Entry
from s2s.text.segments import Fragment, Reading, Segment, SegmentMaker
from s2s.text.spelling import APOSTROPHES, Speller


def _is_within_a_word(character: str) -> bool:
    return character in APOSTROPHES or unicodedata.category(character)[0] in "LM"


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] in "PS"


class WordFinder:
    def __init__(self, speller: Speller) -> None:
        self.speller = speller
        self.model = speller.first
        self.profile = speller.first.profile

    def is_readable(self, text: str) -> bool:
        return bool(text) and (self.profile.reads_wordless or self.speller.copies or bool(LETTER.search(text)))

    def _known_parts(self, word: str) -> list[str]:
        """An unknown letter or apostrophe is skipped. Anything else that is unknown ends a word."""
        if self.speller.by_words:
            return [word] if self.speller.knows(word) else []
        alphabet = self.speller.alphabet
        return "".join(c if c in alphabet else "" if _is_within_a_word(c) else " " for c in word).split()

    def _is_unknown_mark(self, character: str) -> bool:
        return _is_mark(character) and not self.speller.alphabet.issuperset(self.speller.read(character))

    def _words(self, line: str) -> Iterator[tuple[Fragment, int]]:
        """Each with its end in the line. A model that copies is spared only the unknown marks around a word."""
        for word in NON_SPACE.finditer(line):
            start, end = word.span()
            if not self.speller.copies:
                yield from (
                    (Fragment(part, start, True), end) for part in self._known_parts(self.speller.read(word[0]))
                )
                continue
            if not self.speller.by_words:
                start += len(list(itertools.takewhile(self._is_unknown_mark, word[0])))
                end -= len(list(itertools.takewhile(self._is_unknown_mark, line[start:end][::-1])))
            if text := self.speller.read(line[start:end]):
                yield Fragment(text, start, True), end

    def _go_together(self, count: int) -> bool:
        """Tags belong to a whole phrase, so a model that takes them gets it whole if it can."""
        if self.speller.by_words:
            return True
        return " " in self.speller.alphabet and (count <= self.profile.most_words or self.model.tags is not None)

    def find(self, line: str, maker: SegmentMaker, as_one: bool) -> tuple[list[Segment], list[range]]:
        """The segments, and where each lies in the line."""
        words = list(self._words(line))
        groups: Sequence[Sequence[tuple[Fragment, int]]] = list(zip(words))
        if self._go_together(len(words)):
            groups = [words]
        elif as_one:
            groups = [[(word._replace(spaced=" " in self.speller.alphabet), end) for word, end in words]]
        segments, places = [], []
        for group in groups:
            segment = maker.make([fragment for fragment, _ in group])
            if self.is_readable(segment.text):
                segments.append(segment)
                places.append(range(group[0][0].offset, group[-1][1]))
        return segments, places

    @property
    def keeps_marks(self) -> bool:
        """Whether what lies between the segments belongs in the output. Among phones it does not."""
        return self.speller.copies and self.model.target.tokenizer.kind != "word"


def with_entries(reading: Reading, entries: Sequence[Entry | None], speller: Speller) -> Reading:
    """The segments that have an entry leave the reading, and their answers go into its gaps."""
    segments, gaps, known = [], [reading.gaps[0]], []
    for segment, entry, gap in zip(reading.segments, entries, reading.gaps[1:], strict=True):
        if not entry:
            segments.append(segment)
            gaps.append(gap)
            continue
        answers = entry.answers
        if segment.typed:
            answers = [speller.respelt(segment.typed, segment.text, answer) for answer in answers]
        known.append(entry._replace(answers=[(gaps[-1] + answer + gap).strip() for answer in answers]))
        gaps[-1] += answers[0] + gap
    return reading._replace(segments=segments, gaps=gaps, known=known)
