"""Fits the labellers to a budget: a small one that gets through its schedule beats a large one that has not."""

import logging
import timeit
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from s2s.backends import CPU, get_backend
from s2s.backends.device import choose_precision, one_thread
from s2s.backends.fused.backend import FusedBackend
from s2s.config.auto import Choices
from s2s.config.training import TrainDeviceConfig
from s2s.files.logs import BRIEF

logger = logging.getLogger("s2s.training")

_OF_THE_PLAN = "members", "learning_rate_decay_length", "batch_size", "batch_type"  # with these, the user sets the work
_LEAST_DROPOUT = 0.05
_PROBE_ROWS, _PROBE_SIZE, _PROBE_REPEATS = 256, 384, 20


class LabellerSize(NamedTuple):
    labeller_num_layers: int
    labeller_num_hidden: int
    labeller_num_embed: int
    initial_learning_rate: float

    @property
    def weights(self) -> int:
        """Returns how many weights of the LSTMs each token meets."""
        layers, hidden, embed, _ = self
        return 8 * hidden * (embed + hidden + 3 * hidden * (layers - 1))


# The usual one comes first.
SIZES = LabellerSize(3, 128, 64, 0.004), LabellerSize(2, 96, 48, 0.01), LabellerSize(2, 64, 32, 0.02)


def products_a_second(device: TrainDeviceConfig) -> float:
    """Measures how many multiplications one core does in a second, in the precision that a labeller trains in."""
    backend = get_backend("fused", precision=choose_precision(device, CPU, SIZES[-1].labeller_num_hidden))
    assert isinstance(backend, FusedBackend)
    matrix, x = backend.new_matrix(torch.ones(_PROBE_SIZE, _PROBE_SIZE)), torch.ones(_PROBE_ROWS, _PROBE_SIZE)
    with one_thread():
        seconds = min(timeit.repeat(lambda: matrix.times(x), number=1, repeat=_PROBE_REPEATS))
    return _PROBE_ROWS * _PROBE_SIZE**2 / seconds


def _shrunk(options: Choices, size: LabellerSize) -> Choices:
    """Returns a labeller's options at a smaller size, with less dropout. A very low rate is not worth its masks."""
    share = (size.labeller_num_hidden / SIZES[0].labeller_num_hidden) ** 2
    rates = {name: round(share * options[name], 2) for name in ("embed_dropout", "encoder_output_dropout")}
    return options | size._asdict() | {name: rate if rate >= _LEAST_DROPOUT else 0 for name, rate in rates.items()}


def sized_for_the_budget(members: list[Choices], given: Mapping[str, Any]) -> list[Choices]:
    """Takes the largest size whose products alone would fit the budget. It then does about half its schedule."""
    labellers, device = [own for own in members if own["family"] == "labeller"], TrainDeviceConfig.build(given)
    has_own_plan = any(name.startswith("labeller_") or name in _OF_THE_PLAN for name in given)
    if "max_seconds" not in given or not labellers or has_own_plan or device.gpus:
        return members
    tokens = labellers[0]["learning_rate_decay_length"] * labellers[0]["batch_size"]
    most_weights = given["max_seconds"] * products_a_second(device) / (3 * tokens)  # forward, and twice backward
    size = next((size for size in SIZES if size.weights <= most_weights), SIZES[-1])
    if size == SIZES[0]:
        return members
    message = "To suit --max-seconds %g, the labellers have only %d layers of %d units. A resumed run keeps them."
    logger.info(message, given["max_seconds"], *size[:2], extra=BRIEF)
    return [_shrunk(own, size) if own["family"] == "labeller" else own for own in members]
