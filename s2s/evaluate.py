"""Score outputs against references: BLEU, chrF, TER, ROUGE, error rates and exact-match accuracy."""

import contextlib
import logging
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from s2s.cli.output import open_output
from s2s.cli.run import run_command
from s2s.config.evaluation import EvaluateConfig
from s2s.data.reader import display_name
from s2s.metrics.items import items_of
from s2s.metrics.reading import ScoredFiles

if TYPE_CHECKING:
    from s2s.metrics.evaluation import Evaluation

logger = logging.getLogger("s2s.evaluate")


def _sockeye_line(scores: Sequence[Sequence[float]]) -> str:
    """Formats each metric's mean over the systems, scaled from 0 to 1, and its sample standard deviation."""
    cells = []
    for values in scores:
        deviation = f"{statistics.stdev(values) / 100:.3f}" if len(values) > 1 else "(-)"
        cells.append(f"{statistics.fmean(values) / 100:.3f}\t{deviation}")
    return "\t".join(cells)


def _line_scores(evaluation: "Evaluation") -> Iterator[str]:
    config, metrics = evaluation.config, evaluation.metrics
    if config.is_standard:
        for _, references, outputs, *_ in evaluation.items.every():
            yield "\t".join(f"{metric([output], [references]):.2f}" for output in outputs for metric in metrics)
        return
    for system in range(len(config.hypotheses)):
        for _, references, outputs, *_ in evaluation.items.every():
            yield _sockeye_line([[metric([outputs[system]], [references])] for metric in metrics])


def _system_scores(evaluation: "Evaluation", normalized: bool) -> Iterator[tuple[str, str, float, str]]:
    """Yields each system's scores: its file, the metric with its signature, the score, and any remarks on it."""
    config, totals = evaluation.config, evaluation.totals()
    unchanged = {
        metric: evaluation.unchanged_score(metric) for metric in evaluation.metrics if evaluation.has_edited_lines
    }
    for system, path in enumerate(config.hypotheses):
        for by_system in totals:
            total, metric = by_system[system], by_system[system].metric
            signature = metric.signature() + "|unicode:nfc" * normalized
            remarks = f" (p = {total.p_value(by_system[0]):.4f})" if config.significance and system else ""
            remarks += f" (the unchanged input: {unchanged[metric]:.2f})" if unchanged else ""
            yield path, f"{metric.label}|{signature}", total.score(), remarks
            for k, score in evaluation.top_k_accuracies(system).items() if metric.name == "accuracy" else ():
                yield path, f"Top-{k} accuracy|{signature}", score, ""


def _named_scores(evaluation: "Evaluation", normalized: bool) -> Iterator[str]:
    """Yields a line for each system and metric. Several systems also get a mean, unless they are being compared."""
    count, by_metric = len(evaluation.config.hypotheses), defaultdict[str, list[float]](list)
    for path, metric, score, remarks in _system_scores(evaluation, normalized):
        by_metric[metric].append(score)
        yield f"{display_name(path)}\t" * (count > 1) + f"{metric} = {score:.2f}{remarks}"
    for metric, scores in by_metric.items():
        if len(scores) == count > 1 and not evaluation.config.significance:
            spread = f"standard deviation {statistics.stdev(scores):.2f}"
            yield f"mean of {count}\t{metric} = {statistics.fmean(scores):.2f} ({spread})"


def _scores(evaluation: "Evaluation", normalized: bool) -> Iterator[str]:
    config = evaluation.config
    if config.sentence or not config.is_standard:
        logger.info("Columns: %s", " ".join(metric.name for metric in evaluation.metrics))
        if normalized:
            logger.info("Accents are composed before scoring; --unicode-normalization none leaves them")
    if config.sentence:
        yield from _line_scores(evaluation)
    elif config.is_standard:
        yield from _named_scores(evaluation, normalized)
    else:
        yield _sockeye_line([[total.score() for total in by_system] for by_system in evaluation.totals()])


def _evaluate(given: dict[str, Any]) -> None:
    config = EvaluateConfig.build(given)

    from s2s.metrics.errors import error_tables
    from s2s.metrics.evaluation import Evaluation

    with open_output(None) as write, contextlib.ExitStack() as files:
        texts = ScoredFiles(config, files)
        evaluation = Evaluation(config, files.enter_context(items_of(texts.rows())))
        write(_scores(evaluation, texts.cleaner.has_normalized))
        if config.errors:
            write(map("\t".join, error_tables(evaluation, texts.line_numbers())))


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("evaluate", __doc__, EvaluateConfig, _evaluate, argv)


if __name__ == "__main__":
    sys.exit(main())
