"""Writes translations as lines, back into a CoNLL-U file, as a lexicon, or as a table."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from s2s.cli.filled_table import TableFiller, WriteRows, keeping_corrections, open_filled_table
from s2s.cli.output import open_output
from s2s.config.translation import TranslateConfig
from s2s.data.formats import conllu
from s2s.files.logs import LogFile
from s2s.inference.lexicon_output import LexiconWriter
from s2s.inference.results import Request, Translation
from s2s.inference.source_file import SourceFile
from s2s.inference.translation import TranslationPipeline

Answered = Iterable[tuple[Request, Translation]]
Render = Callable[[Request, Translation], str]  # formats one result as --output-type asks


class Answers:
    """A writer of one line for each request. A treebank is written back whole, with the answers in their field."""

    def __init__(self, write_lines: Callable[[Iterable[str]], None], source: SourceFile) -> None:
        self.write_lines, self.source = write_lines, source

    def to_translate(self, requests: Sequence[Request]) -> Sequence[Request]:
        return requests

    def write(self, answered: Answered, render: Render) -> None:
        texts = ((request, render(request, result)) for request, result in answered)
        self.write_lines((text for _, text in texts) if self.source.file.lines is None else self._treebank(texts))

    def _treebank(self, texts: Iterable[tuple[Request, str]]) -> Iterator[str]:
        kept, table = self.source.file.lines, self.source.table
        assert kept is not None and table
        for request, text in texts:
            while kept[0][0] < request.line:
                yield kept.popleft()[1]
            line = kept.popleft()[1]
            yield conllu.with_answer(line, table.layout.source, table.layout.target, text) if request.text else line

    def finish(self) -> None:
        self.write_lines(line for _, line in self.source.file.lines or ())


class _LexiconAnswers(Answers):
    def __init__(
        self, write_lines: Callable[[Iterable[str]], None], source: SourceFile, lexicon: LexiconWriter
    ) -> None:
        super().__init__(write_lines, source)
        self.lexicon = lexicon

    def to_translate(self, requests: Sequence[Request]) -> Sequence[Request]:
        return self.lexicon.to_translate(requests)

    def write(self, answered: Answered, render: Render) -> None:
        self.write_lines(line for request, result in answered for line in self.lexicon.lines(request.text, result))


class _TableAnswers(Answers):
    def __init__(self, write_rows: WriteRows, filler: TableFiller) -> None:
        self.write_rows, self.filler = write_rows, filler

    def write(self, answered: Answered, render: Render) -> None:
        self.write_rows(row for pair in answered for row in self.filler.rows(*pair, render(*pair)))

    def finish(self) -> None:
        self.write_rows(self.filler.last_rows())


@contextlib.contextmanager
def open_answers(
    config: TranslateConfig, source: SourceFile, pipeline: TranslationPipeline, log: LogFile
) -> Iterator[Answers]:
    """Opens the writer that suits the output."""
    if config.writes_table:
        filler = TableFiller(config, source, "probability" if pipeline.gives_probabilities else "score")
        with keeping_corrections(config.output), open_filled_table(config.output, source, filler) as write_rows:
            log.open_beside(config.output)
            yield _TableAnswers(write_rows, filler)
        return
    lexicon = LexiconWriter(config, pipeline.reader, source.is_running_text()) if config.writes_lexicon else None
    with open_output(config.output) as write:
        log.open_beside(config.output)
        yield _LexiconAnswers(write, source, lexicon) if lexicon else Answers(write, source)
