"""Pronunciation lexicons: CMUdict, Kaldi's lexicon.txt and lexiconp.txt, MFA, HTK and ipa-dict."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from s2s.config.data import TableConfig
from s2s.data.formats.records import Blocks, Variants, numbered
from s2s.data.reader import InputFile
from s2s.text.cells import tab_cells

_PROBABILITY = r"(?:\d*\.\d+(?:[eE]-?\d+)?|\d[eE]-\d+)"
_LEADING_PROBABILITIES = re.compile(rf"(?:{_PROBABILITY}\s+)+")
_NUMBER = re.compile(rf"{_PROBABILITY}|\d")
_WORD = r"\S+|(?=.*\t)[^\t]+?"  # it may hold spaces only if a tab follows
_WITH_PROBABILITY = re.compile(rf"({_WORD})\s+(?:{_PROBABILITY}|\d+)(\s+\S.*)")  # or a count
_SEPARATOR = re.compile(r"\S+? *(:+\s| - |->|[=→|,])")  # after an entry's first word
_OUTPUT_SYMBOL = re.compile(r"\[[^\[\]]*\](?:\s+(?=[^\[]+$)|$)")  # HTK's, between the word and its phones
_VARIANT_MARK = re.compile(r"(.+)\((\d{1,2})\)")
_TRANSCRIPTIONS = re.compile(r"/[^/]+/(?:, ?/[^/]+/)*")
_PLAIN_ENTRY = re.compile(r'([^\s";#]+)(?:\t| +)([^\t"./\[#-]+)')  # the common case, which needs no cleaning
_NOT_PHONES = re.compile(r"</|=\"|\(\(|\)\)|/[^/]+ [^/]+/")  # markup, Lisp, or a gloss between slashes
PHONE_LETTERS = 2.5  # phones average at most this many letters; words have more


class Dialect(NamedTuple):
    """What most entries of a lexicon have. A single entry cannot tell: `web 2.0` may be a word, and `1` a phone."""

    has_tabs: bool
    separator: str  # as in `word: phones`
    has_probabilities: bool

    @classmethod
    def of(cls, lines: Sequence[str]) -> "Dialect":
        entries = [line for line in lines if not line.startswith((";;;", "#"))]
        has_tabs, first = 2 * sum("\t" in line for line in entries) > len(entries), entries[:200]
        separators = Counter(found[1] for line in first if (found := _SEPARATOR.match(line)))
        separator = next((text for text, count in separators.items() if count > 0.8 * len(first)), "")
        with_probability = sum(bool(_WITH_PROBABILITY.fullmatch(line)) for line in first)
        return cls(has_tabs, separator, with_probability > 0.9 * len(first))

    def _is_comment(self, line: str) -> bool:
        if self.has_tabs and "\t" in line:
            return False
        is_entry = re.fullmatch(r"#( \S{1,3})+", line) and not self.separator  # the pronunciation of #
        return line.startswith((";;;", "# ", "#!")) and not is_entry

    def _split(self, line: str) -> list[str]:
        """Splits a line into the word, the phones, and any cells after them."""
        if self.separator:
            line = line.replace(self.separator, "\t", 1)
        if self.has_probabilities and (found := _WITH_PROBABILITY.fullmatch(line)):
            line = found[1] + ("\t" if "\t" in line else " ") + found[2].lstrip()
        if self.has_tabs and "\t" not in line and line.endswith('"'):  # the end of a quoted cell with a line break
            return [line]
        if "\t" not in line:
            return line.partition(" # ")[0].split(maxsplit=1) or [""]
        word, *rest = tab_cells(line)
        rest = [cell for cell in rest if cell.strip()] or [""]
        while len(rest) > 1 and (_NUMBER.fullmatch(rest[0]) or _OUTPUT_SYMBOL.fullmatch(rest[0])):
            del rest[0]
        return [word, *rest]

    def cells(self, line: str) -> list[str]:
        if not (self.separator or self.has_probabilities) and (found := _PLAIN_ENTRY.fullmatch(line)):
            return [found[1], found[2]]
        if self._is_comment(line):
            return []
        word, *rest = self._split(line)
        if not rest:
            return [word.strip()]
        for prefix in (_OUTPUT_SYMBOL, _LEADING_PROBABILITIES):
            found = prefix.match(rest[0])
            if found and found.end() < len(rest[0]) and found[0].split()[0] not in word:
                rest[0] = rest[0][found.end() :]
        if _TRANSCRIPTIONS.fullmatch(rest[0].strip()):
            rest[0] = Variants.of(re.findall("/([^/]+)/", rest[0]))
        return [word.strip(), *rest]


class VariantMarks:
    """Removes the marks of variants, as in `READ(2)`, unless the file shows that they are spelling, as in `f(1)`."""

    def __init__(self, words: Sequence[str]) -> None:
        numbers = defaultdict[str, list[int]](list)
        for found in filter(None, map(_VARIANT_MARK.fullmatch, words)):
            numbers[found[1]].append(int(found[2]))
        unmarked = set(words)
        have_siblings = [word for word, own in numbers.items() if word in unmarked or len(own) > 1]
        # A random part of a lexicon lacks most siblings, but then has many marks.
        self.are_used = 2 * len(have_siblings) > len(numbers) or 50 * len(numbers) > len(words) + 50
        self.previous = ""

    def removed(self, word: str) -> str:
        if word.endswith(")") and (found := _VARIANT_MARK.fullmatch(word)):
            self.are_used = self.are_used or found[1] == self.previous
            word = found[1] if self.are_used or int(found[2]) > 1 else word
        self.previous = word
        return word


def letters_in(text: str) -> int:
    """Counts the letters, leaving out stress digits, diacritics and length marks."""
    return sum(unicodedata.category(character) in ("Ll", "Lu", "Lo") for character in text)


def _letters_per_token(cells: Sequence[str]) -> float:
    tokens = " ".join(cells[:300]).split()
    return letters_in("".join(tokens)) / max(1, len(tokens))


def are_phones(cells: Sequence[str]) -> bool:
    """Returns whether the cells are short symbols with spaces between them."""
    return len(" ".join(cells).split()) > 1.5 * len(cells) and _letters_per_token(cells) <= PHONE_LETTERS


def _entries(lines: Sequence[str]) -> list[list[str]]:
    """Returns the lines as words and phones, or [] if most of them are something else, such as markup or prose."""
    rows = list(filter(None, map(Dialect.of(lines).cells, lines)))
    if rows and (len(rows[0]) > 2 or 20 * sum(len(cells) > 2 for cells in rows) > len(rows)):
        return []  # a table with further columns, or with a header that names them
    entries = [cells for cells in rows if len(cells) == 2 and cells[1]]
    words = {word for word, phones in entries if word[:1] not in '(<"{' and not _NOT_PHONES.search(phones)}
    is_repetitive = len(set(map(tuple, entries))) > 3 * len(words)
    return [] if 2 * len(entries) < len(rows) or is_repetitive or not words else entries


def could_be_lexicon(lines: Sequence[str], fewest_phones: float = 1) -> bool:
    """Returns whether the lines could be entries, with at least this many phones on average."""
    entries = _entries(lines)
    return sum(len(phones.split()) for _, phones in entries) >= fewest_phones * len(entries) > 0


def is_lexicon(lines: Sequence[str]) -> bool:
    """Returns whether these lines map words to phones, which are separated by spaces or enclosed in slashes."""
    if not (entries := _entries(lines)):
        return False
    words, phones = zip(*entries, strict=True)
    if 2 * sum(isinstance(cell, Variants) for cell in phones) > len(entries):
        return True
    if len(" ".join(words).split()) >= 1.5 * len(entries):
        return False
    # Syllables, as in pinyin, are longer than phones. But their number keeps step with the word's length.
    in_step = sum(len(word) <= 3 * len(cell.split()) <= 6 * len(word) for word, cell in entries)
    if Dialect.of(lines).separator and in_step > max(10, 0.9 * len(entries)):
        return True
    has_tabs = any("\t" in line for line in lines)
    return are_phones(phones) and (has_tabs or _letters_per_token(words) > 1.25 * _letters_per_token(phones))


def read(file: InputFile, config: TableConfig) -> Blocks:
    dialect = Dialect.of(file.first_lines)
    if "lexiconp" in Path(file.path).name.lower():
        dialect = dialect._replace(has_probabilities=True)
    for lines in numbered(file.blocks(cr_ends_line=True)):
        yield [(number, dialect.cells(line)) for number, line in lines]
