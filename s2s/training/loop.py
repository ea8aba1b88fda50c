"""The training loop takes steps, saves checkpoints, rolls back after divergence, and decides when to stop.

Every worker runs it. Clocks, signals and measurements can differ between workers, so they agree on those
through their `Team` before they act.
"""

import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from s2s.backends.profiling import Profiler
from s2s.backends.reference import Backend
from s2s.checkpoint import params_path
from s2s.config.commands import TrainConfig
from s2s.config.training import HIGHER_IS_BETTER
from s2s.data.corpus import Corpus
from s2s.data.mixing import Mixture
from s2s.errors import DivergenceError, Interrupted
from s2s.files.storage import write_tensors
from s2s.helpers.signals import RESUMES
from s2s.model.description import Model
from s2s.training.distributed.team import Team
from s2s.training.limits import Limits
from s2s.training.order import DataOrder
from s2s.training.progress import Progress, Tally
from s2s.training.reporting import LOG_INTERVAL, Reporter
from s2s.training.run_folder import RunFolder
from s2s.training.step import Updater
from s2s.training.validation import LossValidator

logger = logging.getLogger("s2s.training")

MAX_SKIPS = 10  # skipped steps in a row that count as divergence
MAX_ROLLBACKS = 3
ROLLBACK_FACTOR = 0.5  # each rollback multiplies the learning rate by this


def divergence_cure(config: TrainConfig) -> str:
    lacking = []
    if config.optim.gradient_clipping_type == "none":
        lacking.append("--gradient-clipping-type norm")
    if not config.schedule.learning_rate_warmup:
        lacking.append("--learning-rate-warmup")
    return "lower --initial-learning-rate" + (f", or add {' and '.join(lacking)}" if lacking else "")


class Trainer:
    def __init__(
        self,
        config: TrainConfig,
        model: Model,
        backend: Backend,
        corpus: Corpus,
        validator: LossValidator,
        folder: RunFolder,
        progress: Progress,
        team: Team,
        mixture: Mixture | None = None,
    ) -> None:
        self.config, self.fp32_backend = config, backend.in_fp32()
        self.validator, self.folder, self.progress, self.team = validator, folder, progress, team
        self.order = DataOrder(corpus, config.batch, progress.seed, progress.position, mixture)
        self.limits = Limits(config, progress, self.order)
        self.updater = Updater(model, backend, corpus, config, self.limits.schedule, team)
        self.model = self.updater.saved_model
        self.weights: dict[str, Tensor] = dict(self.model.network.named_parameters())
        self.updater.write_tally(progress.tally)
        self.metric = config.checkpoint.optimized_metric
        self.precision = progress.precision
        self.clock_factor = 1.0  # how much the time budget scaled the last update's learning rate
        self.saved_at = self.clock = time.perf_counter()

    @property
    def is_finished(self) -> bool:
        return self.limits.reason() is not None and self.progress.checkpoint_step == self.progress.steps

    def _record_backend(self) -> None:
        progress, backend = self.progress, str(self.updater.backend)
        if progress.steps and self.precision != progress.precision:
            message = "The run was trained in %s so far, and goes on with --precision %s"
            logger.warning(message, progress.precision, self.precision)
        if progress.backend not in ("", backend):
            logger.warning(
                "The run was trained with the backend %s so far, and goes on with %s: results will differ by rounding",
                *(progress.backend, backend),
            )
        progress.precision, progress.backend = self.precision, backend

    def begin(self) -> None:
        """Saves the initial state, so that a run that diverges before its first checkpoint can roll back."""
        self._record_backend()
        self.save_state()

    def run(self, signals: list[int], report: Callable[[float], object]) -> None:
        """Trains until a limit is reached or a signal arrives. `report` is called with the fraction that is done."""
        progress, leads = self.progress, self.team.leads
        self.saved_at = self.clock = time.perf_counter()
        self._record_backend()
        self.updater.try_largest_batch(self.order.examples)
        folder = self.folder.curves if leads else None
        self.reporter = Reporter(folder, progress, self.config.checkpoint, leads and not self.config.log.quiet)
        profiled = self.config.diagnosis.profile if leads else None
        self.profiler = Profiler(profiled, self.model.network.device, self.folder.path / "trace.json")
        with contextlib.closing(self.reporter), self.profiler:
            logger.info("Training started.")
            while self.limits.reason() is None:
                if self._take_steps(signals):
                    self._checkpoint(on_schedule=True)
                elif signals or time.perf_counter() - self.saved_at >= self.config.checkpoint.save_state_every:
                    self.save_state()
                self._check_time()
                goal, is_last = self.limits.goal()
                report(min(1.0, progress.updates / max(1, goal)) if is_last else 0.0)
                if (number := self.team.reduce_max(signals[0] if signals else 0)) and not self.is_finished:
                    if not self.folder.previous or self.folder.previous.steps != progress.steps:
                        self.save_state()
                    self.team.barrier()
                    raise Interrupted(f"stopped at update {progress.updates}", RESUMES, number)
            if not self.is_finished:
                self._checkpoint(on_schedule=False)

    def require_a_good_checkpoint(self) -> None:
        if not self.progress.published:
            cure = f"start anew, and {divergence_cure(self.config)}"
            raise DivergenceError("training diverged before any good checkpoint", cure)

    def log_best_checkpoint(self) -> None:
        progress = self.progress
        value = self._metric_at(progress.published)
        best = f"checkpoint {progress.published}, with validation {self.metric} {value:.2f}"
        logger.info(
            "Training finished%s. Best checkpoint: %d. Best validation %s: %.6f",
            "" if self.limits.converged() else ", can be continued later",
            *(progress.published, self.metric, value),
            extra={"brief": f"The model is in {self.folder.path}: {best}."},
        )

    def _take_steps(self, signals: list[int]) -> bool:
        """Takes some steps, and returns whether a checkpoint is due.

        Only the device knows which steps were skipped. The host asks it just before anything could
        depend on that, and otherwise once a second. Results do not depend on when the host asks.
        """
        progress, policy = self.progress, self.config.optim.nonfinite_policy
        before, epochs_before, started = progress.tally, self.order.epochs, time.perf_counter()
        room = min(self.limits.updates_to_next_event(), LOG_INTERVAL - progress.updates % LOG_INTERVAL)
        tokens = 0
        for taken in range(1 if policy == "stop" else min(room, MAX_SKIPS - int(before.streak))):
            batches = self.order.take()
            self.updater.prefetch(batches, self.order.upcoming)
            elapsed = self._budget_used()
            self.clock_factor = self.limits.schedule.clock_factor(progress.updates + taken + 1, elapsed)
            seed, rate_scale = (progress.seed, 1, progress.steps), progress.rate_scale * self.clock_factor
            tokens += self.updater.step(batches, seed, rate_scale)
            self.profiler.step()
            progress.steps += 1
            progress.samples += sum(map(len, batches))
            is_time = time.perf_counter() - started >= min(1, self.config.checkpoint.save_state_every)
            if (
                self.team.reduce_max(is_time or bool(signals))
                or elapsed >= 1
                or self.limits.data_limit()
                or self.limits.epochs_due(epochs_before)
            ):
                break
        progress.tally = self.updater.read_tally()
        seconds = time.perf_counter() - started
        progress.recent_tokens += tokens
        progress.recent_seconds += seconds
        self.reporter.trained(tokens, seconds, *self.limits.goal())
        advanced = progress.tally.updates > before.updates
        if advanced and progress.updates % LOG_INTERVAL == 0:
            self.reporter.log_line(self._rate())
        if progress.tally.skipped > before.skipped:
            if policy == "stop":
                raise DivergenceError(
                    f"non-finite loss or gradient at update {progress.updates + 1} (--nonfinite-policy stop)",
                    divergence_cure(self.config),
                )
            logger.warning("Skipped a step with a non-finite loss or gradient (%d so far)", progress.tally.skipped)
        if progress.tally.streak >= MAX_SKIPS:
            self._recover_from_divergence(f"{MAX_SKIPS} steps in a row were not finite")
        return self.limits.epochs_due(epochs_before) or (advanced and self.limits.updates_due())

    def _budget_used(self) -> float:
        """Returns the fraction of the time budget that has passed. All workers get the same value."""
        if not self.limits.has_budget:
            return 0.0
        seconds = self.progress.seconds + time.perf_counter() - self.clock
        return self.team.reduce_max(round(min(1.0, seconds / self.limits.max_seconds) * 2**20)) / 2**20

    def _rate(self) -> float:
        return self.limits.schedule.rate_of(self.progress.updates) * (self.progress.rate_scale * self.clock_factor)

    def _weights_are_finite(self) -> bool:
        weights = {*self.weights.values(), *self.updater.network.parameters()}
        extremes = [extreme for weight in weights for extreme in weight.detach().aminmax()]
        return bool(torch.stack(extremes).isfinite().all())

    def _update_clock(self) -> None:
        now = time.perf_counter()
        self.progress.seconds, self.clock = self.progress.seconds + now - self.clock, now

    def _check_time(self) -> None:
        self._update_clock()
        if self.limits.max_seconds == math.inf:
            return
        self.limits.is_out_of_time = self.team.broadcast(self.progress.seconds >= self.limits.max_seconds)
        if self.limits.is_out_of_time and self.is_finished:  # the checkpoint's state may be from just before the limit
            self.save_state()

    def save_state(self) -> None:
        self._update_clock()
        if self.team.leads and self._weights_are_finite():
            self.folder.save_state(self.updater.tensors(), self.progress)
        self.saved_at = time.perf_counter()

    def _roll_back(self, weights: bool, optimizer: str) -> None:
        """Restores the best weights if asked, and the optimiser's "best" or "initial" state, or neither ("off")."""
        sections = ["weights", "average"] * weights + ["optimizer"] * (optimizer == "best")
        if sections:
            if self.team.leads:
                self.updater.restore(self.folder.best_state(self.progress), *sections)
            self.updater.follow_leader()
        if optimizer == "initial":
            self.updater.restore({}, "optimizer")

    def _recover_from_divergence(self, cause: str) -> None:
        progress = self.progress
        if progress.returns >= MAX_ROLLBACKS or self.config.optim.nonfinite_policy == "stop":
            if self.team.leads:
                self.folder.write_metrics(progress)
            raise DivergenceError(
                f"training diverged ({cause}) after {progress.returns} returns to good weights",
                divergence_cure(self.config),
            )
        self._roll_back(weights=True, optimizer="best")
        self.updater.restore({}, "loss_scale")  # the non-finite steps have lowered it
        progress.returns += 1
        progress.rate_scale *= ROLLBACK_FACTOR
        progress.tally = progress.tally_at_checkpoint = progress.tally._replace(streak=0)
        self.updater.write_tally(progress.tally)
        logger.warning(
            "Training diverged: %s. Going back to %s with a lower learning rate, %.3g (return %d of at most %d)",
            cause,
            f"the best checkpoint, {progress.best}," if progress.best else "the initial weights",
            *(self._rate(), progress.returns, MAX_ROLLBACKS),
        )

    def _metric_at(self, checkpoint: int) -> float:
        return float(self.progress.rows[checkpoint - 1][f"{self.metric}-val"])

    def _improves(self, row: dict[str, Any]) -> bool:
        if not (self.progress.best and self.validator.chooses_checkpoint):
            return True
        value, best = row[f"{self.metric}-val"], self._metric_at(self.progress.best)
        if value == best and self.metric in ("wer", "ser"):  # they can stay at 100 while a model learns
            return bool(row["perplexity-val"] < self.progress.rows[self.progress.best - 1]["perplexity-val"])
        return bool(value > best if HIGHER_IS_BETTER[self.metric] else value < best)

    def _validate(self) -> dict[str, Any]:
        """Validates the model, appends this checkpoint's metrics to the progress, and returns them."""
        progress, network = self.progress, self.model.network
        self.updater.follow_leader()  # different processors round differently, and workers must not drift apart
        train = progress.tally.since(progress.tally_at_checkpoint)
        valid = self.validator.measure(self.model, self.fp32_backend) if self._weights_are_finite() else Tally()
        row: dict[str, Any] = {"perplexity-train": train.perplexity, "perplexity-val": valid.perplexity}
        if self.reporter.with_accuracy:
            row |= {"accuracy-train": train.accuracy, "accuracy-val": valid.accuracy}
        # Guessing gives a perplexity of V, the vocabulary's size. As in Sockeye, over 2V counts as divergence, except
        # at the best checkpoint so far, and so at the first. Over (2V)² always counts.
        bound = 2 * len(self.model.description.codec.output_vocab)
        # An ensemble member keeps its last weights and may overfit, so a low training perplexity also clears it.
        perplexity = valid.perplexity
        if not self.validator.chooses_checkpoint and math.isfinite(perplexity):
            perplexity = min(perplexity, train.perplexity)
        hopeless = perplexity > bound**2 or (progress.tally.skipped > 0 and progress.updates == 0)
        decoded, samples = ({}, []) if hopeless else self.validator.decode(self.model, self.fp32_backend)
        row |= decoded
        self._update_clock()
        row |= {
            "diverged": hopeless or (valid.perplexity > bound and not self._improves(row)),
            "converged": False,
            "epoch": progress.position.epoch,
            "updates": progress.updates,
            "skipped-updates": int(progress.tally.skipped),
            "gradient-norm": progress.tally.norm,
            "learning-rate": self._rate(),
            "time-elapsed": progress.seconds,
            "target-tokens-per-sec": progress.recent_tokens / max(progress.recent_seconds, 1e-9),
            "used-gpu-memory": torch.cuda.max_memory_allocated(network.device) >> 20
            if network.device.type == "cuda"
            else 0,
        }
        row = self.team.broadcast(row)
        progress.rows.append(row)
        progress.checkpoint_step, progress.recent_tokens, progress.recent_seconds = progress.steps, 0, 0.0
        losses = {"loss-train": train.per_token(train.smoothed), "loss-val": valid.per_token(valid.nll)}
        self.reporter.checkpoint(row, losses, samples)
        return row

    def _checkpoint(self, on_schedule: bool) -> None:
        """Validates and saves the model. A checkpoint off schedule, made at a limit, does not affect later training."""
        progress, row = self.progress, self._validate()
        improved = not row["diverged"] and self._improves(row)
        leads = self.team.leads
        if leads and not row["diverged"]:
            write_tensors(path := params_path(self.folder.path, progress.checkpoint), self.weights)
            logger.info('Saved params to "%s"', path)
        if improved:
            value = self._metric_at(progress.checkpoint)
            delta = abs(value - self._metric_at(progress.best)) if progress.best else math.inf
            logger.info("Validation-%s improved to %f (delta=%f).", self.metric, value, delta)
            if leads:
                write_tensors(params_path(self.folder.path), self.weights)
            progress.published = progress.checkpoint
        elif progress.best and progress.published != progress.best:
            progress.published = progress.best
            if leads:
                self.folder.republish(progress)
        if on_schedule:
            progress.scheduled_step, progress.tally_at_checkpoint = progress.steps, progress.tally
            self._react_to_validation(row, improved)
            row["converged"] = self.limits.converged()
        elif row["diverged"]:
            logger.warning("The last weights have diverged, and are not saved as a checkpoint")
        if leads:
            self.folder.write_metrics(progress)
            self.save_state()
            self.folder.prune(progress, self.config.checkpoint)

    def _react_to_validation(self, row: dict[str, Any], improved: bool) -> None:
        progress, schedule = self.progress, self.config.schedule
        if improved:
            progress.best, progress.not_improved, progress.plateau = progress.checkpoint, 0, 0
            return
        if row["diverged"]:
            progress.plateau = 0
            self._recover_from_divergence(f"the validation perplexity is {row['perplexity-val']:.3g}")
            return
        progress.not_improved += 1
        progress.plateau += 1
        logger.info(
            "Validation-%s has not improved for %d checkpoints, best so far: %f",
            *(self.metric, progress.not_improved, self._metric_at(progress.best)),
        )
        if (
            schedule.learning_rate_scheduler_type == "plateau-reduce"
            and schedule.learning_rate_reduce_factor < 1
            and progress.plateau >= schedule.learning_rate_reduce_num_not_improved
            and progress.updates >= schedule.learning_rate_warmup
        ):
            progress.rate_scale *= schedule.learning_rate_reduce_factor
            logger.info(
                "%d checkpoints since improvement or rate scaling, lowering learning rate: %1.2e -> %1.2e",
                *(progress.plateau, row["learning-rate"], self._rate()),
            )
            progress.plateau = 0
            self._roll_back(
                schedule.learning_rate_decay_param_reset, schedule.learning_rate_decay_optimizer_states_reset
            )
