"""Adds columns to one sheet of a workbook, and leaves all else in the file as it is.

The sheet's XML is edited, because a library that loads and saves a workbook drops formulas' values, charts and more.
"""

import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import PurePosixPath
from xml.sax.saxutils import escape, quoteattr

from openpyxl.utils import column_index_from_string, get_column_letter

from s2s.cli.tables import Cells

_ROW = re.compile(r"<((?:\w+:)?)row\b([^>]*?)(?:/>|>(.*?)</\1row>)", re.DOTALL)
_CELL = re.compile(r"""<(?:\w+:)?c\b[^>]*?\br=["']([A-Z]+)\d+["'][^>]*?(/?)>(</(?:\w+:)?c>)?""")
_ROW_NUMBER = re.compile(r"""\br=["'](\d+)""")
_SPANS = re.compile(r"""\sspans=["'][^"']*["']""")
_DIMENSION = re.compile(r"""(<(?:\w+:)?dimension ref=["'][A-Z]+\d+)(?::[A-Z]+(\d+))?""")
_TABLE_COLUMN_ID = re.compile(r"""tableColumn\s(?:[^>]*\s)?id=["'](\d+)""")
_NEEDS_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def _escaped(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _cell(prefix: str, place: str, value: str | float) -> str:
    if not isinstance(value, str):
        return f'<{prefix}c r="{place}"><{prefix}v>{value}</{prefix}v></{prefix}c>'
    text = escape(_escaped(value))
    return f'<{prefix}c r="{place}" t="inlineStr"><{prefix}is><{prefix}t>{text}</{prefix}t></{prefix}is></{prefix}c>'


def _with_cells(xml: str, added: Mapping[int, Cells], width: int) -> str:
    """Puts each row's new cells past the first `width` columns. Cells there, which have only a style, go."""
    number = 0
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


def _widened(xml: str, header: int, width: int, count: int) -> str:
    """Takes the new columns into a filter or an Excel table that ends just before them, so that they sort with it."""
    old, new = get_column_letter(width), get_column_letter(width + count)
    pattern = rf"""(<(?:\w+:)?(?:autoFilter|table)\b[^>]*\sref=["'][A-Z]+{header}:){old}(?=\d)"""
    return re.sub(pattern, rf"\g<1>{new}", xml)


def _with_table_columns(xml: str, names: Cells) -> str:
    ids = list(map(int, _TABLE_COLUMN_ID.findall(xml)))
    end = re.search(r"</((?:\w+:)?)tableColumns>", xml)
    assert end
    new = (
        f'<{end[1]}tableColumn id="{k}" name={quoteattr(_escaped(str(name)))}/>'
        for k, name in enumerate(names, max(ids) + 1)
    )
    xml = xml.replace(end[0], "".join(new) + end[0])
    return re.sub(r"""(tableColumns count=["'])\d+""", rf"\g<1>{len(ids) + len(names)}", xml)


def _shown(xml: str, width: int, count: int) -> str:
    """Shows the hidden ranges of columns that the new ones lie in."""

    def visible(element: re.Match[str]) -> str:
        limits = dict(re.findall(r"""\b(min|max)=["'](\d+)""", element[0]))
        is_in_the_way = int(limits["min"]) <= width + count and int(limits["max"]) > width
        return re.sub(r"""\shidden=["']\w+["']""", "", element[0]) if is_in_the_way else element[0]

    return re.sub(r"<(?:\w+:)?col\s[^>]*>", visible, xml)


def with_columns(workbook: bytes, sheet: str, added: Mapping[int, Cells], width: int) -> bytes:
    """Returns the workbook with new cells in the archive's file `sheet`. `added` has them by row, the header first."""
    content, (header, names) = io.BytesIO(), next(iter(added.items()))
    with zipfile.ZipFile(io.BytesIO(workbook)) as old, zipfile.ZipFile(content, "w") as new:
        xml, path = old.read(sheet).decode(), PurePosixPath(sheet)
        with_values = {found[1] for found in _CELL.finditer(xml) if not (found[2] or found[3])}
        width = max([width, *map(column_index_from_string, with_values)])
        changed = {
            sheet: _with_cells(_widened(_shown(xml, width, len(names)), header, width, len(names)), added, width)
        }
        links = f"{path.parent}/_rels/{path.name}.rels"
        for name in re.findall(r"tables/[^/]+?\.xml", old.read(links).decode()) if links in old.namelist() else ():
            table = old.read(f"xl/{name}").decode()
            if (wider := _widened(table, header, width, len(names))) != table:
                changed[f"xl/{name}"] = _with_table_columns(wider, names)
        for part in old.infolist():
            new.writestr(part, changed.get(part.filename) or old.read(part))
    return content.getvalue()
