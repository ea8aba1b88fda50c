"""Two-column TSV files, as programs and as spreadsheets write them."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator

from s2s.config.kinds import shown
from s2s.data.reader import MAX_LINE_CHARS, display_name, read_blocks
from s2s.data.spool import spool_file
from s2s.data.text import is_blank
from s2s.errors import InputError

logger = logging.getLogger("s2s.data")

_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_HEADINGS = re.compile(
    r"((source|target|src|trg|tgt|input|output)([ _-]?(text|sentence|word|language))?|text|sentence|translation"
    r"|reference|original|word|spelling|graphemes?|phonemes?|phones|pronunciation|transcription|ipa|lemma|form"
    r"|english|german|french|spanish|italian|dutch|russian|chinese|japanese|en|de|fr|es|it|nl|ru|zh|ja)",
    re.IGNORECASE,
)


class _Evidence:
    """Whether quotation marks belong to the file format or to the sentences. The whole file decides.

    A spreadsheet quotes every cell, or those that need it: cells with a quotation mark (which it
    doubles), a comma, a tab or a line break.
    """

    def __init__(self) -> None:
        self.quoted = self.doubled = self.needless = self.bare = self.bare_comma = self.bare_quote = 0
        self.malformed = False
        self.open = ""  # a quoted cell that goes on in the next line

    def add(self, line: str) -> None:
        if self.malformed:
            return
        if self.bare and not self.open and '"' not in line:  # all that such a line can still show
            self.bare_comma += "," in line
            return
        line, self.open, position = self.open + line, "", 0
        while position < len(line):
            if line[position] == '"':
                match = _QUOTED.match(line, position)
                if match is None:
                    self.open = line[position:] + "\n"
                    self.malformed = "\t" in self.open or self.open.count("\n") > 100
                    return
                end, inner = match.end(), match[0][1:-1]
                whole_row = "\t" in inner and ("\n" in inner or match[0] == line.rstrip())
                self.malformed |= whole_row or line[end : end + 1] not in ("", "\t")
                self.quoted += 1
                self.doubled += '"' in inner or "\n" in inner or "\t" in inner
                self.needless += not re.search('[",;\t\n]', inner)
            else:
                end = line.find("\t", position) % (len(line) + 1)
                cell = line[position:end]
                self.bare += not re.fullmatch(r"[\d\s.,+-]*", cell)
                self.bare_comma += "," in cell
                self.bare_quote += '"' in cell
            position = end + 1

    def is_spreadsheet(self) -> bool:
        if self.malformed or self.open or not self.quoted:
            return False
        only_where_needed = not (self.needless or self.bare_comma or self.bare_quote)
        return bool(self.doubled) or not self.bare or only_where_needed


def _unquoted(lines: Iterable[str], name: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    reader = csv.reader((line.replace("\r", " ") + "\n" for line in lines), delimiter="\t", strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{name}, line {number}: a quoted cell is not closed properly", "correct it, or give --pairs-quoting none"
        ) from None


def _rows(path: str, encoding: str, quoting: str) -> Iterator[tuple[int, list[str]]]:
    name, evidence = display_name(path), _Evidence()
    with spool_file() as spool:
        for block in read_blocks(path, encoding):
            for line in block:
                evidence.add(line)
            spool.write("\n".join([*block, ""]).encode())
        spool.seek(0)
        lines = (line[:-1].decode() for line in spool)
        quoted = quoting == "csv" or (quoting == "auto" and evidence.is_spreadsheet())
        if quoting == "auto" and evidence.quoted:
            reading = "a spreadsheet's quoting" if quoted else "part of the text"
            logger.info("%s: quotation marks around cells are read as %s; see --pairs-quoting", name, reading)
        yield from _unquoted(lines, name) if quoted else enumerate((line.split("\t") for line in lines), 1)


def _two_cells(cells: list[str], where: str) -> tuple[str, str]:
    filled = [cell for cell in cells if not is_blank(cell)]
    if len(filled) == 2:
        return filled[0], filled[1]
    if len(filled) > 2:
        raise InputError(f"{where}: {len(filled)} columns, not 2", "keep only source and target, with one tab between")
    if len(cells) == 1:
        others = {";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
        hint = next((f" (are they separated by {word}?)" for mark, word in others.items() if mark in cells[0]), "")
        raise InputError(f"{where}: no tab between source and target{hint}", "save the file as tab-separated text")
    return ("", filled[0]) if is_blank(cells[0]) else (filled[0], "")


def _is_header(source: str, target: str, header: str, where: str) -> bool:
    if header != "auto":
        return header == "yes"
    if len({cell.strip().lower() for cell in (source, target) if _HEADINGS.fullmatch(cell.strip())}) == 2:
        logger.warning("%s: skipped as a header row; give --pairs-header no to keep it", where)
        return True
    logger.info(
        "%s is the first pair, %s and %s; if it is a header, give --pairs-header yes",
        where,
        shown(source),
        shown(target),
    )
    return False


def read_tsv(path: str, encoding: str, quoting: str, header: str) -> Iterator[tuple[int, str, str]]:
    """Line number, source and target of each row that is not blank."""
    name, first = display_name(path), True
    for number, cells in _rows(path, encoding, quoting):
        if not first and len(cells) == 2 and not (is_blank(cells[0]) or is_blank(cells[1])):
            yield number, cells[0], cells[1]
            continue
        if all(map(is_blank, cells)):
            continue
        where = f"{name}, line {number}"
        source, target = _two_cells(cells, where)
        if first and source and target:  # a title above the header fills only one cell
            first = False
            if _is_header(source, target, header, where):
                continue
        yield number, source, target
