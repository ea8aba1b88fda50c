"""Chooses a file's reader by --format, by the file's name, or by its content."""

import re
from collections.abc import Callable
from typing import NamedTuple

from s2s.config.data import TableConfig
from s2s.data.formats import conllu, csv_file, jsonl, lexicon, tmx, tsv, workbook
from s2s.data.formats.records import Blocks
from s2s.data.reader import InputFile


class Format(NamedTuple):
    title: str
    endings: str  # a regular expression for the end of a file's name
    read: Callable[[InputFile, TableConfig], Blocks]
    shape: str = ""  # what a row looks like, for error messages


FORMATS = {
    "tsv": Format("TSV", r"\.tsv|\.tab", tsv.read, "cells with tabs between them"),
    "csv": Format("CSV", r"\.csv", csv_file.read, "cells with commas or semicolons between them"),
    "xlsx": Format("a workbook", r"\.xls[xmb]?|\.ods", workbook.read, "the cells of the first rows"),
    "jsonl": Format("JSON Lines", r"\.jsonl|\.ndjson", jsonl.read, "one JSON object"),
    "tmx": Format("TMX", r"\.tmx", tmx.read, "segments with their languages"),
    "conllu": Format("CoNLL-U", r"\.conllu", conllu.read, "ten fields with tabs between them"),
    "lexicon": Format("a lexicon", r"\.dict|\.lex|lexiconp\.txt", lexicon.read, "a word and its phones"),
}
TEXT = "text"  # plain text, not a table


def format_by_name(path: str) -> str | None:
    name = re.sub(r"\.(gz|bz2|xz|zst)$", "", path.lower())
    return next((key for key, format in FORMATS.items() if re.search(f"({format.endings})$", name)), None)


def _structured_format(file: InputFile) -> str | None:
    """Detects the formats whose content cannot be mistaken for plain text: xlsx, TMX, JSON Lines and CoNLL-U."""
    if file.head.startswith(b"PK\x03\x04"):
        return "xlsx"
    lines = file.first_lines
    if lines and lines[0].lstrip().startswith("<") and any(re.search(r"<tmx\b", line) for line in lines[:20]):
        return "tmx"
    if 2 * sum(bool(jsonl.cells_of(line)) for line in lines[:20]) > len(lines[:20]):
        return "jsonl"
    rows = [fields for fields in map(conllu.fields_of, lines) if fields != []]
    if rows and rows[0] and rows[0][0] == "1" and 2 * rows.count(None) < len(rows):
        return "conllu"
    return None


def choose_format(file: InputFile, config: TableConfig, may_be_lexicon: bool = True) -> str:
    """Returns a key of `FORMATS`, or `TEXT`. A live input may be plain text, so commas alone do not make it CSV."""
    if config.format != "auto":
        return config.format
    found = format_by_name(file.path) or _structured_format(file)
    if found not in (None, "tsv"):
        return str(found)
    lines = file.first_lines
    has_tabs = 2 * sum("\t" in line for line in lines) >= len(lines) > 0
    if not (found or has_tabs or file.live) and (config.delimiter != "auto" or csv_file.is_regular(file)):
        return "csv"
    is_described = has_tabs and (len(config.columns) > 2 or config.pairs_quoting != "auto")
    if (may_be_lexicon or has_tabs) and not is_described and lexicon.is_lexicon(lines):
        return "lexicon"
    return "tsv" if found or has_tabs or not file.live else TEXT
