"""Chooses a file's reader by --format, by the file's name, or by its content."""

import re
from collections.abc import Callable
from typing import NamedTuple

from s2s.config.data import TableConfig
from s2s.data.formats import conllu, csv_file, json_file, lexicon, parquet, tmx, tsv, workbook
from s2s.data.formats.records import Blocks
from s2s.data.reader import InputFile
from s2s.errors import InputError


class Format(NamedTuple):
    title: str
    endings: str  # a regular expression for the end of a file's name
    read: Callable[[InputFile, TableConfig], Blocks]
    shape: str = ""  # what a row looks like, for error messages


FORMATS = {
    "tsv": Format("TSV", r"\.tsv|\.tab", tsv.read, "cells with tabs between them"),
    "csv": Format("CSV", r"\.csv", csv_file.read, "cells with commas or semicolons between them"),
    "xlsx": Format("a workbook", r"\.xls[xmb]?|\.ods", workbook.read, "the cells of the first rows"),
    "jsonl": Format("JSON Lines", r"\.jsonl|\.ndjson", json_file.read_lines, "one JSON object"),
    "json": Format("JSON", r"\.json", json_file.read_array, "an object or an array, inside one array of rows"),
    "parquet": Format("Parquet", r"\.parquet", parquet.read),
    "tmx": Format("TMX", r"\.tmx", tmx.read, "segments with their languages"),
    "conllu": Format("CoNLL-U", r"\.conllup?", conllu.read, "ten fields with tabs between them"),
    "lexicon": Format("a lexicon", r"\.dict|\.lex|lexiconp\.txt", lexicon.read, "a word and its phones"),
}
TEXT = "text"  # plain text, not a table
# The start of an array of objects or arrays, which may be wrapped in an object.
_JSON_ARRAY = re.compile(r'\[\s*[{[]\s*"|\{\s*("[^"]*":[^{}[\]]*,\s*)?"\w+":\s*\[\s*\{')


def format_by_name(path: str) -> str | None:
    name = re.sub(r"\.(gz|bz2|xz|zst)$", "", path.lower())
    return next((key for key, format in FORMATS.items() if re.search(f"({format.endings})$", name)), None)


def _structured_format(file: InputFile) -> str | None:
    """Detects the formats whose content cannot be mistaken for plain text."""
    if file.head.startswith(b"PK\x03\x04"):
        return "xlsx"
    if file.head.startswith(b"PAR1\x15"):
        return "parquet"
    lines = file.first_lines
    start = "".join(line[:200] for line in lines[:20]).lstrip("\ufeff \t")
    if start.startswith("<") and re.search(r"<tmx\b", start):
        return "tmx"
    if _JSON_ARRAY.match(start) and not (len(lines) > 1 and json_file.cells_of(lines[0])):
        return "json"
    if 2 * sum(bool(json_file.cells_of(line)) for line in lines[:20]) > len(lines[:20]):
        return "jsonl"
    if conllu.declared_names(file):
        return "conllu"
    rows = [fields for fields in map(conllu.fields_of, lines) if fields != []]
    if rows and rows[0] and rows[0][0] == "1" and 2 * rows.count(None) < len(rows):
        return "conllu"
    return None


def unknown_format(file: InputFile, problem: str) -> InputError:
    """Returns the refusal of a file in which no pairs were found. It advises only a flag that would read them."""
    titles = ", ".join(format.title for format in FORMATS.values())
    cure = f"save it as one of the formats that s2s reads: {titles}"
    if not file.is_binary and lexicon.could_be_lexicon(file.first_lines, fewest_phones=1.5):
        cure = f"give --format lexicon if each line is a word and its phones, or else {cure}"
    return InputError(f"{file.name} {problem}", cure)


def choose_format(file: InputFile, config: TableConfig, may_be_lexicon: bool = True) -> str:
    """Returns a key of `FORMATS`, or `TEXT`. A live input may be plain text, so commas alone do not make it CSV."""
    if config.format != "auto":
        return config.format
    named, lines = format_by_name(file.path), file.first_lines
    if named == "lexicon" and lines and not (file.live or lexicon.could_be_lexicon(lines)):
        named = None
    found = (_structured_format(file) or named) if named in (None, "json", "jsonl") else named
    if named == "json" and len(lines) == 1:
        return "json"
    if found not in (None, "tsv"):
        return str(found)
    if not file.live and (file.is_binary or "".join(lines[:1]).lstrip("\ufeff").startswith("<?xml")):
        raise unknown_format(file, "is not a table of pairs")
    has_tabs = 2 * sum("\t" in line for line in lines) >= len(lines) > 0
    if not (has_tabs or file.live) and (config.delimiter != "auto" or csv_file.is_regular(file)):
        return "csv"
    is_described = has_tabs and (len(config.columns) > 2 or config.pairs_quoting != "auto")
    if (may_be_lexicon or has_tabs) and not is_described and lexicon.is_lexicon(lines):
        return "lexicon"
    return "tsv" if found or has_tabs or not file.live else TEXT
