"""Input in columns, for a model that was trained with --columns: `source⇥features`, or rows as in training."""

import csv
import logging
from collections.abc import Sequence

from s2s.config.options import require
from s2s.data.text import is_blank
from s2s.data.tsv import named_cells

logger = logging.getLogger("s2s.inference")


def _cells(line: str) -> list[str]:
    """No tag begins with a quotation mark, so a line with a quoted cell after its first is a spreadsheet's."""
    if '\t"' in line:
        return next(csv.reader([line.replace("\r", " ").replace("\n", " ")], delimiter="\t"))
    return line.split("\t")


def source_and_features(line: str, columns: tuple[str, ...], place: str) -> tuple[str, str]:
    if is_blank(line):
        return "", ""
    cells = _cells(line)
    layout = ", ".join(columns)
    cure = f"write the source, a tab and the tags, or whole rows as in training ({layout})"
    require(len(cells) > 1, f"{place}: no tab, and the model needs features", cure)
    is_padded = columns[0] == "source" and all(map(is_blank, cells[2:]))  # with tabs at its end
    if len(cells) == 2 or is_padded:
        source, features = cells[:2]
    else:
        fits = len(cells) > max(columns.index("source"), columns.index("features"))
        require(fits and all(map(is_blank, cells[len(columns) :])), f"{place}: {len(cells)} columns", cure)
        source, _, features = named_cells(cells, columns, place)
    require(not is_blank(source), f"{place}: the source's column is empty", cure)
    return source, features


def are_rows(lines: Sequence[str], columns: tuple[str, ...], name: str) -> bool:
    """For a model without features, from the first lines: whether they all have the training rows' columns."""
    filled = [line for line in lines if not is_blank(line)]
    if not (columns and filled) or any(line.count("\t") + 1 != len(columns) for line in filled):
        return False
    logger.info(
        "%s has the columns of training, so column %d is the source; --allow-tabs reads whole lines",
        *(name, columns.index("source") + 1),
    )
    return True


def source_cell(line: str, columns: tuple[str, ...], place: str) -> str:
    """For a model without features, once the input is known to be rows."""
    if is_blank(line):
        return ""
    cells = line.split("\t")
    require(
        columns.index("source") < len(cells) and all(map(is_blank, cells[len(columns) :])),
        f"{place}: {len(cells)} columns, where the first lines have {len(columns)}",
        "correct the row",
    )
    return cells[columns.index("source")]
