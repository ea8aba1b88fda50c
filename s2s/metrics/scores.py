"""Scores of output against references, all on a scale of 0 to 100."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from rapidfuzz.distance import LCSseq, Levenshtein
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.tokenizers.tokenizer_zh import TokenizerZh

from s2s.text.characters import HAN_AND_KANA, LETTER, SOUTHEAST_ASIAN, squeeze, with_accents
from s2s.text.profile import are_sentences

References = Sequence[Sequence[str]]  # for each line, all that count as right

MAX_TER_WORDS = 250  # the time of TER's search for shifts grows much faster than a line's length
ERROR_RATES = ("wer", "per", "cer", "ser")
_RESAMPLES, _SEED = 1000, 12345  # as in sacreBLEU
_LONGER_THAN_WORDS = 20  # characters
_KEPT_BY_EDITS, _LONGEST_COMPARED = 0.85, 2000  # a share of the characters, and their number in one line


def fitting_metrics(references: Sequence[str]) -> tuple[str, ...]:
    """Returns the metrics that suit the references, which are sentences, words of spaced symbols, or other words."""
    if are_sentences(references):
        return "bleu", "chrf"
    return "accuracy", "per" if 2 * sum(" " in text for text in references) > len(references) else "cer"


def are_edits(sources: Sequence[str], targets: Sequence[str]) -> bool:
    """Returns whether the sources are sentences whose targets keep nearly all their characters, in order.

    Case and added accents do not count as changes. A long source without spaces is a sentence if its target is one.
    """
    are_long = 2 * sum(len(source) >= _LONGER_THAN_WORDS for source in sources) > len(sources)
    if not (are_sentences(sources) or (are_long and are_sentences(targets))):
        return False
    sides = (sources, _LONGEST_COMPARED), (targets, 4 * _LONGEST_COMPARED)
    plain = [[with_accents(text[:most].casefold(), "nfd") for text in side] for side, most in sides]
    return sum(map(LCSseq.similarity, *plain)) >= _KEPT_BY_EDITS * sum(map(len, plain[0]))


def fitting_tokenizer(references: Sequence[str]) -> str:
    """Picks BLEU's tokenizer for the references. Word-level BLEU would be near 0 for a script without spaces."""
    text = "".join(line[:200] for line in references[:2000])
    unspaced = len(re.findall(f"[{HAN_AND_KANA}{SOUTHEAST_ASIAN}]", text))
    if 2 * unspaced <= len(LETTER.findall(text)) or 4 * text.count(" ") > unspaced:
        return "13a"
    return "zh" if len(re.findall("[\u3400-\u9fff]", text)) > 0.9 * unspaced else "char"


def numbered_words(*lines: Sequence[str]) -> list[list[int]]:
    """Replaces words by integer ids, because rapidfuzz would compare only the words' hashes."""
    numbers: dict[str, int] = {}
    return [[numbers.setdefault(word, len(numbers)) for word in words] for words in lines]


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    return Levenshtein.distance(*numbered_words(first, second))


def rouge(name: str, output: Sequence[str], reference: Sequence[str]) -> float:
    """Returns one line's F score (0 to 1) as Sockeye does: over sets of n-grams, or the longest common subsequence."""
    if name == "rougel":
        common = LCSseq.similarity(*numbered_words(output, reference))
        if not common:
            return 0.0
        precision, recall = common / len(output), common / len(reference)
        weight = (precision / recall) ** 2
        return (1 + weight) * recall * precision / (recall + weight * precision)
    ours, theirs = (set(words if name == "rouge1" else itertools.pairwise(words)) for words in (output, reference))
    return 2 * len(ours & theirs) / max(1, len(ours) + len(theirs))


class Metric:
    """One of bleu, chrf, ter, rouge1, rouge2, rougel, wer, per, cer, ser and accuracy.

    With `floor`, BLEU is Sockeye's: untokenised, with that smoothing.
    `tokenize` names BLEU's tokenizer. If it is zh, each Chinese character is a word for TER and WER too.
    """

    def __init__(
        self, name: str, tokenize: str, lowercase: bool, floor: float | None = None, single_lines: bool = False
    ) -> None:
        self.name = name
        self.lowercase = lowercase
        self.label = {"chrf": "chrF2", "accuracy": "Accuracy"}.get(name, name.upper().replace("ROUGE", "ROUGE-"))
        self.chinese = TokenizerZh() if tokenize == "zh" and name == "wer" else None
        self.reference_counts: set[int] = set()  # of all lines so far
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
        """Splits a line into the words that an error rate counts."""
        if self.name == "ter":
            line = self.sacre.tokenizer(line)
        if self.chinese:
            line = self.chinese(line)
        return (line.lower() if self.lowercase else line).split()

    def _errors(self, output: str, references: Sequence[str]) -> tuple[float, int]:
        """Returns the errors against the nearest reference, and its length in words, characters or lines."""
        if self.name in ("wer", "per"):
            return min((edit_distance(self.words(output), words), len(words)) for words in map(self.words, references))
        if self.name.startswith("rouge"):  # a line's error is 1 minus its score
            return 1 - max(rouge(self.name, self.words(output), self.words(text)) for text in references), 1
        output, *right = (squeeze(text.lower() if self.lowercase else text, True) for text in (output, *references))
        if self.name == "cer":
            return min((Levenshtein.distance(output, text), len(text)) for text in right)
        return int(output not in right), 1

    def statistics(self, outputs: Sequence[str], references: References) -> np.ndarray:
        """Returns a row of sufficient statistics for each line. Any set of lines is scored from its rows' sum."""
        assert len(outputs) == len(references), "sacreBLEU would silently score the shorter"
        if self.sacre is None:
            return np.array(list(map(self._errors, outputs, references)))
        self.reference_counts.update(map(len, references))
        streams = list(itertools.zip_longest(*references))  # every line's first one, then its second or None, ...
        return np.array(self.sacre._extract_corpus_statistics(outputs, streams))

    def score(self, sums: np.ndarray) -> float:
        if self.sacre is None:
            rate = float(100 * sums[0] / max(1, sums[1]))
            return rate if self.name in ERROR_RATES else 100 - rate
        score = self.sacre._compute_score_from_stats(sums.tolist()).score
        return score if self.name == "ter" else min(score, 100.0)

    def __call__(self, outputs: Sequence[str], references: References) -> float:
        return self.score(self.statistics(outputs, references).sum(0))

    def signature(self) -> str:
        """Returns the metric's settings as a sacreBLEU-style signature. Call it only after scoring something."""
        if self.sacre is not None:
            self.sacre.num_refs = min(self.reference_counts) if len(self.reference_counts) == 1 else -1
            return str(self.sacre.get_signature())
        unit = {"cer": "character", "per": "symbol", "ser": "line", "accuracy": "line"}.get(self.name, "word")
        case = "lc" if self.lowercase else "mixed"
        return f"unit:{unit}|case:{case}" + ("|tok:zh" if self.chinese else "")


class Totals:
    """One system's statistics for one metric, summed chunk by chunk. `by_line` keeps each line's, for a p-value."""

    def __init__(self, metric: Metric, by_line: bool) -> None:
        self.metric, self.by_line = metric, by_line
        self.rows: list[np.ndarray] = []

    def add(self, outputs: Sequence[str], references: References) -> None:
        self.rows.append(self.metric.statistics(outputs, references))
        if not self.by_line:
            self.rows = [np.concatenate(self.rows).sum(0, keepdims=True)]

    def score(self) -> float:
        return self.metric.score(np.concatenate(self.rows).sum(0))

    def p_value(self, baseline: "Totals") -> float:
        """Returns the p-value of the difference from the baseline, by paired bootstrap resampling (Koehn, 2004)."""
        difference = abs(self.score() - baseline.score())
        if difference == 0:  # the test would call it significant
            return 1.0
        ours, theirs = (np.concatenate(totals.rows).astype(float) for totals in (self, baseline))
        rng, count = np.random.default_rng(_SEED), len(ours)
        draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
        gaps = np.array([abs(self.metric.score(draw @ ours) - self.metric.score(draw @ theirs)) for draw in draws])
        return float((np.count_nonzero(gaps - gaps.mean() > difference) + 1) / (_RESAMPLES + 1))
