"""Translate text, or the source column of a table, with a trained model. Output line i answers input line i."""

import glob
import itertools
import logging
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from s2s.cli.run import run_command
from s2s.cli.start import import_torch
from s2s.config.options import require
from s2s.config.translation import TranslateConfig
from s2s.files.logs import log_file
from s2s.files.overwrites import Inputs

if TYPE_CHECKING:
    from s2s.cli.writers import Answers
    from s2s.inference.notes import NoteLog
    from s2s.inference.results import Request, Translation
    from s2s.inference.source_file import SourceFile
    from s2s.inference.translation import TranslationPipeline

logger = logging.getLogger("s2s.translate")


def _picture_stem(config: TranslateConfig) -> str:
    return f"{config.output or 'align'}_"


def _trace_path(config: TranslateConfig) -> Path:
    return Path(f"{config.output or 's2s'}.trace.json")


def _protect(config: TranslateConfig, inputs: Inputs) -> None:
    inputs.protect_results(config.output, not config.log.no_logfile)
    if config.diagnosis.profile:
        inputs.protect(_trace_path(config), "the trace")
    if config.printed_type == "align_plot":
        for picture in glob.glob(f"{glob.escape(_picture_stem(config))}[1-9]*.png"):
            inputs.protect(picture, "the picture")


def _render(config: TranslateConfig, number: int, request: "Request", result: "Translation", seconds: float) -> str:
    from s2s.files.storage import write_file
    from s2s.inference import formats, plots

    threshold, nbest = config.sure_align_threshold, config.search.nbest_size > 1
    if config.printed_type == "json":
        fields = formats.translation_fields(result, nbest, threshold, config.attention)
        return formats.to_json({"source": request.text} | request.extra | fields | {"sentence_id": number})
    if config.printed_type == "align_plot" and result.text:
        write_file(Path(f"{_picture_stem(config)}{number}.png"), plots.heat_map(result))
    return formats.format_translation(config.printed_type, number, request, result, threshold, seconds)


def _stream(
    config: TranslateConfig, source: "SourceFile", pipeline: "TranslationPipeline", answers: "Answers", notes: "NoteLog"
) -> None:
    from s2s.backends.profiling import Profiler
    from s2s.cli.progress import line_counter
    from s2s.inference.threads import parallel_searches, search_threads

    def after_batch(lines: int) -> None:
        advance(lines)
        profiler.step()

    def render(request: "Request", result: "Translation") -> str:
        return _render(config, next(numbers), request, result, seconds_a_line)

    count, total, numbers = 0, 0.0, itertools.count(1)
    shown = not config.log.quiet and bool(config.output or not sys.stdout.isatty())
    parallel = 1 if config.diagnosis.profile else parallel_searches(pipeline.ensemble.device)  # it profiles one thread
    with (
        search_threads(parallel) as searchers,
        line_counter(config.input, shown=shown) as advance,
        Profiler(config.diagnosis.profile, pipeline.ensemble.device, _trace_path(config)) as profiler,
    ):
        chunks = source.chunks(config.chunk_size or pipeline.usual_chunk_size)
        for requests in filter(None, map(answers.to_translate, chunks)):
            started = time.perf_counter()
            lines = [request.line for request in requests]
            results: Iterable[Translation] = pipeline.translate(
                requests, lines, log=notes, advance=after_batch, searchers=searchers if parallel > 1 else None
            )
            if not pipeline.attention:  # attention is large, so results with it are taken one at a time
                results = list(results)
            seconds = time.perf_counter() - started
            seconds_a_line = seconds / len(requests)
            answers.write(zip(requests, results, strict=True), render)
            count += len(requests)
            total += seconds
        answers.finish()
    rates = (total / count, count / total) if count else (0, 0)
    logger.info("Processed %d lines. Total time: %.4f, sec/sent: %.4f, sent/sec: %.4f", count, total, *rates)


def _translate(given: dict[str, Any]) -> None:
    config = TranslateConfig.build(given)
    device = config.resolved_device
    _protect(config, Inputs(TranslateConfig, given))
    import_torch()

    from s2s.backends.device import claim_process
    from s2s.cli.writers import open_answers
    from s2s.inference import formats, lexicon_output, plots
    from s2s.inference.inputs import check_array_flags
    from s2s.inference.loading import load_ensemble
    from s2s.inference.notes import NoteLog
    from s2s.inference.source_file import SourceFile
    from s2s.inference.translation import TranslationPipeline

    require(
        config.printed_type != "align_plot" or plots.is_available(),
        "--output-type align_plot needs matplotlib",
        "install it, or s2s's `plot` extra",
    )
    claim_process(device)
    with log_file(bool(config.output) and not config.log.no_logfile) as log:
        ensemble = load_ensemble(
            config.ensemble.models, config.ensemble.checkpoints, device, config.diagnosis.check_backend
        )
        check_array_flags(ensemble.codec, config.source_root, config.output)
        if config.writes_lexicon:
            lexicon_output.require_spaced_phones(ensemble.text_models[0], config.printed_type)
        attention = config.printed_type in formats.NEED_ATTENTION or config.attention
        attention |= config.printed_type == "json" and config.search.nbest_size > 1 and not config.writes_table
        pipeline = TranslationPipeline(ensemble, config.resolved_search, attention)
        if config.search.fast:
            lists = (
                "on"
                if pipeline.runner.shortlists.tables
                else "off; for a large vocabulary, run `python -m s2s.lexicon`"
            )
            logger.info("--fast: backend %s; shortlists %s.", pipeline.ensemble.backend, lists)
        source = SourceFile(config, ensemble.models[0].description)
        notes = NoteLog(config.writes_lexicon, source.line_name)
        with open_answers(config, source, pipeline, log) as answers, notes:
            _stream(config, source, pipeline, answers, notes)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("translate", __doc__, TranslateConfig, _translate, argv)


if __name__ == "__main__":
    sys.exit(main())
