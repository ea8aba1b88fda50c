"""The learning rate as a function of the update's number."""

import itertools
import math

import torch
from torch import Tensor

from s2s.config.training import ScheduleConfig, in_epochs

_RUN = 256  # updates whose rates are computed at once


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
        self.known: tuple[int, list[float]] = -1, []  # a run of updates, and their rates

    def rate_of(self, update: int) -> float:
        """`rate`, for a host that knows the number."""
        run, place = divmod(update, _RUN)
        if self.known[0] != run:
            self.known = run, self.rate(torch.arange(run * _RUN, (run + 1) * _RUN, dtype=torch.float64)).tolist()
        return self.known[1][place]

    def rate(self, t: Tensor) -> Tensor:
        """The rate of update t (from 1), before plateaus and returns from divergence lower it.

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
