"""Looks up the answers of known words, in the table of a word model's training rows or in the user's dictionary."""

import base64
import dataclasses
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

BY_MODEL, BY_TABLE, BY_DICTIONARY = "model", "table", "dictionary"
_MOST_UNPACKED_BYTES = 1 << 30


class Entry(NamedTuple):
    answers: Sequence[str]  # the best first
    probabilities: Sequence[float]  # for each answer, the chance that it is right
    origin: str  # BY_TABLE or BY_DICTIONARY

    def allowed(self, constraints: Sequence[str], avoid: Sequence[str]) -> "Entry | None":
        """Keeps the answers that clearly hold all constraints and no avoided phrase. Returns None if none does."""
        # The matching is strict, since a word without an entry still gets the exact constrained search.
        banned = [phrase.replace("<s>", "").replace("</s>", "").strip().casefold() for phrase in avoid]
        kept = [
            (answer, probability)
            for answer, probability in zip(self.answers, self.probabilities, strict=True)
            if all(f" {phrase} " in f" {answer} " for phrase in constraints)
            and not any(phrase and phrase in answer.casefold() for phrase in banned)
        ]
        return Entry([answer for answer, _ in kept], [chance for _, chance in kept], self.origin) if kept else None

    def respelt(self, as_listed: Callable[[str], str | None]) -> "Entry | None":
        """Keeps the answers that are in a list, as it spells them. Returns None if none is."""
        kept = dict(zip(map(as_listed, self.answers), self.probabilities, strict=True))
        answers = list(filter(None, kept))
        return Entry(answers, [kept[answer] for answer in answers], self.origin) if answers else None


def word_key(source: str, tags: Iterable[str]) -> str:
    """Joins a cleaned source and its sorted tags with tabs, which cleaned text never holds."""
    return "\t".join([source, *sorted(set(tags))])


@dataclasses.dataclass(frozen=True, eq=False)
class KnownWords:
    """The words that are answered without a search.

    `table` and `dictionary` map a `word_key` to its answers, best first and joined by tabs, since plain strings keep a
    large lexicon quick to load. `probabilities` has those of the table's answers, for the words where they are not 1.
    """

    table: Mapping[str, str] = dataclasses.field(default_factory=dict)
    dictionary: Mapping[str, str] = dataclasses.field(default_factory=dict)
    probabilities: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)
    is_complete: bool = False  # whether the table holds every word that the model was trained on

    def __bool__(self) -> bool:
        return bool(self.table or self.dictionary)

    @property
    def row_count(self) -> int:
        return sum(answers.count("\t") + 1 for answers in self.table.values())

    def find(self, spellings: Sequence[str], tags: Sequence[str]) -> Entry | None:
        """Looks a word up in the dictionary, then in the table. A dictionary entry without tags matches any tags."""
        keys = [word_key(spelling, tags) for spelling in spellings]
        for key in filter(self.dictionary.__contains__, [*keys, *spellings]):
            answers = self.dictionary[key].split("\t")
            return Entry(answers, [1.0] * len(answers), BY_DICTIONARY)
        for key in filter(self.table.__contains__, keys):
            answers = self.table[key].split("\t")
            return Entry(answers, self.probabilities.get(key, [1.0] * len(answers)), BY_TABLE)
        return None

    def training_rows(self) -> Iterator[tuple[str, str, str]]:
        """Yields the table as (source, target, tags). A word from running text yields only its commonest target."""
        for key, answers in self.table.items():
            source, *tags = key.split("\t")
            for answer in answers.split("\t")[: 1 if key in self.probabilities else None]:
                yield source, answer, " ".join(tags)

    def without_table(self) -> "KnownWords":
        return KnownWords(dictionary=self.dictionary)

    def packed(self) -> str:
        """Returns the fields as JSON, compressed with zlib, in base64."""
        text = json.dumps(vars(self), ensure_ascii=False, separators=(",", ":"), sort_keys=True)
        return base64.b64encode(zlib.compress(text.encode())).decode()

    @classmethod
    def from_stored(cls, stored: str | list[Any]) -> "KnownWords":
        """Reads what `packed` wrote, or the list of rows that earlier versions of the formats hold."""
        if isinstance(stored, str):
            fields = json.loads(zlib.decompressobj().decompress(base64.b64decode(stored), _MOST_UNPACKED_BYTES))
        else:
            fields = {BY_TABLE: {}, BY_DICTIONARY: {}, "probabilities": {}}
            for source, tags, answers, probabilities, origin in stored:
                fields[origin][word_key(source, tags)] = "\t".join(answers)
                if min(probabilities) < 1:
                    fields["probabilities"][word_key(source, tags)] = probabilities
        if {*map(type, fields[BY_TABLE].values()), *map(type, fields[BY_DICTIONARY].values())} - {str}:
            raise ValueError("an answer is not text")
        return cls(**fields)
