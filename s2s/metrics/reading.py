"""Reads what s2s.evaluate scores: references, their sources if they are given, and each system's output."""

import contextlib
import itertools
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from s2s.config.data import Columns, TableConfig
from s2s.config.evaluation import EvaluateConfig
from s2s.config.kinds import shown
from s2s.config.options import require
from s2s.data.formats.choice import FORMATS, choose_format, format_by_name
from s2s.data.formats.contents import similarity
from s2s.data.formats.filled import filled_columns
from s2s.data.formats.layout import ABSENT
from s2s.data.formats.table import Table
from s2s.data.parallel import read_side, unequal_lines
from s2s.data.reader import InputFile
from s2s.data.spool import spool_file
from s2s.metrics.items import SetRow
from s2s.text.characters import is_blank, normalize, squeeze, with_accents

logger = logging.getLogger("s2s.evaluate")

_LINES_TO_THE_HEADER = 100


class _Column:
    """A column of values, kept in a temporary file because columns can be aligned only once all have been read."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.file, self.name = file, name
        self.count = 0
        self.filled = 0  # the count up to the last value that is not blank

    def append(self, value: Any) -> None:
        self.file.write(json.dumps(value).encode() + b"\n")
        self.count += 1
        if value:
            self.filled = self.count

    def __iter__(self) -> Iterator[Any]:
        self.file.seek(0)
        return map(json.loads, self.file)


def _outputs_in(line: str) -> list[str]:
    """Returns the n-best list if the line is JSON from s2s.translate, and otherwise the line itself."""
    if line.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            fields = json.loads(line)
            if "score" in fields and isinstance(best := fields.get("translation"), str):
                others = fields["translations"][1:] if isinstance(fields.get("translations"), list) else []
                return [str(text).encode(errors="replace").decode() for text in (best, *others)]
    return [line]


class Cleaner:
    """Brings text into the form in which it is scored."""

    def __init__(self, form: str) -> None:
        self.form = form
        self.has_normalized = False  # whether composing accents has changed anything that is scored

    def text(self, line: str) -> str:
        composed = with_accents(line, self.form)
        self.has_normalized |= composed != line
        return squeeze(composed, keep_no_break=True)

    def nbest(self, outputs: Iterable[str]) -> str:
        return "\n".join(map(self.text, outputs)).rstrip("\n")

    def source(self, *cells: str) -> list[str]:
        """Returns the key by which rows share references: the normalised source and any features, or [] if blank."""
        return [] if is_blank(cells[0]) else [normalize(cell, self.form) for cell in cells]


def without_unlabelled(rows: Iterable[SetRow]) -> Iterator[SetRow]:
    """Blanks the rows of a table that have no reference yet, so that they are not scored."""
    count = 0
    for row in rows:
        is_labelled = any(row.references) or not any(row.outputs)
        count += not is_labelled
        yield row if is_labelled else SetRow((), [], [""] * len(row.outputs))
    if count:
        logger.warning("Rows without a reference are not scored: there are %d", count)


class ScoredFiles:
    def __init__(self, config: EvaluateConfig, files: contextlib.ExitStack) -> None:
        self.config, self.files = config, files
        self.cleaner = Cleaner(config.unicode_normalization)
        self.sources: _Column | None = None
        self.table_format = self.reversing_flag = ""
        self.table_lines = self._column("", ())  # the line of each row
        self.references = self._read_tables() if config.tables else self._read_sides()
        outputs = [self._column(path, map(self.cleaner.nbest, self._read_outputs(path))) for path in config.hypotheses]
        self.outputs = list(map(self._without_other_lines, outputs))
        self._warn_if_reversed()

    def _column(self, name: str, values: Iterable[Any]) -> _Column:
        column = _Column(self.files.enter_context(spool_file()), name)
        for value in values:
            column.append(value)
        return column

    def _read_sides(self) -> list[_Column]:
        config, cure = self.config, "give a file of pairs to --pairs, or name its --columns"
        if config.source:
            self.sources = self._column(
                config.source, map(self.cleaner.source, read_side(config.source, config.read, cure))
            )
        texts = ((path, map(self.cleaner.text, read_side(path, config.read, cure))) for path in config.references)
        return [self._column(path, ([text] if text else [] for text in lines)) for path, lines in texts]

    def _read_tables(self) -> list[_Column]:
        config, name = self.config, " and ".join(self.config.tables)
        self.sources, targets = self._column(name, ()), self._column(name, ())
        usual = Columns()
        for path in config.tables:
            table = Table(
                InputFile(path, config.read.encoding), config.table, usual, skips_outputs=path in config.hypotheses
            )
            usual = usual if usual.roles else table.columns
            self.table_format, self.reversing_flag = table.format, table.sample.flag_for(table.layout.swapped())
            for row in table:
                self.sources.append(self.cleaner.source(row.source, row.features))
                targets.append(list(filter(None, map(self.cleaner.text, row.targets))))
                self.table_lines.append(row.line)
        return [targets]

    def _filled_outputs(self, path: str, format: str) -> Iterator[list[str]] | None:
        """Reads the outputs of a table that s2s.translate has filled. Returns None for any other table."""
        config = self.config
        records = itertools.chain.from_iterable(
            FORMATS[format].read(InputFile(path, config.read.encoding), config.table)
        )
        first_rows = (list(cells or ()) for _, cells in itertools.islice(records, _LINES_TO_THE_HEADER))
        if not (header := next(filter(filled_columns, first_rows), None)):
            return None
        filled = filled_columns(header)
        named = [own for own in filled if header[own.source].strip() in config.table.columns[:1]] or filled
        require(
            len(named) == 1, f"{path} has several filled columns", "name the source and the references in --columns"
        )
        rows = (cells for _, cells in records if cells != header)
        rows = (cells for cells in rows if cells is None or not (config.tables and is_blank("".join(cells))))
        picked = (
            ["".join(list(cells or ())[k : k + 1]) for k in (named[0].source, *named[0].outputs)] for cells in rows
        )
        answered = self._column(path, ([self.cleaner.source(source), outputs] for source, *outputs in picked))
        return self._in_the_sources_order(answered)

    def _in_the_sources_order(self, answered: _Column) -> Iterator[list[str]]:
        """Matches a filled table's rows with the references by their sources, since either may have been sorted."""
        sources = self.sources
        if not sources or (
            sources.count == answered.count
            and all(own == source[:1] or not source for (own, _), source in zip(answered, sources, strict=True))
        ):
            return (outputs for _, outputs in answered)
        by_source: dict[str, list[str]] = {}
        problem, cure = (
            f"{answered.name} and {sources.name} differ in their rows",
            "give both the same rows, in one order",
        )
        for own, outputs in answered:
            is_clear = not own or by_source.setdefault(own[0], outputs) == outputs
            require(is_clear, f"{problem}, and one source has several outputs", cure)
        for source in filter(None, sources):
            require(source[0] in by_source, f"{problem}: the first lacks {shown(source[0])}", cure)
        return (by_source[source[0]] if source else [] for source in sources)

    def _read_outputs(self, path: str) -> Iterator[Sequence[str]]:
        """Reads a system's n-best lists in any form that s2s.translate writes: lines, CoNLL-U or a table."""
        named = format_by_name(path)
        if self.table_format == "conllu" and named in (None, "conllu"):
            file = InputFile(path, self.config.read.encoding)
            if choose_format(file, TableConfig()) != "conllu":
                return map(_outputs_in, itertools.chain.from_iterable(file.blocks()))
            return (row.targets[:1] for row in Table(file, self.config.table))
        if named in ("csv", "tsv", "xlsx") and (outputs := self._filled_outputs(path, named)):
            return outputs
        if named == "xlsx":
            table = Table(InputFile(path), TableConfig(), answer_format=named)
            return ([row.source] if table.layout.target == ABSENT else row.targets[:1] for row in table)
        return map(_outputs_in, read_side(path, self.config.read))

    def line_numbers(self) -> Iterator[int]:
        """Yields each row's line in the references."""
        return iter(self.table_lines) if self.config.tables else itertools.count(1)

    def _without_other_lines(self, outputs: _Column) -> _Column:
        """Drops the outputs for a table's header and blank rows, since s2s.translate answers every line."""
        if len(self.config.tables) != 1 or not self.table_lines.count < outputs.filled:
            return outputs
        if outputs.count < max(self.table_lines, default=0):
            return outputs
        kept, lines, done = self._column(outputs.name, ()), iter(outputs), 0
        for number in self.table_lines:
            kept.append(next(itertools.islice(lines, number - done - 1, None)))
            done = number
        for surplus in lines:
            kept.append(surplus)
        return kept

    def _warn_if_reversed(self) -> None:
        """Warns if the outputs are far more like the sources than the targets. Only the model knows its direction."""
        if not (self.sources and self.reversing_flag) or self.config.table.columns:
            return
        rows = itertools.islice(zip(self.sources, self.references[0], self.outputs[0], strict=False), 200)
        texts = [
            (source[0], targets[0], output.partition("\n")[0]) for source, targets, output in rows if source and targets
        ]
        to_sources, to_targets = (sum(1 - similarity(row[k], row[2]) for row in texts) for k in (0, 1))
        if 2 * to_sources < to_targets:
            message = "The outputs are more like the sources than the targets. If the model goes the other way, give %s"
            logger.warning(message, self.reversing_flag)

    def _count(self, columns: Sequence[_Column]) -> int:
        """Returns the number of rows to score. Blank lines past another file's end are ignored."""
        count, filled = min(column.count for column in columns), max(column.filled for column in columns)
        if filled > count:
            if not self.config.not_strict:
                counts = {column.name: column.count for column in columns}
                raise unequal_lines(list(counts), list(counts.values()))
            logger.warning("The line counts differ; scoring only the first %d lines", count)
        has_text = count and (self.config.sentence or any(column.filled for column in self.references + self.outputs))
        require(has_text, f"{columns[0].name} and the outputs have no lines to score", "check the files")
        return count

    def rows(self) -> Iterator[SetRow]:
        count = self._count([*filter(None, [self.sources]), *self.references, *self.outputs])
        sources = self.sources or itertools.repeat(())
        references = ([text for refs in row for text in refs] for row in zip(*self.references, strict=False))
        outputs = zip(*self.outputs, strict=False)
        rows = itertools.islice(map(SetRow, sources, references, outputs), count)
        return without_unlabelled(rows) if self.config.tables else rows
