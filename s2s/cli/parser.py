"""Turns a command's options into flags."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from s2s.config.commands import Command
from s2s.config.options import Option, flag, spell, suggestion
from s2s.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}", "see --help")


def _help(spec: Option) -> str:
    if spec.default is None or spec.default is False or spec.default in ((), ""):
        return spec.help
    default = " ".join(map(str, spec.default)) if spec.kind.nargs else spell(spec.default)
    return f"{spec.help} (default: {default})"


def _add(group: Any, name: str, spec: Option) -> list[str]:
    """Add one option, and return its spellings."""
    spellings = [flag(name), *spec.aliases]
    if spec.positional:
        group.add_argument(name, nargs="*" if spec.kind.nargs else "?", default=None, help=spec.help)
        return []
    if spec.kind.nargs == 0:
        group.add_argument(*spellings, dest=name, action="store_const", const=True, help=spec.help)
        group.add_argument(
            "--no-" + flag(name)[2:], dest=name, action="store_const", const=False, help=argparse.SUPPRESS
        )
    else:
        extra = {"nargs": spec.kind.nargs} if spec.bare is None else {"nargs": "?", "const": spec.bare}
        group.add_argument(*spellings, dest=name, metavar=spec.kind.metavar, help=_help(spec), **extra)
    return spellings


def parse_flags(command: type[Command], program: str, description: str, argv: Sequence[str] | None) -> dict[str, Any]:
    """The flags that were typed, still as text."""
    parser = _Parser(
        prog=program,
        usage=" ".join(["%(prog)s [options]", *(name for name, spec in command.declared().items() if spec.positional)]),
        description=description,
        epilog="Write --no-NAME to turn off a switch that --config or --preset turns on.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", metavar="FILE", help="YAML file with any of these options; flags win over it")
    known = ["--config"]
    for title, options in command.groups().items():
        group = parser.add_argument_group(title)
        for name, spec in options.items():
            known += _add(group, name, spec)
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
