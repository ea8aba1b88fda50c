"""`s2s COMMAND` is `python -m s2s.COMMAND`."""

import importlib
import sys
from collections.abc import Sequence

from s2s import __version__
from s2s.config.options import suggestion
from s2s.errors import InputError

COMMANDS = (
    "train",
    "translate",
    "score",
    "evaluate",
    "average",
    "prepare_data",
    "lexicon",
    "convert",
    "export",
    "serve",
)
TOOLS = ("vocab", "lexical_constraints", "rerank", "embeddings", "extract_parameters", "init_embedding")


def main(argv: Sequence[str] | None = None) -> int:
    word, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    name = word.replace("-", "_")
    if name in (*COMMANDS, *TOOLS):
        return importlib.import_module(f"s2s.{name}").main(rest)
    if word == "--version":
        print(f"s2s {__version__}")
    elif word in ("-h", "--help"):
        print("usage: s2s COMMAND [options]\n")
        for command in COMMANDS:
            print(f"  {command:13} {importlib.import_module(f's2s.{command}').__doc__}")
        print(f"\nSockeye's smaller commands: {', '.join(TOOLS)}.")
        print("\n`s2s COMMAND --help` lists a command's options.")
    else:
        print(f"s2s: error: unknown command {word}; {suggestion(name, (*COMMANDS, *TOOLS))}", file=sys.stderr)
        return InputError.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main())
