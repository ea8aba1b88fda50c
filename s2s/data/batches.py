"""Groups sentences of similar length into padded batches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.data.copying import hide_tokens, ids_from_keys
from s2s.data.corpus import Corpus, Sentences, Side
from s2s.data.grouping import Grouper, Runs, find_bounds
from s2s.data.vocab import BOS, PAD, UNK


class SourceBatch(NamedTuple):
    tokens: Tensor  # (S, B): ids; or (S, B, C): vectors
    lengths: Tensor  # (B,)
    factors: Tensor | None = None  # (S, B, F)
    copy_ids: Tensor | None = None  # (S, B), for a model that copies; data/copying.py explains them
    tags: Tensor | None = None  # (B, n)

    def tensors(self) -> list[Tensor]:
        return [part for part in self if part is not None]

    def with_tensors(self, tensors: Iterator[Tensor]) -> "SourceBatch":
        """Returns a batch with the same fields set, whose tensors are the next ones from `tensors`."""
        return SourceBatch._make([None if part is None else next(tensors) for part in self])

    def to(self, device: torch.device) -> "SourceBatch":
        return self.with_tensors(part.to(device) for part in self.tensors())

    def select(self, rows: Tensor) -> "SourceBatch":
        """Returns a batch of the sentences at `rows`, which may be in any order and may repeat."""
        factors, copy_ids = (None if part is None else part[:, rows] for part in (self.factors, self.copy_ids))
        tags = None if self.tags is None else self.tags[rows]
        return SourceBatch(self.tokens[:, rows], self.lengths[rows], factors, copy_ids, tags)

    def padded(self, positions: int, rows: int) -> "SourceBatch":
        """Pads the batch to at least this size. Added sentences have one token, since attention over none is NaN."""
        more = 0, rows - len(self.lengths), 0, max(0, positions - len(self.tokens))

        def pad(part: Tensor) -> Tensor:
            return F.pad(part, (0, 0) * (part.dim() - 2) + more, value=PAD)

        return SourceBatch(
            pad(self.tokens),
            F.pad(self.lengths, more[:2], value=1),
            None if self.factors is None else pad(self.factors),
            None if self.copy_ids is None else pad(self.copy_ids),
            None if self.tags is None else F.pad(self.tags, (0, 0, *more[:2]), value=PAD),
        )


class SoftmaxSample(NamedTuple):
    """The K tokens of a sampled softmax. data/softmax_sample.py explains it."""

    ids: Tensor  # (K,)
    offsets: Tensor  # (K,): added to their logits
    spread: Tensor  # (K,): their shares of the label smoothing


class Batch(NamedTuple):
    source: SourceBatch
    inputs: Tensor  # (T, B): the start marker, then the target
    labels: Tensor  # (N,): the real tokens to predict, end markers included
    positions: Tensor  # (N,): where each lies in the flattened (T, B)
    sample: SoftmaxSample | None = None  # only on a CPU. The labels are then indices into its ids

    def target(self) -> Tensor:
        """Returns the labels as a padded (T, B) tensor."""
        return torch.full_like(self.inputs, PAD).flatten().scatter(0, self.positions, self.labels).view_as(self.inputs)

    def tensors(self) -> list[Tensor]:
        return [*self.source.tensors(), self.inputs, self.labels, self.positions]

    def with_tensors(self, tensors: Iterator[Tensor]) -> "Batch":
        return Batch._make([self.source.with_tensors(tensors), *tensors, self.sample])

    def to(self, device: torch.device) -> "Batch":
        return self.with_tensors(part.to(device) for part in self.tensors())


def source_batch(side: Sentences, features: Side | None, indices: np.ndarray, with_eos: bool) -> SourceBatch:
    """Builds a source batch without copy ids. Tags are padded to a multiple of 4, as each width needs a CUDA graph."""
    padded, lengths = map(torch.from_numpy, side.pad(indices, with_eos))
    if padded.is_floating_point():
        return SourceBatch(padded, lengths)
    source = SourceBatch(padded[..., 0], lengths, padded[..., 1:] if padded.shape[2] > 1 else None)
    if features is None:
        return source
    ids = features.pad(indices, False)[0][..., 0]
    tags = np.full((len(indices), len(ids) + -len(ids) % 4 or 4), PAD)
    tags[:, : len(ids)] = ids.T
    return source._replace(tags=torch.from_numpy(tags))


def padded_targets(outputs: Sequence[Sequence[int]]) -> Tensor:
    """Returns the outputs as a padded (T, B) tensor, with end markers."""
    return torch.from_numpy(Side.from_lists([[ids] for ids in outputs]).pad(np.arange(len(outputs)), True)[0][..., 0])


def _copy_keys(side: Side, indices: np.ndarray, ids: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Fills in the stored copy keys of the unknown tokens in `keys`, in place. `ids` and `keys` are (length, B)."""
    steps, rows = np.nonzero(ids == UNK)
    if side.unknown is not None:
        found = side.unknown[:, 0].searchsorted(side.offsets[indices[rows]] + steps)
        keys[steps, rows] = side.unknown[found, 1]
    return keys


def make_batch(
    corpus: Corpus, indices: np.ndarray, source_with_eos: bool, unknown_rate: float = 0.0, seed: int = 0
) -> Batch:
    """Builds a batch of the pairs at `indices`. For a copying model, `unknown_rate` and `seed` drive `hide_tokens`."""
    source = source_batch(corpus.source, corpus.features, indices, source_with_eos)
    target = corpus.target.pad(indices, True)[0][..., 0]
    if corpus.copying:
        table, size = corpus.copying
        words = source.tokens.numpy()
        source_keys = _copy_keys(corpus.text_source, indices, words, table[words])
        target_keys = _copy_keys(corpus.target, indices, target, target.copy())
        copies, target = ids_from_keys(source_keys, target_keys, size)
        hide_tokens(words, copies, target, size, unknown_rate, seed + indices)
        source = source._replace(copy_ids=torch.from_numpy(copies))
    elif corpus.copy_ids:
        source = source._replace(copy_ids=torch.from_numpy(corpus.copy_ids.pad(indices, source_with_eos)[0][..., 0]))
    inputs = np.concatenate([np.full_like(target[:1], BOS), target[:-1]])
    positions = np.flatnonzero(target != PAD)
    return Batch(
        source, torch.from_numpy(inputs), torch.from_numpy(target.ravel()[positions]), torch.from_numpy(positions)
    )


def split_by_length(corpus: Corpus, batch: np.ndarray, least: float) -> list[np.ndarray]:
    """Splits a batch into its short and its long sources, if that saves at least `least` padded source positions."""
    lengths = corpus.source.offsets[batch + 1] - corpus.source.offsets[batch]
    order = np.argsort(lengths, kind="stable")
    saved = np.arange(1, len(batch) + 1) * (lengths.max() - lengths[order])
    return np.split(batch[order], [saved.argmax() + 1]) if saved.max() >= least else [batch]


def cut(order: np.ndarray, budgets: list[tuple[np.ndarray, float]], most: int) -> list[np.ndarray]:
    """Cuts `order` into runs of at most `most` sentences.

    Each budget holds the sentences' lengths and the maximum number of padded tokens in a run. A sentence that is
    over budget by itself gets its own run.
    """
    return list(Runs(order, find_bounds(len(order), [(lengths[order], budget) for lengths, budget in budgets], most)))


def group(corpus: Corpus, indices: np.ndarray, size: int, unit: str) -> list[np.ndarray]:
    """Returns batches of `size` sentences or target tokens (padding and end markers included), shortest first.

    Sentences of equal lengths keep the order of `indices`.
    """
    return list(Grouper(corpus).group(indices, size, unit))
