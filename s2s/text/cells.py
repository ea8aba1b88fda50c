"""Cuts a tab-separated line into cells."""

import re

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_BARE_NUMBER = re.compile(r"[\d.+-]*")  # or an empty cell; a program that quotes all text leaves these unquoted


def tab_cells(line: str) -> list[str]:
    """Splits a line at every tab. Cells are unquoted only if a spreadsheet could have written exactly this line.

    A spreadsheet quotes either all text, or the cells that hold a comma or a quotation mark, which it doubles.
    """
    cells = line.split("\t")
    if '"' not in line:
        return cells
    quoted = [cell for cell in cells if _QUOTED.fullmatch(cell)]
    bare = [cell for cell in cells if not _QUOTED.fullmatch(cell)]
    quotes_all = all(map(_BARE_NUMBER.fullmatch, bare))
    quotes_needed = all(re.search('[",]', cell[1:-1]) for cell in quoted) and not any('"' in cell for cell in bare)
    if quotes_all or quotes_needed:
        return [cell[1:-1].replace('""', '"') if cell in quoted else cell for cell in cells]
    return cells
