"""Trains a run of one model, in this process and its fellow workers, with the folder and the log that Sockeye has."""

import logging
from dataclasses import replace

from s2s import checkpoint
from s2s.backends.device import describe
from s2s.config.search import SearchConfig
from s2s.errors import DivergenceError
from s2s.files.logs import BRIEF
from s2s.files.storage import write_tensors
from s2s.helpers.signals import caught_signals
from s2s.inference.loading import searchable
from s2s.inference.translation import TranslationPipeline
from s2s.model.description import Description, Model, Report
from s2s.run.budget import SECONDS_BEFORE_ESTIMATE, Budget
from s2s.run.data_source import mixture_of
from s2s.run.member import MemberJob
from s2s.run.report import final_report, report_scores, translate_in_time
from s2s.run.setup import TrainingRun
from s2s.sockeye1.names import sockeye_name
from s2s.training.overwriting import safe_advice

logger = logging.getLogger("s2s.training")


class SingleTraining:
    def __init__(self, run: TrainingRun, budget: Budget) -> None:
        self.run, self.config, progress = run, run.plan.config, run.progress
        (member,), (model,) = run.plan.members, run.models
        job = MemberJob(member, model, run.data.corpus, run.validator, run.device, run.folder, progress.seed)
        self.trainer = job.trainer(progress, run.tensors, run.team, mixture_of(run.data, self.config, progress.seed))
        # Under a schedule without an end, --max-seconds limits only the time of training, as it does in Sockeye.
        follows_clock = progress.defaults.get("follows_clock") and (run.plan.is_auto or self.config.schedule.ends)
        self.budget = budget if follows_clock else replace(budget, seconds=float("inf"))
        self._set_budget()
        self.has_estimated = False
        self._log_model(model)

    def _set_budget(self) -> None:
        if self.budget.is_limited:
            set_up = self.run.progress.defaults.get("set_up_seconds", 0)
            self.trainer.limits.set_budget(self.budget.seconds - self.budget.for_finishing - set_up)

    def _log_model(self, model: Model) -> None:
        weights, config, trainer = dict(model.network.named_parameters()), self.config, self.trainer
        for name, weight in weights.items():
            alias = sockeye_name(name, config.model)
            notes = f" (Sockeye: {alias})" * bool(alias) + " frozen" * (not weight.requires_grad)
            logger.log(logging.INFO if config.dry_run else logging.DEBUG, "%s %s%s", name, tuple(weight.shape), notes)
        count = sum(weight.numel() for weight in weights.values())
        logger.info("Total # of parameters: %d", count, extra={"brief": f"Model: {count:,} parameters"})
        if frozen := sum(weight.numel() for weight in weights.values() if not weight.requires_grad):
            logger.info("Frozen parameters: %d", frozen)
        hardware = describe(self.run.device, config.device), trainer.updater.backend, trainer.precision
        logger.info("Device: %s. Backend: %s. Precision: %s.", *hardware, extra=BRIEF)
        if self.run.team.size > 1:
            logger.info("%d workers share each batch, each on a device like that.", self.run.team.size)
        logger.info("An epoch is %d updates.", trainer.limits.epoch_updates)
        if config.dry_run:
            logger.info("%s", trainer.updater.memory(trainer.order.examples))

    @property
    def is_finished(self) -> bool:
        return self.trainer.is_finished

    def begin(self) -> None:
        write_tensors(checkpoint.params_path(self.run.folder.path, 0), self.trainer.weights)
        self.trainer.begin()

    def resume(self) -> None:
        folder, progress = self.run.folder, self.run.progress
        if progress.rows and not self.is_finished:
            progress.rows[-1]["converged"] = False
        folder.recover(progress)
        folder.prune(progress, self.config.checkpoint)
        what = "Nothing is left to do after" if self.is_finished else "Resuming from"
        logger.info("%s update %d, checkpoint %d.", what, progress.updates, progress.checkpoint, extra=BRIEF)

    def _estimate(self, share: float) -> None:
        seconds = self.run.progress.seconds
        if not self.has_estimated and seconds >= SECONDS_BEFORE_ESTIMATE and share:
            self.has_estimated = True
            self.budget.log_estimate(seconds / share - seconds)

    def _train(self) -> None:
        run, defaults = self.run, self.run.progress.defaults
        run.data_source.keep()
        if self.budget.is_limited:
            defaults["set_up_seconds"] = run.team.broadcast(defaults.get("set_up_seconds", 0) + self.budget.used())
            self._set_budget()
        with safe_advice(run.plan.given, has_begun=True), caught_signals() as signals:
            try:
                self.trainer.run(signals, self._estimate)
            except DivergenceError:
                run.data_source.discard()
                raise

    def train(self) -> Description:
        """Trains what is left, and returns the description of the finished model."""
        run, trainer, has_work = self.run, self.trainer, not self.is_finished
        if has_work:
            self._train()
        run.data_source.discard()
        run.team.barrier()  # no worker reports success before all is written
        trainer.require_a_good_checkpoint()
        logger.info("Stopping: %s.", trainer.limits.reason(), extra=BRIEF)
        if not run.team.leads or (run.description.report and not has_work):
            return run.description
        if run.progress.published != run.progress.checkpoint:  # the best weights are not the last ones
            trainer.model.network.load_state_dict(checkpoint.load_model(run.folder.path).network.state_dict())
        ensemble = searchable([trainer.model], trainer.fp32_backend, self.config.device)
        search = SearchConfig.build({"max_output_length": self.config.checkpoint.max_output_length})
        seconds = self.budget.left()
        results = translate_in_time(TranslationPipeline(ensemble, search), run.validator.items, seconds)
        lines = report_scores(run.validator, run.data.corpus, results)
        updates, planned = run.progress.updates, trainer.limits.planned
        if trainer.limits.is_out_of_time:
            self.budget.warn_if_too_small(updates, planned)
        share = min(1.0, updates / planned) if planned else 1.0
        return replace(run.description, report=final_report(lines, share, self.config.data, len(run.data.corpus)))

    def conclude(self, report: Report) -> None:
        self.trainer.log_best_checkpoint()
