"""Adds columns to one sheet of a workbook, and leaves all else in the file as it is.

The sheet's XML is edited, because a library that loads and saves a workbook drops formulas' values, charts and more.
"""

import io
import re
import zipfile
from collections.abc import Mapping
from xml.sax.saxutils import escape

from openpyxl.utils import column_index_from_string, get_column_letter

from s2s.cli.tables import Cells

_ROW = re.compile(r"<((?:\w+:)?)row\b([^>]*?)(?:/>|>(.*?)</\1row>)", re.DOTALL)
_CELL = re.compile(r"""<(?:\w+:)?c\b[^>]*?\br=["']([A-Z]+)\d+["'][^>]*?(/?)>(</(?:\w+:)?c>)?""")
_ROW_NUMBER = re.compile(r"""\br=["'](\d+)""")
_SPANS = re.compile(r"""\sspans=["'][^"']*["']""")
_DIMENSION = re.compile(r"""(<(?:\w+:)?dimension ref=["'][A-Z]+\d+)(?::[A-Z]+(\d+))?""")
_NEEDS_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def _cell(prefix: str, place: str, value: str | float) -> str:
    if not isinstance(value, str):
        return f'<{prefix}c r="{place}"><{prefix}v>{value}</{prefix}v></{prefix}c>'
    text = escape(_NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", value))
    return f'<{prefix}c r="{place}" t="inlineStr"><{prefix}is><{prefix}t>{text}</{prefix}t></{prefix}is></{prefix}c>'


def _with_cells(xml: str, added: Mapping[int, Cells], width: int) -> str:
    """Puts each row's new cells past the last column that has a value. Cells there, which have only a style, go."""
    with_values = {found[1] for found in _CELL.finditer(xml) if not (found[2] or found[3])}
    width, number = max([width, *map(column_index_from_string, with_values)]), 0
    letters = [get_column_letter(width + 1 + k) for k in range(max(map(len, added.values())))]

    def extended(row: re.Match[str]) -> str:
        nonlocal number
        prefix, attributes, cells = row[1], row[2], row[3] or ""
        number = int(found[1]) if (found := _ROW_NUMBER.search(attributes)) else number + 1
        if number not in added:
            return row[0]
        spare = (cell.start() for cell in _CELL.finditer(cells) if column_index_from_string(cell[1]) > width)
        values = zip(letters, added[number], strict=False)
        new = "".join(_cell(prefix, f"{letter}{number}", value) for letter, value in values if value != "")
        return f"<{prefix}row{_SPANS.sub('', attributes)}>{cells[: next(spare, None)]}{new}</{prefix}row>"

    xml = _ROW.sub(extended, xml)
    return _DIMENSION.sub(lambda found: f"{found[1]}:{letters[-1]}{max(number, int(found[2] or 0))}", xml, count=1)


def with_columns(workbook: bytes, sheet: str, added: Mapping[int, Cells], width: int) -> bytes:
    """Returns the workbook with new cells, given by row number, in the archive's file `sheet`."""
    content = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook)) as old, zipfile.ZipFile(content, "w") as new:
        for part in old.infolist():
            data = old.read(part)
            new.writestr(part, _with_cells(data.decode(), added, width).encode() if part.filename == sheet else data)
    return content.getvalue()
