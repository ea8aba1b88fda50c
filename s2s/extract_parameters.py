"""List a model's parameters, or write some of them to a .npz file."""

import io
import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s2s.cli.run import run_command
from s2s.config.commands import Command
from s2s.config.common import LogConfig
from s2s.config.kinds import FILE, OUTPUT_FILE, SWITCH, TEXT, many, shown
from s2s.config.options import option, require, suggestion
from s2s.files.overwrites import Inputs
from s2s.files.storage import write_file

logger = logging.getLogger("s2s.extract_parameters")


@dataclass(frozen=True)
class ExtractCommand(Command):
    """Extraction."""

    log: LogConfig
    path: str = option("", FILE, "a model folder, or a parameter file", positional=True)
    input: str = option("", FILE, "the same, as a flag")
    names: tuple[str, ...] = option((), many(TEXT), "the parameters to write, by s2s's names or Sockeye's", "-n")
    list_all: bool = option(False, SWITCH, "log every parameter's name and shape", "-l")
    output: str | None = option(None, OUTPUT_FILE, "the .npz file to write", "-o")

    def __post_init__(self) -> None:
        require(bool(self.path) != bool(self.input), "one model is needed", "name a model folder or a parameter file")
        require(self.names or self.list_all, "there is nothing to do", "give --names or --list-all")
        require(self.output or not self.names, "--output is required", "name a .npz file for the parameters")


def _extract(given: dict[str, Any]) -> None:
    config = ExtractCommand.build(given)
    output = f"{(config.output or '').removesuffix('.npz')}.npz"
    if config.names:
        Inputs(ExtractCommand, given).protect_output(output)

    import numpy as np

    from s2s.checkpoint import read_named_arrays

    arrays, aliases = read_named_arrays(Path(config.path or config.input))
    other_names = {name: f" (Sockeye: {other})" for other, name in aliases.items()}
    for name, array in sorted(arrays.items()) if config.list_all else ():
        logger.info("%s: shape=%s%s", name, array.shape, other_names.get(name, ""))
    known: dict[str, Any] = arrays | {other: arrays[name] for other, name in aliases.items()}
    for name in config.names:
        require(name in known, f"the model has no {shown(name)}", suggestion(name, known, "--list-all lists them"))
    if config.names:
        content = io.BytesIO()
        np.savez_compressed(content, **{name: known[name] for name in config.names})
        write_file(Path(output), content.getvalue())
        logger.info("Wrote %s", output)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("extract_parameters", __doc__, ExtractCommand, _extract, argv)


if __name__ == "__main__":
    sys.exit(main())
