"""Writes the input back as a table, with new columns for the outputs. Plain text becomes a table of one column."""

import codecs
import contextlib
import hashlib
import logging
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from s2s.cli.output import open_output
from s2s.cli.tables import Cells, as_text, delimited, open_table_output, require_room
from s2s.config.options import require
from s2s.config.translation import TranslateConfig
from s2s.data.formats.csv_file import delimiter_of
from s2s.data.formats.filled import added_names
from s2s.data.formats.table import Table
from s2s.data.formats.workbook import sheet_path
from s2s.data.reader import is_stream
from s2s.files.storage import write_file
from s2s.inference.results import Hypothesis, Request, Translation
from s2s.inference.source_file import SourceFile
from s2s.text.cells import tab_cells

logger = logging.getLogger("s2s.translate")

_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


class FilledRow(NamedTuple):
    line: int  # in the input, or 0 for a header that the input lacks
    cells: Sequence[str] | None  # None if the row is malformed
    added: Cells = ()  # empty if the row stays as it is, as a title or a blank row does


WriteRows = Callable[[Iterable[FilledRow]], None]


def _header_by_role(table: Table) -> list[str]:
    names = {"source": "source", "target": "target", "features": "tags"}
    return [names.get(role, f"column {k}") for k, role in enumerate(table.layout.roles(max(1, table.widest)), 1)]


class TableFiller:
    """Joins the input's rows and their answers. `measure` is "probability" or "score"."""

    def __init__(self, config: TranslateConfig, source: SourceFile, measure: str) -> None:
        self.table, self.measure = source.table, measure
        self.outputs = 1 if config.attention else config.search.nbest_size
        self.has_tags = bool(source.codec.feature_vocab)
        self.header, name = ["source", *["tags"] * self.has_tags], "source"
        if table := self.table:
            table.kept = deque()
            self.header = table.header or _header_by_role(table)
            name = "".join(self.header[table.layout.source :][:1])
        self.names = added_names(source.file.name, self.header, name, self.outputs, measure)
        self.lacks_header = not (table and table.header and table.header_line)
        self.width = max(len(self.header), table.widest if table else 0)

    def _measured(self, found: Hypothesis) -> str | float:
        value = getattr(found, self.measure)
        return "" if value is None or not math.isfinite(value) else round(value, 4)

    def _added(self, result: Translation, best: str) -> Cells:
        others = result.alternatives[1 : self.outputs]
        cells = [best, self._measured(result), *(cell for own in others for cell in (own.text, self._measured(own)))]
        return cells + [""] * (len(self.names) - len(cells))

    def _new_header(self) -> Iterator[FilledRow]:
        if self.lacks_header:
            self.lacks_header = False
            yield FilledRow(0, self.header, self.names)

    def _rows_up_to(self, table: Table, last: float, added: Cells) -> Iterator[FilledRow]:
        """Yields the input's rows up to the line `last`, which gets these new cells."""
        while table.kept and table.kept[0][0] <= last:
            line, record = table.kept.popleft()
            cells = None if record is None else table.positional(record)
            if line > table.header_line:
                yield from self._new_header()
            if cells and cells == table.header:
                yield FilledRow(line, cells, self.names)
            else:
                is_answered = line == last and line > table.header_line and any(cells or ())
                yield FilledRow(line, cells, added if is_answered else ())

    def rows(self, request: Request, result: Translation, best: str) -> Iterator[FilledRow]:
        """Yields the request's row, after any rows before it that have no request. `best` is the first output."""
        added = self._added(result, best)
        if self.table:
            yield from self._rows_up_to(self.table, request.line, added)
        else:
            yield from self._new_header()
            yield FilledRow(request.line, [request.text, *[request.features] * self.has_tags], added)

    def last_rows(self) -> Iterator[FilledRow]:
        if self.table:
            yield from self._rows_up_to(self.table, math.inf, ())
        yield from self._new_header()


class _Dialect:
    """Appends cells to the lines of a CSV or TSV file, which otherwise stay as they were written."""

    def __init__(self, table: Table, raw_lines: deque[str], width: int) -> None:
        self.raw_lines, self.width, file = raw_lines, width, table.file
        self.delimiter = "\t" if table.format == "tsv" else delimiter_of(file, table.config)
        self.quoting = table.config.pairs_quoting if table.format == "tsv" else "csv"
        self.end = "\r" if raw_lines and raw_lines[0].endswith(("\r", "\r\n")) else ""  # the writer adds LF
        # The output is UTF-8, which a spreadsheet recognises only by this mark.
        self.mark = "\ufeff" if file.head.startswith(codecs.BOM_UTF8) or file.encoding != "utf-8" else ""
        cells = (cell for column in table.sample.columns for cell in column.filled)
        self.point = "," if self.delimiter == ";" and any(map(_DECIMAL_COMMA.fullmatch, cells)) else "."

    def _joined(self, text: str, added: Sequence[str]) -> str:
        """Appends cells to a line. In TSV they are quoted as the line is, since s2s ignores quotes in a mixed one."""
        bare = list(map(as_text, added))
        unquoted, quoted = "\t".join([text, *bare]), text + self.delimiter + delimited(added, self.delimiter)
        if self.quoting != "auto":
            return quoted if self.quoting == "csv" else unquoted
        all_quoted = "\t".join([text, *('"' + cell.replace('"', '""') + '"' for cell in bare)])
        wanted = tab_cells(text) + bare
        return next((line for line in (unquoted, quoted, all_quoted) if tab_cells(line) == wanted), unquoted)

    def line(self, row: FilledRow) -> str:
        cells = row.cells or ()
        if row.line:
            count = 1 + sum(cell.count("\n") for cell in cells)
            text = "".join(self.raw_lines.popleft() for _ in range(count)).removeprefix("\ufeff")
            text = text.removesuffix("\n").removesuffix("\r")
        else:
            text = self.delimiter.join(cells)
        if row.added:
            text = text.removesuffix(self.delimiter * (len(cells) - self.width))
            added = [cell if isinstance(cell, str) else str(cell).replace(".", self.point) for cell in row.added]
            text = self._joined(text + self.delimiter * (self.width - len(cells)), added)
        text, self.mark = self.mark + text + self.end, ""
        return text


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@contextlib.contextmanager
def keeping_corrections(output: str | None) -> Iterator[None]:
    """Refuses to replace a table that has been edited since s2s wrote it. The log beside it has its checksum."""
    path, log = Path(str(output)), Path(f"{output}.log")
    if output and path.is_file() and path.stat().st_size and log.is_file():
        logged = re.findall(rb"The table's checksum is (\w+)", log.read_bytes())
        is_edited = logged and logged[-1].decode() != _checksum(path)
        require(not is_edited, f"--output {path} has been edited since s2s wrote it", "delete it, or give another name")
    yield
    if output and path.is_file() and not is_stream(output):
        logger.info("The table's checksum is %s.", _checksum(path))


@contextlib.contextmanager
def _into_the_workbook(path: Path, source: SourceFile, width: int) -> Iterator[WriteRows]:
    from s2s.cli.workbook_columns import with_columns

    def write(rows: Iterable[FilledRow]) -> None:
        for row in rows:
            require_room(path, row.line, row.added)
            if row.added:
                added[row.line] = row.added

    assert source.file.content
    require(path.parent.is_dir(), f"--output {path}: there is no such folder", "check the path")
    added: dict[int, Cells] = {}
    yield write
    write_file(path, with_columns(source.file.content, sheet_path(source.file, source.config.table), added, width))


@contextlib.contextmanager
def open_filled_table(output: str | None, source: SourceFile, filler: TableFiller) -> Iterator[WriteRows]:
    """Yields a function that writes rows: in the input's own form if the output has its format, or else as text."""

    def as_cells(row: FilledRow) -> Cells:
        problem = f"{source.file.name}, line {row.line}: the row is malformed, and would be lost in another format"
        require(row.cells is not None, problem, "correct it")
        cells = list(row.cells or ())
        while len(cells) > filler.width and not cells[-1]:
            cells.pop()
        return [*cells, *[""] * (filler.width - len(cells)), *row.added] if row.added else cells

    if source.table and source.file.raw_lines is not None:
        dialect = _Dialect(source.table, source.file.raw_lines, filler.width)
        with open_output(output) as write:
            yield lambda rows: write(map(dialect.line, rows))
    elif source.table and source.file.content and not filler.lacks_header:
        with _into_the_workbook(Path(str(output)), source, source.table.sample.width) as write_rows:
            yield write_rows
    else:
        with open_table_output(output) as write_cells:
            yield lambda rows: write_cells(map(as_cells, rows))
