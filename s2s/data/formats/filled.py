"""Names the columns that s2s.translate adds to a table, and finds them again in a header.

For the source `signup` they are `signup output`, `signup probability`, `signup output 2` and so on.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from s2s.config.kinds import shown
from s2s.config.options import require


class FilledColumns(NamedTuple):
    """The indices of a source column, and of the columns that were added for it."""

    source: int
    outputs: list[int]  # the best first
    added: list[int]  # the outputs, and their probabilities or scores


def _prefix(source: str, names: Sequence[str]) -> str:
    return "" if source == "source" and "source output" not in names else f"{source} "


def added_names(file: str, header: Sequence[str], source: str, outputs: int, measure: str) -> list[str]:
    """Returns the names of the new columns. `measure` is "probability" or "score"."""
    names, source = [name.strip() for name in header], source.strip() or "source"
    ranks = ["", *(f" {rank}" for rank in range(2, outputs + 1))]
    added = [f"{kind}{rank}" for rank in ranks for kind in ("output", measure)]
    if _prefix(source, names) or set(added) & set(names):
        added = [f"{source} {name}" for name in added]
    for name in added:
        require(name not in names, f"{file} already has the column {shown(name)}", "rename or delete that column")
    return added


def filled_columns(header: Sequence[str]) -> list[FilledColumns]:
    """Returns an entry for each source column that has been filled."""
    names, found = [name.strip() for name in header], []
    for index, source in enumerate(names):
        prefix = _prefix(source, names)
        if f"{prefix}output" in names:
            pattern = re.compile(rf"{re.escape(prefix)}(output|probability|score)( \d+)?")
            kinds = {k: match[1] for k, name in enumerate(names) if (match := pattern.fullmatch(name))}
            found.append(FilledColumns(index, [k for k, kind in kinds.items() if kind == "output"], list(kinds)))
    return found
