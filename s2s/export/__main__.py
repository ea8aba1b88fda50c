"""Write a model as one ONNX file that runs without torch, or as a folder with only what translating needs."""

import importlib.util
import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from s2s.cli.run import run_command
from s2s.cli.start import import_torch
from s2s.config.common import ReadConfig
from s2s.config.export import ExportConfig
from s2s.config.options import require
from s2s.config.search import SearchConfig
from s2s.export.bundle import runtime_source
from s2s.files.overwrites import Inputs
from s2s.files.storage import require_new_folder, write_file

if TYPE_CHECKING:
    from s2s.model.description import Model

logger = logging.getLogger("s2s.export")


def _load(config: ExportConfig, folder: Path) -> "Model":
    """Loads the model, with the look-up table and dictionary that the export should contain."""
    from s2s.checkpoint import load_model
    from s2s.inference.dictionary import chosen_words, log_known_words, read_dictionary

    model = load_model(folder, config.checkpoint)
    dictionary = read_dictionary(config.dictionary, ReadConfig(), model.description)
    known = chosen_words(model.description.known, config.known_words, dictionary)
    log_known_words(known, "The export")
    return replace(model, description=replace(model.description, known=known))


def _write_folder(config: ExportConfig, old: Path, new: Path) -> None:
    require_new_folder(new, outside=old)
    import_torch()

    from s2s.checkpoint import copy_model

    copy_model(_load(config, old), old, new)
    logger.info("Wrote %s (%.1f MB)", new, sum(path.stat().st_size for path in new.iterdir()) / 1e6)


def _write_onnx(config: ExportConfig, folder: Path, path: Path) -> None:
    require(
        importlib.util.find_spec("onnx") and importlib.util.find_spec("onnxruntime"),
        "exporting to ONNX needs onnx and onnxruntime",
        "install them, or s2s's `export` extra",
    )
    import_torch()

    from s2s.backends.int8 import round_to_int8
    from s2s.backends.reference import Backend
    from s2s.export.check import RAW_INPUT, check_file
    from s2s.export.onnx_file import onnx_bytes, require_exportable
    from s2s.inference.translation import TranslationPipeline
    from s2s.model.ensemble import Ensemble

    model = _load(config, folder)
    require_exportable(model, config.onnx.int8)
    if config.onnx.int8:  # so that s2s has the file's weights, and the check can compare their results
        round_to_int8(model.network)
    search = SearchConfig.build(config.onnx.values() | RAW_INPUT)
    pipeline = TranslationPipeline(Ensemble([model], Backend()), search)
    content = onnx_bytes(pipeline, config.onnx.int8)
    count = check_file(content, pipeline)
    write_file(path, content)
    logger.info("Wrote %s (%.1f MB), which agrees with s2s on %d sample lines", path, len(content) / 1e6, count)


def _protect(config: ExportConfig, inputs: Inputs) -> None:
    files = {"--output": config.output, "--runtime": config.runtime}
    for label, name in files.items():
        if name:
            inputs.protect_output(name, label)
            require(not os.path.isdir(name), f"{label} {name} is a folder", "name a file, or give --format s2s")
    paths = [os.path.realpath(name) for name in files.values() if name]
    require(len(set(paths)) == len(paths), "--output and --runtime are the same file", "give each its own name")


def _export(given: dict[str, Any]) -> None:
    config = ExportConfig.build(given)
    if config.format == "onnx":
        _protect(config, Inputs(ExportConfig, given))
    if config.output:
        write = _write_onnx if config.format == "onnx" else _write_folder
        write(config, Path(config.model[0]), Path(config.output))
    if config.runtime:
        write_file(Path(config.runtime), runtime_source().encode())
        logger.info("Wrote %s; run it as `python %s %s`", config.runtime, config.runtime, config.output or "MODEL.onnx")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("export", __doc__, ExportConfig, _export, argv)


if __name__ == "__main__":
    sys.exit(main())
