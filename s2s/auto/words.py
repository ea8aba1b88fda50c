"""The rows of a word task. They are few enough to be held as text."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from s2s.config.data import Columns, ParallelFiles, TextConfig, TrainDataConfig
from s2s.config.options import require
from s2s.data.parallel import Pair, open_table, pairs_of, read_pairs
from s2s.data.text import SOURCE, TARGET, clean, require_few_tags, split_tags
from s2s.inference.results import Request
from s2s.metrics.items import RUNNING_TEXT_REPEATS
from s2s.text.characters import is_blank, squeeze
from s2s.text.known import WordKey, word_key

logger = logging.getLogger("s2s.data")


class Word(NamedTuple):
    """All the rows that have one source and one set of tags."""

    key: WordKey
    request: Request  # as the first of them has it
    targets: Counter[str]  # cleaned

    @property
    def commonest(self) -> str:
        return max(self.targets, key=self.targets.__getitem__)


@dataclass(frozen=True)
class WordRows:
    """In running text each row counts. In a list, a word's rows are its variants, and any of them is right."""

    pairs: Sequence[Pair]
    is_running_text: bool
    columns: Columns = Columns()
    dropped: int = 0  # with an empty side

    @classmethod
    def of(cls, pairs: Sequence[Pair], columns: Columns, dropped: int = 0) -> "WordRows":
        different = len({(pair.source, pair.target, pair.features) for pair in pairs})
        return cls(pairs, len(pairs) - different > RUNNING_TEXT_REPEATS * len(pairs), columns, dropped)

    @property
    def has_tags(self) -> bool:
        return "features" in self.columns.roles

    def words(self, text: TextConfig) -> list[Word]:
        words: dict[WordKey, Word] = {}
        for pair in self.pairs:
            key = key_of(pair, text)
            if key not in words:
                words[key] = Word(key, Request(pair.source, features=pair.features, line=pair.line), Counter())
            words[key].targets[clean(pair.target, text, TARGET)] += 1
        return list(words.values())

    def count(self, word: Word) -> int:
        """How often it is scored."""
        return word.targets.total() if self.is_running_text else 1

    def credit(self, word: Word, answer: str) -> int:
        """How many of those times the answer is right."""
        return word.targets[answer] if self.is_running_text else int(answer in word.targets)

    def digest(self) -> str:
        lines = (f"{squeeze(pair.source)}\t{squeeze(pair.target)}\t{squeeze(pair.features)}\n" for pair in self.pairs)
        return hashlib.sha256("".join(lines).encode()).hexdigest()

    def folds(self, count: int, seed: int) -> list["WordRows"]:
        """Up to so many parts. Rows with one source stay together."""
        sources = list(dict.fromkeys(squeeze(pair.source) for pair in self.pairs))
        numbers = {source: k % count for k, source in enumerate(Random(seed).sample(sources, len(sources)))}
        parts: list[list[Pair]] = [[] for _ in range(min(count, len(sources)))]
        for pair in self.pairs:
            parts[numbers[squeeze(pair.source)]].append(pair)
        return [replace(self, pairs=part) for part in parts]

    def split(self, size: float, seed: int) -> tuple["WordRows", "WordRows"]:
        """Without so many rows, or that share; and those. In a list, rows with one source stay together."""
        groups: dict[object, list[int]] = {}
        for index, pair in enumerate(self.pairs):
            groups.setdefault(index if self.is_running_text else squeeze(pair.source), []).append(index)
        wanted, held = max(1, round(size * len(self.pairs))) if size < 1 else size, set[int]()
        for group in Random(seed).sample(list(groups.values()), len(groups))[1:]:
            if len(held) < wanted:
                held.update(group)
        require(
            wanted < len(self.pairs),
            f"--validation-split {size} would hold out all {len(self.pairs)} pairs",
            "lower it, or give a validation set",
        )
        kept = [pair for index, pair in enumerate(self.pairs) if index not in held]
        return replace(self, pairs=kept), replace(self, pairs=[self.pairs[index] for index in sorted(held)])


def key_of(pair: Pair, text: TextConfig) -> WordKey:
    return word_key(clean(pair.source, text, SOURCE), split_tags(pair.features, text))


def _with_each_target(pairs: Iterable[Pair]) -> list[Pair]:
    return [
        Pair(pair.line, pair.source.replace("\n", " "), target, features=pair.features)
        for pair in pairs
        for target in (pair.target, *pair.other_targets)
        if not (is_blank(pair.source) and is_blank(target))
    ]


def read_rows(texts: Sequence[ParallelFiles], text: TextConfig, usual: Columns | None = None) -> WordRows:
    """Tables are read like the first, or like the `usual` ones of training."""
    pairs, dropped, columns = list[Pair](), 0, usual
    for files in texts:
        table = open_table(files, columns) if files.pairs else None
        own = table.columns if table else Columns()
        columns = columns or own
        require(
            ("features" in own.roles) == ("features" in columns.roles),
            f"{files.name} and the training rows differ: only one has a column of tags",
            "give --validation-pairs and all training files the same columns",
        )
        filled = _with_each_target(pairs_of(table) if table else read_pairs(files))
        usable = [pair for pair in filled if not (is_blank(pair.source) or is_blank(pair.target))]
        require(usable, f"no pair of {files.name} has text on both sides", "check the files")
        for pair in usable if table and table.has_features else ():
            require_few_tags(len(split_tags(pair.features, text)), f"{files.name}, line {pair.line}")
        pairs += usable
        dropped += len(filled) - len(usable)
    return WordRows.of(pairs, columns or Columns(), dropped)


def validation_rows(config: TrainDataConfig, training: WordRows) -> WordRows:
    """Of the validation files."""
    return read_rows(config.validation_files(), config.text, training.columns)
