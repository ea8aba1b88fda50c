"""JSON Lines, and JSON arrays. Each object is a row, and its keys are the columns."""

import json
from typing import Any

from s2s.config.data import TableConfig
from s2s.config.options import require
from s2s.data.formats.records import Blocks, Cells, Listed, Variants, in_blocks, numbered
from s2s.data.reader import InputFile
from s2s.errors import InputError

MAX_ARRAY_CHARS = 200_000_000  # an array is parsed whole
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)  # numbers stay text
_ALTERNATIVES = ("targets", "outputs", "references", "translations", "pronunciations", "answers", "variants")


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return Listed.of(map(_text, value))
    if value is None or isinstance(value, bytes):  # a Parquet file may hold sound or pictures
        return ""
    return json.dumps(value, default=str) if isinstance(value, bool | dict) else str(value)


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


def _rows_of(document: Any) -> list[Any]:
    """Returns the array of rows. It may be wrapped in an object, as in {"version": 1, "data": [...]}."""
    if isinstance(document, list):
        return document
    values = document.values() if isinstance(document, dict) else ()
    arrays = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict | list)]
    return arrays[0] if len(arrays) == 1 else [document]


def read_array(file: InputFile, config: TableConfig) -> Blocks:
    """Reads an array of objects, or of arrays. A row's number is its place in the array."""
    text = file.text(MAX_ARRAY_CHARS)
    problem = f"{file.name} is longer than the limit of {MAX_ARRAY_CHARS:,} characters for a JSON array"
    require(len(text) <= MAX_ARRAY_CHARS, problem, "save it as JSON Lines")
    try:
        rows = _rows_of(_DECODER.decode(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.name} is not valid JSON ({error})", "correct it, or export it again") from None
    has_escapes = "\\u" in text
    return in_blocks(enumerate((_cells(row, has_escapes) for row in rows), 1))
