"""How long training will take, from a few updates of a copy of the model."""

import copy
import logging
import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from s2s.backends.reference import Backend
from s2s.config.commands import TrainConfig
from s2s.data.corpus import Corpus
from s2s.files.logs import BRIEF
from s2s.model.description import Model
from s2s.training.optim.schedule import Schedule
from s2s.training.order import DataOrder, Position
from s2s.training.step import Updater

logger = logging.getLogger("s2s.training")

_SECONDS, _LEAST_UPDATES = 0.25, 3  # that are timed
_FOR_UPDATES = 0.85  # of a run's time; the rest goes to checkpoints
_LEAST_CHECKPOINTS = 4


class Speed(NamedTuple):
    seconds: float  # of an update
    epoch_updates: int


def measure_speed(model: Model, backend: Backend, corpus: Corpus, config: TrainConfig) -> Speed:
    """On the CPU. A GPU's first updates say little, since it compiles and captures in them."""
    order = DataOrder(corpus, config.batch, 0, Position())
    schedule = Schedule(config.schedule, 1, order.epoch_updates)
    updater = Updater(Model(model.description, copy.deepcopy(model.network)), backend, corpus, config, schedule)
    started, batches = time.perf_counter(), [order.take()]
    updater.step(batches[0], (0,), 1.0)
    while len(batches) < _LEAST_UPDATES or time.perf_counter() - started < _SECONDS:
        batches.append(order.take())
        updater.step(batches[-1], (0,), 1.0)
    started = time.perf_counter()  # of a second pass, since the first grew the buffers
    tokens = sum(updater.step(batch, (0,), 1.0) for batch in batches)
    usual_tokens = (len(corpus.target.ids) + len(corpus)) / order.epoch_updates
    return Speed((time.perf_counter() - started) / tokens * usual_tokens, order.epoch_updates)


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{5 * math.ceil(seconds / 5)} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"


def fitted_to_time(plan: Mapping[str, Any], config: TrainConfig, speed: Speed) -> dict[str, Any]:
    """The plan, with a schedule that ends within the run's limits. It says how long that will take."""
    planned, limits = Schedule(config.schedule, 1, speed.epoch_updates).length, config.limits
    if planned is None:
        return dict(plan)
    ends = [planned, limits.max_updates, limits.max_num_epochs and limits.max_num_epochs * speed.epoch_updates]
    ends += [math.ceil(_FOR_UPDATES * limits.max_seconds / speed.seconds)] if limits.max_seconds else []
    length = min(end for end in ends if end is not None)
    logger.info("Training will take about %s.", in_words(length * speed.seconds / _FOR_UPDATES), extra=BRIEF)
    if length == planned or not limits.max_seconds:
        return dict(plan)
    return {
        **plan,
        "learning_rate_decay_length": max(1, length),
        "learning_rate_warmup": min(config.schedule.learning_rate_warmup, length // 10),
        "checkpoint_interval": max(1, -(-length // _LEAST_CHECKPOINTS)),
    }
