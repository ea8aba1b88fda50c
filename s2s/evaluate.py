"""Score outputs against references: BLEU, chrF, TER, ROUGE, error rates and exact-match accuracy."""

import contextlib
import itertools
import logging
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from s2s.cli.output import open_output
from s2s.cli.run import run_command
from s2s.config.evaluation import EvaluateConfig
from s2s.config.options import require
from s2s.data.reader import display_name
from s2s.metrics.items import Items, SetItem, items_of
from s2s.metrics.reading import ScoredFiles

if TYPE_CHECKING:
    from s2s.metrics.scores import Metric, Totals

logger = logging.getLogger("s2s.evaluate")

_SAMPLE = 2000  # rows that are examined to choose the metrics and the tokenizer
_CHUNK_CHARACTERS = 100_000  # of references; chrF takes a thousand times as many bytes


def _sockeye_line(scores: Sequence[Sequence[float]]) -> str:
    """Formats each metric's mean over the systems, scaled from 0 to 1, and its sample standard deviation."""
    cells = []
    for values in scores:
        deviation = f"{statistics.stdev(values) / 100:.3f}" if len(values) > 1 else "(-)"
        cells.append(f"{statistics.fmean(values) / 100:.3f}\t{deviation}")
    return "\t".join(cells)


def _require_short_lines(ter: "Metric", config: EvaluateConfig, items: Items) -> None:
    from s2s.metrics.scores import MAX_TER_WORDS

    for item in items.every():
        names = [*map(display_name, config.hypotheses), *["the references"] * len(item.references)]
        for name, line in zip(names, [*item.outputs, *item.references], strict=True):
            count = len(ter.words(line))
            require(
                count <= MAX_TER_WORDS,
                f"{name}, line {item.row + 1}: {count} words, and the limit for TER is {MAX_TER_WORDS}",
                "put one sentence on each line, or use --metrics wer",
            )


def _has_edited_lines(items: Items) -> bool:
    """Returns whether the sources are known, and the references are light edits of them."""
    from s2s.metrics.scores import are_edits

    sample = [item for item in items.every(1 + items.rows // _SAMPLE) if item.source]
    sources, references = [item.source for item in sample], [item.references[0] for item in sample]
    return are_edits(sources, references)


def _metrics(config: EvaluateConfig, items: Items, has_edited_lines: bool) -> list["Metric"]:
    from s2s.metrics.scores import Metric, fitting_metrics, fitting_tokenizer

    sample = [item.references[0] for item in items.every(1 + items.rows // _SAMPLE) if item.references[0]]
    names = ("wer", "cer") if has_edited_lines else config.named_metrics or fitting_metrics(sample)
    tokenize = config.tokenize
    if tokenize == "auto":
        tokenize = fitting_tokenizer(sample) if config.is_standard else "none"
    metrics = [Metric(name, tokenize, config.lowercase, config.floor, config.sentence) for name in names]
    for metric in metrics:
        if metric.name == "ter":
            _require_short_lines(metric, config, items)
    if "bleu" in names and not config.is_standard and tokenize not in ("13a", "none"):
        logger.warning("Sockeye's BLEU is never tokenised; give --sacrebleu for --tokenize %s", tokenize)
    if config.sentence or not config.is_standard:
        logger.info("Columns: %s", " ".join(names))
    return metrics


def _line_scores(config: EvaluateConfig, metrics: Sequence["Metric"], items: Items) -> Iterator[str]:
    if config.is_standard:
        for _, references, outputs, *_ in items.every():
            yield "\t".join(f"{metric([output], [references]):.2f}" for output in outputs for metric in metrics)
        return
    for system in range(len(config.hypotheses)):
        for _, references, outputs, *_ in items.every():
            yield _sockeye_line([[metric([outputs[system]], [references])] for metric in metrics])


def _chunks(items: Items) -> Iterator[list[SetItem]]:
    size = 0

    def chunk_number(item: SetItem) -> int:
        nonlocal size
        size += sum(len(text) + 20 for text in item.references)
        return size // _CHUNK_CHARACTERS

    counted = (item for item in items.every() if item.counts)
    return (list(chunk) for _, chunk in itertools.groupby(counted, chunk_number))


def _totals(config: EvaluateConfig, metrics: Sequence["Metric"], items: Items) -> list[list["Totals"]]:
    """Returns the corpus totals, indexed by metric and then by system."""
    from s2s.metrics.scores import Totals

    totals = [[Totals(metric, config.significance) for _ in config.hypotheses] for metric in metrics]
    require(any(item.counts for item in items.every()), "there are no lines to score", "check the files")
    for chunk in _chunks(items):
        for by_system in totals:
            for system, total in enumerate(by_system):
                total.add([item.outputs[system] for item in chunk], [item.references for item in chunk])
    return totals


def _unchanged_score(metric: "Metric", items: Items) -> float:
    from s2s.metrics.scores import Totals

    totals = Totals(metric, by_line=False)
    for chunk in _chunks(items):
        totals.add([item.source for item in chunk], [item.references for item in chunk])
    return totals.score()


def _named_scores(
    config: EvaluateConfig, totals: Sequence[Sequence["Totals"]], normalized: bool, unchanged: Mapping[str, float]
) -> Iterator[str]:
    """Yields a line for each system and metric. `unchanged` has the sources' own scores, by the metric's name."""
    for system, path in enumerate(config.hypotheses):
        for by_system in totals:
            total = by_system[system]
            line = f"{total.metric.label}|{total.metric.signature()}{'|unicode:nfc' * normalized} = {total.score():.2f}"
            if config.significance and system:
                line += f" (p = {total.p_value(by_system[0]):.4f})"
            if unchanged:
                line += f" (the unchanged input: {unchanged[total.metric.name]:.2f})"
            yield f"{display_name(path)}\t{line}" if len(by_system) > 1 else line


def _report(config: EvaluateConfig, items: Items, normalized: bool) -> Iterator[str]:
    has_edited_lines = not config.named_metrics and _has_edited_lines(items)
    metrics = _metrics(config, items, has_edited_lines)
    if normalized and (config.sentence or not config.is_standard):
        logger.info("Accents are composed before scoring; --unicode-normalization none leaves them")
    if config.sentence:
        yield from _line_scores(config, metrics, items)
    elif config.is_standard:
        unchanged = {metric.name: _unchanged_score(metric, items) for metric in metrics if has_edited_lines}
        yield from _named_scores(config, _totals(config, metrics, items), normalized, unchanged)
    else:
        yield _sockeye_line([[total.score() for total in by_system] for by_system in _totals(config, metrics, items)])


def _evaluate(given: dict[str, Any]) -> None:
    config = EvaluateConfig.build(given)
    with open_output(None) as write, contextlib.ExitStack() as files:
        texts = ScoredFiles(config, files)
        write(_report(config, files.enter_context(items_of(texts.rows())), texts.normalized))


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("evaluate", __doc__, EvaluateConfig, _evaluate, argv)


if __name__ == "__main__":
    sys.exit(main())
