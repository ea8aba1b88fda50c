"""Reads the input of s2s.translate: plain lines with any factor files, JSON requests, a table or transcripts."""

import bisect
import collections
import functools
import itertools
import logging
import os
import re
from collections.abc import Iterator, Sequence

from s2s.config.data import ROLES
from s2s.config.documents import parse_json
from s2s.config.options import require
from s2s.config.translation import TranslateConfig
from s2s.data.formats.choice import TEXT, choose_format, format_by_name
from s2s.data.formats.csv_file import DELIMITERS, delimiter_of
from s2s.data.formats.headings import meaning_of
from s2s.data.formats.records import in_blocks, numbered
from s2s.data.formats.table import Row, Table
from s2s.data.parallel import check_factors, refuse_table, unequal_lines
from s2s.data.reader import STDIN, display_name, read_lines
from s2s.data.text import require_few_tags
from s2s.inference.familiarity import familiarity
from s2s.inference.inputs import from_fields, from_text, require_factors, with_vectors
from s2s.inference.kept_file import KeptFile
from s2s.inference.results import Request
from s2s.inference.transcripts import transcript_files
from s2s.model.description import Description
from s2s.text.cells import tab_cells
from s2s.text.characters import is_blank
from s2s.text.profile import are_sentences

logger = logging.getLogger("s2s.inference")


def are_rows(lines: Sequence[str], roles: Sequence[str]) -> bool:
    """Returns whether most of these first lines have as many columns as the training rows."""
    filled = [line for line in lines if not is_blank(line)]
    return 2 * sum("\t" in line.strip() and line.count("\t") + 1 == len(roles) for line in filled) > len(filled)


class _FactorFiles:
    def __init__(self, path: str, paths: Sequence[str], encoding: str) -> None:
        self.path, self.paths = path, paths
        self.readers = [read_lines(name, encoding) for name in paths]

    def request(self, line: str, number: int) -> Request:
        factors = [next(reader, None) for reader in self.readers]
        for path, factor in zip(self.paths, factors, strict=True):
            require(
                factor is not None or is_blank(line),
                f"{path} ends before line {number} of {display_name(self.path)}",
                "give it a line for each",
            )
        lines = tuple(factor or "" for factor in factors)
        check_factors(line, lines, [f"{path}, line {number}" for path in self.paths])
        return Request(line, lines)

    def check_end(self, count: int) -> None:
        for path, reader in zip(self.paths, self.readers, strict=True):
            surplus = [is_blank(line) for line in reader]
            if not all(surplus):
                raise unequal_lines([self.path, path], [count, count + len(surplus)])


class SourceFile:
    def __init__(self, config: TranslateConfig, description: Description) -> None:
        self.config, self.codec = config, description.codec
        self.unit = description.profile.unit
        if config.input_factors:
            count = len(config.input_factors)
            require_factors(count, self.codec.factor_count, "--input-factors", "give a file for each")
        self.transcripts: list[str] = []  # the files of a folder
        self.last_lines: list[int] = []  # of those that have been read, counting through all of them
        if config.input and os.path.isdir(config.input):
            problem = f"--input {config.input} is a folder"
            require(config.writes_lexicon, problem, "name a file, or give --output-type mfa, kaldi or cmudict")
            self.transcripts = transcript_files(config.input, config.output)
        path = self.transcripts[0] if self.transcripts else config.input or STDIN
        self.file = KeptFile(path, config.search.read.encoding, live=True)
        self.format = TEXT if self.transcripts else self._format()
        self._keep_what_the_output_repeats()
        self.table = None
        if self.format != TEXT:
            measure = functools.partial(familiarity, description.text_model())
            self.table = Table(self.file, config.table, self.codec.columns, self.format, measure)
        if self.table and self.codec.feature_vocab and self.table.first_row and description.profile.needs_tags:
            problem = f"the model takes features, and {self.file.name} has none"
            require(self.table.has_features, problem, "add a column of tags, or name it in --columns")

    def _keep_what_the_output_repeats(self) -> None:
        config = self.config
        if not config.writes_table:
            if self.format == "conllu" and config.printed_type == "translation":
                self.file.lines = collections.deque()
        elif self.format == "xlsx" and config.writes_workbook:
            self.file.keep_content()
        elif self.format in ("csv", "tsv") and format_by_name(config.output or "") in (None, self.format):
            has_columns = self.format == "tsv" or delimiter_of(self.file, config.table) in DELIMITERS.values()
            self.file.raw_lines = collections.deque() if has_columns else None

    def is_running_text(self) -> bool:
        """Returns whether a lexicon is to be made of the words in the lines, and not of the lines themselves."""
        if self.config.running_text is not None or self.transcripts:
            return self.config.running_text is not False
        lines = self.table.sample.column(self.table.layout.source).filled if self.table else self.file.first_lines
        are_punctuated = 3 * sum(line.rstrip().endswith((".", "!", "?")) for line in lines) > max(3, len(lines))
        if is_running_text := (are_sentences(lines) or are_punctuated) and not self.config.json_input:
            logger.info("%s is running text, so its words get the entries; see --no-running-text.", self.file.name)
        return is_running_text

    def line_name(self, line: int) -> str:
        if not self.transcripts:
            return f"line {line}"
        index = bisect.bisect_left(self.last_lines, line)
        return f"line {line - (self.last_lines[index - 1] if index else 0)} of {self.transcripts[index]}"

    def _format(self) -> str:
        config, codec, lines = self.config, self.codec, self.file.first_lines
        if config.json_input or config.input_factors:
            return TEXT
        writes_phones = codec.config.tokenizer == ("char", "word")
        found = choose_format(self.file, config.table, may_be_lexicon=writes_phones)
        is_described = config.table.format != "auto" or config.table.columns or config.table.pairs_header == "yes"
        has_tabs = any("\t" in line for line in lines)
        if is_described or not (found == "tsv" or (found == "lexicon" and has_tabs)):
            return found
        if codec.feature_vocab:  # without a header, the model finds its own tags in each line
            has_ids = all(re.match(r"\d+\t.*\t", line) for line in lines)
            return "tsv" if has_ids or self._has_header() or codec.columns.roles.count("features") > 1 else TEXT
        if config.search.read.allow_tabs:
            return TEXT
        if format_by_name(self.file.path) or self._is_like_training(found):
            return found
        refuse_table(self.file.path, lines, "give --format tsv, or only its source column, as from `cut -f1`", fewest=2)
        return TEXT

    def _is_like_training(self, format: str) -> bool:
        """Returns whether the input looks like the training table. A lone sentence, or numbered sentences, do not."""
        lines, roles = self.file.first_lines, self.codec.columns.roles
        if self.unit == "unknown" and not roles:
            return False
        if (
            self.unit in ("sentences", "lines")
            and not roles
            and (len(lines) < 2 or lines[0].partition("\t")[0].isdigit())
        ):
            return False
        return are_rows(lines, roles or ROLES[:2]) or self._has_header() or format == "lexicon"

    def _has_header(self) -> bool:
        cells = next((tab_cells(line) for line in self.file.first_lines if "\t" in line.strip()), [])
        return sum(bool(cell.strip() in self.codec.columns.names or meaning_of(cell)) for cell in cells) > 1

    def _place(self, line: int) -> str:
        return f"{self.file.name}, line {line}"

    def _from_row(self, row: Row) -> Request:
        text = row.source.replace("\n", " ")
        if not self.codec.feature_vocab:
            return from_text(text, self.codec, self._place(row.line))
        require_few_tags(len(self.codec.tag_ids(row.features)), self._place(row.line))
        return Request(text, features=row.features)

    def _table_blocks(self, table: Table) -> Iterator[Iterator[tuple[int, Request]]]:
        done = 0

        def requests(rows: Sequence[Row]) -> Iterator[tuple[int, Request]]:
            nonlocal done
            last = table.last_line if table.has_a_row_a_line else 0
            for row in rows:
                yield from ((line, Request("")) for line in range(done + 1, min(row.line, last)))
                yield row.line, self._from_row(row)
                done = row.line
            yield from ((line, Request("")) for line in range(done + 1, last + 1))
            done = max(done, last)

        return map(requests, table.blocks())

    def _text_blocks(self) -> Iterator[Iterator[tuple[int, Request]]]:
        config, count = self.config, 0
        factors = _FactorFiles(self.file.path, config.input_factors, config.search.read.encoding)

        def request(number: int, line: str) -> Request:
            place = self._place(number)
            if config.input_factors:
                return factors.request(line, number)
            if config.json_input and not is_blank(line):
                return from_fields(parse_json(line, place), self.codec, place)
            return from_text(line, self.codec, place, ", or give --input-factors")

        for lines in numbered(self.file.blocks()):
            yield ((number, request(number, line)) for number, line in lines)
            count += len(lines)
        factors.check_end(count)

    def _transcript_lines(self) -> Iterator[tuple[int, Request]]:
        number, has_text = 0, False
        for path in self.transcripts:
            for line in read_lines(path, self.config.search.read.encoding):
                number, has_text = number + 1, has_text or not is_blank(line)
                yield number, Request(line)
            self.last_lines.append(number)
        require(has_text, f"the .txt and .lab files in {self.config.input} hold no text", "check the folder")

    def _blocks(self) -> Iterator[Iterator[tuple[int, Request]]]:
        if self.transcripts:
            return iter([self._transcript_lines()])
        return self._table_blocks(self.table) if self.table else self._text_blocks()

    def chunks(self, size: int) -> Iterator[list[Request]]:
        """Yields up to `size` requests at a time, without waiting for more. Those before an error come first."""

        def finished(line: int, request: Request) -> Request:
            request.line = line
            return with_vectors(request, self.codec, self.config.source_root, self._place(line))

        for block in self._blocks():
            yield from in_blocks(itertools.starmap(finished, block), size)
