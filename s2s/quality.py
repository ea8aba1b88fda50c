"""Scores of output against references, all on a scale of 0 to 100."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein
from sacrebleu.metrics import BLEU, CHRF, TER


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    """Levenshtein's, over words. They are numbered first, since rapidfuzz would compare only their hashes."""
    numbers: dict[str, int] = {}
    numbered = ([numbers.setdefault(word, len(numbers)) for word in words] for words in (first, second))
    return Levenshtein.distance(*numbered)


def error_counts(name: str, hypotheses: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """Errors and chances (lines, 2): of words for `wer`, and of whole lines for `ser`."""
    pairs = [(h.split(), r.split()) for h, r in zip(hypotheses, references, strict=True)]
    return np.array([(edit_distance(h, r), len(r)) if name == "wer" else (h != r, 1) for h, r in pairs])


def error_rate(counts: np.ndarray) -> float:
    errors, chances = counts.sum(0)
    return float(100 * errors / max(1, chances))


class Metric:
    """One of bleu, chrf, ter, wer and ser. With `floor`, BLEU is Sockeye's: untokenised, with that smoothing."""

    def __init__(
        self, name: str, tokenize: str, lowercase: bool, floor: float | None = None, single_lines: bool = False
    ) -> None:
        self.name, self.lowercase = name, lowercase
        self.label = "chrF2" if name == "chrf" else name.upper()
        self.sacre: Any = None
        if name == "bleu" and floor is not None:
            self.sacre = BLEU(lowercase, True, "none", "floor", floor, effective_order=True)
        elif name == "bleu":
            self.sacre = BLEU(lowercase, force=True, tokenize=tokenize, effective_order=single_lines)
        elif name in ("chrf", "ter"):
            self.sacre = CHRF(lowercase=lowercase) if name == "chrf" else TER()

    def counts(self, hypotheses: Sequence[str], references: Sequence[str]) -> np.ndarray:
        if self.lowercase:
            hypotheses, references = [h.lower() for h in hypotheses], [r.lower() for r in references]
        return error_counts(self.name, hypotheses, references)

    def __call__(self, hypotheses: Sequence[str], references: Sequence[str]) -> float:
        assert len(hypotheses) == len(references), "sacreBLEU would silently score the shorter"
        if self.sacre is None:
            return error_rate(self.counts(hypotheses, references))
        return min(self.sacre.corpus_score(hypotheses, [references]).score, np.inf if self.name == "ter" else 100.0)

    def signature(self) -> str:
        """Known only after a first score."""
        if self.sacre is None:
            return f"unit:{'word' if self.name == 'wer' else 'line'}|case:{'lc' if self.lowercase else 'mixed'}"
        return str(self.sacre.get_signature())

    def p_value(self, baseline: Sequence[str], system: Sequence[str], references: Sequence[str]) -> float:
        """Of the difference between two outputs, by paired bootstrap resampling (Koehn, 2004)."""
        difference = abs(self(system, references) - self(baseline, references))
        if difference == 0:  # the test would call it significant
            return 1.0
        samples = 1000
        if self.sacre is not None:
            from sacrebleu.significance import PairedTest

            systems = [("baseline", baseline), ("system", system)]
            results: Any = PairedTest(systems, {self.name: self.sacre}, [references], "bs", samples)()[1]
            return float(next(column for name, column in results.items() if name != "System")[1].p_value)
        first, second = self.counts(baseline, references), self.counts(system, references)
        rng = np.random.default_rng(12345)
        draws = (rng.integers(len(first), size=len(first)) for _ in range(samples))
        gaps = np.array([abs(error_rate(second[draw]) - error_rate(first[draw])) for draw in draws])
        return float((np.count_nonzero(gaps - gaps.mean() > difference) + 1) / (samples + 1))
