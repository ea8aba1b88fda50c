"""Writes translations as lines, back into a CoNLL-U file, or into a workbook."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from s2s.cli.output import open_output
from s2s.config.commands import TranslateConfig
from s2s.config.options import require
from s2s.data.formats import conllu, workbook
from s2s.files.logs import LogFile
from s2s.files.storage import write_file
from s2s.inference.results import Request
from s2s.inference.source_file import SourceFile


class Answers:
    """A writer of one line for each request. A treebank is written back whole, with the answers in their field."""

    def __init__(self, write_lines: Callable[[Iterable[str]], None]) -> None:
        self.write_lines = write_lines

    def write(self, source: SourceFile, requests: Sequence[Request], texts: Iterable[str]) -> None:
        self.write_lines(texts if source.file.kept is None else self._treebank(source, requests, texts))

    def _treebank(self, source: SourceFile, requests: Sequence[Request], texts: Iterable[str]) -> Iterator[str]:
        kept, table = source.file.kept, source.table
        assert kept is not None and table
        for request, text in zip(requests, texts, strict=True):
            while kept[0][0] < request.line:
                yield kept.popleft()[1]
            line = kept.popleft()[1]
            yield conllu.with_field(line, table.header[table.layout.target], text) if request.text else line

    def finish(self, source: SourceFile) -> None:
        self.write_lines(line for _, line in source.file.kept or ())


class _LexiconAnswers(Answers):
    """A writer of lexicon entries, which skips repeated words and words without an answer."""

    def __init__(self, write_lines: Callable[[Iterable[str]], None]) -> None:
        super().__init__(write_lines)
        self.written: set[str] = set()

    def write(self, source: SourceFile, requests: Sequence[Request], texts: Iterable[str]) -> None:
        entries = {request.text.strip(): text for request, text in zip(requests, texts, strict=True) if text}
        self.write_lines(text for word, text in entries.items() if word not in self.written)
        self.written.update(entries)


class _WorkbookAnswers(Answers):
    """A collector of rows with the source, any tags and the output, since a workbook can only be written whole."""

    def __init__(self) -> None:
        self.rows: list[list[str]] = []
        self.is_finished = False

    def write(self, source: SourceFile, requests: Sequence[Request], texts: Iterable[str]) -> None:
        has_tags = bool(source.codec.feature_vocab)
        self.rows = self.rows or [["source", *["tags"] * has_tags, "output"]]
        for request, text in zip(requests, texts, strict=True):
            row = [request.text, *[request.features] * has_tags, text]
            require(
                len(self.rows) < workbook.MAX_ROWS and max(map(len, row)) <= workbook.MAX_CELL_CHARS,
                f"{source.file.name}, line {request.line}: a workbook holds at most {workbook.MAX_ROWS:,} rows, "
                f"and a cell {workbook.MAX_CELL_CHARS:,} characters",
                "give --output a name that does not end in .xlsx",
            )
            if request.text or not (source.table and request.line <= source.table.header_line):
                self.rows.append(row)

    def finish(self, source: SourceFile) -> None:
        self.is_finished = True


@contextlib.contextmanager
def open_answers(config: TranslateConfig, log: LogFile) -> Iterator[Answers]:
    """Opens the writer that suits the output. If the command fails, the answers so far are still written."""
    if not config.writes_workbook:
        with open_output(config.output) as write:
            log.open_beside(config.output)
            yield (_LexiconAnswers if config.writes_lexicon else Answers)(write)
        return
    path, answers = Path(str(config.output)), _WorkbookAnswers()
    require(path.parent.is_dir(), f"--output {path}: there is no such folder", "check the path")
    try:
        yield answers
    finally:
        if answers.is_finished or len(answers.rows) > 1:
            write_file(path, workbook.workbook_of(answers.rows))
            log.open_beside(config.output)
