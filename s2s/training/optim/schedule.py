"""The learning rate as a function of the update's number."""

import itertools
import math

import torch
from torch import Tensor

from s2s.config.training import ScheduleConfig, in_epochs

_BLOCK = 256  # updates whose rates are computed at once


class Schedule:
    def __init__(self, config: ScheduleConfig, checkpoint_interval: int | str, epoch_updates: int) -> None:
        def in_updates(duration: int | str) -> float:
            epochs = in_epochs(duration)
            return epochs * epoch_updates if epochs else int(duration)

        self.config = config
        self.half_life = config.learning_rate_half_life * in_updates(checkpoint_interval)
        self.length = sum(length for _, length in config.learning_rate_schedule) or None  # where it ends, if it does
        if config.ends and config.learning_rate_decay_length:
            self.length = math.ceil(in_updates(config.learning_rate_decay_length))
        self.known: dict[int, list[float]] = {}  # the rates of some blocks of updates

    def rate_of(self, update: int) -> float:
        """Returns `rate` as a float, for a host that knows the update's number."""
        block, place = divmod(update, _BLOCK)
        if block not in self.known:
            updates = torch.arange(block * _BLOCK, (block + 1) * _BLOCK, dtype=torch.float64)
            self.known = dict(list(self.known.items())[-3:]) | {block: self.rate(updates).tolist()}
        return self.known[block][place]

    def clock_factor(self, update: int, elapsed: float) -> float:
        """Returns what to multiply an update's rate by, once the share `elapsed` of the budget has passed.

        The rate is that of the schedule's point that the updates or the clock have reached, whichever is further on.
        The warm-up ends after a tenth of the time at the latest.
        """
        if not (self.config.ends and self.length) or elapsed * self.length <= update:
            return 1.0
        warmup = self.config.learning_rate_warmup
        rate = self.rate_of(max(warmup, min(self.length, round(elapsed * self.length))))
        rate *= min(1.0, max((update + 1) / (warmup + 1), 10 * elapsed))
        return max(0.0, rate) / (self.rate_of(update) or 1.0)

    def rate(self, t: Tensor) -> Tensor:
        """Returns the rate of update t (from 1), before plateaus and returns from divergence lower it.

        t is a tensor because only the device knows how many steps were skipped.
        """
        config, base = self.config, self.config.initial_learning_rate
        rate, length = torch.full_like(t, base), self.length or 1
        match config.learning_rate_scheduler_type:
            case "fixed-rate-inv-sqrt-t":
                rate = base / (1 + 3 * t / self.half_life).sqrt()
            case "fixed-rate-inv-t":
                rate = base / (1 + t / self.half_life)
            case "linear":
                rate = base * (1 - (t - 1) / length)
            case "cosine":
                rate = base * (1 + (math.pi * ((t - 1) / length)).cos()) / 2
            case "fixed-step":
                rates, lengths = zip(*config.learning_rate_schedule, strict=True)
                base = rates[0]
                rate = torch.full_like(t, base)
                for later, start in zip(rates[1:], itertools.accumulate(lengths), strict=False):
                    rate = rate.masked_fill(t > start, later)
        warmup = config.learning_rate_warmup
        return torch.where(t < warmup, torch.minimum(rate, base * (t + 1) / (warmup + 1)), rate) if warmup else rate
