"""Judges a table's column by what it holds."""

import enum
import functools
import itertools
import random
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence

from rapidfuzz.distance import Indel

from s2s.text.profile import are_sentences

ENOUGH_ROWS = 20  # to measure how two columns go together
_HANDFUL = 12
_NEARLY_ALL = 0.9
_TAG = r"(?:[A-Z0-9][A-Z0-9_.+:/-]*|[\w\[\]]+=[\w,+-]+|_)"
_TAGS = re.compile(rf"{_TAG}(?:(?:[;|,()]+ ?){_TAG})*[;)]*")  # V;PST, N;NOM(2,PL), Case=Nom|Number=Sing
_TAG_SEPARATOR = re.compile("[;|=]")
_NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE]-?\d+)?%?")
_SERIAL = re.compile(r"https?://\S+|\b(?=[a-f-]*\d)[\da-f-]{8,}\b|[-+]?\d+(?:[.,:/-]\d+)*")  # also hashes and dates


class Content(enum.Enum):
    TEXT = enum.auto()
    NUMBERS = enum.auto()  # also ids such as T-17, dates and addresses of web pages
    ROW_NUMBERS = enum.auto()
    FEW_VALUES = enum.auto()  # a constant, a language code or a category
    EMPTY = enum.auto()


def _nearly_all(truths: Iterable[object], count: int) -> bool:
    """Returns whether nearly all of `count` values are true. It stops as soon as too many are not."""
    misses = (truth for truth in truths if not truth)
    allowed = count // 10
    return count > 0 and len(list(itertools.islice(misses, allowed + 1))) <= allowed


def _have_separators(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_TAG_SEPARATOR.search(cell)) for cell in cells) >= len(cells)


def are_tags(cells: Sequence[str]) -> bool:
    """Returns whether the cells look like tags. Words in capitals do too, but are told apart by rarely repeating."""
    if not _nearly_all((_TAGS.fullmatch(cell) and not _NUMBER.fullmatch(cell) for cell in cells), len(cells)):
        return False
    return len(cells) < 30 or 2 * len(set(re.split("[;|]", ";".join(cells)))) < len(cells) or _have_separators(cells)


def similarity(first: str, second: str) -> float:
    return Indel.normalized_similarity(first[:200].lower(), second[:200].lower())


class Column:
    """One column of a table's first distinct rows."""

    def __init__(self, index: int, name: str, cells: Sequence[str]) -> None:
        self.index, self.name, self.cells = index, name.strip(), cells
        self.filled = list(filter(None, cells))
        self.values = set(self.filled)

    @property
    def is_full(self) -> bool:
        return len(self.filled) >= _NEARLY_ALL * len(self.cells)

    @functools.cached_property
    def content(self) -> Content:
        filled, distinct = self.filled, len(self.values)
        if not filled:
            return Content.EMPTY
        if distinct == 1 < len(self.cells) or distinct <= min(_HANDFUL, len(self.cells) / 4):
            return Content.FEW_VALUES
        if not _nearly_all(map(_SERIAL.search, filled), len(filled)):
            return Content.TEXT
        # Without their numbers, ids are a few short templates that repeat, such as "T-0".
        templates = Counter(_SERIAL.sub("0", cell) for cell in filled).most_common(3)
        (commonest, times), covered = templates[0], sum(count for _, count in templates)
        letters = sum(map(str.isalpha, commonest))
        if covered < _NEARLY_ALL * len(filled) or letters > (_HANDFUL if times > 1 else 0):
            return Content.TEXT
        numbers = [int(digits[-1]) for cell in filled if (digits := re.findall(r"\d{1,18}", cell))]
        steps = (second - first == 1 for first, second in itertools.pairwise(numbers))
        return Content.ROW_NUMBERS if _nearly_all(steps, len(numbers) - 1) else Content.NUMBERS

    @functools.cached_property
    def looks_like_tags(self) -> bool:
        return self.content not in (Content.NUMBERS, Content.ROW_NUMBERS) and are_tags(self.filled)

    @property
    def has_tag_lists(self) -> bool:
        """Returns whether the cells are like `V;PST`, which can be nothing but tags."""
        return are_tags(self.filled) and _have_separators(self.filled)

    @property
    def repeats(self) -> bool:
        return len(self.values) <= 0.8 * len(self.cells) or _have_separators(self.filled)

    def resembles(self, other: "Column") -> bool:
        """Returns whether the two hold similar words, as a lemma and its form are."""
        if not (self.filled and other.filled) or are_sentences(self.filled[:50]):
            return False
        rows = [row for row in zip(self.cells, other.cells, strict=True) if any(row)]
        return statistics.fmean(itertools.starmap(similarity, rows)) >= 0.5

    def tells_apart(self, source: "Column", target: "Column") -> bool:
        """Returns whether some sources have several targets, and this column nearly always says which is meant."""
        sources = len(source.values)
        pairs, tagged = (len(set(zip(source.cells, other.cells, strict=True))) for other in (target, self))
        return pairs - sources > len(self.cells) / 50 and tagged - sources >= _NEARLY_ALL * (pairs - sources)

    def predicts(self, other: "Column") -> float:
        """Measures whether rows that end alike here begin or end alike in `other`: 0 is chance, and 1 is always."""
        rows = [row for row in zip(self.cells, other.cells, strict=True) if all(row)]
        if len(rows) < ENOUGH_ROWS:
            return 0.0
        random.Random(0).shuffle(rows)  # the file's own order must not count
        rows.sort(key=lambda row: row[0][::-1])
        return max(_kappa([cell[part] for _, cell in rows]) for part in (slice(2), slice(-2, None)))


def _kappa(values: Sequence[str]) -> float:
    """Returns Cohen's kappa for the agreement of neighbouring values."""
    by_chance = sum(count * (count - 1) for count in Counter(values).values()) / (len(values) * (len(values) - 1))
    agreement = statistics.fmean(first == second for first, second in itertools.pairwise(values))
    return (agreement - by_chance) / (1 - by_chance) if by_chance < _NEARLY_ALL else 0.0
