"""Recognises columns of tags, and of numbers, by what they hold."""

import itertools
import re
import statistics
from collections.abc import Mapping, Sequence

from rapidfuzz.distance import Indel

_TAG = r"(?:[A-Z0-9][A-Z0-9_.+:/-]*|[\w\[\]]+=[\w,+-]+|_)"
_TAGS = re.compile(rf"{_TAG}(?:(?:[;|,()]+ ?){_TAG})*[;)]*")  # V;PST, N;NOM(2,PL), Case=Nom|Number=Sing
_NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE]-?\d+)?%?")
_NEARLY_ALL = 0.9


def _mostly(pattern: re.Pattern[str], cells: Sequence[str]) -> bool:
    return bool(cells) and sum(bool(pattern.fullmatch(cell.strip())) for cell in cells) >= _NEARLY_ALL * len(cells)


def are_numbers(cells: Sequence[str]) -> bool:
    return _mostly(_NUMBER, cells)


def are_tags(cells: Sequence[str]) -> bool:
    """Returns whether the cells look like tags. Words in capitals do too, but are told apart by rarely repeating."""
    if are_numbers(cells) or not _mostly(_TAGS, cells):
        return False
    return len(cells) < 30 or 2 * len(set(re.split("[;|]", ";".join(cells)))) < len(cells) or _have_separators(cells)


def _have_separators(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(re.search("[;|=]", cell)) for cell in cells) >= len(cells)


def _odd_one_out(columns: Mapping[int, Sequence[str]]) -> list[int]:
    """Finds tags in any notation: a column that repeats, and resembles neither of two columns that are alike."""
    similarity = {
        (a, b): statistics.fmean(map(Indel.normalized_similarity, columns[a], columns[b]))
        for a, b in itertools.combinations(columns, 2)
    }
    alike = [pair for pair, value in similarity.items() if value >= 0.5]
    odd = [k for k in columns if len(alike) == 1 and k not in alike[0]]
    return [k for k in odd if len(set(columns[k])) <= 0.8 * len(columns[k]) or _have_separators(columns[k])]


def tag_columns(columns: Mapping[int, Sequence[str]]) -> list[int]:
    """Returns the tag columns if exactly two others remain, or else []. Each column has a cell for every row."""
    tags = [k for k, cells in columns.items() if are_tags([cell for cell in cells if cell.strip()])]
    if len(columns) - len(tags) < 2:
        tags = [k for k in tags if _have_separators(columns[k])]
    if not tags and len(columns) == 3:
        tags = _odd_one_out(columns)
    return tags if len(columns) - len(tags) == 2 else []
