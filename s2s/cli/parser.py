"""Turns a command's options into flags."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from s2s.config.commands import Command
from s2s.config.options import Option, flag, spell, suggestion
from s2s.config.repeats import Repeated
from s2s.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}", "see --help")


class _KeepAll(argparse.Action):
    """Keeps the files of every use of a flag, for `resolve_repeats`."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        before = getattr(namespace, self.dest)
        if before is not None:
            values = Repeated([*before, values] if isinstance(before, Repeated) else [before, values])
        setattr(namespace, self.dest, values)


def _help(spec: Option) -> str:
    if spec.default is None or spec.default is False or spec.default in ((), ""):
        return spec.help
    default = " ".join(map(str, spec.default)) if spec.kind.nargs else spell(spec.default)
    return f"{spec.help} (default: {default})"


def _add(group: Any, name: str, spec: Option, has_positional: bool) -> list[str]:
    """Add one option, and return its spellings."""
    spellings = [flag(name), *spec.aliases]
    kind = spec.kind
    if spec.positional:
        group.add_argument(name, nargs="*" if kind.nargs else "?", default=None, help=spec.help)
        return []
    if kind.nargs == 0:
        group.add_argument(*spellings, dest=name, action="store_const", const=True, help=spec.help)
    else:
        how: dict[str, Any] = {"nargs": kind.nargs}
        if spec.bare is not None:
            how = {"nargs": "?", "const": spec.bare}
        elif kind.accumulates and has_positional:  # one file a flag, or the list would swallow that argument
            how = {"nargs": 1}
        if kind.role or kind.accumulates:
            how["action"] = _KeepAll
        group.add_argument(*spellings, dest=name, metavar=kind.metavar, help=_help(spec), **how)
    if kind.nargs == 0 or spec.bare is True:
        negation = "--no-" + flag(name)[2:]
        group.add_argument(negation, dest=name, action="store_const", const=False, help=argparse.SUPPRESS)
    return spellings


def parse_flags(command: type[Command], program: str, description: str, argv: Sequence[str] | None) -> dict[str, Any]:
    """The flags that were typed, still as text."""
    positional = [name for name, spec in command.declared().items() if spec.positional]
    parser = _Parser(
        prog=program,
        usage=" ".join(["%(prog)s [options]", *positional]),
        description=description,
        epilog="Write --no-NAME to turn off a switch that --config or --preset turns on.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config", action=_KeepAll, metavar="FILE", help="YAML file with any of these options; flags win over it"
    )
    known = ["--config"]
    for title, options in command.groups().items():
        group = parser.add_argument_group(title)
        for name, spec in options.items():
            known += _add(group, name, spec, bool(positional))
    for name in (*command.LEGACY.ignored, *command.LEGACY.refused):
        parser.add_argument(flag(name), dest=name, nargs="*", help=argparse.SUPPRESS)
    parsed, unknown = parser.parse_known_args(argv)
    if unknown:
        word = unknown[0].split("=")[0]
        raise InputError(f"unknown argument {word}", suggestion(word, known))
    given = {name: value for name, value in vars(parsed).items() if value is not None}
    for name in given.keys() & {*command.LEGACY.ignored, *command.LEGACY.refused}:
        given[name] = " ".join(given[name]) or True
    return {name: value for name, value in given.items() if value != [] or not command.declared()[name].positional}
