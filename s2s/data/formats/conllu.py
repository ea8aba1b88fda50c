"""CoNLL-U treebanks. By default the source is FORM, the tags are UPOS and FEATS, and the target is LEMMA."""

import re

from s2s.config.data import TableConfig
from s2s.data.formats.records import Blocks, Cells, numbered
from s2s.data.reader import InputFile

NAMES = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
COLUMNS = ("form", "lemma", "upos", "feats")
_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")


def fields_of(line: str) -> list[str] | None:
    """Returns a word line's ten fields, [] for a comment, a range or an empty node, and None for a malformed line."""
    if not line.strip() or line.lstrip('"').startswith("#"):
        return []
    fields = line.rstrip().split("\t")
    if _RANGE_OR_EMPTY_NODE.fullmatch(fields[0]):
        return []
    return fields if len(fields) == len(NAMES) and fields[0].isdecimal() else None


def cells_of(line: str) -> Cells | None:
    fields = fields_of(line)
    if not fields:
        return fields
    cells = {name: "" if field == "_" else field for name, field in zip(NAMES, fields, strict=True)}
    cells["feats"] = cells["feats"].replace("|", " ")
    if not cells["form"]:  # the word is an underscore
        cells["form"], cells["lemma"] = fields[1:3]
    return cells


def with_field(line: str, name: str, text: str) -> str:
    fields = line.split("\t")
    fields[NAMES.index(name)] = text or "_"
    return "\t".join(fields)


def read(file: InputFile, config: TableConfig) -> Blocks:
    for lines in numbered(file.blocks(cr_ends_line=True)):
        yield [(number, cells_of(line)) for number, line in lines]
