"""Rows as in training, given to a model without features."""

import logging
from collections.abc import Sequence

from s2s.config.options import require
from s2s.text.characters import is_blank

logger = logging.getLogger("s2s.inference")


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
