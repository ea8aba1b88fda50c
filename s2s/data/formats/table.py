"""Reads a file of pairs in any format as rows of a source, its targets and its tags."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from s2s.config.data import ROLES, Columns, TableConfig
from s2s.config.kinds import shown
from s2s.config.options import require
from s2s.data.formats import conllu
from s2s.data.formats.choice import FORMATS, TEXT, choose_format
from s2s.data.formats.columns import ABSENT, FirstRows, find_layout
from s2s.data.formats.headings import find_name, is_header, meaning_of, names_an_answer
from s2s.data.formats.records import Blocks, Cells, Record, Variants
from s2s.data.formats.tag_column import are_numbers, are_tags
from s2s.data.reader import InputFile
from s2s.errors import InputError
from s2s.files.logs import log_quoting
from s2s.text.characters import is_blank

logger = logging.getLogger("s2s.data")

_SAMPLE = 1000  # records that are examined to find the columns
_MAX_TITLE_ROWS = 10
_FEW_MALFORMED, _MALFORMED_SHARE = 5, 0.05  # more malformed rows than both limits mean that the format is wrong


class Row(NamedTuple):
    """A row of a table. Each of its `targets` is a correct answer, and missing cells are empty strings."""

    line: int
    source: str
    targets: tuple[str, ...]
    features: str = ""


def _filled(cells: Cells) -> list[str]:
    return [cell for cell in (cells.values() if isinstance(cells, dict) else cells) if not is_blank(cell)]


def _is_empty(cells: Cells) -> bool:
    return is_blank("".join(cells.values() if isinstance(cells, dict) else cells))


class Table:
    """A file of pairs, which can be iterated over once. The constructor reads the first rows to find the columns.

    `usual` is how the run's first file was read. Input that is to be translated needs no target column; for it, the
    caller passes the format that it has already chosen as `answer_format`.
    """

    def __init__(
        self, file: InputFile, config: TableConfig, usual: Columns | None = None, answer_format: str | None = None
    ) -> None:
        self.file, self.config = file, config
        self.needs_target = needs_target = answer_format is None
        self.usual = (usual or Columns())._replace(roles=(usual and usual.roles) or config.usual_columns)
        self.format = answer_format or choose_format(file, config)
        require(self.format != TEXT, f"--format text: {file.name} must hold pairs", "drop the flag")
        self.last_line = self.count = self.malformed = self.first_malformed = 0
        self._blocks, records = self._first_records(FORMATS[self.format].read(file, config))
        rows = [(line, cells) for line, cells in records if cells and _filled(cells)][:_SAMPLE]
        if records and not rows and (lines := [line for line, cells in records if cells is None]):
            self.malformed, self.first_malformed, self.count = len(lines), lines[0], len(lines)
            raise self._wrong_format()
        self.has_keys = bool(rows) and isinstance(rows[0][1], dict)
        self.header_line, self.header = (0, self._keys(rows)) if self.has_keys else self._header(rows)
        body = [self._positional(cells) for line, cells in rows if line > self.header_line]
        sample = FirstRows(file.name, self.header, body)
        given = config.columns or (self._lemma_columns() if self.format == "conllu" and rows else ())
        self.layout = find_layout(sample, given, self.usual, self.has_keys, needs_target)
        self.width = max(sample.width, len(self.header), len(config.columns))
        self.is_plain_pair = not (self.header or config.columns or self.layout.features) and len(sample.columns) == 2
        whole = (row for row in rows if row[0] > self.header_line and len(_filled(row[1])) > needs_target)
        self.first_row = next((self._row(line, cells) for line, cells in whole), None)
        self._log(self.first_row)

    def _first_records(self, blocks: Blocks) -> tuple[Blocks, list[Record]]:
        """Reads ahead. Returns an iterator over all the blocks, and the records of the first few."""
        records: list[Record] = []
        for block in blocks:
            records += block
            if len(records) >= _SAMPLE or (self.file.live and any(cells for _, cells in records)):
                break
        return itertools.chain([records], blocks), records

    def _lemma_columns(self) -> tuple[str, ...]:
        return self.usual.names if set(conllu.NAMES) >= set(self.usual.names) > {"form", "lemma"} else conllu.COLUMNS

    def _keys(self, rows: Sequence[tuple[int, Cells]]) -> list[str]:
        """Returns the keys in the fullest row's order, but with usual target names last, as programs may sort keys."""
        fullest_first = sorted((cells for _, cells in rows), key=len, reverse=True)
        return sorted(dict.fromkeys(itertools.chain.from_iterable(fullest_first)), key=names_an_answer)

    def _header(self, rows: Sequence[tuple[int, Cells]]) -> tuple[int, list[str]]:
        """Returns the header's line number and cells, or (0, []). Narrower rows above it are skipped as a title."""
        if self.config.pairs_header == "no" or not rows:
            return 0, []
        widths = [len(_filled(cells)) for _, cells in rows]
        usual_width = sorted(widths)[len(widths) // 2]
        for index, (line, cells) in enumerate(rows[:_MAX_TITLE_ROWS]):
            if widths[index] < min(2, max(widths)):
                continue
            if self._is_header(list(cells), [list(below) for _, below in rows[index + 1 :]]):
                return line, list(cells)
            if widths[index] >= usual_width:
                break
        return 0, []

    def _is_header(self, cells: list[str], below: Sequence[list[str]]) -> bool:
        if self.config.pairs_header == "yes":
            return True
        for names in (self.config.columns, self.usual.names[: max(1, min(2, len(_filled(cells))))]):
            if names and not set(names) <= set(ROLES) and all(find_name(name, cells) is not None for name in names):
                return True
        columns = [[row[k] for row in below if k < len(row) and not is_blank(row[k])] for k in range(len(cells))]
        for cell, column in zip(cells, columns, strict=True):
            if are_tags([cell]) and not meaning_of(cell) and (not column or are_tags(column)):
                return False  # `word` and `form` may well be a lemma and its form
        if len(cells) > 2 and len(below) > 2 and any(map(are_numbers, columns)):
            named = (cell for cell, column in zip(cells, columns, strict=True) if are_numbers(column))
            if all(cell[:1].isalpha() or not cell for cell in named):
                return True
        return is_header(cells, columns)

    def _positional(self, cells: Cells) -> list[str]:
        return [cells.get(key, "") for key in self.header] if isinstance(cells, dict) else cells

    @property
    def has_features(self) -> bool:
        return bool(self.layout.features)

    @property
    def columns(self) -> Columns:
        """Returns the layout for reading other files alike. It keeps positions only if names did not decide them."""
        source, target, features = self.layout
        named = [k for k in (source, target, *features) if k < len(self.header)]
        names = tuple(self.header[k].strip() for k in named) if len(named) == 2 + len(features) else ()
        if self.header and (self.has_keys or not self.config.columns or not set(self.config.columns) <= set(ROLES)):
            return Columns(ROLES[: 2 + self.has_features], names)
        return Columns(self.layout.roles(self.width), names)

    def _log(self, first: Row | None) -> None:
        source, target, features = self.layout
        parts = {"source": [source], "target": [target] * (target != ABSENT), "tags": features}
        names = dict(enumerate(map(shown, self.header)))
        found = [
            f"{role} {' + '.join(names.get(k, f'column {k + 1}') for k in pos)}" for role, pos in parts.items() if pos
        ]
        header = f"a header on line {self.header_line}; " if self.header_line else ""
        message = f"Reading {self.file.name} as {FORMATS[self.format].title}: {header}{', '.join(found)}"
        cells = [first.source, first.targets[0], first.features] if first else []
        quoting = f"{message}. First row: {' | '.join(map(shown, filter(None, cells)))}" if first else message
        log_quoting(logger, logging.INFO, message, quoting, brief=True)

    def _row(self, line: int, cells: Cells) -> Row | None:
        """Returns the record as a `Row`, or None if it is malformed."""
        cells = self._positional(cells)
        if len(cells) < self.width:
            cells = cells + [""] * (self.width - len(cells))
        source, target, features = self.layout
        if len(cells) > self.width and _filled(cells[self.width :]):
            if not (self.is_plain_pair and len(_filled(cells)) == 2):
                return None
            cells, source, target = _filled(cells), 0, 1  # the extra tabs only align the columns
        answer = "" if target == ABSENT else cells[target]
        answers = answer.texts if type(answer) is Variants else (answer,)
        return Row(line, cells[source], answers, " ".join([cells[k] for k in features]) if features else "")

    def _rows(self, records: Sequence[Record]) -> list[Row]:
        rows = []
        for line, cells in records:
            if line <= self.header_line or cells == self.header or (cells is not None and _is_empty(cells)):
                continue
            row = None if cells is None else self._row(line, cells)
            if row is None or (self.needs_target and cells is not None and len(cells) == 1):
                self._count_malformed(line, cells)
            rows.append(row or Row(line, "", ("",)))
        self.count += len(rows)
        return rows

    def _count_malformed(self, line: int, cells: Cells | None) -> None:
        self.malformed += 1
        self.first_malformed = self.first_malformed or line
        if (self.format, self.config.pairs_quoting) == ("tsv", "auto") and isinstance(cells, list) and len(cells) == 1:
            is_half_quoted = cells[0].count('"') % 2 and cells[0].strip('"') != cells[0]
            problem = f"{self.file.name}, line {line}: a quoted cell seems to hold a line break"
            require(not is_half_quoted, problem, "give --pairs-quoting csv if it does, and none if it does not")

    def _wrong_format(self) -> InputError:
        format = FORMATS[self.format]
        return InputError(
            f"{self.file.name}, line {self.first_malformed}: {self.malformed} of {self.count} rows are malformed; "
            f"read as {format.title}, a row has {format.shape}",
            "correct them, or give --format or --columns",
        )

    def blocks(self) -> Iterator[list[Row]]:
        """Yields the non-blank rows, as many at a time as can be read without blocking. Malformed ones lack a side."""
        lacks_features = self.needs_target and self.has_features
        for records in self._blocks:
            rows = self._rows(records)
            lacks_features = lacks_features and not any(row.features.strip() for row in rows)
            self.last_line = records[-1][0] if records else self.last_line
            if 2 * self.malformed > self.count:
                raise self._wrong_format()
            yield rows
        if self.malformed > max(_FEW_MALFORMED, _MALFORMED_SHARE * self.count):
            raise self._wrong_format()
        if lacks_features and self.count and self.format != "conllu":
            column = self.layout.features[0] + 1
            problem = f"{self.file.name}: column {column} should hold the features, and is empty throughout"
            raise InputError(problem, "fill it in, or leave it out of --columns")
        if self.malformed:
            logger.warning(
                "%s: %d of %d rows are malformed and dropped; the first is line %d",
                *(self.file.name, self.malformed, self.count, self.first_malformed),
            )

    def __iter__(self) -> Iterator[Row]:
        return itertools.chain.from_iterable(self.blocks())

    @property
    def has_a_row_a_line(self) -> bool:
        """Returns whether output line i matches input line i, so that a header or a blank line gets a blank output."""
        return self.format == "tsv" or (
            self.format == "lexicon" and any("\t" in line for line in self.file.first_lines)
        )
