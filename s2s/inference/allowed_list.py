"""Reads the list of --allowed-outputs, and keeps the last one that each ensemble was given."""

import contextlib
import logging
import os
from collections.abc import Iterable

from s2s.config.kinds import shown
from s2s.config.options import require
from s2s.config.search import SearchConfig
from s2s.data.formats.choice import format_by_name
from s2s.data.formats.headings import language_of, meaning_of, plain
from s2s.data.parallel import read_side
from s2s.errors import InputError
from s2s.files.logs import log_quoting
from s2s.model.ensemble import Ensemble
from s2s.search.allowed import AllowedOutputs
from s2s.text.characters import squeeze

logger = logging.getLogger("s2s.inference")

MAX_OUTPUTS, MAX_OUTPUT_CHARS, MAX_LIST_CHARS = 2_000_000, 1000, 50_000_000


def _checked(lines: Iterable[str], name: str) -> list[str]:
    outputs, size = [], 0
    for number, line in enumerate(lines, 1):
        size += len(line)
        if len(line) > MAX_OUTPUT_CHARS:
            raise InputError(
                f"{name}, line {number}: over {MAX_OUTPUT_CHARS:,} characters", "put one output on each line"
            )
        if number > MAX_OUTPUTS or size > MAX_LIST_CHARS:
            problem = f"{name}: the limit is {MAX_OUTPUTS:,} lines and {MAX_LIST_CHARS:,} characters"
            raise InputError(problem, "shorten the list")
        if text := squeeze(line, keep_no_break=True):
            outputs.append(text)
    require(outputs, f"{name} is empty", "put one output on each line")
    return outputs


def _is_header(row: str, name: str) -> bool:
    """Returns whether a list's first row names its column. One that may be an output, such as `no`, is refused."""
    meaning = meaning_of(row)
    require(
        meaning not in ("note", "features") and not language_of(row),
        f"{name}: its first row, {shown(row)}, may be a header or an output",
        "delete it if it is a header, or else put the header `output` above it",
    )
    return bool(meaning) or plain(row) in ("name", "names")


def _load(ensemble: Ensemble, config: SearchConfig) -> AllowedOutputs:
    given, name = config.allowed_outputs or (), "--allowed-outputs"
    if isinstance(given, str):
        outputs = _checked(read_side(given, config.read), name := f"{name} {given}")
        if outputs[1:] and format_by_name(given) in ("csv", "xlsx") and _is_header(outputs[0], name):
            logger.info("%s: its first row, %s, is taken for a header.", name, shown(outputs.pop(0)))
    else:
        outputs = _checked(given, name)
    allowed = AllowedOutputs(outputs, ensemble)
    if allowed.unwritable:
        counts = f"{len(allowed.unwritable):,} of its {len(outputs):,} outputs"
        problem, example = f"{name}: the model lacks a symbol for {counts}", shown(allowed.unwritable[0])
        cure = "list outputs that are spelt like the training targets"
        is_spaced = ensemble.codec.target_tokenizer.kind == "word"
        if is_spaced != (" " in example):
            cure += ", with spaces between the symbols" if is_spaced else ", one word on each line"
        require(allowed.outputs, f"{problem}, such as {example}", cure)
        log_quoting(logger, logging.WARNING, problem, f"{problem}, such as {example}; {cure}")
    return allowed


def allowed_outputs_for(ensemble: Ensemble, config: SearchConfig) -> AllowedOutputs | None:
    """Returns the list that the options name. A file is read again only if it has changed."""
    if config.allowed_outputs is None:
        return None
    key: tuple[object, ...] = config.allowed_outputs, config.read
    if isinstance(config.allowed_outputs, str):
        with contextlib.suppress(OSError):  # reading it will say what is wrong
            status = os.stat(config.allowed_outputs)
            key += status.st_ino, status.st_size, status.st_mtime_ns
    last_key, allowed = ensemble.last_allowed
    if key != last_key:
        ensemble.last_allowed = key, (allowed := _load(ensemble, config))
    return allowed
