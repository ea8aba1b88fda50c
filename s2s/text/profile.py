"""What a model's training data was like, and so how its input is to be read."""

import dataclasses
import itertools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from s2s.text.characters import HAN_AND_KANA, LETTER, SOUTHEAST_ASIAN
from s2s.text.sentences import LANGUAGES, sentence_cuts
from s2s.text.spans import LEARNABLE, built_in_spans

ANY_NUMBER = 1_000_000
PARAGRAPH_SHARE = 0.25  # of the sources; with more that hold several sentences, a model is given lines whole

_HAN_OR_KANA = re.compile(f"[{HAN_AND_KANA}]")
_SOUTHEAST_ASIAN_LETTER = re.compile(f"[{SOUTHEAST_ASIAN}]")
_CHOICES = {"unit": ("sentences", "words", "unknown"), "case": ("any", "upper", "title"), "language": LANGUAGES}


@dataclasses.dataclass(frozen=True)
class Profile:
    """docs/formats.md describes the fields. The defaults leave text as it comes, as for Sockeye's models."""

    unit: str = "unknown"
    paragraphs: bool = False
    language: str = "en"
    rewrites: tuple[str, ...] = ()
    reads_wordless: bool = False
    case: str = "any"
    most_capitals: int = ANY_NUMBER
    most_words: int = ANY_NUMBER
    repeated_tags: tuple[str, ...] = ()
    needs_tags: bool = True

    def to_plain(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Profile":
        """From JSON, or from YAML whose numbers and truth values have been read as text."""
        values: dict[str, Any] = {}
        for name, value in plain.items():
            kind = type(getattr(cls, name))
            if isinstance(value, list):
                value = tuple(value)
            elif isinstance(value, str) and kind is not str:
                value = json.loads(value)
            if type(value) is not kind or value not in _CHOICES.get(name, [value]):
                raise ValueError(f"its profile has the {name} {value!r}")
            values[name] = value
        return cls(**values)


class Example(NamedTuple):
    """A cleaned training row."""

    source: str
    target: str
    tags: Sequence[str] = ()


def _is_sentence(line: str) -> bool:
    """Three words or more. Spaced letters or phones are too short for words."""
    if len(_HAN_OR_KANA.findall(line)) >= 6 or len(_SOUTHEAST_ASIAN_LETTER.findall(line)) >= 18:
        return True
    words = unicodedata.normalize("NFD", line[:1000]).split()
    letters = sum(len(LETTER.findall(word)) for word in words)
    return len(words) >= 3 and letters >= 2.3 * len(words)


def are_sentences(lines: Sequence[str]) -> bool:
    """As opposed to words, spaced symbols or numbers."""
    return 3 * sum(map(_is_sentence, lines)) >= max(1, len(lines))


def capitals_in(part: str) -> int:
    return sum(map(str.isupper, part))


def _is_mostly_changed(kept: Sequence[bool], rows: int) -> bool | None:
    """None if there are too few cases to tell."""
    if len(kept) < min(20, rows / 20):
        return None
    return 4 * sum(kept) < len(kept)


def _rewrites(rows: Sequence[Example], earlier: Profile) -> tuple[str, ...]:
    kept: dict[str, list[bool]] = {kind: [] for kind in LEARNABLE}
    for source, target, _ in rows:
        spans = [span for span in built_in_spans(source) if span.kind in kept]
        written = {target[span.start : span.end].lower() for span in built_in_spans(target)} if spans else set()
        for start, end, kind in spans:
            kept[kind].append(source[start:end].lower() in written)
    verdicts = {kind: _is_mostly_changed(cases, len(rows)) for kind, cases in kept.items()}
    return tuple(
        kind for kind, verdict in verdicts.items() if verdict or (verdict is None and kind in earlier.rewrites)
    )


def _language(sources: Sequence[str], earlier: str) -> str:
    """The one whose rules best leave the training lines whole, and best find the seam between two of them."""
    suspects = [source for source in sources if sentence_cuts(source, "en")][:200]
    if not suspects:
        return earlier
    joined = [(f"{first} {second}", len(first)) for first, second in itertools.pairwise(sources[:100])]

    def errors(language: str) -> int:
        missed = sum(seam not in sentence_cuts(line, language) for line, seam in joined)
        return sum(len(sentence_cuts(source, language)) for source in suspects) + 10 * missed

    counts = {language: errors(language) for language in LANGUAGES}
    best = min(counts, key=counts.__getitem__)
    return best if counts[best] <= 0.9 * counts[earlier] - 2 else earlier


def _of_sentences(rows: Sequence[Example], earlier: Profile) -> Profile:
    sources = [row.source for row in rows]
    language = _language(sources, earlier.language)
    several = sum(bool(sentence_cuts(source, language)) for source in sources)
    wordless = [row.source == row.target for row in rows if not LETTER.search(row.source)]
    return Profile(
        unit="sentences",
        paragraphs=earlier.paragraphs or several >= PARAGRAPH_SHARE * len(rows),
        language=language,
        rewrites=_rewrites(rows, earlier),
        reads_wordless=earlier.reads_wordless or bool(_is_mostly_changed(wordless, len(rows))),
    )


def _usual_most(counts: Iterable[int]) -> int:
    """The largest, but for one in two hundred: a model learns little from so few."""
    ranked = sorted(counts, reverse=True)
    return ranked[len(ranked) // 200]


def _case(sources: Sequence[str]) -> str:
    cased = [source for source in sources if source.lower() != source.upper()]
    if cased and sum(map(str.isupper, cased)) >= 0.95 * len(cased):
        return "upper"
    if cased and sum(source[0].isupper() for source in cased) >= 0.95 * len(cased):
        return "title"
    return "any"


def _of_words(rows: Sequence[Example], earlier: Profile) -> Profile:
    sources = list(dict.fromkeys(row.source for row in rows))
    parts = {source: re.split("[ -]", source) for source in sources}
    kept_capitals = (capitals_in(part) for row in rows for part in parts[row.source] if part in row.target)
    profile = Profile(
        unit="words",
        reads_wordless=not all(map(LETTER.search, sources)),
        case=_case(sources),
        most_capitals=max(_usual_most(max(map(capitals_in, own)) for own in parts.values()), 1, *kept_capitals),
        most_words=_usual_most(len(source.split()) for source in sources),
    )
    if earlier.unit != "words":
        return profile
    return Profile(
        unit="words",
        reads_wordless=profile.reads_wordless or earlier.reads_wordless,
        case=profile.case if profile.case == earlier.case else "any",
        most_capitals=max(profile.most_capitals, earlier.most_capitals),
        most_words=max(profile.most_words, earlier.most_words),
    )


def measure_profile(rows: Sequence[Example], parent: Profile | None = None) -> Profile:
    """From a sample of the training rows. A model that is tuned can still read what its `parent` could."""
    earlier = parent or Profile()
    is_of_sentences = earlier.unit == "sentences" or are_sentences([row.source for row in rows])
    repeated = {tag for row in rows for tag, count in Counter(row.tags).items() if count > 1}
    return dataclasses.replace(
        _of_sentences(rows, earlier) if is_of_sentences else _of_words(rows, earlier),
        repeated_tags=tuple(sorted(repeated | set(earlier.repeated_tags))),
        needs_tags=earlier.needs_tags and all(row.tags for row in rows),
    )
