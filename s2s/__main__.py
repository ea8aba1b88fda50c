"""`s2s COMMAND` is `python -m s2s.COMMAND`."""

import importlib
import sys
from collections.abc import Sequence

from s2s import __version__
from s2s.cli.commands import COMMANDS, MODULES, TOOLS
from s2s.config.options import suggestion
from s2s.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    word, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    name = word.replace("-", "_")
    if name in MODULES:
        return importlib.import_module(MODULES[name]).main(rest)
    if word == "--version":
        print(f"s2s {__version__}")
    elif word in ("-h", "--help"):
        print("usage: s2s COMMAND [options]\n")
        for command, module in COMMANDS.items():
            print(f"  {command:13} {importlib.import_module(module).__doc__}")
        print(f"\nSockeye's smaller commands: {', '.join(TOOLS)}.")
        print("\n`s2s COMMAND --help` lists a command's options.")
    else:
        print(f"s2s: error: unknown command {word}; {suggestion(name, MODULES)}", file=sys.stderr)
        return InputError.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main())
