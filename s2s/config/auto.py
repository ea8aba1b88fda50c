"""The options of `--preset auto`, and when it is the default."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s2s.config.kinds import COUNT, FILE, FILES, SWITCH, Kind
from s2s.config.options import Options, option

AUTO = "auto"

Choices = dict[str, Any]  # options of training, by name


def _mappings(value: Any) -> tuple[dict[str, Any], ...]:
    if not (isinstance(value, list | tuple) and all(isinstance(item, dict) for item in value)):
        raise ValueError("expected a list with each member's options", "start from the file that --dry-run prints")
    return tuple(value)


@dataclass(frozen=True)
class AutoConfig(Options):
    """With --preset auto."""

    file: tuple[str, ...] = option(
        (), FILES, "training pairs in any format, as for --pairs", positional=True, earlier=()
    )
    members: tuple[dict[str, Any], ...] = option(
        (), Kind(_mappings, "LIST"), "in a --config file: each member's options, as --dry-run prints them", earlier=()
    )
    known_words: bool = option(True, SWITCH, "keep a word model's training rows, to look them up", earlier=True)
    dictionary: str | None = option(None, FILE, "keep these pairs in the model; their answers win", earlier=None)


@dataclass(frozen=True)
class MemberRole(Options):
    """The options that only an entry of `members` has."""

    backward: bool = option(False, SWITCH, "it reads and writes from the end, so it only rescores")
    rescores_only: bool = option(False, SWITCH, "it takes no part in the search, and scores the outputs that are found")
    repeats: int = option(1, COUNT, "how often each real row comes in an epoch, beside the made-up ones")


def folder_named_for(path: str) -> str:
    name = Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", path)).stem
    return "model" if path == "-" or path.startswith("/dev/") else f"{name}-model"


def is_auto_by_default(given: Mapping[str, Any]) -> bool:
    """Each of Sockeye's commands names its encoder or its decoder, and gets Sockeye's defaults."""
    return not given.keys() & {"preset", "config", "encoder", "decoder", "source_root"}
