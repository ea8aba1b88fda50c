"""What a format's reader gives: cells, before anything is known of their meaning."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

from s2s.errors import InputError

Cells = list[str] | dict[str, str]  # by position, or by name in a format that has keys
Record = tuple[int, Cells | None]  # its line in the file, and None if it is malformed
Blocks = Iterator[list[Record]]  # of as many records as can be had without waiting

_BLOCK = 1000
Item = TypeVar("Item")


class Variants(str):
    """A cell with several right answers. As a string it is the first."""

    texts: tuple[str, ...]

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Variants":
        texts = tuple(texts) or ("",)
        cell = cls(texts[0])
        cell.texts = texts
        return cell


def numbered(blocks: Iterable[list[str]]) -> Iterator[list[tuple[int, str]]]:
    count = 0
    for lines in blocks:
        yield list(enumerate(lines, count + 1))
        count += len(lines)


def in_blocks(items: Iterator[Item], size: int = _BLOCK) -> Iterator[list[Item]]:
    """Those before a fault are delivered before it is raised."""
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
