"""Order n-best lists by how near each translation is to the reference."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from s2s.cli.output import open_output
from s2s.cli.run import run_command
from s2s.config.commands import Command
from s2s.config.common import LogConfig, ReadConfig
from s2s.config.documents import parse_json
from s2s.config.kinds import FILE, SWITCH, choice
from s2s.config.options import option, require
from s2s.data.parallel import read_side, unequal_lines
from s2s.data.reader import display_name, read_lines
from s2s.text.characters import is_blank, normalize

if TYPE_CHECKING:
    from s2s.metrics.scores import Metric

# Maps the key that holds the best translation's value to the key of the list with every translation's.
_RANKED = {"translation": "translations", "score": "scores", "probability": "probabilities"}
# These lists describe the source, so they are never reordered, whatever their length.
_OF_THE_SOURCE = ("constraints", "avoid", "factors", "features", "source_tokens", "unknown_tokens", "warnings")


@dataclass(frozen=True)
class RerankCommand(Command):
    """Reranking."""

    REQUIRED = ("reference", "hypotheses")

    read: ReadConfig
    log: LogConfig
    reference: str = option("", FILE, "the reference text", "-r")
    hypotheses: str = option("", FILE, "the output of s2s.translate --nbest-size N", "-hy")
    metric: str = option("bleu", choice("bleu", "chrf"), "what ranks a line's translations", "-m")
    output_best: bool = option(False, SWITCH, "print only the first translation's text")
    return_score: bool = option(False, SWITCH, "replace the scores by the metric's values")


def _parse(line: str, place: str) -> dict[str, Any]:
    fields = parse_json(line, place)
    texts = fields.get("translations") if isinstance(fields, dict) else None
    require(
        isinstance(texts, list) and all(isinstance(text, str) for text in texts),
        f'{place}: expected an object with a list of strings under "translations"',
        "translate with --nbest-size",
    )
    return fields


def reranked(fields: dict[str, Any], reference: str, metric: "Metric", return_score: bool) -> dict[str, Any]:
    """Returns the fields with the n-best lists sorted by the metric, best first. In a tie the later entry wins."""
    count = len(fields["translations"])
    if count < 2:
        return fields
    values = [metric([normalize(text, "nfc")], [[normalize(reference, "nfc")]]) for text in fields["translations"]]
    order = sorted(range(count), key=lambda index: (values[index], index), reverse=True)
    fields = dict(fields)
    if return_score:  # on Sockeye's scales
        fields["scores"] = values if metric.name == "bleu" else [value / 100 for value in values]
    for key in ("tokens", "attention") if order[0] else ():  # of the translation that is no longer first
        fields.pop(key, None)
    for key, value in fields.items():
        if isinstance(value, list) and len(value) == count and key not in (*_OF_THE_SOURCE, "tokens", "attention"):
            fields[key] = [value[index] for index in order]
    for first, ranked in _RANKED.items():
        if first in fields and isinstance(fields.get(ranked), list) and fields[ranked]:
            fields[first] = fields[ranked][0]
    return fields


def _rerank(given: dict[str, Any]) -> None:
    from s2s.inference.formats import to_json
    from s2s.metrics.scores import Metric

    config = RerankCommand.build(given)
    references = list(read_side(config.reference, config.read))
    lines = list(read_lines(config.hypotheses, config.read.encoding))
    count = min(len(references), len(lines))
    if not all(map(is_blank, [*references[count:], *lines[count:]])):
        raise unequal_lines([config.reference, config.hypotheses], [len(references), len(lines)])
    metric = Metric(config.metric, "13a", lowercase=False, single_lines=True)
    with open_output(None) as write:
        for number, (line, reference) in enumerate(zip(lines, references, strict=False), 1):
            fields = _parse(line, f"{display_name(config.hypotheses)}, line {number}")
            fields = reranked(fields, reference, metric, config.return_score)
            write([next(iter(fields["translations"]), "") if config.output_best else to_json(fields)])


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("rerank", __doc__, RerankCommand, _rerank, argv)


if __name__ == "__main__":
    sys.exit(main())
