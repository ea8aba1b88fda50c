"""Extracts the words that a word model can read, so that it need not invent a sound for an unknown character."""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence

from s2s.text.characters import LETTER, NON_SPACE
from s2s.text.known import Entry
from s2s.text.segments import Fragment, Reading, Segment, SegmentMaker
from s2s.text.spelling import APOSTROPHES, Speller


def _is_within_a_word(character: str) -> bool:
    return character in APOSTROPHES or unicodedata.category(character)[0] in "LM"


class WordFinder:
    def __init__(self, speller: Speller) -> None:
        self.speller = speller
        self.model = speller.first
        self.profile = speller.first.profile

    def is_readable(self, text: str) -> bool:
        return bool(text) and (self.profile.reads_wordless or self.speller.copies or bool(LETTER.search(text)))

    def _known_parts(self, word: str) -> list[str]:
        """Drops unknown letters and apostrophes from the word, and splits it at any other unknown character."""
        if self.speller.by_words:
            return [word] if self.speller.knows(word) else []
        alphabet = self.speller.alphabet
        return "".join(c if c in alphabet else "" if _is_within_a_word(c) else " " for c in word).split()

    def _is_unknown_mark(self, character: str) -> bool:
        is_mark = unicodedata.category(character)[0] in "PS"
        return is_mark and not self.speller.alphabet.issuperset(self.speller.read(character))

    def _words(self, line: str) -> Iterator[tuple[Fragment, int]]:
        """Yields each word with its end offset. A copying model loses only the unknown punctuation around a word."""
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

    def _form_one_segment(self, count: int) -> bool:
        """Returns whether `count` words are read together. Tags describe a whole phrase, so they keep it together."""
        if self.speller.by_words:
            return True
        return " " in self.speller.alphabet and (count <= self.profile.most_words or self.model.tags is not None)

    def find(self, line: str, maker: SegmentMaker, as_one: bool) -> tuple[list[Segment], list[range]]:
        """Returns the line's segments, and the range of each in the line."""
        words = list(self._words(line))
        groups: Sequence[Sequence[tuple[Fragment, int]]] = list(zip(words))
        if self._form_one_segment(len(words)):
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
        """Returns whether the text between the segments is copied to the output. It is not if the output is phones."""
        return self.speller.copies and self.model.target.tokenizer.kind != "word"


def with_entries(reading: Reading, entries: Sequence[Entry | None], speller: Speller) -> Reading:
    """Removes the segments that have an entry from the reading, and puts their answers into its gaps."""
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
