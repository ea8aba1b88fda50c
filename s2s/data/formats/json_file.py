"""JSON Lines, and JSON arrays. Each object is a row, and its keys are the columns."""

import json
from typing import Any

from s2s.config.data import TableConfig
from s2s.config.options import require
from s2s.data.formats.records import Blocks, Cells, Listed, Variants, in_blocks, numbered
from s2s.data.reader import InputFile
from s2s.errors import InputError

MAX_ARRAY_CHARS = 200_000_000  # an array is parsed whole
_MOST_KEYS = 20  # of one row; an object with more maps sources to targets
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)  # numbers stay text
_ALTERNATIVES = ("targets", "outputs", "references", "translations", "pronunciations", "answers", "variants")


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return Listed.of(map(_text, value))
    if value is None or isinstance(value, bytes | dict):  # sound, pictures, or an object in a list
        return ""
    return json.dumps(value) if isinstance(value, bool) else str(value)


def flattened(fields: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Returns an object's cells. A nested key is named by its path, as in `translation.en`."""
    cells: dict[str, str] = {}
    for key, value in fields.items():
        if isinstance(value, dict):
            cells |= flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list) and key in _ALTERNATIVES:
            cells[prefix + key] = Variants.of(map(_text, value))
        else:
            cells[prefix + key] = _text(value)
    return cells


def _cells(item: Any, has_escapes: bool) -> Cells | None:
    try:
        if has_escapes:  # an unpaired surrogate cannot be encoded
            json.dumps(item, ensure_ascii=False).encode()
        return flattened(item) if isinstance(item, dict) else list(map(_text, item)) if isinstance(item, list) else None
    except (ValueError, RecursionError):
        return None


def cells_of(line: str) -> Cells | None:
    try:
        item = _DECODER.decode(line.strip() or "{}")
    except (ValueError, RecursionError):
        return None
    return _cells(item, "\\u" in line) if isinstance(item, dict) else None


def read_lines(file: InputFile, config: TableConfig) -> Blocks:
    for lines in numbered(file.blocks(cr_ends_line=True)):
        yield [(number, cells_of(line)) for number, line in lines]


def _rows_of(document: Any) -> list[Any] | None:
    """Finds the rows in an array, in the one array of an object, in an object of columns, or in a mapping."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    lists = [value for value in document.values() if isinstance(value, list)]
    if arrays := [value for value in lists if value and isinstance(value[0], dict | list)]:
        header = [document["columns"]] if "columns" in document and isinstance(arrays[0][0], list) else []
        return header + arrays[0] if len(arrays) == 1 else None
    if any(isinstance(value, dict) and len(value) > _MOST_KEYS for value in document.values()):
        return None
    if len(document) > _MOST_KEYS:
        return [{"source": source, "targets": targets} for source, targets in document.items()]
    if len(lists) == len(document) and len(set(map(len, lists))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
    return [document]


def read_array(file: InputFile, config: TableConfig) -> Blocks:
    """Reads a file that is one JSON document. A row's number is its place among the rows."""
    text = file.text(MAX_ARRAY_CHARS)
    problem = f"{file.name} is longer than the limit of {MAX_ARRAY_CHARS:,} characters for a JSON array"
    require(len(text) <= MAX_ARRAY_CHARS, problem, "save it as JSON Lines")
    try:
        document = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.name} is not valid JSON ({error})", "correct it, or export it again") from None
    rows, has_escapes = _rows_of(document), "\\u" in text
    cure = "save it as one array, with an object for each pair"
    require(rows is not None, f"{file.name} is JSON, but its rows cannot be found", cure)
    return in_blocks(enumerate((_cells(row, has_escapes) for row in rows or ()), 1))
