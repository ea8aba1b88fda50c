"""Cuts a TSV file into cells, as programs and as spreadsheets write them."""

import csv
import itertools
import logging
import re
from collections.abc import Iterable, Iterator

from s2s.data.reader import MAX_LINE_CHARS, display_name, read_blocks
from s2s.data.spool import spool_file
from s2s.errors import InputError

logger = logging.getLogger("s2s.data")

_NUMBER = re.compile(r"[\d\s.,+-]*")  # or nothing; a spreadsheet that quotes all text leaves these bare
_MAX_CELL_LINES = 100


def _unquoted(lines: Iterable[str], name: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    reader = csv.reader((line.replace("\r", " ") + "\n" for line in lines), delimiter="\t", strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{name}, line {number}: a quoted cell is not closed properly", "correct it, or give --pairs-quoting none"
        ) from None


def _cells_as_written(lines: Iterable[str]) -> Iterator[tuple[str, bool, bool]]:
    """Each cell, whether it was quoted, and whether it was its row's only text."""
    written, parsed = itertools.tee(lines)
    for _, cells in _unquoted(parsed, ""):
        row = "\n".join(itertools.islice(written, 1 + "".join(cells).count("\n")))
        position = 0
        for cell in cells:
            quoted = row.startswith('"', position)
            size = len(cell) + cell.count('"') + 2 if quoted else len(cell)
            yield cell, quoted, quoted and size == len(row.rstrip())
            position += size + 1


def _is_spreadsheet(lines: Iterable[str]) -> bool:
    """Whether quotation marks belong to the file format or to the sentences. The whole file decides.

    A spreadsheet quotes every cell, or those that need it: cells with a quotation mark (which it
    doubles), a comma, a tab or a line break.
    """
    escapes = bare_text = inconsistent = False
    try:
        for cell, quoted, alone in _cells_as_written(lines):
            if not quoted:
                bare_text = bare_text or not _NUMBER.fullmatch(cell)
                inconsistent = inconsistent or "," in cell or '"' in cell
                continue
            spans_columns = "\t" in cell and (alone or "\n" in cell)
            if spans_columns or cell.count("\n") > _MAX_CELL_LINES:
                return False
            escapes = escapes or any(mark in cell for mark in '"\t\n')
            inconsistent = inconsistent or not any(mark in cell for mark in '",;\t\n')
    except InputError:
        return False
    return escapes or not bare_text or not inconsistent


def read_rows(path: str, encoding: str, quoting: str) -> Iterator[tuple[int, list[str]]]:
    name = display_name(path)
    with spool_file() as spool:

        def lines() -> Iterator[str]:
            spool.seek(0)
            return (line[:-1].decode() for line in spool)

        has_quotes = False
        for block in read_blocks(path, encoding):
            text = "\n".join([*block, ""])
            has_quotes = has_quotes or text.startswith('"') or '\t"' in text or '\n"' in text
            spool.write(text.encode())
        quoted = quoting == "csv"
        if quoting == "auto" and has_quotes:
            quoted = _is_spreadsheet(lines())
            reading = "a spreadsheet's quoting" if quoted else "part of the text"
            logger.info("%s: quotation marks around cells are read as %s; see --pairs-quoting", name, reading)
        if quoted:
            yield from _unquoted(lines(), name)
        else:
            yield from enumerate((line.split("\t") for line in lines()), 1)
