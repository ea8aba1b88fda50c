"""Reads training_state/plan.json, in which earlier releases stored the run of an ensemble."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from s2s.config.auto import AUTO
from s2s.config.commands import TrainConfig
from s2s.config.data import Columns, CorpusConfig, ParallelFiles, TrainDataConfig
from s2s.config.documents import read_json
from s2s.data.parallel import Pair, read_pairs
from s2s.errors import InputError
from s2s.model.description import Description, Report
from s2s.run.choices import choose
from s2s.run.plan import LIMITS, MAY_CHANGE_ON_RESUME, Plan, limits_of, raises_a_limit
from s2s.run.traits import look_at
from s2s.text.characters import is_blank, squeeze
from s2s.training.identity import NEW_RUN, require_same
from s2s.training.progress import Progress


def _digest(texts: Sequence[ParallelFiles], columns: Columns) -> str:
    digest = hashlib.sha256()
    for pair in (pair for files in texts for pair in read_pairs(files, columns)):
        for target in (pair.target, *pair.other_targets):
            if not (is_blank(pair.source) or is_blank(target)):
                digest.update(f"{squeeze(pair.source)}\t{squeeze(target)}\t{squeeze(pair.features)}\n".encode())
    return digest.hexdigest() if texts else ""


def held_out_rows(pairs: Sequence[Pair], size: float, seed: int, by_row: bool) -> set[int]:
    """Returns the indices of the rows that such a run held out."""
    groups: dict[object, list[int]] = {}
    for index, pair in enumerate(pairs):
        groups.setdefault(index if by_row else pair.source, []).append(index)
    wanted, held = max(1, round(size * len(pairs))) if size < 1 else size, set[int]()
    for group in Random(seed).sample(list(groups.values()), len(groups))[1:]:
        if len(held) < wanted:
            held.update(group)
    return held


def migrate(
    path: Path, description: Description, given: Mapping[str, Any], parent: Description | None
) -> tuple[Description, Progress]:
    """Checks the data against the plan's digests, and returns the run as it is stored today."""
    stored = read_json(path)
    try:
        options, digests, summary, defaults = (stored[key] for key in ("options", "digests", "summary", "defaults"))
        members, limits = options.pop("members"), limits_of(options)
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged", "restore it from a copy, or give --overwrite-output") from None
    columns, validation = description.codec.columns, TrainDataConfig.build(given).validation_files()
    now = {"the training data": _digest(CorpusConfig.build(given).files(), columns)}
    now["the validation data"] = _digest(validation, columns)
    require_same(now, digests, f"the run in {path.parents[1]}", NEW_RUN)
    if summary and "max_seconds" in limits and raises_a_limit(given, limits):  # the budget had shortened the plan
        members = choose(given, look_at(given, parent), parent, may_be_ensemble=True)["members"]
    remembered = {name: value for name, value in options.items() if name not in LIMITS}
    run = {"options": defaults, "given": remembered, "limits": limits, "has_plan_v1_split": True}
    run = TrainConfig.defaults(run | {"presets": {AUTO: {"members": members}}})
    paths = {name: value for name, value in given.items() if name in MAY_CHANGE_ON_RESUME}
    identity = Plan.resolve(remembered | paths, {}, run).identity()
    identity["the model of --params"] = digests["the model of --params"]
    report = Report(summary, 0.0 if limits else 1.0) if summary else None
    return replace(description, report=report), Progress(options["seed"], identity, defaults=run)
