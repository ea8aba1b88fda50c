"""Score outputs against references: BLEU, chrF, TER, ROUGE, error rates and exact-match accuracy."""

import logging
import statistics
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from s2s.cli.output import open_output
from s2s.cli.run import run_command
from s2s.config.commands import EvaluateConfig
from s2s.config.options import require
from s2s.data.reader import display_name
from s2s.data.scored import Scored, read_scored

if TYPE_CHECKING:
    from s2s.quality import Metric, References

logger = logging.getLogger("s2s.evaluate")


def _sockeye_line(metrics: Sequence["Metric"], references: "References", systems: Sequence[list[str]]) -> str:
    """Each metric from 0 to 1: its mean over the systems, and their sample deviation."""
    cells = []
    for metric in metrics:
        scores = [metric(system, references) / 100 for system in systems]
        deviation = f"{statistics.stdev(scores):.3f}" if len(scores) > 1 else "(-)"
        cells.append(f"{statistics.fmean(scores):.3f}\t{deviation}")
    return "\t".join(cells)


def _require_short_lines(ter: "Metric", config: EvaluateConfig, texts: Scored) -> None:
    from s2s.quality import MAX_TER_WORDS

    for number, (references, *outputs) in enumerate(zip(texts.references, *texts.systems, strict=True), 1):
        names = [*map(display_name, config.hypotheses), *["the references"] * len(references)]
        for name, line in zip(names, [*outputs, *references], strict=True):
            count = len(ter.words(line))
            require(
                count <= MAX_TER_WORDS,
                f"{name}, line {number}: {count} words, and the limit for TER is {MAX_TER_WORDS}",
                "put one sentence on each line, or use --metrics wer",
            )


def _metrics(config: EvaluateConfig, texts: Scored) -> list["Metric"]:
    from s2s.quality import Metric

    floor = None if config.is_standard else config.offset
    metrics = [Metric(name, config.tokenize, config.lowercase, floor, config.sentence) for name in config.metrics]
    for metric in metrics:
        if metric.name == "ter":
            _require_short_lines(metric, config, texts)
    if "bleu" in config.metrics and not config.is_standard and config.tokenize not in ("13a", "none"):
        logger.warning("Sockeye's BLEU is never tokenised; give --sacrebleu for --tokenize %s", config.tokenize)
    if config.sentence or not config.is_standard:
        logger.info("Columns: %s", " ".join(config.metrics))
        if texts.normalized:
            logger.info("Accents are composed before scoring; --unicode-normalization none leaves them")
    return metrics


def _report(config: EvaluateConfig, texts: Scored) -> Iterator[str]:
    from s2s.quality import merge_references

    metrics = _metrics(config, texts)
    # Rows are one item only if the systems have given them one output, as they do unless they sample.
    items = [row if row[0] else None for row in zip(texts.sources, *texts.systems, strict=True)]
    references = merge_references([source or None for source in texts.sources], texts.references).references
    if config.sentence and config.is_standard:
        for right, *outputs in zip(references, *texts.systems, strict=True):
            yield "\t".join(f"{metric([output], [right]):.2f}" for output in outputs for metric in metrics)
        return
    if config.sentence:
        for system in texts.systems:
            for right, output in zip(references, system, strict=True):
                yield _sockeye_line(metrics, [right], [[output]])
        return
    counted = merge_references(items, texts.references).counted
    if len(counted) < len(references):
        logger.info(
            "Rows with one source share their references: scoring %d of them as %d", len(references), len(counted)
        )
    references = [references[row] for row in counted]
    systems = [[system[row] for row in counted] for system in texts.systems]
    if not config.is_standard:
        yield _sockeye_line(metrics, references, systems)
        return
    for number, (path, system) in enumerate(zip(config.hypotheses, systems, strict=True)):
        for metric in metrics:
            score = metric(system, references)
            signature = metric.signature() + ("|unicode:nfc" if texts.normalized else "")
            line = f"{metric.label}|{signature} = {score:.2f}"
            if config.significance and number:
                line += f" (p = {metric.p_value(systems[0], system, references):.4f})"
            yield f"{display_name(path)}\t{line}" if len(systems) > 1 else line


def _evaluate(given: dict[str, Any]) -> None:
    config = EvaluateConfig.build(given)
    with open_output(None) as write:
        write(_report(config, read_scored(config)))


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("evaluate", __doc__, EvaluateConfig, _evaluate, argv)


if __name__ == "__main__":
    sys.exit(main())
