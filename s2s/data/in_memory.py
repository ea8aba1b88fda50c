"""Takes rows and columns as a Python program holds them: in lists, or in a data frame of pandas or polars."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from s2s.config.kinds import shown
from s2s.config.options import require
from s2s.data.formats.records import as_shown
from s2s.errors import InputError

_KEYS = "source", "target", "features"


def is_missing(value: Any) -> bool:
    """Returns whether the value is None, NaN, or one of pandas' own missing values."""
    return (
        value is None or type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and value != value)
    )


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def column_of(values: Any, name: str) -> list[Any]:
    """Returns the values as a list, with an empty string for each one that is missing."""
    require(not hasattr(values, "columns"), f"{name} is a whole table", "give one of its columns")
    require(_is_list(values), f"{name} must be a list of lines", "wrap a single one in []")
    return ["" if is_missing(value) else value for value in values]


def _cell(value: Any) -> Any:
    if is_missing(value):
        return ""
    return list(map(_cell, value)) if _is_list(value) else as_shown(value)


def _records(rows: Any, name: str) -> Iterator[Mapping[Any, Any]]:
    if hasattr(rows, "columns") or isinstance(rows, Mapping):
        keys = list(getattr(rows, "columns", rows))
        columns = [column_of(rows[key], f"{name}: the column {shown(key)}") for key in keys]
        require(len(set(map(len, columns))) < 2, f"{name}: the columns differ in length", "give each a value a row")
        rows = (dict(zip(keys, cells, strict=True)) for cells in zip(*columns, strict=True))
    for number, row in enumerate(rows, 1):
        if isinstance(row, Mapping):
            yield row
        elif _is_list(row) and len(cells := list(row)) in (2, 3):
            yield dict(zip(_KEYS, cells, strict=False))
        else:
            raise InputError(f"{name}, row {number}: {shown(row)} is no pair", "give a source, a target and any tags")


@contextlib.contextmanager
def as_files(given: Any, name: str) -> Iterator[Any]:
    """Yields paths as they are. Rows go into a temporary file, so that they are read as every other table is."""
    if isinstance(given, Iterator):
        given = list(given)
    are_paths = isinstance(given, list | tuple) and all(isinstance(item, str | os.PathLike) for item in given)
    if are_paths or isinstance(given, str) or not isinstance(given, Iterable):
        require(given not in ([], ()) or name != "pairs", "the list of pairs is empty", "give some rows, or a file")
        yield given
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"{name}.jsonl"
        with path.open("w", encoding="utf-8") as file:
            for record in _records(given, name):
                print(json.dumps({str(key): _cell(value) for key, value in record.items()}), file=file)
        yield path
