"""Pronunciation lexicons: CMUdict, Kaldi's lexicon.txt and lexiconp.txt, MFA and ipa-dict."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from s2s.config.data import TableConfig
from s2s.data.formats.records import Blocks, Variants, numbered
from s2s.data.reader import InputFile
from s2s.text.cells import tab_cells

_PROBABILITY = r"(?:\d*\.\d+(?:[eE]-?\d+)?|\d[eE]-\d+)"
_LEADING_PROBABILITIES = re.compile(rf"(?:{_PROBABILITY}\s+)+")
_TRAILING_PROBABILITY = re.compile(rf" {_PROBABILITY}$")
_NUMBER = re.compile(rf"{_PROBABILITY}|\d")
_VARIANT_MARK = re.compile(r"(?<=.)\(\d+\)$")
_TRANSCRIPTIONS = re.compile(r"/[^/]+/(?:, ?/[^/]+/)*")
_PLAIN_ENTRY = re.compile(r'[^\s".(;#]+\t[^\t"./-]+')  # the common case, which needs no cleaning
PHONE_LETTERS = 2.5  # phones average at most this many letters; words have more


def _split(line: str, has_probabilities: bool) -> list[str]:
    """Splits a line into the word, the phones, and any cells after them."""
    if "\t" not in line:
        word, *rest = line.partition(" # ")[0].split(maxsplit=1 + has_probabilities) or [""]
        return [word, *rest[-1:]]
    word, *rest = tab_cells(line)
    rest = [cell for cell in rest if cell.strip()] or [""]
    while len(rest) > 1 and _NUMBER.fullmatch(rest[0]):
        del rest[0]
    return [_TRAILING_PROBABILITY.sub("", word), *rest]


def cells_of(line: str, has_probabilities: bool = False) -> list[str]:
    """Parses an entry. As phones may be digits, a probability needs a decimal point, unless `has_probabilities`."""
    if _PLAIN_ENTRY.fullmatch(line):
        return line.split("\t")
    if line.startswith((";;;", "# ")) and not re.fullmatch(r"#( \S{1,3})+", line):
        return []
    word, *rest = _split(line, has_probabilities)
    if rest and (found := _LEADING_PROBABILITIES.match(rest[0])) and found[0].split()[0] not in word:
        rest[0] = rest[0][found.end() :]
    if rest and _TRANSCRIPTIONS.fullmatch(rest[0].strip()):
        rest[0] = Variants.of(re.findall("/([^/]+)/", rest[0]))
    return [_VARIANT_MARK.sub("", word.strip()), *rest]


def letters_in(text: str) -> int:
    """Counts the letters, leaving out stress digits, diacritics and length marks."""
    return sum(unicodedata.category(character) in ("Ll", "Lu", "Lo") for character in text)


def is_lexicon(lines: Sequence[str]) -> bool:
    """Returns whether these lines map words to phones, which are separated by spaces or enclosed in slashes."""
    entries = [cells for cells in map(cells_of, lines) if len(cells) == 2 and cells[1]]
    if not entries or 2 * len(entries) < sum(not line.startswith(";;;") for line in lines):
        return False
    if 2 * sum(isinstance(phones, Variants) for _, phones in entries) > len(entries):
        return True
    words, phones = (" ".join(column).split() for column in zip(*entries, strict=True))
    phone_size, word_size = (letters_in("".join(tokens)) / max(1, len(tokens)) for tokens in (phones, words))
    is_spaced = len(phones) > 1.5 * len(entries) and len(words) < 1.5 * len(entries)
    has_tabs = any("\t" in line for line in lines)
    return is_spaced and phone_size <= PHONE_LETTERS and (has_tabs or word_size > 1.25 * phone_size)


def read(file: InputFile, config: TableConfig) -> Blocks:
    has_probabilities = "lexiconp" in Path(file.path).name.lower()
    for lines in numbered(file.blocks(cr_ends_line=True)):
        yield [(number, cells_of(line, has_probabilities)) for number, line in lines]
