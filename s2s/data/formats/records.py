"""The records that a format's reader yields: cells whose roles are not yet known."""

import datetime
import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

from s2s.errors import InputError

Cells = list[str] | dict[str, str]  # by position, or by name in a format that has keys
Record = tuple[int, Cells | None]  # the line number, and the cells or None if the record is malformed
Blocks = Iterator[list[Record]]  # each has as many records as can be read without blocking

_BLOCK = 1000
Item = TypeVar("Item")


class Variants(str):
    """A cell with several correct answers. Used as a string, it is the first of them."""

    texts: tuple[str, ...]

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Variants":
        texts = tuple(texts) or ("",)
        cell = cls(texts[0])
        cell.texts = texts
        return cell


class Listed(str):
    """A cell that holds a list, of tokens or of answers. Used as a string, it is the items with spaces between them."""

    texts: tuple[str, ...]

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Listed":
        texts = tuple(texts) or ("",)
        cell = cls(" ".join(texts))
        cell.texts = texts
        return cell


class Unusable(str):
    """A workbook's cell that has no value to read. Used as a string, it is empty."""

    reason: str

    @classmethod
    def because(cls, reason: str) -> "Unusable":
        cell = cls()
        cell.reason = reason
        return cell


def as_shown(value: object) -> str:
    """Returns a value as a spreadsheet shows it: a whole number without a point, and a date without midnight."""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def numbered(blocks: Iterable[list[str]]) -> Iterator[list[tuple[int, str]]]:
    count = 0
    for lines in blocks:
        yield list(enumerate(lines, count + 1))
        count += len(lines)


def in_blocks(items: Iterator[Item], size: int = _BLOCK) -> Iterator[list[Item]]:
    """Yields lists of up to `size` items. The items before an `InputError` are yielded before it is raised."""
    while True:
        block: list[Item] = []
        try:
            block.extend(itertools.islice(items, size))
        except InputError:
            yield block
            raise
        if not block:
            return
        yield block
