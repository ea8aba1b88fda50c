"""Words whose answers are looked up: training rows that the model would get wrong, and the user's own entries."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

BY_MODEL, BY_TABLE, BY_DICTIONARY = "model", "table", "dictionary"

WordKey = tuple[str, tuple[str, ...]]  # a cleaned source, and its tags in order


class Entry(NamedTuple):
    answers: Sequence[str]  # the best first
    probabilities: Sequence[float]  # that each is right
    origin: str  # BY_TABLE or BY_DICTIONARY

    def allowed(self, constraints: Sequence[str], avoid: Sequence[str]) -> "Entry | None":
        """With the answers that surely meet these phrases. In doubt the search decides, which knows their rules."""
        banned = [phrase.replace("<s>", "").replace("</s>", "").strip().casefold() for phrase in avoid]
        kept = [
            (answer, probability)
            for answer, probability in zip(self.answers, self.probabilities, strict=True)
            if all(f" {phrase} " in f" {answer} " for phrase in constraints)
            and not any(phrase and phrase in answer.casefold() for phrase in banned)
        ]
        return Entry([answer for answer, _ in kept], [chance for _, chance in kept], self.origin) if kept else None


def word_key(source: str, tags: Iterable[str]) -> WordKey:
    return source, tuple(sorted(set(tags)))


@dataclasses.dataclass(frozen=True, eq=False)
class KnownWords:
    entries: Mapping[WordKey, Entry] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.entries)

    def find(self, spellings: Sequence[str], tags: Sequence[str]) -> Entry | None:
        """The dictionary wins. An entry of it without tags holds for any."""
        own = [self.entries.get(word_key(spelling, tags)) for spelling in spellings]
        untagged = [self.entries.get(word_key(spelling, ())) for spelling in spellings]
        of_dictionary = [entry for entry in own + untagged if entry and entry.origin == BY_DICTIONARY]
        return next(filter(None, of_dictionary + own), None)

    def updated(self, other: "KnownWords") -> "KnownWords":
        return KnownWords({**self.entries, **other.entries}) if other else self

    def without_table(self) -> "KnownWords":
        return KnownWords({key: entry for key, entry in self.entries.items() if entry.origin != BY_TABLE})

    def to_plain(self) -> list[list[Any]]:
        return [[source, list(tags), *entry] for (source, tags), entry in self.entries.items()]

    @classmethod
    def from_plain(cls, rows: Iterable[Sequence[Any]]) -> "KnownWords":
        entries = {}
        for source, tags, answers, probabilities, origin in rows:
            is_text = all(isinstance(text, str) for text in (source, *tags, *answers))
            if not (is_text and len(answers) == len(probabilities) > 0 and origin in (BY_TABLE, BY_DICTIONARY)):
                raise ValueError("a row is malformed")
            entries[word_key(source, tags)] = Entry(list(answers), list(map(float, probabilities)), origin)
        return cls(entries)


def answered_by(known: Sequence[Entry], is_searched: bool) -> str:
    """For a line with these entries. Of several, the least sure counts."""
    if is_searched or not known:
        return BY_MODEL
    return BY_DICTIONARY if all(entry.origin == BY_DICTIONARY for entry in known) else BY_TABLE


def line_probability(known: Sequence[Entry], searched: Sequence[float | None]) -> float | None:
    """That a line's entries, and all that was searched for it, are right."""
    chances = [chance for chance in searched if chance is not None]
    if len(chances) < len(searched) or not (known or searched):
        return None
    return math.prod([*chances, *(entry.probabilities[0] for entry in known)])
