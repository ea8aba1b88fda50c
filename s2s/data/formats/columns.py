"""Finds the source, the target and the tags among a table's columns."""

from collections.abc import Sequence
from typing import NamedTuple

from s2s.config.data import ROLES, Columns
from s2s.config.kinds import shown
from s2s.config.options import require
from s2s.data.formats.headings import find_name, meaning_of, plain
from s2s.data.formats.tag_column import are_numbers, are_tags, tag_columns
from s2s.errors import InputError

ABSENT = -1  # in place of the target's position


class Layout(NamedTuple):
    """The column indices, from 0, of the source, the target and the tags."""

    source: int
    target: int
    features: tuple[int, ...] = ()

    @classmethod
    def of_roles(cls, roles: Sequence[str]) -> "Layout":
        features = tuple(k for k, role in enumerate(roles) if role == "features")
        return cls(roles.index("source"), roles.index("target"), features)

    def roles(self, width: int) -> tuple[str, ...]:
        named = {self.source: "source", self.target: "target"} | dict.fromkeys(self.features, "features")
        return tuple(named.get(k, "skip") for k in range(width))


class FirstRows:
    """A table's first rows, by column. `header` is empty if it has none."""

    def __init__(self, name: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        self.name, self.header = name, header
        width = max(map(len, [header, *rows]))
        columns = [[row[k] if k < len(row) else "" for row in rows] for k in range(width)]
        counts = [sum(bool(cell.strip()) for cell in column) for column in columns]
        # A column that only a few stray rows fill is ignored.
        is_used = [count > (max(counts) > 2) and 4 * count >= max(counts) for count in counts]
        self.columns = {k: columns[k] for k in range(width) if is_used[k] or any(header[k : k + 1])}
        self.width = max(self.columns, default=0) + 1
        self.numbers = [k for k, cells in self.columns.items() if are_numbers([cell for cell in cells if cell])]

    def without_numbers(self) -> dict[int, list[str]]:
        """Drops the numeric columns if at least two others remain, since they then hold ids, counts or scores."""
        others = {k: cells for k, cells in self.columns.items() if k not in self.numbers}
        return others if len(others) >= 2 else self.columns

    def find(self, names: Sequence[str]) -> list[int]:
        """Returns the column of each name, or an empty list unless every name has a column of its own."""
        found = [k for name in names if (k := find_name(name, self.header)) is not None]
        return found if len(set(found)) == len(names) else []


def _by_option(sample: FirstRows, names: Sequence[str], has_keys: bool) -> Layout:
    """Applies --columns, which has a role for each column, or the names of the source, the target and any tags."""
    found = sample.find(names)
    are_roles = set(names) <= set(ROLES)
    if are_roles and not (found and (has_keys or len(names) < sample.width)):
        problem = f"{sample.name} has {sample.width} columns, more than the {len(names)} of --columns"
        require(sample.width <= len(names), problem, "add a skip for each other one")
        return Layout.of_roles(names)
    require(sample.header, f"--columns {','.join(names)}: {sample.name} has no such header", _BY_ROLE)
    require(found, f"--columns {','.join(names)}: {sample.name} has {_listed(sample.header)}", "name two of those")
    if are_roles and "features" in names:
        found.sort(key=lambda k: ROLES.index(plain(sample.header[k])))
    return Layout(found[0], found[1], tuple(found[2:]))


_BY_ROLE = "say what each column is, as in --columns source,target,skip or source,target,features"


def _listed(header: Sequence[str]) -> str:
    return "the columns " + ", ".join(shown(name) for name in header[:12] if name)


def _by_header(sample: FirstRows, usual: Columns, needs_target: bool) -> Layout:
    meanings = {k: meaning_of(sample.header[k]) if k < len(sample.header) else None for k in sample.columns}

    def meant(*wanted: str | None) -> list[int]:
        return [k for k, meaning in meanings.items() if meaning in wanted]

    features = meant("features")
    if known := sample.find(usual.names):
        return Layout(known[0], known[1], tuple(known[2:] or (k for k in features if k not in known)))
    if not needs_target and (known := sample.find(usual.names[:1])):
        return Layout(known[0], ABSENT, tuple(features))
    filled = [k for k in meanings if any(sample.columns[k])]
    unnamed = [k for k in filled if meanings[k] is None and k not in sample.numbers]
    if not features and len(meant("source", "target", "text")) + len(unnamed) > 2:
        features = [k for k in unnamed if are_tags(sample.columns[k])]
    choices = (  # the clearest first
        meant("source", "target"),
        meant("source", "target", "text"),
        [k for k in meant("source", "target", "text") if k in filled],
        [k for k in meant("source", "target", "text") + unnamed if k not in features],
        [k for k in meanings if k not in features and k not in sample.numbers],
        list(meanings) if needs_target else [],
    )
    for sides in map(sorted, choices):
        if len(sides) == 2 and (meanings[sides[0]] != meanings[sides[1]] or meanings[sides[0]] not in ROLES):
            is_reversed = meanings[sides[0]] == "target" or meanings[sides[1]] == "source"
            source, target = reversed(sides) if is_reversed else sides
            return Layout(source, target, tuple(k for k in features if k not in sides))
    if not needs_target and (sides := next((sides for sides in choices if len(sides) == 1), [])):
        return Layout(sides[0], ABSENT, tuple(features))
    example = ",".join([name.strip() for k, name in enumerate(sample.header) if k in max(choices, key=len)][:2])
    problem = f"{sample.name} has {_listed(sample.header)}, and the source and the target are not clear"
    raise InputError(problem, f"name them, as in --columns {example}")


def _by_content(sample: FirstRows, usual: Columns, needs_target: bool) -> Layout:
    columns = sample.without_numbers()
    features = tag_columns(columns)
    if len(usual.roles) == sample.width:
        layout = Layout.of_roles(usual.roles)
        if not features or set(features) & set(layout.features) or not layout.features:
            return layout
    sides = [k for k in columns if k not in features]
    if not needs_target and (len(sides) == 1 or (len(columns) == 2 and "features" in usual.roles)):
        return Layout(sides[0], ABSENT, tuple(sides[1:]))
    if len(sides) == 1:
        cure = "if commas, semicolons or spaces divide it, give --format csv or --format lexicon"
        raise InputError(f"{sample.name} has only one column, and pairs need two", cure)
    require(len(sides) == 2, f"{sample.name} has {len(columns)} columns and no header", _BY_ROLE)
    layout = Layout(sides[0], sides[1], tuple(features))
    empty = [k for k in range(*sides) if k not in sample.columns]
    if empty and needs_target:
        problem = f"{sample.name}: column {empty[0] + 1} is empty, and column {sides[1] + 1} would be the target"
        raise InputError(problem, f"fill it in, or give --columns {','.join(layout.roles(sample.width))}")
    return layout


def find_layout(sample: FirstRows, given: Sequence[str], usual: Columns, has_keys: bool, needs_target: bool) -> Layout:
    """Finds the layout. `given` is --columns. `usual` is how the run's first file was read, which resolves doubts."""
    if given:
        return _by_option(sample, given, has_keys)
    if not sample.columns:
        return Layout.of_roles(usual.roles or ROLES[:2])
    return (_by_header if sample.header else _by_content)(sample, usual, needs_target)
