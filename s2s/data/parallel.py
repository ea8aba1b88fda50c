"""Files that go line by line together: source, target and factors."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from s2s.config.data import ParallelFiles
from s2s.data.reader import display_name, read_lines
from s2s.data.text import is_blank, squeeze
from s2s.data.tsv import read_tsv
from s2s.errors import InputError


class Pair(NamedTuple):
    line: int
    source: str
    target: str
    factors: tuple[str, ...] = ()


def unequal_lines(paths: Sequence[str], counts: Sequence[int]) -> InputError:
    sizes = ", ".join(f"{display_name(path)} has {count}" for path, count in zip(paths, counts, strict=True))
    return InputError(f"unequal line counts: {sizes}", "make line i of each file belong to line i of the others")


def read_together(paths: Sequence[str], encoding: str) -> Iterator[tuple[str, ...]]:
    """A line of each file at a time. Blank lines past the end of another file are ignored."""
    readers = [read_lines(path, encoding) for path in paths]
    rows = itertools.zip_longest(*readers)
    for count, row in enumerate(rows):
        if None not in row:
            yield row
            continue
        counts, surplus = [count] * len(paths), False
        for extra in itertools.chain([row], rows):
            for index, line in enumerate(extra):
                counts[index] += line is not None
                surplus |= line is not None and not is_blank(line)
        if surplus:
            raise unequal_lines(paths, counts)


def check_factors(source: str, factors: Sequence[str], places: Sequence[str]) -> None:
    """`places` says where each factor line came from."""
    words = len(squeeze(source).split())
    for factor, place in zip(factors, places, strict=True):
        if (count := len(squeeze(factor).split())) != words:
            raise InputError(f"{place}: {count} factors for {words} words", "give exactly one for each word")


def read_pairs(files: ParallelFiles) -> Iterator[Pair]:
    if files.pairs:
        yield from (Pair(*row) for row in read_tsv(files.pairs, files.encoding, files.quoting, files.header))
        return
    assert files.source and files.target
    for number, row in enumerate(read_together([files.source, files.target, *files.factors], files.encoding), 1):
        if files.factors:
            check_factors(row[0], row[2:], [f"{path}, line {number}" for path in files.factors])
        yield Pair(number, row[0], row[1], row[2:])
