"""Reads line-aligned files: source, target and factors."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from s2s.config.common import ReadConfig
from s2s.config.data import Columns, ParallelFiles, TableConfig
from s2s.config.options import require
from s2s.data.formats.choice import FORMATS, format_by_name
from s2s.data.formats.table import Table
from s2s.data.reader import InputFile, display_name, read_lines
from s2s.errors import InputError
from s2s.text.characters import is_blank, squeeze

logger = logging.getLogger("s2s.data")

_TABLE_CURE = "give a file of pairs to --pairs or --validation-pairs"
_SAMPLE = 1000  # lines that are examined to tell a table from text


class Pair(NamedTuple):
    line: int
    source: str
    target: str
    factors: tuple[str, ...] = ()
    other_targets: tuple[str, ...] = ()  # further references
    features: str = ""


def unequal_lines(paths: Sequence[str], counts: Sequence[int]) -> InputError:
    sizes = ", ".join(f"{display_name(path)} has {count}" for path, count in zip(paths, counts, strict=True))
    return InputError(f"unequal line counts: {sizes}", "make line i of each file belong to line i of the others")


def refuse_table(path: str, lines: Sequence[str], cure: str, fewest: int = 1) -> None:
    """Raises if most of the first lines have the same number of tabs, and warns if it varies. Stray tabs are fine."""
    filled = [line.strip() for line in lines[:_SAMPLE] if not is_blank(line)]
    counts = Counter(line.count("\t") for line in filled if "\t" in line)
    if counts.total() < fewest or 2 * counts.total() <= len(filled):
        return
    require(format_by_name(path) not in ("csv", "xlsx"), f"{path} looks like a table: it has several columns", cure)
    evidence = f"{counts.total()} of its first {len(filled)} lines hold a tab"
    cure = f"{cure}, or --allow-tabs if the tabs are only spaces"
    if 2 * max(counts.values()) > len(filled):
        raise InputError(f"{display_name(path)} looks like a table: {evidence}", cure)
    logger.warning("%s may be a table: %s; %s", display_name(path), evidence, cure)


def _lines(path: str, encoding: str, cure: str) -> Iterator[str]:
    """Yields the file's lines. The rows of a CSV file or a workbook come as tab-separated lines."""
    key = format_by_name(path) or ""
    if key in ("tmx", "conllu", "parquet"):
        raise InputError(f"{path} is {FORMATS[key].title}, which holds both sides", cure)
    if key not in ("csv", "xlsx"):
        yield from read_lines(path, encoding)
        return
    records = FORMATS[key].read(InputFile(path, encoding, live=True), TableConfig())
    for number, cells in itertools.chain.from_iterable(records):
        require(cells is not None, f"{path}, line {number}: a quoted cell is not closed properly", "correct the row")
        yield "\t".join(cells or ()).strip("\t").replace("\n", " ")


def read_side(path: str, read: ReadConfig, cure: str = "give one of its columns") -> Iterator[str]:
    """Yields the lines of a file that should hold a single column, and refuses one that looks like a table."""
    lines = _lines(path, read.encoding, cure)
    first: list[str] = []
    try:
        first.extend(itertools.islice(lines, _SAMPLE))
    except InputError:
        yield from first
        raise
    if not read.allow_tabs:
        refuse_table(path, first, cure)
    yield from first
    yield from lines


def read_together(files: ParallelFiles, cure: str = _TABLE_CURE) -> Iterator[tuple[str, ...]]:
    """Yields aligned lines of the source, targets and factors. Blank lines past another file's end are ignored."""
    assert files.source
    paths = files.paths
    readers = [read_side(path, files.read, cure) for path in (files.source, *files.targets)]
    readers += [read_lines(path, files.read.encoding) for path in files.factors]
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
    """Requires each factor line to have one value per source word. `places` names each line's origin, for errors."""
    words = len(squeeze(source).split())
    for factor, place in zip(factors, places, strict=True):
        if (count := len(squeeze(factor).split())) != words:
            raise InputError(f"{place}: {count} factors for {words} words", "give exactly one for each word")


def open_table(files: ParallelFiles, usual: Columns | None = None) -> Table:
    assert files.pairs
    return Table(InputFile(files.pairs, files.read.encoding), files.table, usual)


def pairs_of(table: Table) -> Iterator[Pair]:
    """Yields one pair for each target of each row."""
    return (Pair(row.line, row.source, target, features=row.features) for row in table for target in row.targets)


def read_pairs(files: ParallelFiles, usual: Columns | None = None, cure: str = _TABLE_CURE) -> Iterator[Pair]:
    """Yields the pairs of a table or of aligned files. `cure` is the advice given if one side's file is a table."""
    if files.pairs:
        yield from pairs_of(open_table(files, usual))
        return
    sides = 1 + len(files.targets)
    for number, row in enumerate(read_together(files, cure), 1):
        if files.factors:
            check_factors(row[0], row[sides:], [f"{path}, line {number}" for path in files.factors])
        yield Pair(number, row[0], row[1], row[sides:], row[2:sides])
