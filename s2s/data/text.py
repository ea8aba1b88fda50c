"""The one rule for white space, and the cleaning that every line goes through."""

import re
import unicodedata
from typing import Literal

from s2s.config.data import TextConfig
from s2s.config.options import require

SOURCE, TARGET = 0, 1
MAX_TAGS = 100  # of a row
_INVISIBLE = re.compile("[\\s\0\xad\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]*")
_LONG_RUN = re.compile(r"([^\w\s]{200})")


def is_blank(line: str) -> bool:
    """Nothing but white space and zero-width characters."""
    return _INVISIBLE.fullmatch(line) is not None


def squeeze(line: str) -> str:
    """Words with single spaces between them. Any Unicode white space, or a NUL, separates words."""
    if line.isprintable() and "  " not in line:  # no other white space, and nothing of zero width, is printable
        return line.strip(" ")
    return "" if is_blank(line) else " ".join(line.replace("\0", " ").split())


def normalize(line: str, form: str) -> str:
    """`squeeze`, with accents in one form: nfc, nfd or none."""
    if form != "none" and not line.isascii():
        name: Literal["NFC", "NFD"] = "NFC" if form == "nfc" else "NFD"
        if len(line) > 5000:  # ordering a run of accents takes quadratic time, so an absurdly long one goes in parts
            line = "".join(unicodedata.normalize(name, part) for part in _LONG_RUN.split(line))
        else:
            line = unicodedata.normalize(name, line)
    return squeeze(line)


def clean(line: str, config: TextConfig, side: int) -> str:
    return normalize(line.lower() if config.lowercases(side) else line, config.unicode_normalization[side])


def clean_factor(line: str, config: TextConfig) -> str:
    """Factors are labels, so they keep their case."""
    return normalize(line, config.unicode_normalization[SOURCE])


def split_tags(features: str, config: TextConfig) -> list[str]:
    """White space separates tags too."""
    return clean_factor(features.replace(config.feature_separator, " "), config).split()


def require_few_tags(count: int, place: str) -> None:
    require(
        count <= MAX_TAGS, f"{place}: {count} tags, and the limit is {MAX_TAGS}", "check which column has the features"
    )
