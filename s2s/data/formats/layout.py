"""A table's first rows, the places of its sides and tags, and the --columns flag that names those."""

import contextlib
import copy
import shlex
from collections.abc import Collection, Sequence
from typing import NamedTuple

from s2s.config.data import COLUMNS, ROLES, are_roles
from s2s.config.kinds import shown
from s2s.config.options import require
from s2s.data.formats.contents import Column
from s2s.data.formats.headings import find_name, plain
from s2s.errors import InputError

ABSENT = -1  # in place of the target's position
_BY_ROLE = "say what each column is, as in --columns "


class Layout(NamedTuple):
    """The column indices, from 0, of the source, the target and the tags."""

    source: int
    target: int
    features: tuple[int, ...] = ()

    @classmethod
    def of_roles(cls, roles: Sequence[str]) -> "Layout":
        features = tuple(k for k, role in enumerate(roles) if role == "features")
        return cls(roles.index("source"), roles.index("target") if "target" in roles else ABSENT, features)

    @classmethod
    def of(cls, sides: Sequence[Column], tags: Sequence[Column]) -> "Layout":
        return cls(sides[0].index, sides[1].index if sides[1:] else ABSENT, tuple(column.index for column in tags))

    def roles(self, width: int) -> tuple[str, ...]:
        named = {self.source: "source", self.target: "target"} | dict.fromkeys(self.features, "features")
        return tuple(named.get(k, "skip") for k in range(width))

    def swapped(self) -> "Layout":
        return Layout(self.target, self.source, self.features)


class FirstRows:
    """A table's first rows, by column. `header` is empty if it has none."""

    def __init__(self, name: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        self.name, self.header = name, header
        width = max(map(len, [header, *rows]))
        distinct = dict.fromkeys((*map(str.strip, row), *[""] * (width - len(row))) for row in rows)
        cells = list(zip(*distinct, strict=True)) or [()] * width
        columns = [Column(k, "".join(header[k : k + 1]), cells[k]) for k in range(width)]
        # A column that only a few stray rows fill is ignored.
        counts = [sum(bool(row[k].strip()) for row in rows if k < len(row)) for k in range(width)]
        is_used = [count > (max(counts) > 2) and 4 * count >= max(counts) for count in counts]
        self.columns = [column for column in columns if is_used[column.index] or column.name]
        self.width = self.columns[-1].index + 1 if self.columns else 1
        self.count = len(distinct)

    def column(self, index: int) -> Column:
        return next((column for column in self.columns if column.index == index), Column(index, "", ()))

    def without(self, indices: Collection[int]) -> "FirstRows":
        others = copy.copy(self)
        others.columns = [column for column in self.columns if column.index not in indices]
        return others

    def find(self, names: Sequence[str]) -> list[int]:
        """Returns the column of each name, or an empty list unless every name has a column of its own."""
        found = [k for name in names if (k := find_name(name, self.header)) is not None]
        return found if len(set(found)) == len(names) else []

    def flag_for(self, layout: Layout) -> str:
        """Returns a --columns flag that gives this layout and can be pasted into a shell. It uses names if it can."""
        indices = [k for k in (layout.source, layout.target, *layout.features) if k != ABSENT]
        names = ",".join(self.column(k).name for k in indices)
        with contextlib.suppress(ValueError, InputError):
            if names.isprintable() and names[:1].isalnum() and self.named_by(COLUMNS.convert(names)) == layout:
                return f"--columns {shlex.quote(names)}"
        return f"--columns {','.join(layout.roles(self.width))}"

    def _listed(self) -> str:
        if not self.header:
            return f"{len(self.columns)} columns and no header"
        return "the columns " + ", ".join(shown(name) for name in self.header[:12] if name)

    def question(self, doubt: str, likeliest: Layout) -> InputError:
        flag = self.flag_for(likeliest)
        return InputError(f"{self.name} has {self._listed()}, and {doubt}", f"say which to read, as in {flag}")

    def named_by(self, names: Sequence[str], has_keys: bool = False) -> Layout:
        """Applies --columns, which has a role for each column, or the names of the source, the target and any tags."""
        found = self.find(names)
        if are_roles(names) and not (found and (has_keys or len(names) < self.width)):
            problem = f"{self.name} has {self.width} columns, more than the {len(names)} of --columns"
            require(self.width <= len(names), problem, "add a skip for each other one")
            return Layout.of_roles(names)
        require(self.columns, f"{self.name} is empty", "check the file")
        example = ",".join(Layout(0, 1).roles(max(2, self.width)))
        require(self.header, f"--columns {','.join(names)}: {self.name} has no such header", _BY_ROLE + example)
        require(found, f"--columns {','.join(names)}: {self.name} has {self._listed()}", "name some of those")
        if are_roles(names) and "features" in names:
            found.sort(key=lambda k: ROLES.index(plain(self.header[k])))
        return Layout(found[0], found[1] if found[1:] else ABSENT, tuple(found[2:]))
