"""Writes rows as a workbook, CSV or TSV, by the output's name. Every cell stays text when a spreadsheet opens it."""

import contextlib
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from s2s.cli.output import open_output
from s2s.config.options import require
from s2s.data.formats.workbook import MAX_ROWS
from s2s.files.storage import write_file

MAX_CELL_CHARS = 32_767  # Excel's limit
_FORMULA = re.compile(r"\s*[=+@-].*\w", re.DOTALL)
_NUMBER = re.compile(r"[-+][\d.,]+")

Cells = Sequence[str | float]


def workbook_of(rows: Iterable[Cells]) -> bytes:
    """Returns an .xlsx file. No string becomes a formula, a number or a date, even when it is edited."""
    import xlsxwriter

    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet, as_text = book.add_worksheet(), book.add_format({"num_format": "@"})
        for number, row in enumerate(rows):
            for column, text in enumerate(row):
                if not isinstance(text, str):
                    sheet.write_number(number, column, text)
                elif text.startswith("<r>"):  # the library would take this for its own markup, unless it comes in parts
                    sheet.write_rich_string(number, column, text[:1], text[1:2], text[2:], as_text)
                else:
                    sheet.write_string(number, column, text, as_text)
    return content.getvalue()


def as_text(cell: str) -> str:
    """Puts a space before what a spreadsheet would run as a formula. s2s ignores that space when it reads the file."""
    return f" {cell.lstrip()}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def delimited(row: Cells, delimiter: str) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter).writerow(as_text(str(cell)) for cell in row)
    return line.getvalue().removesuffix("\r\n") if any(map(str, row)) or row[1:] else ""


def require_room(path: object, number: int, row: Cells) -> None:
    require(
        number <= MAX_ROWS and all(len(str(cell)) <= MAX_CELL_CHARS for cell in row),
        f"--output {path}, row {number}: a workbook holds at most {MAX_ROWS:,} rows, "
        f"and a cell {MAX_CELL_CHARS:,} characters",
        "give --output a name that does not end in .xlsx",
    )


@contextlib.contextmanager
def _open_workbook(path: Path) -> Iterator[Callable[[Iterable[Cells]], None]]:
    """Collects the rows, since a workbook can only be written whole."""
    require(path.parent.is_dir(), f"--output {path}: there is no such folder", "check the path")
    held: list[Cells] = []

    def write(rows: Iterable[Cells]) -> None:
        for row in rows:
            require_room(path, len(held) + 1, row)
            held.append(row)

    has_succeeded = False
    try:
        yield write
        has_succeeded = True
    finally:
        if has_succeeded or (len(held) > 1 and not path.exists()):
            write_file(path, workbook_of(held))


@contextlib.contextmanager
def open_table_output(path: str | None) -> Iterator[Callable[[Iterable[Cells]], None]]:
    """Yields a function that writes rows. As with `open_output`, a command that fails leaves an older file alone."""
    if str(path).lower().endswith(".xlsx"):
        with _open_workbook(Path(str(path))) as write_rows:
            yield write_rows
        return
    delimiter = "," if str(path).lower().endswith(".csv") else "\t"
    with open_output(path) as write:
        yield lambda rows: write(delimited(row, delimiter) for row in rows)
