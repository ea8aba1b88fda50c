"""`s2s.evaluate`, the function. It is apart from the rest of the API because it needs no torch."""

from collections.abc import Iterable
from typing import Any

from s2s.config.evaluation import EvaluateConfig
from s2s.config.kinds import shown
from s2s.config.options import require, suggestion
from s2s.data.in_memory import column_of
from s2s.errors.recovery import user_errors
from s2s.metrics.evaluation import Evaluation
from s2s.metrics.items import SetRow, items_of
from s2s.metrics.reading import Cleaner, without_unlabelled

_OPTIONS = "metrics", "tokenize", "lowercase", "unicode_normalization"


def _texts(value: Any, name: str) -> list[str]:
    """Returns the texts of a string, a list of strings or a `Translation`."""
    if hasattr(value, "text"):
        return [found.text for found in getattr(value, "alternatives", ()) or [value]]
    texts = column_of(value if isinstance(value, Iterable) and not isinstance(value, str) else [value], name)
    require(all(isinstance(text, str) for text in texts), f"{name}: {shown(value)} is not text", "give strings")
    return texts or [""]


@user_errors()
def evaluate(
    outputs: Iterable[Any], references: Iterable[Any], sources: Iterable[Any] | None = None, **options: Any
) -> dict[str, float]:
    """Returns the scores that `s2s evaluate` prints, by their metrics' names, as in {"accuracy": 93.8, "cer": 1.3}.

    An output is a string, an n-best list of strings, or a `Translation`. A reference is a string, or a list of all
    that are right. With `sources`, rows that have one source share their references. A source may be a pair of its
    text and its tags. `options` are `metrics`, `tokenize`, `lowercase` and `unicode_normalization`.
    """
    for key in options:
        require(key in _OPTIONS, f"unknown option {shown(key)}", suggestion(key, _OPTIONS, "see docs/python.md"))
    config = EvaluateConfig.build(options | {"references": "the references", "hypotheses": "the outputs"})
    given = {"outputs": outputs, "references": references} | ({} if sources is None else {"sources": sources})
    columns = {name: [_texts(value, name) for value in column_of(values, name)] for name, values in given.items()}
    counts = ", ".join(f"{len(column)} {name}" for name, column in columns.items())
    require(len(set(map(len, columns.values()))) == 1, f"there are {counts}", "give one of each for every row")
    cleaner = Cleaner(config.unicode_normalization)
    rows = (
        SetRow(cleaner.source(*source[0]) if source else (), list(map(cleaner.text, right)), [cleaner.nbest(nbest)])
        for nbest, right, *source in zip(*columns.values(), strict=True)
    )
    with items_of(without_unlabelled(rows)) as items:
        evaluation = Evaluation(config, items)
        scores = {total.metric.name: total.score() for (total,) in evaluation.totals()}
        return scores | {f"top{k}_accuracy": score for k, score in evaluation.top_k_accuracies(0).items()}
