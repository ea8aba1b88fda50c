"""Finds the source, the target and the tags among a table's columns.

What a column holds decides whether it can be a side of a pair. Names choose among those that can. If more than one
reading remains, the error gives a --columns flag for the likeliest.
"""

import itertools
import math
from collections.abc import Callable, Sequence

from s2s.config.data import ROLES, Columns
from s2s.config.kinds import shown
from s2s.data.formats.contents import ENOUGH_ROWS, Column, Content, similarity
from s2s.data.formats.filled import FilledColumns, filled_columns
from s2s.data.formats.headings import language_of, meaning_of
from s2s.data.formats.layout import ABSENT, FirstRows, Layout
from s2s.errors import InputError

_RELATED, _CLEARLY_RELATED = 0.1, 0.3  # values of `Column.predicts`

Familiarity = Callable[[Sequence[str]], float]  # how much some cells resemble a model's training sources, from 0 to 1


def _meaning(column: Column) -> str | None:
    """Returns what the column's name means. Above text, `id` and `no` are Indonesian and Norwegian."""
    meaning = meaning_of(column.name)
    return "text" if meaning == "note" and column.content is Content.TEXT and language_of(column.name) else meaning


def _relation(pair: Sequence[Column]) -> float:
    """Measures how well two columns go together as the sides of a pair."""
    first, second = pair
    share_filled = min(len(first.filled), len(second.filled)) / max(1, len(first.cells))
    return share_filled * max(0.0, first.predicts(second), second.predicts(first))


def _likeliest_pair(columns: Sequence[Column]) -> Sequence[Column]:
    """Returns the first two columns that clearly go together, or else do so about as well as any two."""
    pairs = itertools.combinations(columns[:10], 2)
    relations = {pair: 1.0 if pair[0].resembles(pair[1]) else _relation(pair) for pair in pairs}
    enough = min(_CLEARLY_RELATED, max(relations.values()) / 2)
    return next(pair for pair, relation in relations.items() if relation >= enough)


class _Judge:
    """Sorts a table's columns into possible sides, tags, and the rest."""

    def __init__(self, sample: FirstRows) -> None:
        self.sample = sample
        columns = sample.columns
        self.meanings = {column: _meaning(column) for column in columns}
        self.tags = [c for c in columns if self.meanings[c] == "features" or (not self.meanings[c] and c.has_tag_lists)]
        self.others = [column for column in columns if column not in self.tags]
        # Words in capitals look like single tags. They count as words only if there would be no pair without them.
        plain_tags = [c for c in self.others if not self.meanings[c] and c.looks_like_tags]
        usable = [c for c in self.others if c.content not in (Content.FEW_VALUES, Content.EMPTY)]
        if len([column for column in usable if column not in plain_tags and self.meanings[column] != "note"]) >= 2:
            usable = [column for column in usable if column not in plain_tags]
        # The first rows of a sorted file may hold only a few lemmas.
        lemmas = [c for c in self.others if c.content is Content.FEW_VALUES and any(map(c.resembles, usable))]
        self.texts = [c for c in self.others if c in lemmas or (c in usable and c.content is Content.TEXT)]
        self.usable = [column for column in self.others if column in usable + lemmas]

    def _named(self, *meanings: str) -> list[Column]:
        return [c for c in self.others if self.meanings[c] in meanings and (c in self.usable or not c.filled)]

    def sides_by_name(self) -> list[Column]:
        """Returns the columns whose names make them sides. There may be any number of them."""
        by_role, by_kind = self._named("source") + self._named("target"), self._named("text")
        is_pair = [self.meanings[column] for column in by_role] == ["source", "target"]
        if is_pair and len(by_kind) < 2:
            return by_role
        named = by_kind if len(by_kind) == 2 and len(by_role) == 1 else self._named("source", "target", "text")
        if len(named) > 2 and len(by_kind) == 2 and is_pair:  # such as English, German, source and reference
            pairs = [pair for pair in (by_kind, by_role) if all(column in self.texts for column in pair)]
            return pairs[0] if len(pairs) == 1 else by_kind + by_role
        filled = [column for column in named if column.filled]
        texts = [column for column in named if column in self.texts]
        return next((sides for sides in (named, filled, texts) if len(sides) == 2), filled if named[2:] else named)

    def sides_by_content(self, count: int) -> list[Column]:
        """Returns the columns of text. If there are fewer than `count`, it adds numbers, and then row numbers."""
        candidates = [column for column in self.usable if self.meanings[column] != "note"]
        if len(self.sample.columns) == 2 == len(self.texts):
            candidates = self.texts
        sides = [column for column in candidates if column in self.texts]
        if len(sides) > 2:  # tags in a notation of their own repeat, and stand beside a lemma and its form
            alike = [pair for pair in itertools.combinations(sides, 2) if pair[0].resembles(pair[1])]
            if len(alike) == 1 and all(self._are_tags(c, alike[0]) for c in sides if c not in alike[0]):
                return list(alike[0])
        for content in (Content.NUMBERS, Content.ROW_NUMBERS):
            if len(sides) < count:
                sides += [column for column in candidates if column.content is content]
        return sorted(sides, key=lambda column: column.index)

    def _are_tags(self, column: Column, sides: Sequence[Column]) -> bool:
        """Returns whether a column that is neither a side nor a list like `V;PST` holds tags all the same."""
        if self.meanings[column] or not (column.is_full and column.content in (Content.TEXT, Content.FEW_VALUES)):
            return False
        count, are_alike = self.sample.count, sides[0].resembles(sides[-1])
        is_marked = column.looks_like_tags and (len(column.values) > 1 or count == 1 or are_alike)
        if not (is_marked or (column.repeats and are_alike)) or self._are_languages(column):
            return False
        if not is_marked and any(map(column.resembles, sides)):
            return False
        if count < ENOUGH_ROWS or column.tells_apart(sides[0], sides[-1]):
            return True
        return max(map(column.predicts, sides)) > 1.2 / math.sqrt(count)  # over three standard errors

    def _are_languages(self, column: Column) -> bool:
        return column.content is Content.FEW_VALUES and all(map(language_of, column.values))

    def layout(self, sides: Sequence[Column]) -> Layout:
        if len(sides) == 2 and (self.meanings[sides[0]] == "target" or self.meanings[sides[1]] == "source"):
            sides = sides[::-1]
        has_named_tags = "features" in self.meanings.values()
        more = [] if has_named_tags else [c for c in self.others if c not in sides and self._are_tags(c, sides)]
        tags = [column for column in self.tags + more if column not in sides]
        return Layout.of(sides, sorted(tags, key=lambda column: column.index))

    def _doubt(self, sides: Sequence[Column], layout: Layout) -> str | None:
        """Returns why the two sides that content has chosen might be the wrong ones."""
        for column in self.usable:
            is_counter = column.content is Content.ROW_NUMBERS and column.filled[0].isdigit()
            if column in sides and is_counter and self.sample.count >= ENOUGH_ROWS and _relation(sides) < _RELATED:
                return f"column {column.index + 1} seems to number the rows"
            is_spare = column not in sides and column.index not in layout.features and self.meanings[column] != "note"
            if is_spare and max(map(column.predicts, sides)) > max(_CLEARLY_RELATED, 2 * _relation(sides)):
                return f"column {column.index + 1} may be a side too"
        return None

    def task_columns(self, layout: Layout) -> list[Column]:
        """Returns the skipped columns that would tell several tasks apart if they varied: languages, or tags."""
        used = (layout.source, layout.target, *layout.features)
        skipped = [c for c in self.others if c.index not in used and c.is_full and c.content is Content.FEW_VALUES]
        source, target = map(self.sample.column, layout[:2])
        may_be_tags = bool(skipped) and not layout.features and source.resembles(target)
        return [c for c in skipped if self._are_languages(c) or (may_be_tags and len(c.values) == 1 and not c.name)]

    def pair(self) -> Layout:
        """Finds the source and the target, by their names if those decide, and otherwise by what the columns hold."""
        sample, sides = self.sample, self.sides_by_name()
        is_named = len(sides) == 2
        if len(sides) < 2:
            sides = self.sides_by_content(2)
        if len(sides) < 2 and len(self.others) == 2 and sample.count < ENOUGH_ROWS:  # too few rows to judge
            sides = [column for column in self.others if self.meanings[column] != "note"]
        if len(sides) < 2:
            spare = [column for column in self.others + self.tags if column not in sides]
            likeliest = sorted((sides + spare)[:2], key=lambda column: column.index)
            doubt = "only one of them holds text" if sides else "none of them holds text"
            if empty := [k for k in range(likeliest[0].index, likeliest[1].index) if not sample.column(k).filled]:
                doubt = f"column {empty[0] + 1} is empty"
            raise sample.question(doubt, Layout.of(likeliest, [c for c in self.tags if c not in likeliest]))
        layout = self.layout(_likeliest_pair(sides) if len(sides) > 2 else sides)
        if len(sides) > 2 or self.meanings[sides[0]] == self.meanings[sides[1]] in ROLES:
            raise sample.question("the source and the target are not clear", layout)
        if not is_named and (reason := self._doubt(sides, layout)):
            raise sample.question(reason, layout)
        return layout

    def most_familiar(self, usual: Layout, familiarity: Familiarity | None) -> Layout:
        """Returns the usual layout, unless the model finds another column far more familiar than its source."""
        candidates = [c for c in self.usable if self.meanings[c] != "note" and c.index not in usual.features]
        if not familiarity or [column.index for column in candidates] in ([], [usual.source]):
            return usual
        scores = {column: familiarity(column.filled) for column in candidates}
        best = max(scores, key=scores.__getitem__)
        factor = 1.5 if 2 * self.sample.count >= ENOUGH_ROWS else 3
        if scores[best] > factor * familiarity(self.sample.column(usual.source).filled):
            return Layout(best.index, ABSENT, usual.features)
        return usual

    def source(self, familiarity: Familiarity | None, takes_tags: bool) -> Layout:
        """Finds the column to translate. Names decide, unless the model finds another column far more familiar."""
        sample, named = self.sample, [column for column in self.sides_by_name() if column.filled]
        if (sources := self._named("source")) and len(sources) == 1:
            return self.layout(sources + [column for column in named if column not in sources][:1])
        sides = self.sides_by_content(1) or [column for column in self.others if column.filled] or sample.columns
        if takes_tags and len(sample.columns) == 2 and not (self.tags or sample.header):
            return Layout.of(sample.columns[:1], sample.columns[1:])
        if usual := named if len(named) == 2 else sides if len(sides) <= 2 else []:
            return self.most_familiar(self.layout(usual), familiarity)
        candidates = [column for column in self.usable if self.meanings[column] != "note"] or sides
        scores = {column: familiarity(column.filled) if familiarity else 0.0 for column in candidates}
        best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
        if others and scores[best] <= 1.2 * scores[others[0]]:
            raise sample.question("it is not clear which is the source", self.layout([best]))
        return self.layout([best])


def _by_usual_names(sample: FirstRows, names: Sequence[str], tags: Sequence[int], needs_target: bool) -> Layout | None:
    if known := sample.find(names):
        return Layout(known[0], known[1], tuple(known[2:] or (k for k in tags if k not in known)))
    if not needs_target and (known := sample.find(names[:1])):
        return Layout(known[0], ABSENT, tuple(tags))
    return None


def _by_usual_roles(sample: FirstRows, roles: Sequence[str], tags: Sequence[int]) -> Layout | None:
    if len(roles) != sample.width or sample.header:
        return None
    layout = Layout.of_roles(roles)
    tags_have_moved = bool(layout.features and tags) and not set(tags) & set(layout.features)
    return None if tags_have_moved else layout


def _of_corrections(sample: FirstRows, filled: Sequence[FilledColumns], usual: Columns) -> Layout:
    """Reads a filled table as pairs of a source and its output, unless another column may be the target too."""
    source, (best, *_), added = filled[0]
    judge = _Judge(sample.without(set(added) - {best}))
    sources, outputs = sides = sample.column(source), sample.column(best)
    layout = judge.layout(sides)._replace(source=source, target=best)
    if len(filled) > 1:
        raise sample.question("several of them have been filled", layout)
    changed = [
        k for k, (old, new) in enumerate(zip(sources.cells, outputs.cells, strict=False)) if new not in (old, "")
    ]
    for column in (column for column in judge.others if column not in sides):
        is_alike = 10 * sum(column.cells[k] == outputs.cells[k] for k in changed) > len(changed)
        if is_alike or judge.meanings[column] == "target" or (sources.name, column.name) == usual.names[:2]:
            raise sample.question(f"{shown(column.name)} may be the target as well as the output", layout)
    return layout


def _is_like(column: Column, outputs: Column) -> bool:
    scores = [similarity(cell, output) for cell, output in zip(column.cells, outputs.cells, strict=False) if cell]
    return sum(scores) > len(scores) / 2


def _of_references(sample: FirstRows, filled: FilledColumns) -> Layout:
    """Finds the column of a filled table that the outputs should match: the one that is named so, or is like them."""
    judge = _Judge(sample.without(filled.added))
    source, outputs = sample.column(filled.source), sample.column(filled.outputs[0])
    others = [column for column in judge.others if column is not source]
    targets = [column for column in others if judge.meanings[column] == "target"]
    targets = targets or [c for c in others if _is_like(c, outputs)]
    if len(targets) != 1:
        problem = f"{sample.name}: it is not clear which column holds the references for {shown(source.name)}"
        raise InputError(problem, "name the source and that column in --columns, or give the references as --pairs")
    return judge.layout([source, *targets])._replace(source=source.index, target=targets[0].index)


def with_tags(sample: FirstRows, layout: Layout) -> Layout:
    """Adds the columns that are plainly tags, for a model that needs them. --columns may have named only the source."""
    tags = tuple(column.index for column in _Judge(sample).tags if column.index != layout.source)
    return Layout(layout.source, ABSENT if layout.target in tags else layout.target, layout.features or tags)


def find_layout(
    sample: FirstRows, usual: Columns, needs_target: bool, familiarity: Familiarity | None, skips_outputs: bool
) -> tuple[Layout, list[Column]]:
    """Finds the layout without --columns. `usual` is how the run's first file was read, which resolves doubts.

    It also returns the skipped columns that must have one value throughout the file for the layout to be right.
    With `skips_outputs`, no column that s2s.translate has added counts as a target.
    """
    filled = filled_columns(sample.header)
    if filled and needs_target:
        return _of_references(sample, filled[0]) if skips_outputs else _of_corrections(sample, filled, usual), []
    sample = sample.without([index for columns in filled for index in columns.added])
    if not sample.columns:
        return Layout.of_roles(usual.roles or ROLES[:2]), []
    judge = _Judge(sample)
    tags = [column.index for column in judge.tags]
    if layout := _by_usual_names(sample, usual.names, tags, needs_target):
        return layout, []
    if layout := _by_usual_roles(sample, usual.roles, tags):
        return layout if needs_target else judge.most_familiar(layout, familiarity), []
    if not needs_target:
        return judge.source(familiarity, "features" in usual.roles), []
    layout, first = judge.pair(), Layout.of_roles(usual.roles or ROLES[:2])
    if first.source > first.target and not (sample.header and judge.sides_by_name()):
        layout = layout.swapped()
    return layout, judge.task_columns(layout)
