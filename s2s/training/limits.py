"""Decides when a checkpoint is due and when a run ends. Both depend only on the stored progress."""

import math

from s2s.config.commands import TrainConfig
from s2s.config.training import CheckpointConfig, in_epochs
from s2s.training.optim.schedule import Schedule
from s2s.training.order import DataOrder
from s2s.training.progress import Progress


def _checkpoint_interval(config: CheckpointConfig, epoch_updates: int) -> int | str:
    """Returns the interval, made longer if its epochs are so short that early stopping would end the run at once."""
    epochs = in_epochs(config.checkpoint_interval)
    if not epochs or epochs * epoch_updates >= config.min_checkpoint_interval:
        return config.checkpoint_interval
    return f"{epochs * math.ceil(config.min_checkpoint_interval / (epochs * epoch_updates))}e"


class Limits:
    def __init__(self, config: TrainConfig, progress: Progress, order: DataOrder) -> None:
        self.config, self.progress, self.order = config.limits, progress, order
        self.epoch_updates = order.epoch_updates
        interval = _checkpoint_interval(config.checkpoint, self.epoch_updates)
        self.interval_epochs = in_epochs(interval)
        self.interval_updates = 0 if self.interval_epochs else int(interval)
        self.schedule = Schedule(config.schedule, interval, self.epoch_updates)
        self.max_updates = min(
            (n for n in (self.config.max_updates, self.schedule.length) if n is not None), default=None
        )
        self.planned = self.schedule.length or 0
        self.max_seconds = math.inf if self.config.max_seconds is None else self.config.max_seconds
        self.has_budget = False
        self.is_out_of_time = progress.seconds >= self.max_seconds  # the workers agree on it, since their clocks differ
        # --max-checkpoints counts from the start of each command, but an interrupted command keeps its goal.
        if self.config.max_checkpoints is None:
            progress.checkpoint_goal = None
        else:
            further = progress.checkpoint + self.config.max_checkpoints
            pending = progress.checkpoint_goal is not None and progress.checkpoint_goal > progress.checkpoint
            progress.checkpoint_goal = min(further, progress.checkpoint_goal or further) if pending else further

    def set_budget(self, seconds: float) -> None:
        """Sets the total training time. If the updates fall behind, the learning-rate schedule follows the clock."""
        self.max_seconds, self.has_budget = max(0.0, seconds), True
        self.is_out_of_time = self.progress.seconds >= self.max_seconds

    def updates_due(self) -> bool:
        return bool(self.interval_updates) and self.progress.updates % self.interval_updates == 0

    def epochs_due(self, epochs_before: float) -> bool:
        if not self.interval_epochs:
            return False
        now, before = (math.floor(e / self.interval_epochs + 1e-12) for e in (self.order.epochs, epochs_before))
        return now > before

    def updates_to_next_event(self) -> int:
        updates = self.progress.updates
        to_checkpoint = self.interval_updates - updates % self.interval_updates if self.interval_updates else 2**62
        return to_checkpoint if self.max_updates is None else min(to_checkpoint, self.max_updates - updates)

    def data_limit(self) -> str | None:
        config, progress = self.config, self.progress
        if config.max_num_epochs is not None and progress.position.epoch >= config.max_num_epochs:
            return f"--max-num-epochs {config.max_num_epochs} is reached"
        if config.max_samples is not None and progress.samples >= config.max_samples:
            return f"--max-samples {config.max_samples} is reached"
        return None

    def converged(self) -> bool:
        config, progress = self.config, self.progress
        return (
            progress.scheduled_step == progress.steps
            and progress.best > 0
            and 0 <= config.max_num_checkpoint_not_improved <= progress.not_improved
            and progress.updates >= (config.min_updates or 0)
            and progress.samples >= (config.min_samples or 0)
            and progress.position.epoch >= (config.min_num_epochs or 0)
        )

    def reason(self) -> str | None:
        """Returns the reason to stop now, or None if training should go on."""
        config, progress = self.config, self.progress
        if self.converged():
            return f"{progress.not_improved} checkpoints brought no improvement"
        if self.max_updates is not None and progress.updates >= self.max_updates:
            return f"the limit of {self.max_updates} updates is reached"
        if progress.checkpoint_goal is not None and progress.checkpoint >= progress.checkpoint_goal:
            return f"--max-checkpoints {config.max_checkpoints} is reached"
        if self.is_out_of_time:
            return f"--max-seconds {config.max_seconds or self.max_seconds:g} is reached"
        return self.data_limit()

    def goal(self) -> tuple[int, bool]:
        """Returns the run's estimated last update and True, or, if no end is known, its next checkpoint's and False."""
        config, updates, epochs = self.config, self.progress.updates, self.order.epochs

        def at(epoch: float) -> int:
            return updates + round((epoch - epochs) * self.epoch_updates)

        ends = [] if self.max_updates is None else [self.max_updates]
        ends += [at(config.max_num_epochs)] if config.max_num_epochs else []
        ends += [at(config.max_samples / len(self.order.corpus))] if config.max_samples else []
        if self.max_seconds < math.inf and self.progress.seconds:
            ends.append(round(updates * self.max_seconds / self.progress.seconds))
        if ends:
            return min(ends), True
        if self.interval_epochs:
            return at((epochs // self.interval_epochs + 1) * self.interval_epochs), False
        return updates + self.updates_to_next_event(), False
