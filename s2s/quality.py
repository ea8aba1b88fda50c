"""Scores of output against references, all on a scale of 0 to 100."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import LCSseq, Levenshtein
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.tokenizers.tokenizer_zh import TokenizerZh

References = Sequence[Sequence[str]]  # for each line, all that count as right

MAX_TER_WORDS = 250  # its search for shifts takes time that grows much faster than a line


class Merged(NamedTuple):
    references: list[list[str]]  # for each row
    counted: list[int]  # the rows that a corpus score takes


def merge_references(sources: Sequence[Hashable], references: References) -> Merged:
    """Rows that share a source but differ in their references are one item, for which any of those is right.

    A source of None is shared with no row. A blank reference is a missing one, if there is another.
    """
    merged = [[text for text in row if text] or [""] for row in references]
    groups: dict[Hashable, list[int]] = {}
    for row, source in enumerate(sources):
        if source is not None:
            groups.setdefault(source, []).append(row)
    absorbed = set()
    for first, *others in groups.values():
        if any(merged[row] != merged[first] for row in others):
            every = list(dict.fromkeys(text for row in (first, *others) for text in merged[row] if text))
            for row in (first, *others):
                merged[row] = every
            absorbed.update(others)
    return Merged(merged, [row for row in range(len(merged)) if row not in absorbed])


def _numbered(*lines: Sequence[str]) -> list[list[int]]:
    """Of words, rapidfuzz would compare only the hashes."""
    numbers: dict[str, int] = {}
    return [[numbers.setdefault(word, len(numbers)) for word in words] for words in lines]


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    """Levenshtein's, over words."""
    return Levenshtein.distance(*_numbered(first, second))


def rouge(name: str, output: Sequence[str], reference: Sequence[str]) -> float:
    """One line's F score from 0 to 1, as Sockeye has it: over sets of n-grams, or the longest common subsequence."""
    if name == "rougel":
        common = LCSseq.similarity(*_numbered(output, reference))
        if not common:
            return 0.0
        precision, recall = common / len(output), common / len(reference)
        weight = (precision / recall) ** 2
        return (1 + weight) * recall * precision / (recall + weight * precision)
    ours, theirs = (set(words if name == "rouge1" else itertools.pairwise(words)) for words in (output, reference))
    return 2 * len(ours & theirs) / max(1, len(ours) + len(theirs))


def error_rate(counts: np.ndarray) -> float:
    errors, chances = counts.sum(0)
    return float(100 * errors / max(1, chances))


def _streams(references: References) -> list[Sequence[str]]:
    """As sacreBLEU takes them: every line's first reference, then every line's second or None, and so on."""
    return list(itertools.zip_longest(*references))


class Metric:
    """One of bleu, chrf, ter, rouge1, rouge2, rougel, wer, cer, ser and accuracy.

    With `floor`, BLEU is Sockeye's: untokenised, with that smoothing.
    `tokenize` is BLEU's. If it is zh, each Chinese character is a word for TER and WER too.
    """

    def __init__(
        self, name: str, tokenize: str, lowercase: bool, floor: float | None = None, single_lines: bool = False
    ) -> None:
        self.name = name
        self.lowercase = lowercase
        self.label = {"chrf": "chrF2", "accuracy": "Accuracy"}.get(name, name.upper().replace("ROUGE", "ROUGE-"))
        self.chinese = TokenizerZh() if tokenize == "zh" and name == "wer" else None
        self.sacre: Any = None
        if name == "bleu" and floor is not None:
            self.sacre = BLEU(lowercase, True, "none", "floor", floor, effective_order=True)
        elif name == "bleu":
            self.sacre = BLEU(lowercase, force=True, tokenize=tokenize, effective_order=single_lines)
        elif name == "chrf":
            self.sacre = CHRF(lowercase=lowercase)
        elif name == "ter":
            self.sacre = TER(normalized=tokenize == "zh", asian_support=tokenize == "zh")

    def words(self, line: str) -> list[str]:
        """As an error rate counts them."""
        if self.name == "ter":
            line = self.sacre.tokenizer(line)
        if self.chinese:
            line = self.chinese(line)
        return (line.lower() if self.lowercase else line).split()

    def counts(self, hypotheses: Sequence[str], references: References) -> np.ndarray:
        """Errors and chances (lines, 2), against each line's nearest reference: of words, characters or lines."""
        counts: list[tuple[float, int]] = []
        for hypothesis, texts in zip(hypotheses, references, strict=True):
            output = self.words(hypothesis)
            right = list(map(self.words, texts))
            if self.name == "wer":
                counts.append(min((edit_distance(output, words), len(words)) for words in right))
            elif self.name.startswith("rouge"):  # what a line falls short by is its error
                counts.append((1 - max(rouge(self.name, output, words) for words in right), 1))
            elif self.name == "cer":
                spelt = map(" ".join, right)
                counts.append(min((Levenshtein.distance(" ".join(output), text), len(text)) for text in spelt))
            else:
                counts.append((int(output not in right), 1))
        return np.array(counts)

    def __call__(self, hypotheses: Sequence[str], references: References) -> float:
        assert len(hypotheses) == len(references), "sacreBLEU would silently score the shorter"
        if self.sacre is None:
            rate = error_rate(self.counts(hypotheses, references))
            return rate if self.name in ("wer", "cer", "ser") else 100 - rate
        score = self.sacre.corpus_score(hypotheses, _streams(references)).score
        return score if self.name == "ter" else min(score, 100.0)

    def signature(self) -> str:
        """Known only after a first score."""
        if self.sacre is not None:
            return str(self.sacre.get_signature())
        unit = {"cer": "character", "ser": "line", "accuracy": "line"}.get(self.name, "word")
        case = "lc" if self.lowercase else "mixed"
        return f"unit:{unit}|case:{case}" + ("|tok:zh" if self.chinese else "")

    def p_value(self, baseline: Sequence[str], system: Sequence[str], references: References) -> float:
        """Of the difference between two outputs, by paired bootstrap resampling (Koehn, 2004)."""
        difference = abs(self(system, references) - self(baseline, references))
        if difference == 0:  # the test would call it significant
            return 1.0
        samples = 1000
        if self.sacre is not None:
            from sacrebleu.significance import PairedTest

            systems = [("baseline", baseline), ("system", system)]
            results: Any = PairedTest(systems, {self.name: self.sacre}, _streams(references), "bs", samples)()[1]
            return float(next(column for name, column in results.items() if name != "System")[1].p_value)
        first, second = self.counts(baseline, references), self.counts(system, references)
        rng = np.random.default_rng(12345)
        draws = (rng.integers(len(first), size=len(first)) for _ in range(samples))
        gaps = np.array([abs(error_rate(second[draw]) - error_rate(first[draw])) for draw in draws])
        return float((np.count_nonzero(gaps - gaps.mean() > difference) + 1) / (samples + 1))
