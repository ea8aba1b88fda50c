"""Two-column TSV files, as programs and as spreadsheets write them."""

import csv
import itertools
import logging
import re
from collections.abc import Iterable, Iterator

from s2s.config.kinds import shown
from s2s.data.reader import MAX_LINE_CHARS, display_name, read_blocks
from s2s.data.spool import spool_file
from s2s.data.text import is_blank
from s2s.errors import InputError

logger = logging.getLogger("s2s.data")

_NUMBER = re.compile(r"[\d\s.,+-]*")  # or nothing; a spreadsheet that quotes all text leaves these bare
_MAX_CELL_LINES = 100
_HEADINGS = re.compile(
    r"((source|target|src|trg|tgt|input|output)([ _-]?(text|sentence|word|language))?|text|sentence|translation"
    r"|reference|original|word|spelling|graphemes?|phonemes?|phones|pronunciation|transcription|ipa|lemma|form"
    r"|english|german|french|spanish|italian|dutch|russian|chinese|japanese|en|de|fr|es|it|nl|ru|zh|ja)",
    re.IGNORECASE,
)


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


def _cells_as_written(lines: Iterable[str]) -> Iterator[tuple[str, bool, bool]]:
    """Each cell, whether it was quoted, and whether it was its row's only text."""
    written, parsed = itertools.tee(lines)
    for _, cells in _unquoted(parsed, ""):
        row = "\n".join(itertools.islice(written, 1 + "".join(cells).count("\n")))
        position = 0
        for cell in cells:
            quoted = row.startswith('"', position)
            size = len(cell) + cell.count('"') + 2 if quoted else len(cell)
            yield cell, quoted, quoted and size == len(row.rstrip())
            position += size + 1


def _is_spreadsheet(lines: Iterable[str]) -> bool:
    """Whether quotation marks belong to the file format or to the sentences. The whole file decides.

    A spreadsheet quotes every cell, or those that need it: cells with a quotation mark (which it
    doubles), a comma, a tab or a line break.
    """
    escapes = bare_text = inconsistent = False
    try:
        for cell, quoted, alone in _cells_as_written(lines):
            if not quoted:
                bare_text = bare_text or not _NUMBER.fullmatch(cell)
                inconsistent = inconsistent or "," in cell or '"' in cell
                continue
            spans_columns = "\t" in cell and (alone or "\n" in cell)
            if spans_columns or cell.count("\n") > _MAX_CELL_LINES:
                return False
            escapes = escapes or any(mark in cell for mark in '"\t\n')
            inconsistent = inconsistent or not any(mark in cell for mark in '",;\t\n')
    except InputError:
        return False
    return escapes or not bare_text or not inconsistent


def _rows(path: str, encoding: str, quoting: str) -> Iterator[tuple[int, list[str]]]:
    name = display_name(path)
    with spool_file() as spool:

        def lines() -> Iterator[str]:
            spool.seek(0)
            return (line[:-1].decode() for line in spool)

        has_quotes = False
        for block in read_blocks(path, encoding):
            text = "\n".join([*block, ""])
            has_quotes = has_quotes or text.startswith('"') or '\t"' in text or '\n"' in text
            spool.write(text.encode())
        quoted = quoting == "csv"
        if quoting == "auto" and has_quotes:
            quoted = _is_spreadsheet(lines())
            reading = "a spreadsheet's quoting" if quoted else "part of the text"
            logger.info("%s: quotation marks around cells are read as %s; see --pairs-quoting", name, reading)
        if quoted:
            yield from _unquoted(lines(), name)
        else:
            yield from enumerate((line.split("\t") for line in lines()), 1)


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
