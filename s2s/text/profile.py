"""Properties of a model's training data that decide how its input is preprocessed."""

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
UPPER, TITLE = "upper", "title"
PARAGRAPH_SHARE = 0.25  # if at least this share of the sources hold several sentences, lines are not split
_RARE_SHARE = 0.02  # a model learns little about a case that fewer of its sentences are in

_HAN_OR_KANA = re.compile(f"[{HAN_AND_KANA}]")
_SOUTHEAST_ASIAN_LETTER = re.compile(f"[{SOUTHEAST_ASIAN}]")
_CHOICES = {"unit": ("sentences", "lines", "words", "unknown"), "case": ("any", UPPER, TITLE), "language": LANGUAGES}


@dataclasses.dataclass(frozen=True)
class Profile:
    """A model's preprocessing settings (see docs/formats.md). The defaults leave text as it is, as Sockeye does."""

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
    rare_cases: tuple[str, ...] = ()
    common_marks: str = "any"

    def to_plain(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Profile":
        """Builds a profile from parsed JSON, or from YAML whose numbers and booleans were read as strings."""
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
    """Returns whether the line seems to have three words or more. Spaced letters or phones do not count as words."""
    if len(_HAN_OR_KANA.findall(line)) >= 6 or len(_SOUTHEAST_ASIAN_LETTER.findall(line)) >= 18:
        return True
    words = unicodedata.normalize("NFD", line[:1000]).split()
    letters = sum(len(LETTER.findall(word)) for word in words)
    return len(words) >= 3 and letters >= 2.3 * len(words)


def are_sentences(lines: Sequence[str]) -> bool:
    """Returns whether at least a third of the lines are sentences, rather than words, spaced symbols or numbers."""
    return 3 * sum(map(_is_sentence, lines)) >= max(1, len(lines))


def capitals_in(part: str) -> int:
    return sum(map(str.isupper, part))


def sentence_case(text: str) -> str:
    """Returns UPPER for text in capitals, TITLE for three words or more in title case, and otherwise ""."""
    if text.isupper():
        return UPPER if capitals_in(text) > 3 else ""
    if text[1:].islower():
        return ""
    words = [word for word in text.split() if word[0].isupper() or word[0].islower()]
    small = [word for word in words if word[0].islower()]
    return TITLE if len(words) - len(small) >= max(3, len(small) + 1) and all(len(word) < 4 for word in small) else ""


def _is_mostly_changed(kept: Sequence[bool], rows: int) -> bool | None:
    """Returns whether under a quarter of the cases were kept unchanged, or None if there are too few to tell."""
    if len(kept) < min(20, rows / 20):
        return None
    return 4 * sum(kept) < len(kept)


def _rewritten_kinds(rows: Sequence[Example], earlier: Profile) -> tuple[str, ...]:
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
    """Returns the language whose rules best leave training lines whole and find the boundary of two joined lines."""
    split_in_english = [source for source in sources if sentence_cuts(source, "en")][:200]
    if not split_in_english:
        return earlier
    joined = [(f"{first} {second}", len(first)) for first, second in itertools.pairwise(sources[:100])]

    def errors(language: str) -> int:
        missed = sum(boundary not in sentence_cuts(line, language) for line, boundary in joined)
        return sum(len(sentence_cuts(source, language)) for source in split_in_english) + 10 * missed

    counts = {language: errors(language) for language in LANGUAGES}
    best = min(counts, key=counts.__getitem__)
    return best if counts[best] <= 0.9 * counts[earlier] - 2 else earlier


def _sentence_profile(rows: Sequence[Example], earlier: Profile) -> Profile:
    sources = [row.source for row in rows]
    language = _language(sources, earlier.language)
    several = sum(bool(sentence_cuts(source, language)) for source in sources)
    wordless = [row.source == row.target for row in rows if not LETTER.search(row.source)]
    cases = Counter(map(sentence_case, sources))
    may_be_rare = earlier.rare_cases if earlier.unit == "sentences" else (UPPER, TITLE)
    return Profile(
        unit="sentences",
        case=TITLE if 2 * sum(source[:1].isupper() for source in sources) > len(sources) else "any",
        rare_cases=tuple(case for case in may_be_rare if cases[case] < _RARE_SHARE * len(sources)),
        paragraphs=earlier.paragraphs or several >= PARAGRAPH_SHARE * len(rows),
        language=language,
        rewrites=_rewritten_kinds(rows, earlier),
        reads_wordless=earlier.reads_wordless or bool(_is_mostly_changed(wordless, len(rows))),
    )


def _robust_max(counts: Iterable[int]) -> int:
    """Returns the largest count apart from the top 0.5%, since a model learns little from so few rows."""
    ranked = sorted(counts, reverse=True)
    return ranked[len(ranked) // 200]


def _case(sources: Sequence[str]) -> str:
    cased = [source for source in sources if source.lower() != source.upper()]
    if cased and sum(map(str.isupper, cased)) >= 0.95 * len(cased):
        return UPPER
    if cased and sum(source[0].isupper() for source in cased) >= 0.95 * len(cased):
        return TITLE
    return "any"


def is_mark(character: str) -> bool:
    """Returns whether this is punctuation, a symbol or a digit."""
    return unicodedata.category(character)[0] in "PSN"


def _common_marks(sources: Sequence[str]) -> str:
    """Returns the marks that enough sources have for a model to learn what becomes of them."""
    counts = Counter(character for source in sources for character in set(source))
    return "".join(sorted(c for c, count in counts.items() if is_mark(c) and count >= min(10, len(sources) / 100)))


def _word_profile(rows: Sequence[Example], earlier: Profile) -> Profile:
    sources = list(dict.fromkeys(row.source for row in rows))
    parts = {source: re.split("[ -]", source) for source in sources}
    kept_capitals = (capitals_in(part) for row in rows for part in parts[row.source] if part in row.target)
    profile = Profile(
        unit="words",
        reads_wordless=not all(map(LETTER.search, sources)),
        case=_case(sources),
        most_capitals=max(_robust_max(max(map(capitals_in, pieces)) for pieces in parts.values()), 1, *kept_capitals),
        most_words=_robust_max(len(source.split()) for source in sources),
        common_marks=_common_marks(sources),
    )
    if earlier.unit != "words":
        return profile
    return Profile(
        unit="words",
        reads_wordless=profile.reads_wordless or earlier.reads_wordless,
        case=profile.case if profile.case == earlier.case else "any",
        most_capitals=max(profile.most_capitals, earlier.most_capitals),
        most_words=max(profile.most_words, earlier.most_words),
        common_marks=earlier.common_marks,
    )


def measure_profile(rows: Sequence[Example], parent: Profile | None = None, reads_lines: bool = False) -> Profile:
    """Measures a profile on a sample of training rows. A fine-tuned model still accepts what its `parent` did.

    With `reads_lines`, the model is to get each line whole and as it was typed.
    """
    earlier = parent or Profile()
    if reads_lines or earlier.unit == "lines":
        profile = Profile(unit="lines", reads_wordless=True)
    elif earlier.unit == "sentences" or are_sentences([row.source for row in rows]):
        profile = _sentence_profile(rows, earlier)
    else:
        profile = _word_profile(rows, earlier)
    repeated = {tag for row in rows for tag, count in Counter(row.tags).items() if count > 1}
    return dataclasses.replace(
        profile,
        repeated_tags=tuple(sorted(repeated | set(earlier.repeated_tags))),
        needs_tags=earlier.needs_tags and all(row.tags for row in rows),
    )
