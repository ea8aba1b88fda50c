"""The cleaning that every line of training text goes through."""

from s2s.config.data import TextConfig
from s2s.config.options import require
from s2s.text.characters import normalize

SOURCE, TARGET = 0, 1
MAX_TAGS = 100  # in one row


def clean(line: str, config: TextConfig, side: int) -> str:
    cased = line.lower() if config.lowercases(side) else line
    return normalize(cased, config.unicode_normalization[side], config.keeps_no_break(side))


def clean_factor(line: str, config: TextConfig) -> str:
    """Normalises a line of factors. They are labels, so they keep their case."""
    return normalize(line, config.unicode_normalization[SOURCE])


def split_tags(features: str, config: TextConfig) -> list[str]:
    """Splits tags at the configured separator and at white space."""
    return clean_factor(features.replace(config.feature_separator, " "), config).split()


def require_few_tags(count: int, place: str) -> None:
    require(
        count <= MAX_TAGS, f"{place}: {count} tags, and the limit is {MAX_TAGS}", "check which column has the features"
    )
