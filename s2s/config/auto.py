"""The options of `--preset auto`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s2s.config.kinds import COUNT, FILE, FILES, SWITCH, Kind
from s2s.config.options import Options, option

AUTO = "auto"

Choices = dict[str, Any]  # training options, by name


def _dict_list(value: Any) -> tuple[dict[str, Any], ...]:
    if not (isinstance(value, list | tuple) and all(isinstance(item, dict) for item in value)):
        raise ValueError("expected a list with each member's options", "start from the file that --dry-run prints")
    return tuple(value)


@dataclass(frozen=True)
class AutoConfig(Options):
    """Options of --preset auto."""

    file: tuple[str, ...] = option(
        (), FILES, "training pairs in any format, as for --pairs", positional=True, earlier=()
    )
    members: tuple[dict[str, Any], ...] = option(
        (), Kind(_dict_list, "LIST"), "in a --config file: each member's options, as --dry-run prints them", earlier=()
    )
    known_words: bool = option(True, SWITCH, "store a word model's training rows for lookup", earlier=True)
    dictionary: str | None = option(None, FILE, "pairs to store, which override the model's outputs", earlier=None)


@dataclass(frozen=True)
class MemberRole(Options):
    """The options that only an entry of `members` has."""

    backward: bool = option(False, SWITCH, "model both sides right to left, which only allows rescoring")
    rescores_only: bool = option(False, SWITCH, "stay out of the beam search, and only rescore its outputs")
    repeats: int = option(1, COUNT, "copies of each real row in an epoch; synthetic rows come once")


def folder_named_for(path: str) -> str:
    name = Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", path)).stem
    return "model" if path == "-" or path.startswith("/dev/") else f"{name}-model"
