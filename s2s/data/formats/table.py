"""Reads a file of pairs in any format as rows of a source, its targets and its tags."""

import itertools
import logging
import statistics
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from s2s.config.data import ROLES, Columns, TableConfig, are_roles
from s2s.config.kinds import shown
from s2s.config.options import require
from s2s.data.formats import conllu, lexicon
from s2s.data.formats.choice import FORMATS, TEXT, choose_format, unknown_format
from s2s.data.formats.columns import Familiarity, find_layout, with_tags
from s2s.data.formats.contents import ENOUGH_ROWS, Column, similarity
from s2s.data.formats.filled import filled_columns
from s2s.data.formats.headings import has_names, is_header, names_an_answer
from s2s.data.formats.layout import ABSENT, FirstRows, Layout
from s2s.data.formats.records import Blocks, Cells, Listed, Record, Unusable, Variants
from s2s.data.reader import InputFile
from s2s.errors import InputError
from s2s.files.logs import log_quoting
from s2s.text.characters import is_blank

logger = logging.getLogger("s2s.data")

_SAMPLE = 1000  # rows that are examined to find the columns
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


def _are_answers(cells: Sequence[str]) -> bool:
    """Returns whether the lists among these cells hold several answers each, and not the tokens of one."""
    lists = [cell.texts for cell in cells if isinstance(cell, Listed)]
    if 2 * sum(len(texts) == 1 or " " in texts[0].strip() for texts in lists) > len(lists):
        return True
    return bool(lists) and statistics.fmean(similarity(texts[0], texts[-1]) for texts in lists if texts[1:]) > 0.45


class Table:
    """A file of pairs, which can be iterated over once. The constructor reads the first rows to find the columns.

    `usual` is how the run's first file was read. Input that is to be translated needs no target column. For it, the
    caller passes the format that it has already chosen as `answer_format`, and the model's `familiarity` with a column.
    With `skips_outputs`, the columns that s2s.translate has added to the table are no targets.
    """

    def __init__(
        self,
        file: InputFile,
        config: TableConfig,
        usual: Columns | None = None,
        answer_format: str | None = None,
        familiarity: Familiarity | None = None,
        skips_outputs: bool = False,
    ) -> None:
        self.file, self.config, self.skips_outputs = file, config, skips_outputs
        self.kept: deque[Record] | None = None  # if a caller sets it, it gets every record that `blocks` reads
        self.needs_target = needs_target = answer_format is None
        # A model stores no roles for plain pairs.
        roles = (usual and usual.roles) or config.usual_columns or (ROLES[:2] if usual and needs_target else ())
        self.usual = Columns(roles, usual.names if usual else ())
        self.format = answer_format or choose_format(file, config)
        require(self.format != TEXT, f"--format text: {file.name} must hold pairs", "drop the flag")
        self.last_line = self.count = self.malformed = self.first_malformed = 0
        self.unusable = Counter[str]()  # rows, by the reason
        self._blocks, records = self._first_records(FORMATS[self.format].read(file, config))
        rows = [(line, cells) for line, cells in records[: 2 * _SAMPLE] if cells and _filled(cells)][:_SAMPLE]
        if records and not rows and (lines := [line for line, cells in records if cells is None]):
            self.malformed, self.first_malformed, self.count = len(lines), lines[0], len(lines)
            raise self._wrong_format()
        self.has_keys = bool(rows) and isinstance(rows[0][1], dict)
        self.header_line, self.header = (0, self._keys(rows)) if self.has_keys else self._header(rows)
        body = [self.positional(cells) for line, cells in rows if line > self.header_line]
        self.sample = sample = FirstRows(file.name, self.header, body)
        self.widest = max(map(len, [self.header, *body]))  # of the first rows, with their empty and stray cells
        self.layout, self.constants = self._layout(body, familiarity)
        self.width = max(sample.width, len(self.header), len(config.columns), *(k + 1 for k in self.layout[:2]))
        self.is_plain_pair = not (self.header or config.columns or self.layout.features) and len(sample.columns) == 2
        sources, targets = ([cells[k] for cells in body if 0 <= k < len(cells)] for k in self.layout[:2])
        self.answer_types = (Variants, Listed) if _are_answers(targets) else (Variants,)
        is_lexicon = self.format == "lexicon" or lexicon.are_phones(targets)
        self.variant_marks = lexicon.VariantMarks(sources) if is_lexicon else None
        require(
            2 * sum(isinstance(cell, Listed) and " " in "".join(cell.texts[1:]) for cell in sources) <= len(sources),
            f"{file.name}: the source, {shown(sample.column(self.layout.source).name)}, is a list of several texts",
            "give each pair a row of its own",
        )
        whole = (row for row in rows if row[0] > self.header_line and len(_filled(row[1])) > needs_target)
        self.first_row = next((self._row(line, cells) for line, cells in whole), None)
        self._log(self.first_row)

    def _layout(self, body: Sequence[Sequence[str]], familiarity: Familiarity | None) -> tuple[Layout, list[Column]]:
        sample = self.sample
        if given := self.config.columns or (self._lemma_columns() if self.format == "conllu" and body else ()):
            layout = sample.named_by(given, self.has_keys)
            has_target = layout.target != ABSENT or not (self.needs_target or self.format == "conllu")
            require(has_target, f"--columns {','.join(given)} names no target", "name the source, and then the target")
            takes_tags = not self.needs_target and "features" in self.usual.roles and not are_roles(given)
            return with_tags(sample, layout) if takes_tags else layout, []
        if self.needs_target and len(sample.columns) == 1:
            for cell in itertools.chain.from_iterable(body):
                if isinstance(cell, Unusable):
                    raise InputError(f"{self.file.name}: a column holds {cell.reason}", "give its cells values")
            raise unknown_format(self.file, "has only one column, and pairs need two")
        return find_layout(sample, self.usual, self.needs_target, familiarity, self.skips_outputs)

    def _first_records(self, blocks: Blocks) -> tuple[Blocks, list[Record]]:
        """Reads ahead. Returns an iterator over all the blocks, and the records of the first few."""
        records: list[Record] = []
        for block in blocks:
            records += block
            if len(records) >= _SAMPLE or (self.file.live and any(cells for _, cells in records)):
                break
        return itertools.chain([records], blocks), records

    def _lemma_columns(self) -> tuple[str, ...]:
        names = self.usual.names if set(self.header) >= set(self.usual.names) > {"form", "lemma"} else conllu.COLUMNS
        return (*names[:2], *(name for name in names[2:] if name in self.header))

    def _keys(self, rows: Sequence[tuple[int, Cells]]) -> list[str]:
        """Returns the keys in the fullest row's order, but with usual target names last, as programs may sort keys."""
        fullest_first = sorted((cells for _, cells in rows), key=len, reverse=True)
        return sorted(dict.fromkeys(itertools.chain.from_iterable(fullest_first)), key=names_an_answer)

    def _header(self, rows: Sequence[tuple[int, Cells]]) -> tuple[int, list[str]]:
        """Returns the header's line number and cells. Narrower rows above it are skipped as a title.

        Without a header the cells are [], and the line is the last of any `#` comments at the top.
        """
        if self.config.pairs_header == "no" or not rows:
            return 0, []
        widths = [len(_filled(cells)) for _, cells in rows]
        usual_width = sorted(widths)[len(widths) // 2]
        for index, (line, cells) in enumerate(rows[:_MAX_TITLE_ROWS]):
            if widths[index] < min(2, max(widths)):
                continue
            if self._is_header(list(cells), [list(below) for _, below in rows[index + 1 :]]):
                return line, list(cells)
            if widths[index] >= usual_width and (widths[0] >= usual_width or index > 3):  # a title may go on
                break
        if not are_roles(self.config.columns):
            for line, cells in rows[:_MAX_TITLE_ROWS]:
                if has_names(list(cells), self.config.columns):
                    return line, list(cells)
        comments = itertools.takewhile(lambda row: len(_filled(row[1])) == 1 and _filled(row[1])[0][0] == "#", rows)
        return max((line for line, _ in comments if usual_width > 1), default=0), []

    def _is_header(self, cells: list[str], below: Sequence[list[str]]) -> bool:
        if self.config.pairs_header == "yes" or filled_columns(cells):
            return True
        for names in (self.config.columns, self.usual.names[: max(1, min(2, len(_filled(cells))))]):
            if names and not are_roles(names) and has_names(cells, names):
                return True
        return len(_filled(cells)) > 1 and is_header(cells, below)

    def positional(self, cells: Cells) -> list[str]:
        if isinstance(cells, dict):
            return [cells.get(key, "") for key in self.header]
        return cells

    @property
    def has_features(self) -> bool:
        return bool(self.layout.features)

    @property
    def columns(self) -> Columns:
        """Returns the layout for reading other files alike. It keeps positions only if names did not decide them."""
        source, target, features = self.layout
        named = [k for k in (source, target, *features) if k < len(self.header)]
        names = tuple(self.header[k].strip() for k in named) if len(named) == 2 + len(features) else ()
        if self.header and (self.has_keys or not self.config.columns or not are_roles(self.config.columns)):
            return Columns(ROLES[: 2 + self.has_features], names)
        return Columns(self.layout.roles(self.width), names)

    def require_clear_direction(self) -> None:
        """Asks if each source has many similar targets and each target one source, as when lemmas come first."""
        sources, targets = (self.sample.column(k) for k in self.layout[:2])
        if self.config.columns or self.has_features or not sources.resembles(targets):
            return
        pairs = len(set(zip(sources.cells, targets.cells, strict=True)))
        if pairs >= max(ENOUGH_ROWS, 3 * len(sources.values)) and len(targets.values) >= 0.9 * pairs:
            reverse, as_it_is = map(self.sample.flag_for, (self.layout.swapped(), self.layout))
            raise InputError(
                f"{self.file.name} has many targets for each source, and one source for each target",
                f"give {reverse} to learn the other direction, or {as_it_is} to keep this one",
            )

    def _log(self, first: Row | None) -> None:
        source, target, features = self.layout
        parts = {"source": [source], "target": [target] * (target != ABSENT), "tags": features}
        names = dict(enumerate(map(shown, self.header)))
        found = [
            f"{role} {' + '.join(names.get(k, f'column {k + 1}') for k in pos)}" for role, pos in parts.items() if pos
        ]
        header = f"a header on line {self.header_line}; " if self.header and self.header_line else ""
        message = f"Reading {self.file.name} as {FORMATS[self.format].title}: {header}{', '.join(found)}"
        cells = [first.source, first.targets[0], first.features] if first else []
        quoting = f"{message}. First row: {' | '.join(map(shown, filter(None, cells)))}" if first else message
        log_quoting(logger, logging.INFO, message, quoting, brief=True)

    def _row(self, line: int, cells: Cells) -> Row | None:
        """Returns the record as a `Row`, or None if it is malformed."""
        cells = self.positional(cells)
        if len(cells) < self.width:
            cells = cells + [""] * (self.width - len(cells))
        source, target, features = self.layout
        may_have_notes = self.format == "xlsx" and self.header and not self.needs_target  # no cell can be out of place
        if len(cells) > self.width and _filled(cells[self.width :]) and not may_have_notes:
            if not (self.is_plain_pair and len(_filled(cells)) == 2):
                return None
            cells, source, target = _filled(cells), 0, 1  # the extra tabs only align the columns
        answer = "" if target == ABSENT else cells[target]
        answers = answer.texts if isinstance(answer, self.answer_types) else (answer,)
        word = self.variant_marks.removed(cells[source]) if self.variant_marks else cells[source]
        return Row(line, word, answers, " ".join([cells[k] for k in features]) if features else "")

    def _rows(self, records: Sequence[Record]) -> list[Row]:
        rows = []
        for line, cells in records:
            if line <= self.header_line or cells == self.header or (cells is not None and _is_empty(cells)):
                continue
            row = None if cells is None else self._row(line, cells)
            if row is None or (self.needs_target and cells is not None and len(cells) == 1):
                self._count_malformed(line, cells)
            elif not (row.source and row.targets[0]):
                self.unusable.update({cell.reason for cell in (row.source, *row.targets) if type(cell) is Unusable})
            rows.append(row or Row(line, "", ("",)))
        self.count += len(rows)
        return rows

    def _require_one_task(self, records: Sequence[Record]) -> None:
        """Asks if a skipped column of languages or tags varies. In a sorted file, it may do so only far down."""
        rows = [(line, self.positional(cells)) for line, cells in records if cells and line > self.header_line]
        for column in self.constants:
            values = column.filled[0], column.name, ""
            for line, cells in rows:
                if "".join(cells[column.index : column.index + 1]).strip() not in values:
                    as_tags = self.layout._replace(features=(*self.layout.features, column.index))
                    doubt = f"column {column.index + 1}, which may hold languages or tags, changes on line {line}"
                    raise self.sample.question(doubt, as_tags)

    def _count_malformed(self, line: int, cells: Cells | None) -> None:
        self.malformed += 1
        self.first_malformed = self.first_malformed or line
        guesses_quoting = self.config.pairs_quoting == "auto" and self.has_a_row_a_line
        if guesses_quoting and isinstance(cells, list) and len(cells) == 1:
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
        lacks_features, lacks_targets = self.needs_target and self.has_features, self.needs_target
        for records in self._blocks:
            if self.kept is not None:
                self.kept.extend(records)
            if self.constants:
                self._require_one_task(records)
            rows = self._rows(records)
            lacks_features = lacks_features and not any(row.features.strip() for row in rows)
            lacks_targets = lacks_targets and not any(row.targets[0] for row in rows)
            self.last_line = records[-1][0] if records else self.last_line
            if 2 * self.malformed > self.count:
                raise self._wrong_format()
            yield rows
        if self.malformed > max(_FEW_MALFORMED, _MALFORMED_SHARE * self.count):
            raise self._wrong_format()
        for reason, count in self.unusable.items():
            require(count < self.count, f"{self.file.name}: each row holds {reason}", "give its cells values")
            logger.warning("%s: %d of %d rows hold %s, and are not used", self.file.name, count, self.count, reason)
        if lacks_targets and self.count and self.header:
            name = (str.upper if self.format == "conllu" else shown)(self.header[self.layout.target])
            problem = f"{self.file.name}: the target, {name}, is empty throughout"
            raise InputError(problem, "fill it in, or name another in --columns")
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
