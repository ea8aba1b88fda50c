"""How options are declared, converted and written back."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from s2s.config.kinds import Kind
from s2s.errors import InputError


def refusal(place: str, error: ValueError) -> InputError:
    """Turns a converter's ValueError, which holds the problem and maybe how to fix it, into an InputError."""
    problem, *cure = error.args
    return InputError(f"{place}: {problem}", *cure)


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    default: Any
    aliases: tuple[str, ...]
    bare: Any  # the value if the flag is given without an argument; None if it needs one
    positional: bool
    earlier: Any  # for an option added after the first release, the value that gives the earlier behaviour

    def convert(self, name: str, value: Any, origin: str = "") -> Any:
        try:
            return self.kind.convert(value)
        except ValueError as error:
            raise refusal(f"{origin}{flag(name)}", error) from None


def option(
    default: Any,
    kind: Kind,
    help: str,
    *aliases: str,
    bare: Any = None,
    positional: bool = False,
    earlier: Any = dataclasses.MISSING,
) -> Any:
    """Declares a dataclass field that is also a flag and a YAML key of the same name.

    A new training option must state its `earlier` value, which models and runs from before it existed will use.
    """
    assert earlier is not None or default is None, "None means the default, so give `off` another value"
    spec = Option(kind, help, default, aliases, bare, positional, earlier)
    return dataclasses.field(default=default, metadata={"option": spec})


def flag(name: str) -> str:
    return "-" + name if len(name) == 1 else "--" + name.replace("_", "-")


def spell(value: Any) -> str:
    """Formats a value as it would be typed on the command line."""
    if isinstance(value, tuple | list):
        return ":".join(map(spell, value)) or "unset"
    return "unset" if value is None else str(value)


def suggestion(word: str, known: Iterable[str], otherwise: str = "see --help") -> str:
    close = difflib.get_close_matches(word[:100], list(known), n=1)
    return f"did you mean {close[0]}?" if close else otherwise


def require(condition: object, problem: str, cure: str) -> None:
    if not condition:
        raise InputError(problem, cure)


def as_plain(value: Any) -> Any:
    return [as_plain(item) for item in value] if isinstance(value, tuple) else value


@dataclass(frozen=True)
class Options:
    """A group of options, or a group of groups. Names are unique across a whole command.

    The first line of a group's docstring is its title in --help.
    """

    @classmethod
    def groups(cls) -> dict[str, dict[str, Option]]:
        own = {f.name: f.metadata["option"] for f in dataclasses.fields(cls) if "option" in f.metadata}
        found = {(cls.__doc__ or "").splitlines()[0].rstrip("."): own} if own else {}
        for group in cls._subgroups().values():
            found |= group.groups()
        return found

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {name: spec for group in cls.groups().values() for name, spec in group.items()}

    @classmethod
    def _subgroups(cls) -> dict[str, type["Options"]]:
        fields = dataclasses.fields(cls)
        return {f.name: f.type for f in fields if isinstance(f.type, type) and issubclass(f.type, Options)}

    @classmethod
    def _subgroups_for(cls, values: Mapping[str, Any]) -> dict[str, type["Options"]]:
        return cls._subgroups()

    @classmethod
    def build(cls, values: Mapping[str, Any]) -> Self:
        """Builds the group from its own keys in `values`, converting and checking them. None means "not given"."""
        arguments: dict[str, Any] = {name: group.build(values) for name, group in cls._subgroups_for(values).items()}
        for field in dataclasses.fields(cls):
            if "option" in field.metadata and values.get(field.name) is not None:
                arguments[field.name] = field.metadata["option"].convert(field.name, values[field.name])
        return cls(**arguments)

    @classmethod
    def default_values(cls) -> dict[str, Any]:
        return {name: as_plain(spec.default) for name, spec in cls.declared().items()}

    @classmethod
    def earlier_values(cls) -> dict[str, Any]:
        """Returns each option's value for a model or a run from before the option existed."""
        stated = {name: spec.earlier for name, spec in cls.declared().items()}
        return cls.default_values() | {name: as_plain(v) for name, v in stated.items() if v is not dataclasses.MISSING}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        """Builds the group from values that an older release or Sockeye stored. Missing options take `earlier`."""
        return cls.build(cls.earlier_values() | dict(stored))

    def values(self) -> dict[str, Any]:
        """Returns a flat dict of plain data, from which `build` makes an equal object."""
        flat: dict[str, Any] = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Options):
                flat |= value.values()
            else:
                flat[field.name] = as_plain(value)
        return flat
