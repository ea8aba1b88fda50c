"""Reads what s2s.evaluate scores: references, their sources if they are given, and each system's output."""

import logging
from typing import NamedTuple

from s2s.config.commands import EvaluateConfig
from s2s.config.options import require
from s2s.data.parallel import read_side, unequal_lines
from s2s.data.text import is_blank, normalize, squeeze
from s2s.data.tsv import Row, read_tsv

logger = logging.getLogger("s2s.evaluate")


class Scored(NamedTuple):
    """All have an entry for each row."""

    sources: list[str]  # blank where none is given
    references: list[tuple[str, ...]]
    systems: list[list[str]]
    normalized: bool  # whether composing accents has changed anything that is scored


def _input(row: Row) -> str:
    """Rows share their references only if their features agree too."""
    return f"{row.source} \x01 {row.features}" if row.features and not is_blank(row.source) else row.source


def _from_tables(config: EvaluateConfig, outputs: list[list[str]]) -> list[list[str]]:
    """Sources, references and outputs.

    s2s.translate answers every line of a table, so its output may have lines for a header or for blank rows.
    """
    rows = [row for path in config.tables for row in read_tsv(path, config.read.encoding, config.table)]
    columns = [list(map(_input, rows)), [row.target for row in rows]]
    for lines in outputs:
        by_line = len(config.tables) == 1 and rows and len(lines) >= rows[-1].line
        if by_line and any(map(squeeze, lines[len(rows) :])):
            lines = [lines[row.line - 1] for row in rows] + lines[rows[-1].line :]
        columns.append(lines)
    return columns


def _columns(config: EvaluateConfig) -> tuple[list[str], list[list[str]]]:
    """The names and the lines of the source, if there is one, of each reference and of each output."""
    outputs = (list(read_side(path, config.read)) for path in config.hypotheses)
    if config.tables:
        names = [" and ".join(config.tables)] * 2
        columns = _from_tables(config, list(outputs))
    else:
        names = [config.source, *config.references] if config.source else list(config.references)
        cure = "give a file of pairs to --pairs, or name its --columns"
        columns = [*(list(read_side(path, config.read, cure)) for path in names), *outputs]
    return [*names, *config.hypotheses], columns


def read_scored(config: EvaluateConfig) -> Scored:
    names, raw = _columns(config)
    columns = [[normalize(line, config.unicode_normalization) for line in column] for column in raw]
    count = min(map(len, columns))
    if any(any(column[count:]) for column in columns):
        if not config.not_strict:
            counts = dict(zip(names, map(len, columns), strict=True))
            raise unequal_lines(list(counts), list(counts.values()))
        logger.warning("The line counts differ; scoring only the first %d lines", count)
    while count and not config.sentence and not any(column[count - 1] for column in columns):
        count -= 1
    require(count, f"{names[0]} and the outputs have no lines to score", "check the files")
    columns = [column[:count] for column in columns]
    sources = [""] * count
    if config.tables or config.source:
        sources = columns.pop(0)
        del raw[0]
    normalized = any(after != list(map(squeeze, before[:count])) for before, after in zip(raw, columns, strict=True))
    split = len(columns) - len(config.hypotheses)
    return Scored(sources, list(zip(*columns[:split], strict=True)), columns[split:], normalized)
