"""Puts protected text back into a segment's output.

Protected text normally replaces its stand-in. But a model may spell the stand-in out, or drop it. Then the segment's
*contrasts* are translated: the same source without stand-ins, and with other ones. A word is replaced only if it
attends to the stand-in and is missing from their outputs. Otherwise the text goes between two words, as markup does.
"""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from s2s.text.characters import SOUTHEAST_ASIAN, UNSPACED
from s2s.text.segments import Kept, Segment
from s2s.text.tokenizers import UNKNOWN_TOKEN, Tokenizer

_VOWEL_SIGNS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0971-\u0dff"
_UNIT = re.compile(
    rf"{UNKNOWN_TOKEN}|&#?\w+;|\d+|[{UNSPACED}](?:(?!\w)[{SOUTHEAST_ASIAN}])*|(?:(?![{UNSPACED}\d])[\w{_VOWEL_SIGNS}])+|\S"
)
_POSITIONAL = re.compile(r"%[-+#\d.hlz]*[A-Za-z@]|\{(?::[^{}]*)?\}")  # format fields that are filled in by position
_JOINERS = "-/_&'’"
_SLOT = "\0"  # marks where protected text goes; no token contains it
_MAX_SHIFT = 4  # units by which an insertion may move from the place that counting alignments gives


class Written(NamedTuple):
    """A segment's output tokens and, if known, the source position that each of them attended to most."""

    tokens: Sequence[str]
    alignment: Sequence[int] | None = None


class _Edit(NamedTuple):
    start: int
    end: int
    template: str  # with a slot for each of `kept`
    kept: Sequence[Kept] = ()


class Restorer:
    """Restores the protected text of one segment. It edits the output in *units*: words, numbers and punctuation."""

    def __init__(self, segment: Segment, written: Written, tokenizer: Tokenizer) -> None:
        self.segment, self.tokenizer = segment, tokenizer
        spelt = list(map(tokenizer.spell, written.tokens))
        self.text = "".join(spelt)
        self.units = list(_UNIT.finditer(self.text))
        alignment = written.alignment
        self.slack = 0 if alignment is not None else 3  # source tokens by which the alignment may be off
        if alignment is None:
            alignment = [k * len(segment.tokens) // len(spelt) for k in range(len(spelt))]
        by_character = [position for text, position in zip(spelt, alignment, strict=True) for _ in text]
        self.positions = [by_character[unit.start()] for unit in self.units]
        self.by_position = defaultdict[int, set[int]](set)
        self.by_text = defaultdict[str, list[int]](list)
        for index, unit in enumerate(self.units):
            self.by_text[unit[0]].append(index)
            for position in by_character[unit.start() : unit.end()]:
                self.by_position[position].add(index)
        self.replaced: dict[int, Kept | None] = {}  # by unit; None deletes it
        self.unplaced = [kept for kept in segment.kept if not self._replace_copy(kept)]

    @property
    def needs_contrasts(self) -> bool:
        return any(kept.stand_in for kept in self.unplaced)

    def _attending(self, kept: Kept, slack: int) -> list[int]:
        """Returns the units that attend to the stand-in of `kept` and are not yet replaced, nearest first."""
        near = range(kept.tokens.start - slack, kept.tokens.stop + slack)
        units = {index for position in near for index in self.by_position[position]} - self.replaced.keys()
        return sorted(units, key=lambda index: (abs(self.positions[index] - kept.tokens.start) * bool(slack), index))

    def _replace(self, index: int, kept: Kept) -> None:
        self.replaced[index] = kept
        self.positions[index] = kept.tokens.start

    def _replace_copy(self, kept: Kept) -> bool:
        """Returns whether the model wrote the stand-in while attending to it. If so, replaces it and drops repeats."""
        near = self._attending(kept, self.slack + 1) if kept.stand_in else []
        copies = [index for index in near if self.units[index][0] == kept.stand_in]
        self.replaced |= dict.fromkeys(copies)
        if copies:
            self._replace(copies[0], kept)
        return bool(copies)

    def _replace_rendering(self, kept: Kept, surplus: Counter[str]) -> bool:
        """Replaces the unit that the model wrote for the stand-in, if there is one. `surplus` is from `_surplus`."""
        strays = [index for index in self.by_text[kept.stand_in] if index not in self.replaced]
        near = self._attending(kept, self.slack)
        words = [index for index in near if self.units[index][0][-1].isalnum() or self.units[index][0] == UNKNOWN_TOKEN]
        words.sort(key=lambda index: not self.units[index][0].isdigit())
        for index in strays + words:
            if surplus[self.units[index][0]] > 0:
                surplus[self.units[index][0]] -= 1
                self._replace(index, kept)
                return True
        return False

    def _surplus(self, contrasts: Sequence[Sequence[str]], constraints: Sequence[str]) -> Counter[str]:
        """Counts how many occurrences of each unit the stand-ins caused, by comparing with the contrasts' outputs.

        A number or an unknown word need only be missing from the first contrast, which has no stand-ins.
        """
        counts = [Counter(_UNIT.findall(self.tokenizer.join(tokens))) for tokens in contrasts]
        reserved = Counter(unit for phrase in constraints for unit in _UNIT.findall(phrase) if not unit.isdigit())
        surplus = Counter[str]()
        for text, indices in self.by_text.items():
            relevant = counts[:1] if text.isdigit() or text == UNKNOWN_TOKEN else counts
            surplus[text] = len(indices) - max([reserved[text], *(count[text] for count in relevant)])
        return surplus

    def _boundary(self, position: int, ranked: Sequence[int]) -> int:
        """Returns the gap between units that best separates those aligned before source `position` from the rest."""
        counted = bisect.bisect_left(ranked, position)
        places = range(max(0, counted - _MAX_SHIFT), min(len(self.units), counted + _MAX_SHIFT) + 1)
        is_after = [self.positions[index] >= position for index in places[:-1]]

        def misplaced(place: int) -> tuple[int, int]:
            before = place - places.start
            return is_after[:before].count(True) + is_after[before:].count(False), abs(place - counted)

        return min(places, key=misplaced)

    def _is_inside_a_word(self, place: int) -> bool:
        if not 0 < place < len(self.units) or self.units[place - 1].end() < self.units[place].start():
            return False
        return self.units[place - 1][0] in _JOINERS or self.units[place][0] in _JOINERS

    def _places(self) -> dict[int, list[Kept]]:
        """Picks a gap for each unplaced text, in source order. Two tags that enclosed words still enclose some."""
        places, ranked = defaultdict[int, list[Kept]](list), sorted(self.positions)
        place = position = 0
        for kept in self.unplaced:
            earliest = place + (not kept.stand_in and kept.tokens.start > position)
            place = min(len(self.units), max(earliest, self._boundary(kept.tokens.start, ranked)))
            while self._is_inside_a_word(place):
                place += 1
            places[place].append(kept)
            position = kept.tokens.stop
        return places

    def _insertion(self, place: int, group: Sequence[Kept]) -> _Edit:
        """Returns the edit that inserts `group`, spaced as in the source as far as the output has a space there."""
        start = self.units[place - 1].end() if place else 0
        end = self.units[place].start() if place < len(self.units) else len(self.text)
        spaces = [kept.space_before for kept in group] + [group[-1].space_after]
        has_space = start < end or place in (0, len(self.units))
        if not has_space:
            spaces[0] = spaces[-1] = False
        for k, kept in enumerate(group):
            if kept.stand_in:
                spaces[k] = spaces[k] or k == 0
                spaces[k + 1] = spaces[k + 1] or (k == len(group) - 1 and (has_space or self.text[end].isalnum()))
        if start < end and not any(spaces):
            spaces[sum(kept.text.startswith(("</", "[/")) for kept in group)] = True
        return _Edit(start, end, _SLOT.join(" " * space for space in spaces), group)

    def _replacement(self, index: int, kept: Kept | None) -> _Edit:
        """Returns the edit that replaces a unit. A number may join a compound; an address is delimited by spaces."""
        start, end = self.units[index].span()
        if not kept:
            return _Edit(start, end, "")
        before, after = self.text[start - 1 : start], self.text[end : end + 1]
        joins = _JOINERS if kept.kind == "address" else ""
        spaces = (
            mark.isdigit() or (mark != "" and mark in joins) or (mark.isalpha() and joins) for mark in (before, after)
        )
        return _Edit(start, end, _SLOT.join(" " if space else "" for space in spaces), [kept])

    def restored(self, contrasts: Sequence[Sequence[str]], constraints: Sequence[str]) -> tuple[list[str], list[Kept]]:
        """Returns the output in parts, and the protected text between them. `contrasts` has the contrasts' outputs."""
        surplus = self._surplus(contrasts, constraints) if self.needs_contrasts else Counter()
        self.unplaced = [k for k in self.unplaced if not (k.stand_in and self._replace_rendering(k, surplus))]
        edits = [self._replacement(*entry) for entry in self.replaced.items()]
        edits += [self._insertion(*entry) for entry in self._places().items()]
        parts, order, done = [], list[Kept](), 0
        for edit in sorted(edits, key=lambda edit: edit[:2]):
            parts += [self.text[done : edit.start], edit.template]
            order += edit.kept
            done = edit.end
        template = re.sub(" +", " ", "".join(parts) + self.text[done:]).strip(" ")
        return template.split(_SLOT), order


def with_kept_text(segment: Segment, between: Sequence[str], order: Sequence[Kept]) -> str:
    """Joins the parts of an output and the protected text between them. Positional placeholders keep their order."""
    positional = (kept.text for kept in segment.kept if _POSITIONAL.fullmatch(kept.text))
    texts = [next(positional) if _POSITIONAL.fullmatch(kept.text) else kept.text for kept in order]
    parts = [between[0]]
    for text, gap, following in zip(texts, between[1:], [*texts[1:], ""], strict=True):
        would_merge = len(gap) < 2 and gap != " " and text[-1].isdigit() and following[:1].isdigit()  # as in 3,5
        parts += [text, gap, " " * would_merge]
    return "".join(parts)
