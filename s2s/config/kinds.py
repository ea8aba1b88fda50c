"""The kinds of value an option can take.

The command line, YAML files and Python callers all pass through the same converters. Each accepts
text or an already converted value. Its ValueError says what was expected, or holds a problem and how to fix it.
"""

import codecs
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Kind:
    convert: Callable[[Any], Any]
    metavar: str
    nargs: str | int | None = None
    role: Literal["input", "output"] | None = None  # set for paths
    accumulates: bool = False  # repeating the flag extends the list instead of replacing the value
    bounds: tuple[tuple[str, float], ...] = ()  # a number's limits, each as ge, gt, le or lt and a value


def _scalar(value: Any) -> str:
    if value is None or isinstance(value, list | tuple | dict):
        raise ValueError("expected a single value")
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def shown(value: Any) -> str:
    """Returns a short, one-line form of the value for an error message."""
    quoted = repr(value)
    return quoted if len(quoted) <= 60 else quoted[:57] + "..."


def _text(value: Any) -> str:
    result = _scalar(value)
    if not result or "\0" in result:
        raise ValueError(f"expected a name, got {shown(result)}")
    return result


def _path(value: Any) -> str:
    """Converts a path. If the locale cannot encode it, as may happen with a YAML file, its UTF-8 bytes are used."""
    name = _text(value)
    try:
        os.fsencode(name)
    except UnicodeEncodeError:
        return os.fsdecode(name.encode("utf-8", "replace"))
    return name


def _switch(value: Any) -> bool:
    word = _scalar(value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"expected true or false, got {shown(value)}")
    return word in ("true", "yes", "on", "1")


def _encoding(value: Any) -> str:
    try:
        "a".encode(_text(value))  # rejects codecs that are not for text, such as base64
        return codecs.lookup(_text(value)).name
    except (LookupError, UnicodeError):
        raise ValueError(f"unknown encoding {shown(value)}", "try latin-1, cp1252 or utf-16-le") from None


def _sides(value: Any) -> bool | str:
    """Returns True for both sides, False for neither, or else "source" or "target"."""
    if value in ("source", "target"):
        return str(value)
    try:
        source, target = pair(SWITCH).convert(value)
    except ValueError:
        raise ValueError(f"expected source, target, true or false, got {shown(value)}") from None
    if source == target:
        return bool(source)
    return "source" if source else "target"


SIDES = Kind(_sides, "{source,target}")
TEXT = Kind(_text, "NAME")
FILE = Kind(_path, "FILE", role="input")
FOLDER = Kind(_path, "FOLDER", role="input")
OUTPUT_FILE = replace(FILE, role="output")
OUTPUT_FOLDER = replace(FOLDER, role="output")
SWITCH = Kind(_switch, "", nargs=0)
ENCODING = Kind(_encoding, "NAME")


def integer(low: int = 0, high: int = 2**62) -> Kind:
    def convert(value: Any) -> int:
        word = _scalar(value)
        try:
            result: float = int(word) if word.lstrip("+-").isdigit() else float(word)
        except ValueError:
            result = math.nan
        if not low <= result <= high or result != int(result):
            bounds = f"of at least {low}" if high == 2**62 else f"from {low} to {high}"
            raise ValueError(f"expected a whole number {bounds}, got {shown(value)}")
        return int(result)

    return Kind(convert, "N", bounds=(("ge", low), ("le", high)))


def number(low: float = -math.inf, high: float = math.inf, *, above: bool = False, below: bool = False) -> Kind:
    """Returns the kind for a finite number from `low` to `high`. `above` and `below` exclude those bounds."""

    def convert(value: Any) -> float:
        word = _scalar(value)
        try:
            result = float(word)
        except ValueError:
            result = math.nan
        inside = (low < result if above else low <= result) and (result < high if below else result <= high)
        if not (inside and math.isfinite(result)):
            bounds = [f"{'above' if above else 'of at least'} {low:g}"] if low > -math.inf else []
            bounds += [f"{'below' if below else 'at most'} {high:g}"] if high < math.inf else []
            raise ValueError(f"expected a number {' and '.join(bounds)}".rstrip() + f", got {shown(value)}")
        return result

    limits = ("gt" if above else "ge", low), ("lt" if below else "le", high)
    return Kind(convert, "X", bounds=tuple(limit for limit in limits if math.isfinite(limit[1])))


COUNT = integer(1)
POSITIVE = number(0, above=True)
FRACTION = number(0, 1, below=True)


def choice(*allowed: str, refused: Sequence[str] = ()) -> Kind:
    """Returns the kind for one of the `allowed` words. `refused` are Sockeye's choices that s2s does not support."""

    def convert(value: Any) -> str:
        word = _scalar(value)
        if word in refused:
            raise ValueError(f"s2s does not support {word}", f"choose from {', '.join(allowed)}")
        if word not in allowed:
            raise ValueError(f"expected one of {', '.join(allowed)}, got {shown(value)}")
        return word

    return Kind(convert, "{" + ",".join(allowed) + "}")


def pair(kind: Kind, unset: Any = None) -> Kind:
    """Returns the kind for `x:y`, or one value for both sides. A side given as None becomes `unset`, if that is set."""

    def convert(value: Any) -> tuple[Any, Any]:
        parts = list(value) if isinstance(value, list | tuple) else _scalar(value).split(":")
        if len(parts) not in (1, 2):
            raise ValueError(f"expected one value, or two joined by a colon, got {shown(value)}")
        sides = [unset if unset is not None and part in (None, "None") else kind.convert(part) for part in parts]
        return sides[0], sides[-1]

    return Kind(convert, f"{kind.metavar}[:...]")


def many(kind: Kind, nargs: str = "+", *, split: bool = True) -> Kind:
    """Returns the kind for a list. A single string is split at spaces, unless `split` is off, as for paths."""

    def convert(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple):
            value = _scalar(value).split() if split else [value]
        return tuple(kind.convert(item) for item in value)

    return Kind(convert, kind.metavar, nargs, kind.role)


FILES = many(FILE, split=False)
ALL_FILES = replace(FILES, accumulates=True)


def table(left: Kind, right: Kind, metavar: str) -> Kind:
    """Returns the kind for `a:b,c:d`, which YAML may also give as a mapping or a list of pairs."""

    def convert(value: Any) -> tuple[tuple[Any, Any], ...]:
        if isinstance(value, dict):
            value = list(value.items())
        entries = value if isinstance(value, list | tuple) else _scalar(value).split(",")
        rows = [entry if isinstance(entry, list | tuple) else _scalar(entry).strip().split(":") for entry in entries]
        if any(len(row) != 2 for row in rows):
            raise ValueError(f"expected {metavar}, got {shown(value)}")
        return tuple((left.convert(a), right.convert(b)) for a, b in rows)

    return Kind(convert, metavar)
