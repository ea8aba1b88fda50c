"""Pads batches to one of few shapes, so that few graphs serve them all. A shape depends on its batch alone."""

from collections.abc import Iterable

import torch.nn.functional as F
from torch import Tensor

from s2s.attention import LocationAttention
from s2s.data.batches import Batch
from s2s.data.vocab import PAD
from s2s.model.recurrent.network import RecurrentNetwork

_SHORTEST_SOURCE = 8
_TRAINING_BITS = 3  # 8, 10, 12, 14, 16, 20, ...: less than a quarter is added


def round_up(size: int, bits: int) -> int:
    """To a number with at most `bits` significant binary digits."""
    unit = 1 << max(0, size.bit_length() - bits)
    return -(-size // unit) * unit


def source_positions(length: int, bits: int, networks: Iterable[RecurrentNetwork], multiple: int = 1) -> int:
    """Location attention has a score for only so many positions."""
    attentions = (network.decoder.attention for network in networks)
    limits = [len(attention.location.weight) for attention in attentions if isinstance(attention, LocationAttention)]
    padded = round_up(max(length + -length % multiple, _SHORTEST_SOURCE), bits)
    return max(length, min([padded, *limits]))


def pad_sources(source: Tensor, lengths: Tensor, positions: int, rows: int) -> tuple[Tensor, Tensor]:
    """Added sentences have one token, since attention over none is not a number."""
    more = rows - len(lengths)
    return F.pad(source, (0, 0, 0, more, 0, positions - len(source)), value=PAD), F.pad(lengths, (0, more), value=1)


def pad_batch(batch: Batch, network: RecurrentNetwork) -> Batch:
    """A batch with the same loss and gradients."""
    real_steps, real_rows = batch.inputs.shape
    steps, rows = round_up(real_steps, _TRAINING_BITS), round_up(real_rows, _TRAINING_BITS)
    more = steps * rows - len(batch.labels)
    positions = source_positions(len(batch.source), _TRAINING_BITS, [network], _SHORTEST_SOURCE)
    return Batch(
        *pad_sources(batch.source, batch.source_lengths, positions, rows),
        F.pad(batch.inputs, (0, rows - real_rows, 0, steps - real_steps), value=PAD),
        F.pad(batch.labels, (0, more), value=-1),
        F.pad(batch.positions // real_rows * rows + batch.positions % real_rows, (0, more)),
    )
