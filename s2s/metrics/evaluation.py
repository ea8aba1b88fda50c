"""Chooses the metrics that suit a test set, and scores each system's outputs by them."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator

from s2s.config.evaluation import EvaluateConfig
from s2s.config.options import require
from s2s.data.reader import display_name
from s2s.metrics.items import Items, SetItem
from s2s.metrics.scores import MAX_TER_WORDS, Metric, Totals, are_edits, fitting_metrics, fitting_tokenizer

logger = logging.getLogger("s2s.evaluate")

_SAMPLE = 2000  # rows that are examined to choose the metrics and the tokenizer
_CHUNK_CHARACTERS = 100_000  # of references; chrF takes a thousand times as many bytes
_USUAL_TOP_K = (3, 5, 10)


class Evaluation:
    def __init__(self, config: EvaluateConfig, items: Items) -> None:
        self.config, self.items = config, items
        sample = list(items.every(1 + items.rows // _SAMPLE))
        pairs = [(item.source, item.references[0]) for item in sample if item.source]
        # Whether the sources are known, and the references are light edits of them.
        self.has_edited_lines = not config.named_metrics and bool(pairs) and are_edits(*zip(*pairs, strict=True))
        self.has_nbest = any(entries[1:] for item in sample for entries in item.nbest)
        self.metrics = self._metrics([item.references[0] for item in sample if item.references[0]])

    def _require_short_lines(self, ter: Metric) -> None:
        for item in self.items.every():
            names = [*map(display_name, self.config.hypotheses), *["the references"] * len(item.references)]
            for name, line in zip(names, [*item.outputs, *item.references], strict=True):
                count = len(ter.words(line))
                require(
                    count <= MAX_TER_WORDS,
                    f"{name}, line {item.row + 1}: {count} words, and the limit for TER is {MAX_TER_WORDS}",
                    "put one sentence on each line, or use --metrics wer",
                )

    def _metrics(self, references: list[str]) -> list[Metric]:
        config, tokenize = self.config, self.config.tokenize
        names = ("wer", "cer") if self.has_edited_lines else config.named_metrics or fitting_metrics(references)
        if tokenize == "auto":
            tokenize = fitting_tokenizer(references) if config.is_standard else "none"
        metrics = [Metric(name, tokenize, config.lowercase, config.floor, config.sentence) for name in names]
        for metric in metrics:
            if metric.name == "ter":
                self._require_short_lines(metric)
        if "bleu" in names and not config.is_standard and tokenize not in ("13a", "none"):
            logger.warning("Sockeye's BLEU is never tokenised; give --sacrebleu for --tokenize %s", tokenize)
        return metrics

    def _chunks(self) -> Iterator[list[SetItem]]:
        size = 0

        def chunk_number(item: SetItem) -> int:
            nonlocal size
            size += sum(len(text) + 20 for text in item.references)
            return size // _CHUNK_CHARACTERS

        counted = (item for item in self.items.every() if item.counts)
        return (list(chunk) for _, chunk in itertools.groupby(counted, chunk_number))

    def totals(self) -> list[list[Totals]]:
        """Returns the corpus totals, indexed by metric and then by system."""
        config = self.config
        totals = [[Totals(metric, config.significance) for _ in config.hypotheses] for metric in self.metrics]
        require(any(item.counts for item in self.items.every()), "there are no lines to score", "check the files")
        for chunk in self._chunks():
            for by_system in totals:
                for system, total in enumerate(by_system):
                    total.add([item.outputs[system] for item in chunk], [item.references for item in chunk])
        return totals

    def unchanged_score(self, metric: Metric) -> float:
        """Returns the score that the sources themselves get."""
        totals = Totals(metric, by_line=False)
        for chunk in self._chunks():
            totals.add([item.source for item in chunk], [item.references for item in chunk])
        return totals.score()

    def rank_of_right(self, item: SetItem, system: int) -> int | None:
        """Returns the rank, from 1, of the first right entry in a system's n-best list."""
        cased = str.lower if self.config.lowercase else str
        right = set(map(cased, item.references))
        return next((rank for rank, text in enumerate(item.nbest[system], 1) if cased(text) in right), None)

    def top_k_accuracies(self, system: int) -> dict[int, float]:
        """Returns, for a few k, how often the first k outputs hold a right one. It needs n-best lists, and accuracy."""
        if not (self.has_nbest and any(metric.name == "accuracy" for metric in self.metrics)):
            return {}
        ranks, longest = Counter[int | None](), 1
        for item in (item for item in self.items.every() if item.counts):
            ranks[self.rank_of_right(item, system)] += 1
            longest = max(longest, len(item.nbest[system]))
        sizes = [k for k in _USUAL_TOP_K if k < longest] + [longest] * (longest > 1)
        return {k: 100 * sum(ranks[rank] for rank in range(1, k + 1)) / ranks.total() for k in sizes}
