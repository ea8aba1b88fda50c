"""Keeps a command from replacing or extending a file that it reads, or one of a model's own files.

Files are compared by inode, so no link, relative path or redirection hides one.
"""

import contextlib
import os
import re
import stat
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from s2s.config.commands import Command
from s2s.config.options import flag, require
from s2s.config.repeats import paths_in
from s2s.errors import InputError
from s2s.files.names import is_own_name, owning_folder

Inode = tuple[int, int]

# These inputs may lie in the output folder, because they are written back unchanged.
_VOCAB_FILES = {
    "source_vocab": r"vocab\.src\.0\.json",
    "target_vocab": r"vocab\.trg\.0\.json",
    "source_factor_vocabs": r"vocab\.src\.[1-9]\d*\.json",
}


def _inode(file: str | Path | IO[Any] | None) -> Inode | None:
    """Returns a regular file's inode, or else None, since a terminal or a pipe may be both read and written."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        info = os.stat(file if isinstance(file, str | Path) else file.fileno())  # type: ignore[union-attr]
        if stat.S_ISREG(info.st_mode):
            return info.st_dev, info.st_ino
    return None


def _input_paths(command: type[Command], given: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield from (("config", path) for path in paths_in(given.get("config")))
    for name, spec in command.declared().items():
        for path in paths_in(given.get(name, spec.default)) if spec.kind.role == "input" else ():
            yield name, path
            if name == "restrict_lexicon" and ":" in path:  # KEY:FILE
                yield name, path.partition(":")[2]


def _own_files(folder: str) -> list[Path]:
    """Returns the files that a command may read in a model or data folder. No command reads a log."""
    with contextlib.suppress(OSError):
        return [path for path in Path(folder).iterdir() if is_own_name(path.name) and path.name != "log"]
    return []


class Inputs:
    """The files that a command reads. `given` holds its options, and the `config` that they came from."""

    def __init__(self, command: type[Command], given: Mapping[str, Any]) -> None:
        self.named = list(_input_paths(command, given))
        self.files: dict[Inode | None, str] = {_inode(sys.stdin): "standard input"}
        for _, path in self.named:
            self.files |= {_inode(file): str(file) for file in [Path(path), *_own_files(path)]}
        self.files.pop(None, None)

    def require_one_stdin(self) -> None:
        flags = [flag(name) for name, path in self.named if path == "-"]
        require(len(flags) < 2, f"{' and '.join(flags)} each read standard input", "name a file for all but one")

    def written_by(self, stream: IO[Any] | None) -> str | None:
        """Returns the input file that a standard stream is redirected to, if any."""
        return self.files.get(_inode(stream))

    def protect(self, path: str | Path, label: str, cure: str = "choose another --output") -> None:
        """Raises if `path`, which is to be written, is also an input. `label` names it in the error."""
        if read := self.files.get(_inode(path)):
            alias = "" if read == str(path) else f" ({read})"
            raise InputError(f"{label} {path} is also an input{alias}", cure)

    def protect_output(self, path: str | Path, label: str = "--output") -> None:
        """Raises if `path` is an input, or is or links to one of the files of any model or prepared data."""
        for place in (Path(path), Path(os.path.realpath(path))):
            if folder := owning_folder(place):
                raise InputError(f"{label} {path} is one of the files of {folder} itself", "choose another name")
        self.protect(path, label)

    def protect_results(self, output: str | None, with_log: bool) -> None:
        if output and output != "-":
            self.protect_output(output)
            if with_log:
                self.protect(f"{output}.log", "the log", "choose another --output, or give --no-logfile")

    def protect_folder(self, folder: Path, replaced: re.Pattern[str]) -> None:
        """Raises if an input is among the folder's entries that the command will replace or delete."""
        for name, path in self.named:
            with contextlib.suppress(ValueError, IndexError):  # it lies elsewhere
                entry = Path(os.path.realpath(path)).relative_to(os.path.realpath(folder)).parts[0]
                is_args = (name, entry) == ("config", "args.yaml")
                is_vocab = name in _VOCAB_FILES and re.fullmatch(_VOCAB_FILES[name], entry)
                require(
                    is_args or is_vocab or not replaced.fullmatch(entry),
                    f"{flag(name)} {path} would be overwritten in the --output folder",
                    "move it, or choose another --output",
                )
        self.protect(folder / "log", "the log")
