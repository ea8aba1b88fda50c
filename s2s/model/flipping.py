"""Reverses padded sequences. The padding stays last."""

import torch
from torch import Tensor

from s2s.backends.protocols import Map
from s2s.data.batches import Batch, SourceBatch
from s2s.data.vocab import PAD


def flipper(steps: int, lengths: Tensor) -> Map:
    """Returns a function that reverses the first `lengths` positions of each sequence in a tensor (S, B, n)."""
    positions, rows = torch.arange(steps, device=lengths.device)[:, None], len(lengths)
    flipped = torch.where(positions < lengths, lengths - 1 - positions, positions)
    index = torch.arange(rows, device=lengths.device).add(flipped, alpha=rows).flatten()
    return lambda x: x.flatten(0, 1).index_select(0, index).view_as(x)


def target_flipper(target: Tensor) -> Map:
    """Returns a function that reverses padded targets (T, B), leaving their end markers in place."""
    return flipper(len(target), (target != PAD).sum(0) - 1)


def flipped_source(source: SourceBatch) -> SourceBatch:
    """Reverses each source, leaving its end marker in place."""
    flip = flipper(len(source.tokens), source.lengths - 1)
    factors, copy_ids = (None if part is None else flip(part) for part in (source.factors, source.copy_ids))
    return source._replace(tokens=flip(source.tokens), factors=factors, copy_ids=copy_ids)


def flipped_batch(batch: Batch) -> Batch:
    target = batch.target()
    target = target_flipper(target)(target)
    inputs = torch.cat([batch.inputs[:1], target[:-1]])
    return Batch(flipped_source(batch.source), inputs, target.flatten()[batch.positions], batch.positions)
