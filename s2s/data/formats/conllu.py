"""CoNLL-U and CoNLL-U Plus. By default the source is FORM, the tags are UPOS and FEATS, and the target is LEMMA."""

import re
from collections.abc import Sequence

from s2s.config.data import TableConfig
from s2s.data.formats.records import Blocks, Cells, numbered
from s2s.data.reader import InputFile

NAMES = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
COLUMNS = ("form", "lemma", "upos", "feats")
_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")
_GLOBAL_COLUMNS = re.compile(r"\ufeff?#\s*global\.columns\s*=(.+)")


def declared_names(file: InputFile) -> tuple[str, ...]:
    """Returns the fields that a first line `# global.columns = ...` lists, if there is one."""
    found = _GLOBAL_COLUMNS.fullmatch("".join(file.first_lines[:1]))
    return tuple(found[1].lower().split()) if found else ()


def fields_of(line: str, names: Sequence[str] = NAMES) -> list[str] | None:
    """Returns a word line's fields, [] for a comment, a range or an empty node, and None for a malformed line."""
    is_comment = line.lstrip('"').startswith("#") and (names[0] == "id" or "\t" not in line)
    if is_comment or not line.strip():
        return []
    fields = line.rstrip().split("\t")
    number = "".join(fields[names.index("id") :][:1]) if "id" in names else "1"
    if _RANGE_OR_EMPTY_NODE.fullmatch(number):
        return []
    return fields if len(fields) == len(names) and number.isdecimal() else None


def _cells(line: str, names: Sequence[str]) -> Cells | None:
    fields = fields_of(line, names)
    if not fields:
        return fields
    cells = {name: "" if field == "_" else field for name, field in zip(names, fields, strict=True)}
    if "feats" in cells:
        cells["feats"] = cells["feats"].replace("|", " ")
    if cells.get("form") == "":  # the word is an underscore
        cells |= {name: cells[name] or "_" for name in ("form", "lemma") if name in cells}
    return cells


def with_answer(line: str, source: int, target: int, text: str) -> str:
    """Puts the answer into its field. Without an answer the field stays, or is given the source if it is blank."""
    fields = line.split("\t")
    fields[target] = text or (fields[source] if fields[target] == "_" else fields[target])
    return "\t".join(fields)


def read(file: InputFile, config: TableConfig) -> Blocks:
    names = declared_names(file) or NAMES
    for lines in numbered(file.blocks(cr_ends_line=True)):
        yield [(number, _cells(line, names)) for number, line in lines]
