"""Tab-separated text."""

import logging

from s2s.config.data import TableConfig
from s2s.data.formats.csv_file import read_delimited
from s2s.data.formats.records import Blocks, numbered
from s2s.data.reader import InputFile
from s2s.text.cells import tab_cells

logger = logging.getLogger("s2s.data")


def read(file: InputFile, config: TableConfig) -> Blocks:
    if config.pairs_quoting == "csv":
        yield from read_delimited(file, "\t")
        return
    has_warned = False
    for lines in numbered(file.blocks(cr_ends_line=True)):
        if config.pairs_quoting == "none":
            yield [(number, line.split("\t")) for number, line in lines]
            continue
        yield [(number, tab_cells(line)) for number, line in lines]
        doubtful = (number for number, line in lines if '"' in line and _may_be_text(line))
        if not has_warned and (number := next(doubtful, 0)):
            has_warned = True
            logger.warning(
                "%s, line %d: quotation marks around a cell may be text, or a spreadsheet's; they are removed from "
                "each row that a spreadsheet could have written, and --pairs-quoting none keeps them",
                *(file.name, number),
            )


def _may_be_text(line: str) -> bool:
    """Returns whether the line loses quotation marks that may be text. Doubled ones surely come from a spreadsheet."""
    return '""' not in line and tab_cells(line) != line.split("\t")
