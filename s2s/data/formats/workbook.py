"""Excel's .xlsx workbooks."""

import datetime
import io
import itertools
import logging
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from s2s.config.data import TableConfig, are_roles
from s2s.config.kinds import shown
from s2s.config.options import require
from s2s.data.formats.filled import filled_columns
from s2s.data.formats.headings import has_names
from s2s.data.formats.records import Blocks, Record, Unusable, as_shown, in_blocks
from s2s.data.reader import InputFile
from s2s.errors import InputError
from s2s.files.logs import only_above

logger = logging.getLogger("s2s.data")

MAX_BYTES = 500_000_000  # packed or unpacked
MAX_ROWS = 1_048_576  # Excel's limit

_ERROR = Unusable.because("an error value, such as #N/A")
_NOT_CALCULATED = Unusable.because("a formula without a stored value, which saving it in a spreadsheet would add")
_ESCAPE = re.compile(r"_x(00[01][\dA-F]|005F|FFF[EF])_", re.IGNORECASE)  # of the characters that XML cannot hold
# openpyxl tells of these two only if it holds a whole sheet in memory, at many times the cost.
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_BARE_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"(?![^>]*"str")[^>]*><f\b[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')


def whole_workbook(file: InputFile) -> io.BytesIO:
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


def _has_pairs(sheet: Any) -> bool:
    widths = [sum(value is not None for value in row) for row in itertools.islice(sheet.values, 100)]
    return sum(width > 1 for width in widths) > widths.count(1)


def _is_meant(sheet: Any, names: Sequence[str]) -> bool:
    """Returns whether the sheet has the columns of --columns or, without those, has been filled by s2s.translate."""
    rows = ([str(value or "") for value in row] for row in itertools.islice(sheet.values, 20))
    return any(filled_columns(row) if are_roles(names) else has_names(row, names) for row in rows)


def _sheet(file: InputFile, config: TableConfig) -> Any:
    import openpyxl

    book, name = openpyxl.load_workbook(whole_workbook(file), read_only=True, data_only=True), config.sheet
    sheets = {sheet.title: sheet for sheet in book.worksheets if _has_text(sheet)}
    require(sheets, f"{file.name} is empty", "check the file")
    if name:
        require(name in sheets, f"{file.name} has no sheet {shown(name)}", f"give --sheet one of {', '.join(sheets)}")
        return sheets[name]
    visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"] or list(sheets.values())
    if len(visible) == 1:
        return visible[0]
    meant = [sheet for sheet in visible if _is_meant(sheet, config.columns)]
    if len(meant) == 1:
        return meant[0]
    chosen = visible[0] if file.live else next(filter(_has_pairs, visible), visible[0])
    logger.warning("%s has several sheets, and only %s is read; --sheet chooses", file.name, shown(chosen.title))
    return chosen


def sheet_path(file: InputFile, config: TableConfig) -> str:
    """Returns the name, in the workbook's archive, of the sheet that is read."""
    with only_above(logging.WARNING, logger.name), warnings.catch_warnings(action="ignore"):
        return _sheet(file, config)._worksheet_path


def _text(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "e":
        return _ERROR
    if isinstance(value, str):
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value) if "_x" in value else value
    if isinstance(value, datetime.datetime | float):
        return as_shown(value)
    return "" if value is None else str(value).upper()


def _rows(sheet: Any) -> Iterator[list[str]]:
    """Yields each row's cells. A cell that is merged over several rows counts for each of them."""
    from openpyxl.utils import column_index_from_string

    def index_of(letters: bytes) -> int:
        return column_index_from_string(letters.decode()) - 1

    with sheet._get_source() as source:
        xml = source.read()
    merged_from, bare = defaultdict[int, dict[int, int]](dict), defaultdict[int, list[int]](list)
    for column, first, last in _MERGED.findall(xml):
        merged_from[int(first)][index_of(column)] = int(last)
    for column, row in _BARE_FORMULA.findall(xml):
        bare[int(row)].append(index_of(column))
    del xml
    merged: dict[int, tuple[str, int]] = {}  # by column: the text, and the last row that it covers
    for number, row in enumerate(sheet.rows, 1):
        cells = list(map(_text, row))
        if merged or number in bare or number in merged_from:
            merged = {k: (text, last) for k, (text, last) in merged.items() if number <= last}
            filled = {k: text for k, (text, _) in merged.items() if any(cells)}
            filled |= dict.fromkeys(bare.pop(number, ()), _NOT_CALCULATED)
            cells += [""] * (max(filled, default=0) + 1 - len(cells))
            cells = [filled.get(k, cell) for k, cell in enumerate(cells)]
            merged |= {k: (cells[k], last) for k, last in merged_from.pop(number, {}).items() if k < len(cells)}
        yield cells


def _records(file: InputFile, config: TableConfig) -> Iterator[Record]:
    try:
        for number, cells in enumerate(_rows(_sheet(file, config)), 1):
            require(number <= MAX_ROWS, f"{file.name} has more than {MAX_ROWS:,} rows", "save it as CSV")
            yield number, cells
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the library has no error of its own for a damaged file
        problem = f"{file.name} is not a readable .xlsx workbook ({type(error).__name__})"
        raise InputError(problem, "save it as .xlsx without a password, or as CSV; unpack it if it is a zip") from None


def read(file: InputFile, config: TableConfig) -> Blocks:
    blocks = in_blocks(_records(file, config))
    while True:
        with warnings.catch_warnings(action="ignore"):  # about styles and other things that are not text
            block = next(blocks, None)
        if block is None:
            return
        yield block
