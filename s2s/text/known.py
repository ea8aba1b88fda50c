"""Words whose answers are looked up: the table of a word model's training rows, and the user's dictionary."""

import base64
import dataclasses
import json
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

BY_MODEL, BY_TABLE, BY_DICTIONARY = "model", "table", "dictionary"
_MOST_UNPACKED_BYTES = 1 << 30


class Entry(NamedTuple):
    answers: Sequence[str]  # the best first
    probabilities: Sequence[float]  # that each is right
    origin: str  # BY_TABLE or BY_DICTIONARY

    def allowed(self, constraints: Sequence[str], avoid: Sequence[str]) -> "Entry | None":
        """Keeps the answers that surely meet these phrases. Doubtful cases are left to the search."""
        banned = [phrase.replace("<s>", "").replace("</s>", "").strip().casefold() for phrase in avoid]
        kept = [
            (answer, probability)
            for answer, probability in zip(self.answers, self.probabilities, strict=True)
            if all(f" {phrase} " in f" {answer} " for phrase in constraints)
            and not any(phrase and phrase in answer.casefold() for phrase in banned)
        ]
        return Entry([answer for answer, _ in kept], [chance for _, chance in kept], self.origin) if kept else None


def word_key(source: str, tags: Iterable[str]) -> str:
    """Joins a cleaned source and its sorted tags with tabs, which cleaned text never holds."""
    return "\t".join([source, *sorted(set(tags))])


@dataclasses.dataclass(frozen=True, eq=False)
class KnownWords:
    """Each mapping goes from a `word_key` to its answers, the best first, with tabs between them.

    Plain strings keep a large lexicon quick to load.
    """

    table: Mapping[str, str] = dataclasses.field(default_factory=dict)
    dictionary: Mapping[str, str] = dataclasses.field(default_factory=dict)
    probabilities: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)  # of the table's, if not 1
    is_complete: bool = False  # whether the table holds every word that the model was trained on

    def __bool__(self) -> bool:
        return bool(self.table or self.dictionary)

    def find(self, spellings: Sequence[str], tags: Sequence[str]) -> Entry | None:
        """The dictionary wins over the table. An entry of the dictionary without tags holds for any tags."""
        keys = [word_key(spelling, tags) for spelling in spellings]
        for key in filter(self.dictionary.__contains__, [*keys, *spellings]):
            answers = self.dictionary[key].split("\t")
            return Entry(answers, [1.0] * len(answers), BY_DICTIONARY)
        for key in filter(self.table.__contains__, keys):
            answers = self.table[key].split("\t")
            return Entry(answers, self.probabilities.get(key, [1.0] * len(answers)), BY_TABLE)
        return None

    def training_rows(self) -> Iterator[tuple[str, str, str]]:
        """Yields the table's sources, targets and tags. A word of running text has only its commonest target."""
        for key, answers in self.table.items():
            source, *tags = key.split("\t")
            for answer in answers.split("\t")[: 1 if key in self.probabilities else None]:
                yield source, answer, " ".join(tags)

    def with_entries(self, dictionary: Mapping[str, str]) -> "KnownWords":
        return dataclasses.replace(self, dictionary={**self.dictionary, **dictionary})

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


def answered_by(known: Sequence[Entry], is_searched: bool) -> str:
    """Names the origin of a line's answer. If its words have several, the least reliable one counts."""
    if is_searched or not known:
        return BY_MODEL
    return BY_DICTIONARY if all(entry.origin == BY_DICTIONARY for entry in known) else BY_TABLE


def line_probability(known: Sequence[Entry], searched: Sequence[float | None]) -> float | None:
    """Returns the probability that a line's entries, and all that was searched for it, are right."""
    chances = [chance for chance in searched if chance is not None]
    if len(chances) < len(searched) or not (known or searched):
        return None
    return math.prod([*chances, *(entry.probabilities[0] for entry in known)])
