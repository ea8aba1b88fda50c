"""JSON Lines: an object on each line, whose keys are columns."""

import json
from typing import Any

from s2s.config.data import TableConfig
from s2s.data.formats.records import Blocks, Cells, Variants, numbered
from s2s.data.reader import InputFile

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)  # numbers stay text
_ALTERNATIVES = ("targets", "outputs", "references", "translations", "pronunciations", "answers", "variants")


def _text(value: Any) -> str:
    """Converts a JSON value to a cell. A list holds tokens or tags, so it is joined with spaces."""
    if isinstance(value, list):
        return " ".join(map(_text, value))
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _flatten(fields: dict[str, Any], cells: dict[str, str], parent: str = "") -> None:
    """Adds the fields to `cells`. In {"translation": {"en": ...}} the name is `en`, or `translation.en` if taken."""
    for key, value in fields.items():
        if isinstance(value, dict):
            _flatten(value, cells, key)
        elif isinstance(value, list) and key in _ALTERNATIVES:
            cells[key] = Variants.of(map(_text, value))
        else:
            cells[f"{parent}.{key}" if key in cells else key] = _text(value)


def cells_of(line: str) -> Cells | None:
    cells: dict[str, str] = {}
    try:
        fields = _DECODER.decode(line.strip() or "{}")
        if not isinstance(fields, dict):
            return None
        _flatten(fields, cells)
        if "\\u" in line:  # an unpaired surrogate cannot be encoded
            json.dumps(fields, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return None
    return cells


def read(file: InputFile, config: TableConfig) -> Blocks:
    for lines in numbered(file.blocks(cr_ends_line=True)):
        yield [(number, cells_of(line)) for number, line in lines]
