"""Reverses padded sequences. The padding stays last."""

import torch
from torch import Tensor

from s2s.backends.protocols import Map
from s2s.data.batches import Batch, SourceBatch
from s2s.data.vocab import PAD


def flipper(steps: int, lengths: Tensor) -> Map:
    """Reverses each row's first `lengths` positions in a tensor (S, B, n)."""
    positions, rows = torch.arange(steps, device=lengths.device)[:, None], len(lengths)
    flipped = torch.where(positions < lengths, lengths - 1 - positions, positions)
    index = torch.arange(rows, device=lengths.device).add(flipped, alpha=rows).flatten()
    return lambda x: x.flatten(0, 1).index_select(0, index).view_as(x)


def target_flipper(target: Tensor) -> Map:
    """For padded targets (T, B), whose end markers stay where they are."""
    return flipper(len(target), (target != PAD).sum(0) - 1)


def flipped_source(source: SourceBatch) -> SourceBatch:
    """The end markers stay where they are."""
    flip = flipper(len(source.tokens), source.lengths - 1)
    factors, copy_ids = (None if part is None else flip(part) for part in (source.factors, source.copy_ids))
    return source._replace(tokens=flip(source.tokens), factors=factors, copy_ids=copy_ids)


def flipped_batch(batch: Batch) -> Batch:
    target = batch.target()
    target = target_flipper(target)(target)
    inputs = torch.cat([batch.inputs[:1], target[:-1]])
    return Batch(flipped_source(batch.source), inputs, target.flatten()[batch.positions], batch.positions)
