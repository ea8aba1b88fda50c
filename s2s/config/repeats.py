"""Flags that name files and are typed more than once. Every file is used, or the user hears that it is not."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from s2s.config.options import Option, flag

logger = logging.getLogger("s2s.config")

_SIDES = (("source", "target"), ("validation_source", "validation_target"))


class Repeated(list[Any]):
    """The value of each use of a flag."""


def paths_in(value: Any) -> list[str]:
    """Of an option that names a file, several or none."""
    if isinstance(value, list | tuple):
        return [path for item in value for path in paths_in(item)]
    return [] if value in (None, "") else [str(value)]


def warn_of_dropped(named: Any, kept: Any, reason: str) -> None:
    used = set(map(os.path.abspath, paths_in(kept)))
    if dropped := [path for path in paths_in(named) if os.path.abspath(path) not in used]:
        logger.warning("Not using %s: %s", ", ".join(dropped), reason)


def _varies(value: Any) -> bool:
    return isinstance(value, Repeated) and any(use != value[0] for use in value)


def _adds_files(name: str, typed: Mapping[str, Any]) -> bool:
    """Scripts also repeat a flag to override it: with the same files, or with one side of a text alone."""
    for source, target in _SIDES:
        if name in (source, target) and source in typed and target in typed:
            counts = [len(paths_in(typed[side])) for side in (source, target)]
            are_references = source == "validation_source" and counts[0] == 1
            return (counts[0] == counts[1] or are_references) and (_varies(typed[source]) or _varies(typed[target]))
    return _varies(typed[name])


def resolve_repeats(typed: Mapping[str, Any], declared: Mapping[str, Option]) -> dict[str, Any]:
    """A list that accumulates gets the files of every use. Any other flag takes its last value."""
    values = dict(typed)
    for name, uses in typed.items():
        if not isinstance(uses, Repeated):
            continue
        accumulates = name in declared and declared[name].kind.accumulates
        if accumulates and _adds_files(name, typed):
            values[name] = paths_in(uses)
            continue
        values[name] = uses[-1]
        unless = ", unless each source file has its target file" if accumulates else ""
        warn_of_dropped(uses, uses[-1], f"only the last {flag(name)} counts{unless}")
    return values
