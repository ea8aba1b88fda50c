"""Writes translations as lines, back into a CoNLL-U file, as a lexicon, or into a workbook."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from s2s.cli.output import open_output
from s2s.cli.tables import Cells, open_table_output
from s2s.config.commands import TranslateConfig
from s2s.data.formats import conllu
from s2s.files.logs import LogFile
from s2s.inference.lexicon_output import LexiconWriter
from s2s.inference.results import Request, Translation
from s2s.inference.source_file import SourceFile

Answered = Iterable[tuple[Request, Translation]]
Render = Callable[[Request, Translation], str]  # formats one result as --output-type asks


class Answers:
    """A writer of one line for each request. A treebank is written back whole, with the answers in their field."""

    def __init__(self, write_lines: Callable[[Iterable[str]], None]) -> None:
        self.write_lines = write_lines

    def to_translate(self, requests: Sequence[Request]) -> Sequence[Request]:
        return requests

    def write(self, source: SourceFile, answered: Answered, render: Render) -> None:
        texts = ((request, render(request, result)) for request, result in answered)
        self.write_lines((text for _, text in texts) if source.file.kept is None else self._treebank(source, texts))

    def _treebank(self, source: SourceFile, texts: Iterable[tuple[Request, str]]) -> Iterator[str]:
        kept, table = source.file.kept, source.table
        assert kept is not None and table
        for request, text in texts:
            while kept[0][0] < request.line:
                yield kept.popleft()[1]
            line = kept.popleft()[1]
            yield conllu.with_answer(line, table.layout.source, table.layout.target, text) if request.text else line

    def finish(self, source: SourceFile) -> None:
        self.write_lines(line for _, line in source.file.kept or ())


class _LexiconAnswers(Answers):
    def __init__(self, write_lines: Callable[[Iterable[str]], None], config: TranslateConfig) -> None:
        super().__init__(write_lines)
        self.lexicon = LexiconWriter(config.output_type, config.probability_mass)

    def to_translate(self, requests: Sequence[Request]) -> Sequence[Request]:
        return self.lexicon.new_words(requests)

    def write(self, source: SourceFile, answered: Answered, render: Render) -> None:
        self.write_lines(line for request, result in answered for line in self.lexicon.lines(request.text, result))


class _WorkbookAnswers(Answers):
    """A writer of rows with the source, any tags and the output. Each entry of an n-best list has a column."""

    def __init__(self, write_rows: Callable[[Iterable[Cells]], None], config: TranslateConfig) -> None:
        self.write_rows = write_rows
        self.outputs = 1 if config.attention else config.search.nbest_size
        self.has_header = False

    def write(self, source: SourceFile, answered: Answered, render: Render) -> None:
        has_tags = bool(source.codec.feature_vocab)
        if not self.has_header:
            others = (f"output {rank}" for rank in range(2, self.outputs + 1))
            self.write_rows([["source", *["tags"] * has_tags, "output", *others]])
            self.has_header = True
        for request, result in answered:
            if request.text or not (source.table and request.line <= source.table.header_line):
                texts = [other.text for other in result.alternatives] if self.outputs > 1 else [render(request, result)]
                self.write_rows([[request.text, *[request.features] * has_tags, *texts]])

    def finish(self, source: SourceFile) -> None:
        pass


@contextlib.contextmanager
def open_answers(config: TranslateConfig, log: LogFile) -> Iterator[Answers]:
    """Opens the writer that suits the output."""
    if config.writes_workbook:
        with open_table_output(config.output) as write_rows:
            log.open_beside(config.output)
            yield _WorkbookAnswers(write_rows, config)
        return
    with open_output(config.output) as write:
        log.open_beside(config.output)
        yield _LexiconAnswers(write, config) if config.writes_lexicon else Answers(write)
