"""Finds the tags among a line's columns, and parses them despite differences in case and punctuation."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from s2s.text.cells import tab_cells
from s2s.text.characters import is_blank, is_invisible, normalize
from s2s.text.notes import Refusal

_ALPHANUMERIC = re.compile(r"[^\W_]+")
_MOST_RUNS = 8  # alphanumeric runs in one tag; Number[psor]=Sing has three


class Tags(NamedTuple):
    known: list[str]
    unknown: list[str]


def _runs(text: str) -> tuple[str, ...]:
    """Returns the runs of letters and digits in a tag, case-folded."""
    visible = "".join(character for character in text if not is_invisible(character))
    return tuple(_ALPHANUMERIC.findall(visible.casefold()))


class TagReader:
    def __init__(self, tags: Sequence[str], separator: str, normalization: str) -> None:
        self.tags = set(tags)
        self.separator = separator
        self.normalization = normalization

    @functools.cached_property
    def by_runs(self) -> dict[tuple[str, ...], str]:
        """Maps each tag's runs to the tag, leaving out tags that differ only in case or punctuation."""
        counts = Counter(map(_runs, self.tags))
        return {runs: tag for tag in self.tags if counts[runs := _runs(tag)] == 1}

    def read(self, features: str) -> Tags:
        tags = Tags([], [])
        for written in normalize(features.replace(self.separator, " "), self.normalization).split():
            if written in self.tags:
                tags.known.append(written)
            else:
                self._read_inexact(written, tags)
        return tags

    def _read_inexact(self, written: str, tags: Tags) -> None:
        """Adds to `tags` a tag in another case or with stray punctuation, or several tags with another separator."""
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
        """Returns the source and the tags of a `source⇥features` line, or of a row with the training `columns`."""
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
        source, features = max(layouts, key=lambda layout: self._tag_score(cells[layout[1]]))
        if is_blank(cells[source]):
            raise Refusal("the source's column is empty", cure)
        return cells[source], cells[features]

    def _tag_score(self, cell: str) -> tuple[bool, int]:
        known, unknown = self.read(cell)
        return (True, len(known) - len(unknown)) if known else (False, 0)


def without_repeats(tags: Sequence[str], repeatable: Sequence[str]) -> list[str]:
    kept = []
    for tag in tags:
        if tag in repeatable or tag not in kept:
            kept.append(tag)
    return kept
