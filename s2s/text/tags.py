"""Finds a line's tags among its columns, and reads them however they are written."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from s2s.text.cells import tab_cells
from s2s.text.characters import is_blank, is_invisible, normalize
from s2s.text.notes import Refusal

_ALPHANUMERIC = re.compile(r"[^\W_]+")
_MOST_RUNS = 8  # in one tag, as the three of Number[psor]=Sing


class Tags(NamedTuple):
    known: list[str]
    unknown: list[str]


def _runs(text: str) -> tuple[str, ...]:
    """What is left of a tag without its case and its punctuation."""
    visible = "".join(character for character in text if not is_invisible(character))
    return tuple(_ALPHANUMERIC.findall(visible.casefold()))


class TagReader:
    def __init__(self, tags: Sequence[str], separator: str, normalization: str) -> None:
        self.tags = set(tags)
        self.separator = separator
        self.normalization = normalization

    @functools.cached_property
    def by_runs(self) -> dict[tuple[str, ...], str]:
        """Without the tags that only case or punctuation tell apart."""
        counts = Counter(map(_runs, self.tags))
        return {runs: tag for tag in self.tags if counts[runs := _runs(tag)] == 1}

    def read(self, features: str) -> Tags:
        tags = Tags([], [])
        for written in normalize(features.replace(self.separator, " "), self.normalization).split():
            if written in self.tags:
                tags.known.append(written)
            else:
                self._read_untidy(written, tags)
        return tags

    def _read_untidy(self, written: str, tags: Tags) -> None:
        """It may be in another case, have stray marks, or be several tags with another separator."""
        runs, start, is_whole = _runs(written), 0, True
        while start < len(runs):
            sizes = range(min(_MOST_RUNS, len(runs) - start), 0, -1)
            size = next((size for size in sizes if runs[start : start + size] in self.by_runs), 0)
            if size:
                tags.known.append(self.by_runs[runs[start : start + size]])
            is_whole = is_whole and size > 0
            start += size or 1
        if not is_whole:
            tags.unknown.append(written)

    def source_and_features(self, line: str, columns: Sequence[str]) -> tuple[str, str]:
        """From `source⇥features`, or from a row with the `columns` of training. Other cells are passed over."""
        if is_blank(line):
            return "", ""
        cells = tab_cells(line)
        cure = f"write the source, a tab and the tags, or whole rows as in training ({', '.join(columns)})"
        if len(cells) == 1:
            raise Refusal("no tab, and the model needs features", cure)
        as_trained = columns.index("source"), columns.index("features")
        layouts = [as_trained] * (len(cells) > max(as_trained)) + [(0, k) for k in range(1, len(cells))]
        if len(cells) == 2:
            layouts.reverse()
        source, features = max(layouts, key=lambda layout: self._likeness(cells[layout[1]]))
        if is_blank(cells[source]):
            raise Refusal("the source's column is empty", cure)
        return cells[source], cells[features]

    def _likeness(self, cell: str) -> tuple[bool, int]:
        known, unknown = self.read(cell)
        return (True, len(known) - len(unknown)) if known else (False, 0)


def without_repeats(tags: Sequence[str], repeatable: Sequence[str]) -> list[str]:
    seen: set[str] = set()
    kept = []
    for tag in tags:
        if tag not in seen or tag in repeatable:
            kept.append(tag)
        seen.add(tag)
    return kept
