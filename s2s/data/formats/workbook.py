"""Excel's .xlsx workbooks."""

import datetime
import io
import logging
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from s2s.config.data import TableConfig
from s2s.config.kinds import shown
from s2s.config.options import require
from s2s.data.formats.records import Blocks, Record, in_blocks
from s2s.data.reader import InputFile
from s2s.errors import InputError

logger = logging.getLogger("s2s.data")

MAX_BYTES = 500_000_000  # packed or unpacked
MAX_ROWS = 1_048_576  # Excel's limits
MAX_CELL_CHARS = 32_767


def _content(file: InputFile) -> io.BytesIO:
    problem = f"{file.name} unpacks to more than the limit of {MAX_BYTES // 10**6} MB for a workbook"
    content = io.BytesIO()
    for chunk in file.chunks():
        content.write(chunk)
        require(content.tell() <= MAX_BYTES, problem, "save it as CSV")
    require(sum(part.file_size for part in zipfile.ZipFile(content).infolist()) <= MAX_BYTES, problem, "save it as CSV")
    return content


def _has_text(sheet: Any) -> bool:
    sheet.reset_dimensions()  # some programs state them wrongly
    return any(value is not None for row in sheet.values for value in row)


def _sheet(file: InputFile, name: str | None) -> Any:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles and other things that are not text
        book = openpyxl.load_workbook(_content(file), read_only=True, data_only=True)
    sheets = {sheet.title: sheet for sheet in book.worksheets if _has_text(sheet)}
    require(sheets, f"{file.name} is empty", "check the file")
    if name:
        require(name in sheets, f"{file.name} has no sheet {shown(name)}", f"give --sheet one of {', '.join(sheets)}")
        return sheets[name]
    first, *others = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"] or sheets.values()
    if others:
        logger.warning("%s has several sheets, and only %s is read; --sheet chooses", file.name, shown(first.title))
    return first


def _text(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, str):
        return unescape(value).encode(errors="replace").decode() if "_x" in value else value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, float):
        return f"{value:.15g}"  # the digits that Excel shows
    return "" if value is None else str(value).upper()


def _records(file: InputFile, config: TableConfig) -> Iterator[Record]:
    try:
        for number, row in enumerate(_sheet(file, config.sheet).values, 1):
            require(number <= MAX_ROWS, f"{file.name} has more than {MAX_ROWS:,} rows", "save it as CSV")
            yield number, list(map(_text, row))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the library has no error of its own for a damaged file
        problem = f"{file.name} is not a readable .xlsx workbook ({type(error).__name__})"
        raise InputError(problem, "save it as .xlsx without a password, or as CSV; unpack it if it is a zip") from None


def read(file: InputFile, config: TableConfig) -> Blocks:
    return in_blocks(_records(file, config))


def workbook_of(rows: Iterable[Sequence[str]]) -> bytes:
    """Returns an .xlsx file. All cells are text, so none becomes a formula, a number or a date, even when edited."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def text_cell(text: str) -> Any:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(lambda found: f"_x{ord(found[0]):04X}_", text))
        cell.data_type = "s"
        cell.number_format = "@"
        return cell

    for row in rows:
        sheet.append(list(map(text_cell, row)))
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()
