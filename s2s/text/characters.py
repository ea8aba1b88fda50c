"""White-space and Unicode normalisation, and the character classes that the other text modules use."""

import re
import unicodedata
from typing import Literal

HAN_AND_KANA = "\u3040-\u30ff\u3400-\u9fff"
SOUTHEAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer
UNSPACED = f"{HAN_AND_KANA}{SOUTHEAST_ASIAN}\u3000-\u303f\uff00-\uff0f"  # unspaced scripts, with punctuation
NO_BREAK_SPACES = "\xa0\u202f"

LETTER = re.compile(r"[^\W\d_]")
NON_SPACE = re.compile(r"[^\s\0]+")
_BLANK = re.compile("[\\s\0\xad\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]*")
_WHITE_SPACE = re.compile(r"[\s\0]+")
_LONG_RUN = re.compile(r"([^\w\s]{200})")


def is_blank(line: str) -> bool:
    """Returns whether the line has nothing but white space and zero-width characters."""
    return _BLANK.fullmatch(line) is not None


def is_invisible(character: str) -> bool:
    """Returns whether this is a variation selector, or a format character other than a visible Arabic number sign."""
    if unicodedata.category(character) == "Cf":
        return unicodedata.bidirectional(character) != "AN"
    return "VARIATION SELECTOR" in unicodedata.name(character, "")


def script_of(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]


def squeeze(line: str, keep_no_break: bool = False) -> str:
    """Returns the line's words joined by single spaces. Any Unicode white space, or a NUL, separates words."""
    if line.isprintable() and "  " not in line:  # other white space and zero-width characters are not printable
        return line.strip(" ")
    if is_blank(line):
        return ""
    if keep_no_break:
        return _WHITE_SPACE.sub(lambda run: " " if run[0].strip(NO_BREAK_SPACES) else run[0], line).strip()
    return " ".join(line.replace("\0", " ").split())


def normalize(line: str, form: str, keep_no_break: bool = False) -> str:
    """Applies the Unicode normalisation `form` (nfc, nfd or none), and collapses white space as `squeeze` does."""
    return squeeze(with_accents(line, form), keep_no_break)


def with_accents(text: str, form: str) -> str:
    if form == "none" or text.isascii():
        return text
    name: Literal["NFC", "NFD"] = "NFC" if form == "nfc" else "NFD"
    if len(text) > 5000:  # sorting a run of combining marks takes quadratic time, so very long runs are split
        return "".join(unicodedata.normalize(name, part) for part in _LONG_RUN.split(text))
    return unicodedata.normalize(name, text)
