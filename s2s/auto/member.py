"""Trains one member, with the ordinary trainer and in a folder of its own, so that it resumes exactly."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from s2s import checkpoint
from s2s.auto.plan import MemberPlan
from s2s.backends.device import choose_precision
from s2s.backends.reference import Backend
from s2s.config.commands import TrainConfig
from s2s.data.batches import make_batch
from s2s.data.copying import copy_table
from s2s.data.corpus import Corpus
from s2s.data.hallucination import hallucinate
from s2s.errors import DivergenceError
from s2s.files.logs import only_above
from s2s.files.storage import make_folder
from s2s.model.description import Description, Model
from s2s.training.distributed.team import Team
from s2s.training.finetune import freeze
from s2s.training.loop import Trainer, divergence_cure
from s2s.training.progress import Progress, Tally
from s2s.training.run_folder import RunFolder
from s2s.training.setup import training_backend
from s2s.training.speed import measure_speed
from s2s.training.step import seed_torch
from s2s.training.validation import Sample

_SAVE_EVERY = 15.0  # seconds, at most; a member's state is small
_CHECKED_ROWS, _TIMED_ROWS = 32, 2000


class _SanityCheck:
    """In place of validation, it shows whether the member has diverged. The schedule alone decides when it ends."""

    def __init__(self, corpus: Corpus) -> None:
        self.batch = make_batch(corpus, np.arange(min(len(corpus), _CHECKED_ROWS)), True)

    @torch.no_grad()
    def measure(self, model: Model, backend: Backend) -> Tally:
        loss = model.network.loss(backend, self.batch.to(model.network.device))
        return Tally(nll=float(loss.nll), correct=float(loss.correct), tokens=len(self.batch.labels))

    def decode(self, model: Model, backend: Backend) -> tuple[dict[str, float], list[Sample]]:
        return {}, []

    def warn_if_unlearnt(self, row: Mapping[str, Any], training: Corpus) -> None:
        """The ensemble's report does that."""


@dataclass(frozen=True)
class MemberJob:
    plan: MemberPlan
    description: Description  # the ensemble's
    corpus: Corpus
    device: torch.device
    folder: Path
    seed: int
    initial: Mapping[str, Tensor] | None = None
    max_seconds: float | None = None

    def _config(self) -> TrainConfig:
        config = self.plan.config
        saving = min(config.checkpoint.save_state_every, _SAVE_EVERY)
        return replace(
            config,
            checkpoint=replace(config.checkpoint, checkpoint_interval=2**60, save_state_every=saving),
            limits=replace(config.limits, max_seconds=self.max_seconds),
            log=replace(config.log, quiet=True),
            diagnosis=replace(config.diagnosis, profile=None),
        )

    def _training_corpus(self) -> Corpus:
        """Few rows are repeated, so that they fill a batch."""
        corpus, config, codec = self.corpus, self.plan.config, self.description.codec
        real = np.arange(len(corpus))
        if config.data.hallucinate:
            corpus = hallucinate(corpus, codec, config.data.hallucinate, self.seed)
        fills_a_batch = -(-config.batch.batch_size // len(corpus)) if config.batch.batch_type == "sentence" else 1
        repeated = np.tile(real, max(self.plan.repeats, fills_a_batch))
        corpus = corpus.take(np.concatenate([repeated, np.arange(len(real), len(corpus))]), self.plan.backward)
        return replace(corpus, copying=copy_table(codec)) if config.model.copy else corpus

    def _model(self) -> Model:
        description = replace(self.description, model=self.plan.config.model)
        network = description.build()
        seed_torch(self.seed, 0)
        network.initialize(self.plan.config.init)
        if self.initial:
            network.load_state_dict(self.initial)
        freeze(network, self.plan.config.tuning, only_lhuc=False)
        return Model(description, network.to(self.device))

    def _precision(self) -> str:
        return choose_precision(self.plan.config.device, self.device, self.plan.config.model.width)

    def seconds_per_update(self) -> float:
        rows = np.unique(np.linspace(0, len(self.corpus) - 1, _TIMED_ROWS).astype(np.int64))
        config = replace(self.plan.config, data=replace(self.plan.config.data, hallucinate=0))
        job = replace(self, corpus=self.corpus.take(rows), plan=self.plan._replace(config=config))
        corpus, model = job._training_corpus(), self._model()
        return measure_speed(model, training_backend(config, self._precision(), model, corpus), corpus, config).seconds

    def _trainer(self) -> Trainer:
        folder, config = RunFolder(self.folder), self._config()
        tensors, progress = folder.latest_state() if folder.has_states() else ({}, None)
        progress = progress or Progress(self.seed, {}, precision=self._precision())
        corpus, model = self._training_corpus(), self._model()
        backend = training_backend(config, progress.precision, model, corpus)
        trainer = Trainer(config, model, backend, corpus, _SanityCheck(corpus), folder, progress, Team())
        if tensors:
            trainer.updater.restore(tensors, *trainer.updater.tensors())
            folder.recover(progress)
        else:
            make_folder(self.folder)
            trainer.save_state()
        return trainer

    def __call__(self, signals: list[int], report: Callable[[float], object]) -> None:
        """`report` hears what share of the work is done."""
        with only_above(logging.INFO, "s2s.training", "s2s.data"), torch.enable_grad():
            trainer = self._trainer()
            if not trainer.is_finished:
                trainer.run(signals, lambda updates: report(min(1.0, updates / max(1, self.plan.updates))))
        if not trainer.progress.published:
            raise DivergenceError("a member's training diverged", f"start anew, and {divergence_cure(trainer.config)}")

    def weights(self) -> dict[str, Tensor]:
        """Once it has been trained."""
        return {name: x.clone() for name, x in checkpoint.read_weights(checkpoint.params_path(self.folder)).items()}
