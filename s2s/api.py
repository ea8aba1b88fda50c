"""The Python API. It takes the commands' options, with underscores, and neither prints nor exits."""

import contextlib
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from numpy.typing import ArrayLike

from s2s.backends.host import survive_forks
from s2s.config.commands import TrainConfig
from s2s.config.common import DeviceConfig, ReadConfig
from s2s.config.data import TableConfig
from s2s.config.kinds import integer, many, shown
from s2s.config.options import Options, refusal, require, suggestion
from s2s.config.search import ScoringConfig, SearchConfig
from s2s.data.formats.table import Row, Table
from s2s.data.in_memory import as_files, column_of
from s2s.data.reader import InputFile
from s2s.errors import InputError
from s2s.errors.recovery import user_errors
from s2s.files.logs import log_file
from s2s.helpers.cores import usable_cores
from s2s.inference.inputs import (
    features_by_line,
    fields_of,
    from_array,
    from_fields,
    from_text,
    require_encodable,
    require_one_line,
    strings,
)
from s2s.inference.loading import load_ensemble, make_ensemble
from s2s.inference.notes import NoteLog
from s2s.inference.results import Request, Score, Translation
from s2s.inference.scoring import ScoringPipeline
from s2s.inference.threads import for_one_call
from s2s.inference.translation import TranslationPipeline
from s2s.model.description import Model
from s2s.text.characters import is_blank

Folder = str | os.PathLike[str]
Line = str | Mapping[str, Any] | ArrayLike | os.PathLike[str]
Features = str | Iterable[str | Sequence[str]] | None
Group = TypeVar("Group", bound=Options)

survive_forks()


def _options(group: type[Group], given: Mapping[str, Any]) -> Group:
    declared, values = group.declared(), {}
    for key, value in given.items():
        name = "sample" if key == "top_k" else key
        require(name in declared, f"unknown option {shown(key)}", suggestion(key, declared, "see docs/python.md"))
        bare = declared[name].bare
        values[name] = (bare if value else None) if isinstance(value, bool) and bare is not None else value
    return group.build(values)


def _as_list(lines: Iterable[Any], name: str, are_arrays: bool = False) -> list[Any]:
    if are_arrays and getattr(getattr(lines, "dtype", None), "kind", "f") in "fiub" and hasattr(lines, "ndim"):
        raise InputError(f"{name} is one array, not a list of them", "wrap it in [], or give list(it) for its rows")
    return column_of(lines, name)


class Translator:
    """A model, or an ensemble of several, loaded once. Its methods may be called from several threads.

    `options` are `device_ids`, `use_cpu`, `backend` and `threads`. The only global effect is on torch's thread
    count, which is set to `threads`, or else capped at the number of cores that the process may use.

    It can be used after a fork, and pickled. A pickle holds the weights, and needs the same release of s2s.
    """

    @user_errors()
    def __init__(
        self, model_dir: Folder | Sequence[Folder], *, checkpoints: int | Sequence[int] = (), **options: Any
    ) -> None:
        folders = [model_dir] if isinstance(model_dir, str | os.PathLike) else list(model_dir)
        try:
            numbers = many(integer()).convert(checkpoints)
        except ValueError as error:
            raise refusal("checkpoints", error) from None
        require(folders, "there is no model", "name a model folder")
        require(
            len(numbers) in (0, len(folders)),
            f"{len(numbers)} checkpoints for {len(folders)} models",
            "give one checkpoint each or none",
        )
        self._configure(_options(DeviceConfig, options))
        self._ensemble = load_ensemble([Path(folder) for folder in folders], numbers, self._config)

    def _configure(self, config: DeviceConfig) -> None:
        self._config = config
        torch.set_num_threads(config.threads or min(torch.get_num_threads(), usable_cores()))

    def __getstate__(self) -> dict[str, Any]:
        """Pickles weights as arrays. `multiprocessing` would move tensors to shared memory while kernels use them."""
        models = []
        for model in self._ensemble.models:
            arrays = {name: weight.cpu().numpy() for name, weight in model.network.state_dict().items()}
            models.append((model.description, arrays))
        return {"config": self._config, "folder": self._ensemble.folder, "models": models}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._configure(state["config"])
        models = []
        for description, arrays in state["models"]:
            network = description.build()
            network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()}, assign=True)
            models.append(Model(description, network.requires_grad_(False)))
        self._ensemble = make_ensemble(models, state["folder"], self._config)

    def _requests(self, lines: Sequence[Line], features: Features) -> list[Request]:
        codec, requests = self._ensemble.codec, []
        if not (features is None or isinstance(features, str)):
            features = column_of(features, "features")
        for number, (line, tags) in enumerate(zip(lines, features_by_line(features, len(lines)), strict=True), 1):
            place = f"line {number}"
            if codec.vector_size:
                require(tags is None, "features: the model was trained without any", "leave them out")
                requests.append(from_array(line, codec, place))
                continue
            require(
                isinstance(line, str | Mapping),
                f"{place}: {shown(line)} is not text",
                "read the column as text (dtype=str)",
            )
            if isinstance(line, str) and tags is None:
                requests.append(from_text(line, codec, place))
                require_encodable(line, f"{place}: the text")
                continue
            if isinstance(line, str):
                line = fields_of(line, tags, codec, place)
            elif isinstance(line, Mapping):
                line = dict(line) if tags is None else {"features": tags, **line}
            requests.append(from_fields(line, codec, place))
            require_one_line(requests[-1].text, place)
        return requests

    @user_errors()
    def translate(
        self, lines: Iterable[Line], *, features: Features = None, attention: bool = False, **options: Any
    ) -> list[Translation]:
        """Returns a translation for each line. A line is text, or a mapping like those of `--json-input`.

        For a model that reads arrays, a line or a mapping's `text` is an array, or the path of one.

        `features` has each line's tags, as in `["V;PST", "N;PL"]`, or is one string for all lines.
        `options` are the search options of s2s.translate, such as `beam_size=10` or `sample=True, seed=1`.
        """
        if not isinstance(options.get("allowed_outputs"), str | os.PathLike | None):
            options["allowed_outputs"] = column_of(options["allowed_outputs"], "allowed_outputs")
        pipeline = TranslationPipeline(self._ensemble, _options(SearchConfig, options), attention)
        lines = _as_list(lines, "lines", bool(self._ensemble.codec.vector_size))
        with NoteLog() as notes, for_one_call(len(lines), self._ensemble.device) as searchers:
            return list(pipeline.translate(self._requests(lines, features), log=notes, searchers=searchers))

    @user_errors()
    def score(
        self,
        sources: Iterable[Line],
        targets: Iterable[str | Sequence[str]],
        *,
        features: Features = None,
        attention: bool = False,
        **options: Any,
    ) -> list[Score]:
        """Returns each target's score given its source. A target is text, or tokens such as a translation's `tokens`.

        `options` are those of s2s.score, such as `length_penalty_alpha=0`.
        """
        notes = NoteLog()
        scoring = ScoringPipeline(self._ensemble, _options(ScoringConfig, options), notes, attention)
        lines = _as_list(sources, "sources", bool(self._ensemble.codec.vector_size))
        outputs = _as_list(targets, "targets")
        require(len(lines) == len(outputs), f"{len(lines)} sources but {len(outputs)} targets", "give one for each")
        items = []
        with notes:
            for number, (request, target) in enumerate(zip(self._requests(lines, features), outputs, strict=True), 1):
                for text in strings([target] if isinstance(target, str) else target, f"target {number}"):
                    require_one_line(text, f"target {number}")
                items.append(scoring.prepare(request, target, number, "the input"))
        return scoring.score(items)


@user_errors()
def read_pairs(path: Folder, *, encoding: str = "utf-8", **options: Any) -> list[Row]:
    """Returns the rows of a file in any format, as training reads them. `options` are table options, like `columns`."""
    encoding = _options(ReadConfig, {"encoding": encoding}).encoding
    rows = Table(InputFile(os.fspath(path), encoding), _options(TableConfig, options))
    return [row for row in rows if not is_blank(row.source)]


@user_errors()
def train_model(file: Folder | Iterable[Any] | None = None, **options: Any) -> Path:
    """Trains or resumes, as `python -m s2s.train` does with these options. Returns the model folder.

    `file` and `validation_pairs` are files, or the rows themselves: a list of pairs or mappings, or a data frame.
    """
    with contextlib.ExitStack() as files:
        options["file"] = files.enter_context(as_files(file, "pairs"))
        options["validation_pairs"] = files.enter_context(as_files(options.get("validation_pairs"), "validation_pairs"))
        return _train(options)


def _train(options: Mapping[str, Any]) -> Path:
    from s2s.run.driver import train
    from s2s.training.distributed.team import Team
    from s2s.training.overwriting import protect_inputs

    given = TrainConfig.gather(options)
    given["quiet"] = True
    device = TrainConfig.check_early(given)
    protect_inputs(given)
    logger, threads = logging.getLogger("s2s"), torch.get_num_threads()
    level, propagate = logger.level, logger.propagate
    try:
        torch.set_num_threads(device.threads or min(threads, usable_cores()))
        # The folder's log needs every record. The application's handlers get them only if it has enabled INFO.
        logger.propagate = propagate and logger.isEnabledFor(logging.INFO)
        logger.setLevel(given.get("loglevel", "INFO"))
        with log_file(not given.get("no_logfile")) as log, torch.random.fork_rng([]):
            train(given, log, Team())
    finally:
        torch.set_num_threads(threads)
        logger.setLevel(level)
        logger.propagate = propagate
    return Path(given["output"])
