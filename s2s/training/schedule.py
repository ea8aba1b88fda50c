"""The learning rate as a function of the update's number."""

import itertools

import torch
from torch import Tensor

from s2s.config.training import ScheduleConfig


def learning_rate(config: ScheduleConfig, t: Tensor, checkpoint_updates: float) -> Tensor:
    """The rate of update t (from 1), before plateaus and returns from divergence lower it.

    t is a tensor because only the device knows how many steps were skipped.
    """
    base, half_life = config.initial_learning_rate, config.learning_rate_half_life * checkpoint_updates
    rate = torch.full_like(t, base)
    match config.learning_rate_scheduler_type:
        case "fixed-rate-inv-sqrt-t":
            rate = base / (1 + 3 * t / half_life).sqrt()
        case "fixed-rate-inv-t":
            rate = base / (1 + t / half_life)
        case "fixed-step":
            rates, lengths = zip(*config.learning_rate_schedule, strict=True)
            base = rates[0]
            rate = torch.full_like(t, base)
            for later, start in zip(rates[1:], itertools.accumulate(lengths), strict=False):
                rate = rate.masked_fill(t > start, later)
    warmup = config.learning_rate_warmup
    return torch.where(t < warmup, torch.minimum(rate, base * (t + 1) / (warmup + 1)), rate) if warmup else rate
