"""The one driver of training, for --preset auto, the other presets and Sockeye's commands alike."""

import contextlib
import logging
import math
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from s2s import checkpoint
from s2s.config.auto import AUTO
from s2s.config.data import TrainDataConfig
from s2s.config.documents import dump_yaml
from s2s.config.options import require
from s2s.config.training import TrainDeviceConfig
from s2s.data.reader import read_again
from s2s.files.logs import BRIEF, LogFile
from s2s.files.storage import remove_folder, write_file
from s2s.inference.dictionary import log_known_words
from s2s.run.budget import Budget
from s2s.run.data_source import DataSource
from s2s.run.ensemble import EnsembleTraining, member_pool
from s2s.run.plan import is_ensemble
from s2s.run.report import log_summary
from s2s.run.setup import Start, TrainingRun, look, set_up
from s2s.run.single import SingleTraining
from s2s.system import IS_WINDOWS
from s2s.training.distributed.agreement import require_rereadable
from s2s.training.distributed.team import Team
from s2s.training.overwriting import safe_advice
from s2s.training.run_folder import RunFolder

logger = logging.getLogger("s2s.training")


def _open(run: TrainingRun, training: SingleTraining | EnsembleTraining, log: LogFile) -> None:
    """Makes the folder ready for training. A model has a report only while its run is finished."""
    folder = run.folder
    if run.stored:
        training.resume()
        if run.plan.config.seed != run.progress.seed:
            logger.warning("The run keeps the --seed %d that it started with", run.progress.seed)
        if run.stored.report and not training.is_finished:
            checkpoint.write_description(folder.path, replace(run.description, report=None))
    else:
        if run.plan.config.overwrite_output:
            folder.erase()
        remove_folder(folder.states)  # of a run that never got past its start
        checkpoint.write_description(folder.path, run.description)
        training.begin()
    if not training.is_finished:
        log.open(folder.path / "log")
        write_file(folder.path / "args.yaml", dump_yaml(run.plan.arguments(run.progress.seed)))


def _carry_out(run: TrainingRun, training: SingleTraining | EnsembleTraining, log: LogFile) -> None:
    if run.plan.config.dry_run:
        if run.plan.is_auto and run.team.leads:
            print(dump_yaml(run.plan.choices()).decode(), end="")
        logger.info("Dry run: nothing was written.")
        return
    was_finished = bool(run.stored and run.stored.report and training.is_finished)
    if run.team.leads:
        _open(run, training, log)
    description = training.train()
    if not run.team.leads:
        return
    assert description.report
    if was_finished:
        log_summary(description.report.lines)
    if not (was_finished and run.stored and vars(description.known) == vars(run.stored.known)):
        checkpoint.write_description(run.folder.path, description)
    log_known_words(description.known, "The model")
    if description.report.schedule_share < 1:
        message = "A limit ended training at %.1f%% of its schedule. With a higher limit or none, the command goes on."
        logger.info(message, 100 * description.report.schedule_share, extra=BRIEF)
    training.conclude(description.report)


def _train_here(start: Start, log: LogFile, started: float) -> None:
    folder, given = start.folder, start.given
    budget = Budget(given.get("max_seconds", math.inf), started)
    with contextlib.closing(DataSource(folder.states, writes=start.writes)) as data_source, torch.enable_grad():
        if not is_ensemble(start.defaults):
            run = set_up(start, data_source)
            return _carry_out(run, SingleTraining(run, budget), log)
        with contextlib.closing(member_pool(given, len(start.defaults["presets"][AUTO]["members"]))) as pool:
            if start.writes and not (start.stored and start.stored.report):
                pool.start()  # the helpers import torch while the data is read
            run = set_up(start, data_source)
            _carry_out(run, EnsembleTraining(run, budget, pool), log)


def train(given: Mapping[str, Any], log: LogFile, team: Team, started: float | None = None) -> None:
    """Starts or resumes the run that these options describe. They come from `TrainConfig.gather`.

    A budget counts from `started`, a reading of `time.perf_counter`.
    """
    started, folder = started or time.perf_counter(), RunFolder(Path(given["output"]))
    writes, device = team.leads and not given.get("dry_run"), TrainDeviceConfig.build(given)
    paths = TrainDataConfig.build(given).paths()
    if team.size > 1:
        require_rereadable(paths)
    lock = folder.locked() if writes else contextlib.nullcontext()
    with safe_advice(given), read_again(paths if given.get("preset") == AUTO else ()), lock:
        start = look(given, folder, team)
        if is_ensemble(start.defaults) or team.size > 1 or device.processes == 1:
            return _train_here(start, log, started)
    del start  # each worker reads the stored state for itself
    require(
        not IS_WINDOWS, "several workers cannot train one model on Windows", "give --workers 1, and one GPU at most"
    )
    from s2s.training.distributed.launch import launch

    require_rereadable(paths)
    launch(given, device)
