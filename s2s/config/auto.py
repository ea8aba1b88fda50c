"""The options of `--preset auto`, and when it is the default."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s2s.config.documents import read_yaml
from s2s.config.kinds import FILE, FILES, SWITCH, Kind
from s2s.config.model import Architecture
from s2s.config.options import Options, option
from s2s.config.recurrent import RecurrentConfig
from s2s.errors import InputError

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
    known_words: bool = option(True, SWITCH, "keep the training rows that a word model would get wrong", earlier=True)
    dictionary: str | None = option(None, FILE, "keep these pairs in a word model; their answers win", earlier=None)


def folder_named_for(path: str) -> str:
    name = Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", path)).stem
    return "model" if path == "-" or path.startswith("/dev/") else f"{name}-model"


def is_ensemble(params: str) -> bool:
    """Whether --params points into an ensemble's folder."""
    folder = Path(params) if Path(params).is_dir() else Path(params).parent
    with contextlib.suppress(InputError, KeyError, TypeError):
        return bool(read_yaml(folder / "config.yaml")["architecture"]["family"] == "ensemble")
    return False


def is_auto_by_default(given: Mapping[str, Any]) -> bool:
    """Unless the command says what to train. Each of Sockeye's names its encoder."""
    chosen = RecurrentConfig.declared().keys() - Architecture.declared().keys() | {"preset", "config", "source_root"}
    if chosen & given.keys() or given.get("family", "transducer") not in ("transducer", "ensemble"):
        return False
    return "params" not in given or is_ensemble(given["params"])
