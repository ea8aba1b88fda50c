"""CSV, with commas, semicolons or tabs."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from s2s.config.data import TableConfig, are_roles
from s2s.config.options import require
from s2s.data.formats.contents import are_tags
from s2s.data.formats.headings import has_names
from s2s.data.formats.records import Blocks, Record, in_blocks
from s2s.data.reader import MAX_LINE_CHARS, InputFile

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t"}
_NO_DELIMITER = "\0"
_MAX_CELL_LINES = 100  # a longer cell means that a missing closing quotation mark has swallowed rows


class _Fit(NamedTuple):
    """How well a delimiter splits a file's first lines. A larger tuple is a better fit."""

    is_regular: bool  # most rows have equally many cells, and more than one
    is_tab: bool
    is_tight: bool  # mostly no space follows it, whereas in prose one follows a comma or a semicolon
    has_tags: bool  # most rows have a cell like V;PST, whose semicolon is not a delimiter
    rows: int  # that have the most common width
    width: int


def _fit(lines: Sequence[str], delimiter: str) -> _Fit:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    rows = list(csv.reader(lines, delimiter=delimiter))
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    spaced = sum(any(cell.startswith(" ") for cell in cells[1:]) for cells in rows)
    tagged = sum(any(";" in cell and are_tags([cell.strip()]) for cell in cells) for cells in rows)
    is_regular = count > 0 and 2 * count >= len(rows)
    return _Fit(is_regular, delimiter == "\t", 2 * spaced < count, 2 * tagged > count, count, width)


def is_regular(file: InputFile) -> bool:
    """Returns whether commas or semicolons split nearly all of the first lines into the same number of cells."""
    fits = (_fit(file.first_lines, delimiter) for delimiter in ",;")
    return any(fit.is_tight and fit.rows > 0.8 * len(file.first_lines) - 1 for fit in fits if fit.is_regular)


def _delimiter(file: InputFile) -> str:
    fits = {delimiter: _fit(file.first_lines, delimiter) for delimiter in DELIMITERS.values()}
    best = max(fits, key=fits.__getitem__)
    if not fits[best].is_regular or not (fits[best].is_tight or fits[best].is_tab or _is_hand_typed(file, fits[best])):
        return _NO_DELIMITER
    require(
        best == "\t" or fits[","] != fits[";"],
        f"{file.name}: commas and semicolons both cut it into {fits[best].width} columns",
        "give --delimiter comma or --delimiter semicolon",
    )
    return best


def _is_hand_typed(file: InputFile, fit: _Fit) -> bool:
    """Returns whether the rows look typed, as in `cat, Katze`. Live input never does, since it may be sentences."""
    return not file.live and fit.rows > 0.8 * len(file.first_lines) - 1


def _records(file: InputFile, delimiter: str) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    lines = (line + "\n" for line in itertools.chain.from_iterable(file.blocks(cr_ends_line=True)))
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
    while True:
        number = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        require(
            reader.line_num - number <= (0 if cells is None else _MAX_CELL_LINES),
            f"{file.name}, line {number}: a quotation mark opens a cell, and none closes it",
            "correct the row" + (", or give --pairs-quoting none" if delimiter == "\t" else ""),
        )
        yield number, cells


def read_delimited(file: InputFile, delimiter: str) -> Blocks:
    return in_blocks(_records(file, delimiter))


def delimiter_of(file: InputFile, config: TableConfig) -> str:
    """Returns the file's delimiter. It is none of `DELIMITERS` if the file has only one column."""
    found = DELIMITERS.get(config.delimiter) or _delimiter(file)
    if found != _NO_DELIMITER or are_roles(config.columns):
        return found
    for delimiter in DELIMITERS.values():  # the names in --columns may show it
        rows = csv.reader(file.first_lines[:10], delimiter=delimiter)
        if any(cells[1:] and has_names(cells, config.columns) for cells in rows):
            return delimiter
    return found


def read(file: InputFile, config: TableConfig) -> Blocks:
    return read_delimited(file, delimiter_of(file, config))
