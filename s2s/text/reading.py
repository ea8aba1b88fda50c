"""Preprocesses a line for a trained model: splits it into sentences or words, and masks protected text."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from s2s.text.casing import Truecaser
from s2s.text.characters import is_blank, is_invisible, normalize, squeeze
from s2s.text.known import Entry, KnownWords
from s2s.text.labels import line_segment
from s2s.text.model import TextModel
from s2s.text.notes import KEPT, LINE_BREAKS, MENDED, SKIPPED, TABS, UNKNOWN, UNKNOWN_TAGS, UNUSED_TAGS, Note, listing
from s2s.text.profile import Profile, sentence_case
from s2s.text.protection import (
    SentenceMaker,
    cuts_around_spans,
    has_words,
    is_in_a_phrase,
    trimmed,
    unprotected_text,
    with_stand_ins,
)
from s2s.text.segments import LookedUp, Reading, Segment, SegmentMaker, gaps_around
from s2s.text.spans import Span, built_in_spans, merged, pattern_spans
from s2s.text.spelling import Speller
from s2s.text.tags import TagReader, without_repeats
from s2s.text.tokenizers import UNKNOWN_TOKEN
from s2s.text.words import WordFinder, with_entries, with_words_apart

LookUp = Callable[[Sequence[str]], Entry | None]  # finds a word's entry, given its possible spellings


class TextOptions(NamedTuple):
    """Preprocessing options. Where one is None, the model's profile decides."""

    split_sentences: bool | None = None
    source_language: str | None = None
    protect: bool | None = None
    protect_pattern: Sequence[str] = ()
    allow_tabs: bool = False
    as_one: bool = False  # for scoring: make at most one segment, and mask nothing
    known: KnownWords | None = None  # replaces the model's known words
    avoided: Sequence[str] = ()  # phrases that no known answer may hold
    as_listed: Callable[[str], str | None] | None = None  # spells an answer as a list of allowed outputs does
    word_separator: str | None = None  # stands between the phones of two words


def _option_or(option: bool | None, otherwise: bool) -> bool:
    return otherwise if option is None else option


def _is_whole_output(phrase: str) -> bool:
    return phrase.split()[:1] + phrase.split()[-1:] == ["<s>", "</s>"]


class LineReader:
    """Preprocesses lines for one model or an ensemble, using the first model's tokenizer and profile."""

    def __init__(self, models: Sequence[TextModel], options: TextOptions) -> None:
        self.models, self.first = models, models[0]
        self.profile = profile = Profile() if any(m.profile.unit == "unknown" for m in models) else self.first.profile
        if options.as_one:
            options = options._replace(split_sentences=False, protect=False, known=KnownWords())
        self.allow_tabs, self.as_one = options.allow_tabs, options.as_one
        self.splits = _option_or(options.split_sentences, profile.unit == "sentences" and not profile.paragraphs)
        self.language = options.source_language or profile.language
        self.protects = _option_or(options.protect, profile.unit == "sentences")
        self.left_to_model = () if options.protect else profile.rewrites
        self.passes_wordless = self.protects and (options.protect or not profile.reads_wordless)
        self.patterns = list(map(re.compile, options.protect_pattern))

        self.known = self.first.known if options.known is None else options.known
        self.avoided, self.as_listed, self.word_separator = options.avoided, options.as_listed, options.word_separator

        self.speller = Speller(models)
        self.truecaser = Truecaser(self.first, self.speller)
        self.rare_cases = () if options.as_one or self.as_listed else profile.rare_cases
        self.fixes_spelling = profile.unit != "unknown"
        self.respells = (
            self.fixes_spelling and self.speller.copies and not (self.first.target.lowercase or self.as_listed)
        )
        is_by_words = profile.unit == "words" and not (self.splits or self.protects or self.patterns)
        is_copied_whole = options.as_one and self.speller.copies
        self.word_finder = (
            WordFinder(self.speller, bool(self.word_separator)) if is_by_words and not is_copied_whole else None
        )
        self.takes_spaced_letters = (
            is_by_words and self.speller.by_words and all(len(token) == 1 for token in self.first.source.tokens)
        )
        self.labels_lines = profile.unit == "lines" and self.first.writes_labels
        self.keeps_originals = self.labels_lines and not (self.speller.by_words or self.first.writes_phones)
        tags = [tag for model in models for tag in model.tags or ()]
        self.tag_reader = TagReader(tags, self.first.tag_separator, self.first.normalization)

    def read(
        self,
        line: str,
        factors: Sequence[str] = (),
        features: str = "",
        constraints: Sequence[str] = (),
        avoid: Sequence[str] = (),
    ) -> Reading:
        """Splits a line into segments. A factor has a value per word. `constraints` and `avoid` are target phrases."""
        if self.word_separator and not factors:
            line = with_words_apart(line)
        text = squeeze(line)
        if not text:
            return Reading((), ("",), [])
        if self.takes_spaced_letters and " " not in text and not factors:
            line = text = " ".join(self.first.cleaned(text))
        look_up = self._look_up(features, constraints, avoid) if self.known else None
        if look_up and not (self.word_separator and " " in text) and (entry := look_up([text])):
            return Reading((), entry.answers[:1], [], known=[LookedUp(entry)])
        as_one = self.as_one or (bool(constraints) and any(map(_is_whole_output, constraints)))
        spans = self._spans(line, avoid) if (self.protects or self.patterns) and not as_one else []
        cuts = cuts_around_spans(line, spans, self.language) if self.splits and not as_one else []
        if not (spans or cuts) and (segment := self._plain_segment(text, factors)):
            reading = Reading((segment,), ("", ""), [], (), (), constraints)
            if look_up and segment.text != text and not (constraints or avoid) and (entry := look_up([segment.text])):
                reading = with_entries(reading, [entry], self.speller)
        elif self.keeps_originals and not (spans or cuts):
            reading = Reading((line_segment(self.first, self.speller, text),), ("", ""), [], (), (), constraints)
        elif self.word_finder:
            by_word = None if constraints or avoid else look_up  # a phrase may span several words
            reading = self._in_words(self.word_finder, line, factors, as_one, by_word)._replace(constraints=constraints)
        else:
            reading = self._in_sentences(line, factors, spans, cuts, constraints, avoid)
        if features or self.first.tags is not None:
            reading = self._with_tags(reading, features)
        if factors:
            reading.notes.extend(self._notes_on_factors(factors))
        if line is not text:
            reading.notes.extend(self._notes_on_white_space(line.strip()))
        return reading

    def _look_up(self, features: str, constraints: Sequence[str], avoid: Sequence[str]) -> LookUp:
        known, unknown = self.tag_reader.read(features) if self.first.tags is not None else ([], [])

        def look_up(spellings: Sequence[str]) -> Entry | None:
            entry = self.known.find(list(map(self.first.cleaned, spellings)), known + unknown)
            if entry and self.as_listed:
                entry = entry.respelt(self.as_listed)
            return entry and entry.allowed(constraints, [*avoid, *self.avoided])

        return look_up

    def _plain_segment(self, text: str, factors: Sequence[str]) -> Segment | None:
        """Returns the line as one segment if it needs no warning, and at most another case, as most do."""
        spelt, finder = text, self.word_finder
        if finder and not self.speller.by_words:
            if " " in text:
                return None
            cleaned, read = self.speller.cleaned(text), self.speller.read(text)
            if not finder.learnt.issuperset(read) or not (read == cleaned or read.lower() == cleaned.lower()):
                return None
            spelt = text if read == cleaned else read
        tokens = self.first.source_tokens(spelt)
        if len(self.models) > 1 or not self.first.source.known.issuperset(tokens):
            return None
        if finder and not finder.is_readable(text):
            return None
        if not finder and ((self.passes_wordless and not has_words(text)) or self._rare_case(text)):
            return None
        return Segment(
            spelt, tokens, factors, text if self.respells and (self.speller.lowercases or spelt != text) else ""
        )

    def _rare_case(self, text: str) -> str:
        case = sentence_case(text) if self.rare_cases else ""
        return case if case in self.rare_cases else ""

    def _spans(self, line: str, avoid: Sequence[str]) -> list[Span]:
        """Returns the spans to protect. A span whose text is an avoided phrase is not protected."""
        spans = [span for span in built_in_spans(line) if self._is_kept(line, span)] if self.protects else []
        spans += pattern_spans(line, self.patterns) if self.patterns else []
        return [span for span in merged(spans) if line[span.start : span.end] not in avoid]

    def _is_kept(self, line: str, span: Span) -> bool:
        if span.kind == "pictograph":
            return line[span.start] not in self.speller.alphabet
        return span.kind not in self.left_to_model

    def _in_words(
        self, finder: WordFinder, line: str, factors: Sequence[str], as_one: bool, look_up: LookUp | None
    ) -> Reading:
        segments, places = finder.find(line, SegmentMaker(self.first, line, factors), as_one)
        gaps = gaps_around(line, places) if finder.keeps_marks else ["", *[" "] * len(segments)]
        gaps = [" " if gap and is_blank(gap) else gap for gap in gaps]
        if self.word_separator:  # the parts of one input word share its place
            gaps[1:-1] = [" " if a == b else f" {self.word_separator} " for a, b in itertools.pairwise(places)]
        typed = [line[place.start : place.stop] for place in places]
        reading = self._with_notes(segments, gaps, typed, " ".join(typed) if finder.keeps_marks else line)
        if finder.keeps_marks and (left := [word for gap in gaps for word in gap.split() if has_words(word)]):
            reading.notes.append(Note(KEPT, f"keeps {listing(left)} unchanged, since the model cannot read it"))
            lacked = (c for c in self.speller.read("".join(left)) if c.isalpha() and c not in self.speller.alphabet)
            reading = reading._replace(unknown=list(dict.fromkeys([*reading.unknown, *lacked])))
        reading = reading._replace(is_partial=finder.is_partial(line, segments, gaps))
        if segments and look_up:
            place_counts = Counter(places)  # the parts of one input word share its place
            spellings = [
                [word, segment.text] if place_counts[place] == 1 else [segment.text]
                for word, place, segment in zip(typed, places, segments, strict=True)
            ]
            return with_entries(reading, list(map(look_up, spellings)), self.speller)
        if segments or finder.keeps_marks:
            return reading
        lacking = f": it lacks {listing(reading.unknown)}" if reading.unknown else ""
        return Reading((), ("",), [], reading.unknown, error=f"the model can read no word of it{lacking}")

    def _in_sentences(
        self,
        line: str,
        factors: Sequence[str],
        spans: Sequence[Span],
        cuts: Sequence[int],
        constraints: Sequence[str],
        avoid: Sequence[str],
    ) -> Reading:
        if cuts:  # a constraint may be met in any sentence, where another one's stand-in would mean nothing
            spans = [s for s in spans if s.kind == "markup" or not is_in_a_phrase(line[s.start : s.end], constraints)]
        maker = SegmentMaker(self.first, line, factors)
        sentences = SentenceMaker(line, maker, self.speller if self.fixes_spelling else None, [*constraints, *avoid])
        may_pass = (self.passes_wordless and all(phrase in line for phrase in constraints)) or bool(cuts)
        segments, places, typed = [], [], []
        for bounds in itertools.pairwise([0, *cuts, len(line)]):
            start, end, inner_spans = trimmed(line, *bounds, spans)
            text = unprotected_text(line, start, end, inner_spans)
            if may_pass and not self._needs_translation(text):
                continue
            case = "" if constraints else self._rare_case(text)  # a constraint is to be written as it stands
            if (segment := sentences.make(start, end, inner_spans, self.truecaser.usual if case else None)).tokens:
                segments.append(segment._replace(case=case, typed=squeeze(text)) if case else segment)
                places.append(range(start, end))
                typed.append(text)
        gaps = gaps_around(line, places)
        reading = self._with_notes(segments, gaps, typed, " ".join(typed))
        return reading._replace(constraints=with_stand_ins(constraints, segments, gaps, self.first))

    def _needs_translation(self, unprotected: str) -> bool:
        if self.profile.reads_wordless and not self.passes_wordless:
            return not is_blank(unprotected)
        return has_words(unprotected) or ("number" in self.left_to_model and any(map(str.isdigit, unprotected)))

    def _with_notes(self, segments: list[Segment], gaps: Sequence[str], typed: Sequence[str], whole: str) -> Reading:
        """Builds a reading with its warnings. `typed` is each segment's raw text, and `whole` all text to translate."""
        if self.respells:
            pairs = zip(segments, map(squeeze, typed), strict=True)
            segments = [segment if text == segment.text else segment._replace(typed=text) for segment, text in pairs]
        notes = []
        if unknown := self._unknown(segments):
            limit = " and can only copy" if self.speller.copies else ""
            notes.append(Note(UNKNOWN, f"holds {listing(unknown)}, which the model lacks{limit}"))
        skipped, changed = self._differences(segments, whole) if self.fixes_spelling else ([], [])
        if skipped:
            notes.append(Note(SKIPPED, f"is read without {listing(skipped)}, which the model lacks"))
        if changed and not self.respells:
            notes.append(Note(MENDED, f"is read with {listing(changed)} in a spelling that the model knows"))
        unknown += [token for token in skipped if not all(map(is_invisible, token))]
        return Reading(segments, gaps, notes, unknown)

    def _unknown(self, segments: Sequence[Segment]) -> list[str]:
        """Returns the source tokens that any of the models lacks. Stand-ins are not reported."""
        unknown: list[str] = []
        for segment in segments:
            text = segment.contrasts[0].text if segment.contrasts else segment.text
            for model in self.models:
                unknown += itertools.filterfalse(model.source.known.__contains__, model.source_tokens(text))
        return list(dict.fromkeys(unknown))

    def _differences(self, segments: Sequence[Segment], whole: str) -> tuple[list[str], list[str]]:
        """Returns the characters (or word tokens) that were dropped, and the characters that were replaced."""
        speller, read = self.speller, " ".join(segment.text for segment in segments)
        words = speller.cleaned(squeeze(whole)).split()
        skipped: list[str] = []
        if speller.by_words and self.word_finder and not speller.copies:
            skipped = [word for word in words if not speller.knows(speller.read(word))]
            words = [word for word in words if speller.knows(speller.read(word))]
        changed, present, folded = list[str](), set(read), set(read.casefold())
        for character in dict.fromkeys("".join(words)):
            if character not in present and not (character in speller.alphabet and not character.isalpha()):
                if character.casefold() in folded or {speller.lower(character), speller.upper(character)} & present:
                    continue  # it is only read in the usual case
                spelt = speller.character(character)
                is_read = bool(spelt and speller.alphabet.issuperset(spelt))
                is_read = is_read or (character.isalpha() and self._is_read_as_a_look_alike(character, words))
                (changed if is_read else skipped).append(character)
        return list(dict.fromkeys(skipped)), changed

    def _is_read_as_a_look_alike(self, letter: str, words: Sequence[str]) -> bool:
        word = next(word for word in words if letter in word)
        return letter not in self.speller.read(word)

    def _with_tags(self, reading: Reading, features: str) -> Reading:
        if self.first.tags is None:
            reading.notes.append(Note(UNUSED_TAGS))
            return reading
        known, unknown = self.tag_reader.read(features)
        if not known and self.profile.needs_tags and reading.segments:
            problem = f"the model knows none of its tags, {listing(unknown)}" if unknown else "it has no tags"
            error = f"{problem}; the model's commonest are {', '.join(self.first.tags[:8])}"
            return Reading((), ("",), [], error=error)
        if unknown:
            reading.notes.append(
                Note(UNKNOWN_TAGS, f"has the tag {listing(unknown)}, which the model lacks and ignores")
            )
        return reading._replace(tags=without_repeats(known, self.profile.repeated_tags))

    def _notes_on_factors(self, factors: Sequence[str]) -> Iterator[Note]:
        unknown: list[str] = []
        for model in self.models:
            for known, values in zip(model.factors, factors, strict=True):
                unknown += (value for value in normalize(values, model.normalization).split() if value not in known)
        if unknown := [value for value in dict.fromkeys(unknown) if value != UNKNOWN_TOKEN]:
            yield Note(UNKNOWN, f"has the factor {listing(unknown)}, which the model lacks")

    def _notes_on_white_space(self, line: str) -> Iterator[Note]:
        if "\t" in line and not self.allow_tabs:
            yield Note(TABS)
        if "\n" in line:  # only JSON input can have one; it is read as a space, as in Sockeye
            yield Note(LINE_BREAKS)
