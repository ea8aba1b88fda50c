"""Fits one member of a run, in a folder of its own. For a run of one model, that is the model folder."""

import copy
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from s2s import checkpoint
from s2s.backends.device import choose_precision
from s2s.data.copying import copy_table
from s2s.data.corpus import Corpus
from s2s.data.hallucination import hallucinate
from s2s.data.mixing import Mixture
from s2s.data.noise import with_noisy_rows
from s2s.data.prepare.labelling import in_pieces
from s2s.files.logs import only_above
from s2s.files.storage import make_folder, write_tensors
from s2s.helpers.signals import caught_signals
from s2s.model.description import Model
from s2s.model.interface import Network
from s2s.run.plan import MemberPlan
from s2s.selfcheck.samples import real_batches
from s2s.selfcheck.selection import Training, choose_backend
from s2s.training.distributed.team import Team
from s2s.training.loop import Trainer
from s2s.training.memory import holding
from s2s.training.progress import Progress
from s2s.training.run_folder import RunFolder, Sections
from s2s.training.validation import LossValidator

logger = logging.getLogger("s2s.training")

_PIECE_TOKENS = 80  # a labeller learns faster from many short rows than from a few long ones


class MemberStatus(NamedTuple):
    """How far a member has come. A member that is fitted by counting has no updates."""

    number: int = 0
    updates: int = 0
    planned: int = 0  # the length of its schedule
    seconds: float = 0.0
    share: float = 1.0  # of the work that its limits allow
    is_out_of_time: bool = False


@dataclass(frozen=True)
class MemberJob:
    plan: MemberPlan
    model: Model  # with its initial weights
    corpus: Corpus
    validator: LossValidator
    device: torch.device
    folder: RunFolder
    seed: int
    number: int = 0
    deadline: float = math.inf  # by `time.time`, which processes share

    def _training_corpus(self, fills_a_batch: bool) -> Corpus:
        """Made-up rows are never stored, because the seed makes them again."""
        corpus, config, role, codec = self.corpus, self.plan.config, self.plan.role, self.model.description.codec
        if config.data.hallucinate:
            corpus = (with_noisy_rows if codec.labels else hallucinate)(
                corpus, codec, config.data.hallucinate, self.seed
            )
        repeats = role.repeats
        if fills_a_batch and config.batch.batch_type == "sentence":
            repeats = max(repeats, math.ceil(config.batch.batch_size / len(corpus)))
        if repeats > 1 or role.backward:
            real, made_up = np.arange(len(self.corpus)), np.arange(len(self.corpus), len(corpus))
            corpus = corpus.take(np.concatenate([np.tile(real, repeats), made_up]), role.backward)
        if codec.labels and not config.model.is_counted:
            corpus = in_pieces(corpus, codec, _PIECE_TOKENS, self.seed)
        return replace(corpus, copying=copy_table(codec)) if config.model.has_pointer else corpus

    def trainer(
        self, progress: Progress, tensors: Sections, team: Team, mixture: Mixture | None = None, is_alone: bool = True
    ) -> Trainer:
        """Returns a trainer with the stored `tensors`, or else the initial weights. It writes nothing."""
        config, network, corpus = self.plan.config, self.model.network, self._training_corpus(not is_alone)
        precision = progress.precision
        if not tensors or config.device.precision != "auto":
            precision = choose_precision(config.device, self.device, config.model.width)
        precision = team.broadcast(precision)
        whole_loops = network.suits_graphs and not (config.device.no_cuda_graphs or config.device.no_whole_loops)
        with holding(network):
            network.to(self.device)
            training = Training(real_batches(corpus, network.sizes.source_with_eos), config.dropout, whole_loops)
            is_checked = config.diagnosis.check_backend
            backend = choose_backend(config.device.backend, precision, [self.model], is_checked, training)
            trainer = Trainer(config, self.model, backend, corpus, self.validator, self.folder, progress, team, mixture)
        trainer.precision = precision
        if tensors:
            trainer.updater.restore(tensors, *trainer.updater.tensors())
        trainer.updater.follow_leader()
        return trainer

    def _count(self) -> MemberStatus:
        if not checkpoint.params_path(self.folder.path).exists():
            self.model.network.count(self._training_corpus(fills_a_batch=False))
            make_folder(self.folder.path)
            write_tensors(checkpoint.params_path(self.folder.path), self.model.network.state_dict())
        return MemberStatus(self.number)

    def fit(self, report: Callable[[MemberStatus], object]) -> MemberStatus:
        """Fits a member of an ensemble, or goes on with it, and leaves its weights in the folder's params.best."""
        job = replace(self, model=Model(self.model.description, copy.deepcopy(self.model.network)))
        return job._count() if self.plan.config.model.is_counted else job._descend(report)

    def _descend(self, report: Callable[[MemberStatus], object]) -> MemberStatus:
        with only_above(logging.INFO, "s2s.training", "s2s.data"), torch.enable_grad(), caught_signals() as signals:
            tensors, progress = (
                self.folder.latest_state() if self.folder.has_states() else ({}, Progress(self.seed, {}))
            )
            trainer = self.trainer(progress, tensors, Team(), is_alone=False)
            if self.deadline < math.inf:
                trainer.limits.set_budget(progress.seconds + self.deadline - time.time())
            if tensors:
                self.folder.recover(progress)
            else:
                trainer.begin()

            def status(share: float) -> MemberStatus:
                done = progress.updates, trainer.limits.planned, progress.seconds
                return MemberStatus(self.number, *done, share, trainer.limits.is_out_of_time)

            if not trainer.is_finished:
                trainer.run(signals, lambda share: report(status(share)))
            trainer.require_a_good_checkpoint()
        return status(1.0)

    def trained_network(self) -> Network:
        """Loads the weights that `fit` has left, on the CPU."""
        network = self.model.description.build()
        network.load_weights(checkpoint.read_weights(checkpoint.params_path(self.folder.path)))
        return network
