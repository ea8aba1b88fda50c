"""Pads batches to one of a few shapes, so that a few CUDA graphs serve them all. A shape depends only on its batch."""

from collections.abc import Iterable

import torch.nn.functional as F

from s2s.data.batches import Batch
from s2s.data.vocab import PAD
from s2s.model.interface import Network

_SHORTEST_SOURCE = 8
_TRAINING_BITS = 3  # 8, 10, 12, 14, 16, 20, ...: less than a quarter is added


def round_up(size: int, bits: int) -> int:
    """Rounds up to a number with at most `bits` significant binary digits."""
    unit = 1 << max(0, size.bit_length() - bits)
    return -(-size // unit) * unit


def source_positions(length: int, bits: int, networks: Iterable[Network], multiple: int = 1) -> int:
    limits = [network.sizes.positions for network in networks if network.config.has_fixed_positions]
    padded = round_up(max(length + -length % multiple, _SHORTEST_SOURCE), bits)
    return max(length, min([padded, *limits]))


def pad_batch(batch: Batch, network: Network) -> Batch:
    """Pads the batch to one of the standard shapes, without changing its loss or gradients."""
    real_steps, real_rows = batch.inputs.shape
    steps, rows = round_up(real_steps, _TRAINING_BITS), round_up(real_rows, _TRAINING_BITS)
    more = steps * rows - len(batch.labels)
    positions = source_positions(len(batch.source.tokens), _TRAINING_BITS, [network], _SHORTEST_SOURCE)
    return Batch(
        batch.source.padded(positions, rows),
        F.pad(batch.inputs, (0, rows - real_rows, 0, steps - real_steps), value=PAD),
        F.pad(batch.labels, (0, more), value=-1),
        F.pad(batch.positions // real_rows * rows + batch.positions % real_rows, (0, more)),
    )
