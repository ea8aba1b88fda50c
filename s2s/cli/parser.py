"""Turns a command's options into flags."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from s2s.config.commands import Command
from s2s.config.options import Option, flag, spell, suggestion
from s2s.config.presets import PRESETS
from s2s.config.repeats import Repeated
from s2s.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message, "see --help")


class _KeepAll(argparse.Action):
    """An action that keeps the files of every use of a flag, for `resolve_repeats`."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        before = getattr(namespace, self.dest)
        if before is not None:
            values = Repeated([*before, values] if isinstance(before, Repeated) else [before, values])
        setattr(namespace, self.dest, values)


def _shown(spec: Option, value: Any) -> str:
    return " ".join(map(str, value)) if spec.kind.nargs and isinstance(value, tuple) else spell(value)


def _help(name: str, spec: Option, presets: Mapping[str, Mapping[str, Any]]) -> str:
    """Returns an option's help text, with its default and the values that presets give it."""
    is_off = spec.default is None or spec.default is False or spec.default in ((), "", 0)
    values = [] if is_off else [f"default: {_shown(spec, spec.default)}"]
    values += [f"{preset}: {_shown(spec, options[name])}" for preset, options in presets.items() if name in options]
    return (f"{spec.help} ({'; '.join(values)})" if values else spec.help).replace("%", "%%")


def _add(group: Any, name: str, spec: Option, text: str, has_positional: bool) -> list[str]:
    """Adds one option to the group, and returns its spellings."""
    spellings = [flag(name), *spec.aliases]
    kind = spec.kind
    if spec.positional:
        group.add_argument(name, nargs="*" if kind.nargs else "?", default=None, help=text)
        return []
    if kind.nargs == 0:
        group.add_argument(*spellings, dest=name, action="store_const", const=True, help=text)
    else:
        how: dict[str, Any] = {"nargs": kind.nargs}
        if spec.bare is not None:
            how = {"nargs": "?", "const": spec.bare}
        elif kind.accumulates and has_positional:  # one file per flag, or the list would swallow the positional
            how = {"nargs": 1}
        if kind.role or kind.accumulates:
            how["action"] = _KeepAll
        group.add_argument(*spellings, dest=name, metavar=kind.metavar, help=text, **how)
    if kind.nargs == 0 or spec.bare is True:
        negation = "--no-" + flag(name)[2:]
        group.add_argument(negation, dest=name, action="store_const", const=False, help=argparse.SUPPRESS)
    return spellings


def parse_flags(command: type[Command], program: str, description: str, argv: Sequence[str] | None) -> dict[str, Any]:
    """Returns the flags that were given, with their values still as text."""
    positional = [name for name, spec in command.declared().items() if spec.positional]
    needs_positional = bool(positional) and not command.declared().keys() >= {"file", "pairs"}  # either will do
    is_short = bool(command.COMMON) and "--help-all" not in (sys.argv if argv is None else argv)
    presets = PRESETS if "preset" in command.declared() and not is_short else {}
    parser = _Parser(
        prog=program,
        usage=" ".join(["%(prog)s [options]", *positional]),
        description=description + (f"\n\nexample:\n  {command.EXAMPLE}" if command.EXAMPLE else ""),
        epilog="Write --no-NAME to turn a switch off.",
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, max_help_position=40, width=120),
        allow_abbrev=False,
    )
    about_all = "show every option, with the presets' values" if command.COMMON else argparse.SUPPRESS
    parser.add_argument("--help-all", action="help", help=about_all)
    parser.add_argument(
        "--config", action=_KeepAll, metavar="FILE", help="YAML file with any of these options; flags win over it"
    )
    known = ["--config"]
    groups, declared = command.groups(), command.declared()
    if is_short:
        groups = {"Common options": {name: declared[name] for name in (*command.COMMON, *declared)}}
    for title, options in groups.items():
        group = parser.add_argument_group(title)
        for name, spec in options.items():
            text = argparse.SUPPRESS if is_short and name not in command.COMMON else _help(name, spec, presets)
            known += _add(group, name, spec, text, needs_positional)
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
