"""Score given translations: how likely a model finds each target, given its source."""

import logging
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from s2s.cli.output import open_output
from s2s.cli.run import run_command
from s2s.cli.start import import_torch
from s2s.config.commands import ScoreConfig
from s2s.config.data import ParallelFiles
from s2s.errors import InputError
from s2s.logs import log_file
from s2s.overwrites import Inputs

if TYPE_CHECKING:
    from s2s.inference.scoring import Item, ScoringPipeline

logger = logging.getLogger("s2s.score")

_CHUNK = 5000  # pairs that are sorted by length together


def _chunks(config: ScoreConfig, scoring: "ScoringPipeline") -> Iterator[list["Item"]]:
    """All pairs before a fault are delivered first."""
    from s2s.data.parallel import read_pairs
    from s2s.inference.results import Request

    files = ParallelFiles(config.source, (config.target,), config.source_factors, read=config.read)
    chunk = []
    try:
        for pair in read_pairs(files, "give its columns as two files"):
            chunk.append(scoring.prepare(Request(pair.source, pair.factors), pair.target, pair.line, files.name))
            if len(chunk) == _CHUNK:
                yield chunk
                chunk = []
    except InputError:
        yield chunk
        raise
    yield chunk


def _score(given: dict[str, Any]) -> None:
    config = ScoreConfig.build(given)
    Inputs(ScoreConfig, given).protect_results(config.output, not config.log.no_logfile)
    import_torch()

    from s2s.backends.device import claim_process
    from s2s.inference.formats import format_score
    from s2s.inference.inputs import require_factors
    from s2s.inference.loading import load_ensemble
    from s2s.inference.notes import NoteLog
    from s2s.inference.scoring import ScoringPipeline

    claim_process(config.device)
    kind = "json" if config.attention else config.output_type
    count = 0
    with log_file(bool(config.output) and not config.log.no_logfile) as log:
        ensemble = load_ensemble([config.model], (), config.device)
        notes = NoteLog()
        scoring = ScoringPipeline(ensemble, config.scoring, notes, config.attention, config.read.allow_tabs)
        require_factors(
            len(config.source_factors), scoring.codec.factor_count, "--source-factors", "give a file for each"
        )
        with open_output(config.output) as write, notes:
            log.open_beside(config.output)
            for chunk in filter(None, _chunks(config, scoring)):
                results = enumerate(scoring.score(chunk), count + 1)
                write(format_score(kind, number, result, scoring.codec) for number, result in results)
                count += len(chunk)
        logger.info("Scored %d pairs.", count)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("score", __doc__, ScoreConfig, _score, argv)


if __name__ == "__main__":
    sys.exit(main())
