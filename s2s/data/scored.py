"""Reads what s2s.evaluate scores: references, their sources if they are given, and each system's output."""

import logging
from typing import NamedTuple

from s2s.config.commands import EvaluateConfig
from s2s.config.options import require
from s2s.data.parallel import read_side, unequal_lines
from s2s.data.text import normalize, squeeze
from s2s.data.tsv import read_tsv

logger = logging.getLogger("s2s.evaluate")


class Scored(NamedTuple):
    """All have an entry for each row."""

    sources: list[str]  # blank where none is given
    references: list[tuple[str, ...]]
    systems: list[list[str]]
    normalized: bool  # whether composing accents has changed anything that is scored


def _columns(config: EvaluateConfig) -> tuple[list[str], list[list[str]]]:
    """The names and the lines of the source, if there is one, of each reference and of each output."""
    if config.pairs:
        rows = [row for path in config.pairs for row in read_tsv(path, config.read.encoding, config.table)]
        names = [" and ".join(config.pairs)] * 2
        columns = [[source for _, source, _ in rows], [target for _, _, target in rows]]
    else:
        names = [config.source, *config.references] if config.source else list(config.references)
        columns = [list(read_side(path, config.read, "give a file of pairs to --pairs")) for path in names]
    columns += [list(read_side(path, config.read)) for path in config.hypotheses]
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
    if config.pairs or config.source:
        sources = columns.pop(0)
        del raw[0]
    normalized = any(after != list(map(squeeze, before[:count])) for before, after in zip(raw, columns, strict=True))
    split = len(columns) - len(config.hypotheses)
    return Scored(sources, list(zip(*columns[:split], strict=True)), columns[split:], normalized)
