"""Handles file flags that are given more than once. Each file is either used or named in a warning."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from s2s.config.options import Option, flag

logger = logging.getLogger("s2s.config")

_SIDES = (("source", "target"), ("validation_source", "validation_target"))


class Repeated(list[Any]):
    """The values of a flag that was given more than once, in order."""


def paths_in(value: Any) -> list[str]:
    """Returns the paths in an option's value, which may be a path, nested lists of paths, or unset."""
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
    """Returns whether a repeated flag adds files. Repeating the same files, or one side alone, is an override."""
    for source, target in _SIDES:
        if name in (source, target) and source in typed and target in typed:
            counts = [len(paths_in(typed[side])) for side in (source, target)]
            are_references = source == "validation_source" and counts[0] == 1
            return (counts[0] == counts[1] or are_references) and (_varies(typed[source]) or _varies(typed[target]))
    return _varies(typed[name])


def resolve_repeats(typed: Mapping[str, Any], declared: Mapping[str, Option]) -> dict[str, Any]:
    """Gives each repeated flag one value: all its files if it accumulates, and otherwise its last value."""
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
