"""Extracts the words that a word model can read, so that it need not invent an output for an unknown character.

A model that writes letters leaves the rest of the line in place. One that writes phones drops it.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from s2s.text.characters import LETTER, NON_SPACE, is_invisible
from s2s.text.known import Entry
from s2s.text.profile import is_mark
from s2s.text.segments import Fragment, LookedUp, Reading, Segment, SegmentMaker
from s2s.text.spelling import APOSTROPHES, Speller

_SPOKEN_MARKS = "#%&*/@\\§¶‰"  # Unicode counts these as punctuation
_INSIDE_WORDS = f"{APOSTROPHES}-‐‑._·"
_NOT_SPEECH = re.compile(r"<[^<>]{0,40}>|\[[^\[\]]{0,40}\]|\{[^{}]{0,40}\}|--+|\.\.+|/")  # such as <unk> and [laughter]
_WITH_ACCENTS = re.compile(r".[\u0300-\u036f]*")


def is_silent(character: str) -> bool:
    """Returns whether a word is still whole without this character, as it is without a comma or a quotation mark."""
    is_punctuation = unicodedata.category(character)[0] == "P" and character not in _SPOKEN_MARKS
    return is_punctuation or character in APOSTROPHES or character.isspace() or is_invisible(character)


def _ends_a_word(character: str) -> bool:
    return unicodedata.category(character)[0] == "P" and is_silent(character) and character not in _INSIDE_WORDS


def with_words_apart(line: str) -> str:
    """Puts spaces in place of a transcript's marks of noise, and of punctuation that cannot be part of a word."""
    line = _NOT_SPEECH.sub(" ", line)
    return line.translate({ord(character): " " for character in set(line) if _ends_a_word(character)})


def _is_within_a_word(character: str) -> bool:
    return character in APOSTROPHES or unicodedata.category(character)[0] in "LM"


class WordFinder:
    def __init__(self, speller: Speller, keeps_words_apart: bool) -> None:
        self.speller, self.keeps_words_apart = speller, keeps_words_apart
        self.model = speller.first
        self.profile = speller.first.profile
        self.keeps_marks = not self.model.writes_phones and (speller.copies or not speller.by_words)
        self.learnt = speller.alphabet  # a mark that training hardly showed is better kept than read
        if self.keeps_marks and not speller.copies and self.profile.common_marks != "any":
            self.learnt = frozenset(c for c in self.learnt if not is_mark(c) or c in self.profile.common_marks)

    def is_readable(self, text: str) -> bool:
        return bool(text) and (self.profile.reads_wordless or self.speller.copies or bool(LETTER.search(text)))

    def _known_parts(self, word: str) -> list[str]:
        """Drops unknown letters and apostrophes from the word, and splits it at any other unknown character."""
        if self.speller.by_words:
            return [word] if self.speller.knows(word) else []
        alphabet = self.speller.alphabet
        return "".join(c if c in alphabet else "" if _is_within_a_word(c) else " " for c in word).split()

    def _known_runs(self, word: re.Match[str]) -> Iterator[tuple[Fragment, int]]:
        """Yields the runs of the word's characters that the model can read, each with its end offset."""
        alphabet = self.learnt
        if alphabet.issuperset(text := self.speller.read(word[0])):
            runs = [word.span()] if text else []
        else:
            characters = _WITH_ACCENTS.finditer(word.string, *word.span())
            groups = itertools.groupby(characters, lambda found: alphabet.issuperset(self.speller.read(found[0])))
            known = (list(run) for is_known, run in groups if is_known)
            runs = [(run[0].start(), run[-1].end()) for run in known]
        for start, end in runs:
            yield Fragment(self.speller.read(word.string[start:end]), start, True), end

    def _is_unknown_mark(self, character: str) -> bool:
        is_sign = unicodedata.category(character)[0] in "PS"
        return is_sign and not self.speller.alphabet.issuperset(self.speller.read(character))

    def _words(self, line: str) -> Iterator[tuple[Fragment, int]]:
        """Yields each word with its end offset. A copying model loses only the unknown punctuation around a word."""
        has_letters = bool(LETTER.search(line))
        for word in NON_SPACE.finditer(line):
            start, end = word.span()
            if self.keeps_marks and not self.speller.copies:
                yield from self._known_runs(word)
                continue
            if not self.speller.copies:
                yield from (
                    (Fragment(part, start, True), end) for part in self._known_parts(self.speller.read(word[0]))
                )
                continue
            if not self.speller.by_words:
                start += len(list(itertools.takewhile(self._is_unknown_mark, word[0])))
                end -= len(list(itertools.takewhile(self._is_unknown_mark, line[start:end][::-1])))
            text = self.speller.read(line[start:end])
            is_aside = self.keeps_marks and not LETTER.search(text) and self.speller.alphabet.isdisjoint(text)
            if text and not (is_aside and has_letters):  # such as a number beside the word
                yield Fragment(text, start, True), end

    def _form_one_segment(self, count: int) -> bool:
        """Returns whether `count` words are read together. Tags describe a whole phrase, so they keep it together."""
        if self.speller.by_words:
            return True
        if self.keeps_words_apart:
            return False
        return " " in self.speller.alphabet and (count <= self.profile.most_words or self.model.tags is not None)

    def _phrases(self, line: str, words: Sequence[tuple[Fragment, int]]) -> list[list[tuple[Fragment, int]]]:
        """Groups the words that have nothing but spaces between them."""
        groups: list[list[tuple[Fragment, int]]] = []
        for word in words:
            if groups and line[groups[-1][-1][1] : word[0].offset].isspace():
                groups[-1].append(word)
            else:
                groups.append([word])
        return groups

    def find(self, line: str, maker: SegmentMaker, as_one: bool) -> tuple[list[Segment], list[range]]:
        """Returns the line's segments, and the range of each in the line."""
        words = list(self._words(line))
        groups: Sequence[Sequence[tuple[Fragment, int]]] = list(zip(words))
        if self._form_one_segment(len(words)):
            groups = self._phrases(line, words) if self.keeps_marks else [words]
        if as_one and len(groups) > 1:
            groups = [[(word._replace(spaced=" " in self.speller.alphabet), end) for word, end in words]]
        segments, places = [], []
        for group in filter(None, groups):
            segment = maker.make([fragment for fragment, _ in group])
            if self.is_readable(segment.text):
                segments.append(segment)
                places.append(range(group[0][0].offset, group[-1][1]))
        return segments, places

    def is_partial(self, line: str, segments: Sequence[Segment], gaps: Sequence[str]) -> bool:
        """Returns whether the segments lack something of the line that matters to its output."""
        if self.keeps_marks:
            is_foreign = (self.speller.alphabet.isdisjoint(segment.text) for segment in segments)
            return any(map(LETTER.search, gaps)) or any(is_foreign)
        whole = "".join(map(self.speller.read, NON_SPACE.findall(line)))
        read = "".join(segment.text for segment in segments)
        return sum(not is_silent(c) for c in whole) > sum(not is_silent(c) for c in read)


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
        known.append(LookedUp(entry._replace(answers=answers), len(gaps) - 1, len(gaps[-1])))
        gaps[-1] += answers[0] + gap
    return reading._replace(segments=segments, gaps=gaps, known=known)
