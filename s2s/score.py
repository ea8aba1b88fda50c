"""Score given translations: how likely a model finds each target, given its source."""

import itertools
import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from s2s.cli.output import open_output
from s2s.cli.run import run_command
from s2s.cli.start import import_torch
from s2s.config.commands import ScoreConfig
from s2s.config.data import ParallelFiles
from s2s.config.options import require
from s2s.data.formats.records import in_blocks
from s2s.data.parallel import Pair, open_table, pairs_of, read_pairs, refuse_table
from s2s.data.reader import display_name
from s2s.data.text import require_few_tags
from s2s.files.logs import log_file
from s2s.files.overwrites import Inputs
from s2s.text.cells import tab_cells

if TYPE_CHECKING:
    from s2s.data.codec import Codec
    from s2s.inference.scoring import Item, ScoringPipeline

logger = logging.getLogger("s2s.score")

_CHUNK = 5000  # pairs that are sorted by length together


def _rows(config: ScoreConfig, codec: "Codec") -> Iterator[Pair]:
    """Yields the pairs of --pairs. In tab-separated text, a header or a blank line gives an empty pair."""
    table = open_table(ParallelFiles(pairs=config.pairs, read=config.read, table=config.table), codec.columns)
    problem = f"the model takes features, and {table.file.name} has none"
    require(table.has_features or not codec.feature_vocab, problem, "name their column in --columns")
    line = 0
    for pair in pairs_of(table):
        if table.has_a_row_a_line:
            yield from (Pair(skipped, "", "") for skipped in range(line + 1, pair.line))
        require_few_tags(len(codec.tag_ids(pair.features)), f"{table.file.name}, line {pair.line}")
        yield pair if codec.feature_vocab else pair._replace(features="")
        line = pair.line


def _lines(config: ScoreConfig, codec: "Codec") -> Iterator[Pair]:
    """Yields the pairs of --source and --target. The source may have columns, as for s2s.translate."""
    from s2s.inference.inputs import from_text
    from s2s.inference.source_file import are_rows

    cure, roles = "give it to --pairs", codec.columns.roles
    files = ParallelFiles(config.source, (config.target,), config.source_factors, read=config.read)
    if not roles:
        yield from read_pairs(files, cure=cure)
        return
    pairs = read_pairs(replace(files, read=replace(config.read, allow_tabs=True)))
    first = list(itertools.islice(pairs, _CHUNK))
    has_rows = not (codec.feature_vocab or config.read.allow_tabs) and are_rows([pair.source for pair in first], roles)
    if not config.read.allow_tabs:
        refuse_table(config.target, [pair.target for pair in first], cure)
    if not (config.read.allow_tabs or has_rows or codec.feature_vocab):
        refuse_table(config.source, [pair.source for pair in first], cure)
    for pair in itertools.chain(first, pairs):
        line = dict(zip(roles, tab_cells(pair.source), strict=False)).get("source", "") if has_rows else pair.source
        request = from_text(line, codec, f"{display_name(config.source)}, line {pair.line}")
        yield pair._replace(source=request.text, features=request.features)


def _items(config: ScoreConfig, scoring: "ScoringPipeline") -> Iterator["Item"]:
    from s2s.inference.inputs import with_vectors
    from s2s.inference.results import Request

    name = config.pairs or f"{config.source} and {config.target}"
    for pair in _rows(config, scoring.codec) if config.pairs else _lines(config, scoring.codec):
        request = Request(pair.source, pair.factors, features=pair.features)
        request = with_vectors(request, scoring.codec, config.source_root, f"{name}, line {pair.line}")
        yield scoring.prepare(request, pair.target, pair.line, name)


def _score(given: dict[str, Any]) -> None:
    config = ScoreConfig.build(given)
    Inputs(ScoreConfig, given).protect_results(config.output, not config.log.no_logfile)
    import_torch()

    from s2s.backends.device import claim_process
    from s2s.inference.formats import format_score
    from s2s.inference.inputs import check_array_flags, require_factors
    from s2s.inference.loading import load_ensemble
    from s2s.inference.notes import NoteLog
    from s2s.inference.scoring import ScoringPipeline

    claim_process(config.device)
    kind = "json" if config.attention else config.output_type
    count = 0
    with log_file(bool(config.output) and not config.log.no_logfile) as log:
        ensemble = load_ensemble([config.model], (), config.device)
        check_array_flags(ensemble.codec, config.source_root, config.output)
        notes = NoteLog()
        scoring = ScoringPipeline(ensemble, config.scoring, notes, config.attention, config.read.allow_tabs)
        require_factors(
            len(config.source_factors), scoring.codec.factor_count, "--source-factors", "give a file for each"
        )
        with open_output(config.output) as write, notes:
            log.open_beside(config.output)
            for chunk in filter(None, in_blocks(_items(config, scoring), _CHUNK)):
                results = enumerate(scoring.score(chunk), count + 1)
                write(
                    format_score(kind, number, result, scoring.codec, bool(ensemble.copying))
                    for number, result in results
                )
                count += len(chunk)
        logger.info("Scored %d pairs.", count)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("score", __doc__, ScoreConfig, _score, argv)


if __name__ == "__main__":
    sys.exit(main())
