"""Turn lines of a source and its phrases, with tabs between, into input for s2s.translate --json-input."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from s2s.cli.output import open_output
from s2s.cli.run import run_command
from s2s.config.commands import Command
from s2s.config.kinds import ENCODING, SWITCH
from s2s.config.options import option
from s2s.data.reader import STDIN, read_blocks


@dataclass(frozen=True)
class ConstraintsCommand(Command):
    """The phrases."""

    avoid: bool = option(False, SWITCH, "the output must not hold them")
    encoding: str = option("utf-8", ENCODING, "encoding of input that has no byte-order mark")


def _as_json(line: str, key: str) -> str:
    text, *phrases = line.rstrip().split("\t")
    fields = {"text": text, key: phrases} if phrases else {"text": text}
    return json.dumps(fields, ensure_ascii=False)


def _filter(given: dict[str, Any]) -> None:
    config = ConstraintsCommand.build(given)
    with open_output(None) as write:
        for lines in read_blocks(STDIN, config.encoding):
            write(_as_json(line, "avoid" if config.avoid else "constraints") for line in lines)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("lexical_constraints", __doc__, ConstraintsCommand, _filter, argv)


if __name__ == "__main__":
    sys.exit(main())
