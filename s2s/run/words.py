"""The rows of a word task, grouped by word. They are few enough to be held as text."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from s2s.data.parallel import Pair
from s2s.metrics import items
from s2s.text.known import KnownWords, word_key


@dataclass(frozen=True, slots=True)
class Word:
    """All the rows that have one source and one set of tags."""

    source: str
    tags: str
    targets: Counter[str]

    @property
    def commonest(self) -> str:
        return max(self.targets, key=self.targets.__getitem__)


@dataclass(frozen=True)
class WordRows:
    """In a list of words, a word's targets are its variants. In running text they are counted."""

    words: dict[str, Word]  # by `word_key`
    is_running_text: bool

    @classmethod
    def of(
        cls, pairs: Iterable[Pair], is_running_text: bool | None = None, needs_a_common_word: bool = True
    ) -> "WordRows":
        """Groups cleaned pairs. Unless it is known, running text is told by its repeated rows."""
        words: dict[str, Word] = {}
        for pair in pairs:
            key = word_key(pair.source, pair.features.split())
            if key not in words:
                words[key] = Word(pair.source, pair.features, Counter())
            words[key].targets[pair.target] += 1
        if is_running_text is None:
            occurrences = Counter(times for word in words.values() for times in word.targets.values())
            is_running_text = items.is_running_text(occurrences, needs_a_common_word)
        return cls(words, is_running_text)

    @property
    def count(self) -> int:
        return sum(word.targets.total() for word in self.words.values())

    def find(self, source: str, tags: Iterable[str]) -> Word | None:
        return self.words.get(word_key(source, tags))

    def training_rows(self) -> list[tuple[str, str, str]]:
        """Lists sources, targets and tags. A common word comes no more often than a rare one, as new words are rare."""
        return [
            (word.source, target, word.tags)
            for word in self.words.values()
            for target in ([word.commonest] if self.is_running_text else word.targets)
        ]

    def added_to(self, known: KnownWords, smoothing_count: float) -> KnownWords:
        """Puts these words in a table. In running text, a target seen k times in n gets k / (n + smoothing_count)."""
        table = dict(known.table)
        probabilities = {key: chances for key, chances in known.probabilities.items() if key not in self.words}
        for key, word in self.words.items():
            answers, counts = zip(*word.targets.most_common(), strict=True)
            table[key] = "\t".join(answers)
            if self.is_running_text:
                probabilities[key] = [round(count / (sum(counts) + smoothing_count), 3) for count in counts]
        return KnownWords(table, known.dictionary, probabilities, known.is_complete)
