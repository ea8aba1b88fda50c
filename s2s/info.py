"""Say what a model folder or an exported file is: its task, members, data, score and the text that it holds."""

import contextlib
import importlib.util
import json
import os
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from s2s.cli.output import open_output
from s2s.cli.run import run_command
from s2s.cli.start import import_torch
from s2s.config.commands import InfoConfig
from s2s.config.options import require
from s2s.errors import InputError
from s2s.system import read_whole

_CURE = "name a model folder, or a file from `s2s export`"


def _megabytes(paths: Sequence[Path]) -> str:
    size = 0
    for path in paths:
        with contextlib.suppress(FileNotFoundError, PermissionError):  # a trainer may be deleting it
            size += path.stat().st_size
    return f"{size / 1e6:.1f} MB"


def _of_folder(folder: Path) -> dict[str, str]:
    from s2s import checkpoint
    from s2s.export.facts import facts_of

    kind = "a model folder of s2s" if checkpoint.is_s2s_folder(folder) else "a model folder of Sockeye 1"
    facts = facts_of(checkpoint.load_model(folder))
    weights = [checkpoint.params_path(folder)]
    everything = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    return {"Kind": kind, "Size": f"{_megabytes(everything)}, of which {_megabytes(weights)} are weights"} | facts


def _of_file(path: Path) -> dict[str, str]:
    require(importlib.util.find_spec("onnx"), "reading an ONNX file needs onnx", "install it, or s2s's `export` extra")

    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    from s2s.export.facts import task_of, text_held
    from s2s.export.metadata import Metadata

    try:
        proto = onnx.load_model_from_string(read_whole(path))
        fields = json.loads({entry.key: entry.value for entry in proto.metadata_props}["s2s.model"])
        model = Metadata(fields).model
    except (DecodeError, KeyError, TypeError, ValueError, zlib.error):
        raise InputError(f"{path} is not an exported s2s model, or is damaged", _CURE) from None
    facts = fields.get("facts") or {"Task": task_of(model), "Holds as text": text_held(model, has_counts=False)}
    return {"Kind": f"an ONNX file, exported by s2s {proto.producer_version}", "Size": _megabytes([path])} | facts


def _info(given: dict[str, Any]) -> None:
    path = Path(InfoConfig.build(given).model)
    require(path.exists(), f"{path} does not exist", _CURE)
    import_torch()
    facts = _of_folder(path) if path.is_dir() else _of_file(path)
    width = 2 + max(map(len, facts))
    with open_output(None) as write:
        write(f"{name + ':':{width}}" + text.replace("\n", "\n" + " " * width) for name, text in facts.items())


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("info", __doc__, InfoConfig, _info, argv)


if __name__ == "__main__":
    sys.exit(main())
