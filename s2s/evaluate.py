"""Score outputs against references: BLEU, chrF, TER and error rates."""

import logging
import statistics
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from s2s.cli.output import open_output
from s2s.cli.run import run_command
from s2s.config.commands import EvaluateConfig
from s2s.config.options import require
from s2s.data.parallel import unequal_lines
from s2s.data.reader import display_name, read_lines
from s2s.data.text import normalize

if TYPE_CHECKING:
    from s2s.quality import Metric

logger = logging.getLogger("s2s.evaluate")

Lines = list[str]


def _read(config: EvaluateConfig) -> tuple[Lines, list[Lines]]:
    paths = [config.references, *config.hypotheses]
    texts = [[normalize(line, "nfc") for line in read_lines(path, config.read.encoding)] for path in paths]
    count = min(map(len, texts))
    if any(any(text[count:]) for text in texts):
        if not config.not_strict:
            raise unequal_lines(paths, [len(text) for text in texts])
        logger.warning("The line counts differ; scoring only the first %d lines", count)
    while count and not config.sentence and not any(text[count - 1] for text in texts):
        count -= 1
    require(count, f"{config.references} and the outputs have no lines to score", "check the files")
    return texts[0][:count], [text[:count] for text in texts[1:]]


def _sockeye_line(metrics: Sequence["Metric"], references: Lines, systems: Sequence[Lines]) -> str:
    """Each metric from 0 to 1: its mean over the systems, and their deviation."""
    cells = []
    for metric in metrics:
        scores = [metric(system, references) / 100 for system in systems]
        deviation = f"{statistics.pstdev(scores):.3f}" if len(scores) > 1 else "-"
        cells.append(f"{statistics.fmean(scores):.3f}\t({deviation})")
    return "\t".join(cells)


def _report(config: EvaluateConfig, references: Lines, systems: list[Lines]) -> Iterator[str]:
    from s2s.quality import Metric

    standard = config.sacrebleu or config.significance
    floor = None if standard else config.offset
    metrics = [Metric(name, config.tokenize, config.lowercase, floor, config.sentence) for name in config.metrics]
    if config.sentence or not standard:
        logger.info("Columns: %s", " ".join(config.metrics))
    if config.sentence:
        for reference, *outputs in zip(references, *systems, strict=True):
            if standard:
                yield "\t".join(f"{metric([output], [reference]):.2f}" for output in outputs for metric in metrics)
            else:
                yield _sockeye_line(metrics, [reference], [[output] for output in outputs])
    elif not standard:
        yield _sockeye_line(metrics, references, systems)
    else:
        for number, (path, system) in enumerate(zip(config.hypotheses, systems, strict=True)):
            for metric in metrics:
                score = metric(system, references)
                line = f"{metric.label}|{metric.signature()} = {score:.2f}"
                if config.significance and number:
                    line += f" (p = {metric.p_value(systems[0], system, references):.4f})"
                yield f"{display_name(path)}\t{line}" if len(systems) > 1 else line


def _evaluate(given: dict[str, Any]) -> None:
    config = EvaluateConfig.build(given)
    with open_output(None) as write:
        write(_report(config, *_read(config)))


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("evaluate", __doc__, EvaluateConfig, _evaluate, argv)


if __name__ == "__main__":
    sys.exit(main())
