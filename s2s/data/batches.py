"""Groups sentences of like length into padded batches."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from s2s.data.copying import hide_tokens, ids_from_keys
from s2s.data.corpus import Corpus, Side
from s2s.data.grouping import Grouper, Runs, find_bounds
from s2s.data.vocab import BOS, PAD, UNK


class Batch(NamedTuple):
    # (S, B, streams): the word, its factors, its copy id if the model copies, and any tags at position 0. Or vectors.
    source: Tensor
    source_lengths: Tensor  # (B,)
    inputs: Tensor  # (T, B): the start marker, then the target
    labels: Tensor  # (N,): the real tokens to predict, end markers included
    positions: Tensor  # (N,): where each lies in the flattened (T, B)

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device) for tensor in self))


def with_tags(source: np.ndarray, features: Side | None, indices: np.ndarray) -> np.ndarray:
    """Source ids (S, B, streams) with a further stream for each tag. Few widths occur, since each needs a graph."""
    if features is None:
        return source
    tags = features.pad(indices, False)[0][..., 0].T
    streams = np.full((*source.shape[:2], 4 * max(1, -(-tags.shape[1] // 4))), PAD)
    streams[0, :, : tags.shape[1]] = tags
    return np.concatenate([source, streams], -1)


def _copy_keys(side: Side, indices: np.ndarray, ids: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """`keys` for padded ids (length, B), with those of unknown tokens put right."""
    steps, rows = np.nonzero(ids == UNK)
    if side.unknown is not None:
        found = side.unknown[:, 0].searchsorted(side.offsets[indices[rows]] + steps)
        keys[steps, rows] = side.unknown[found, 1]
    return keys


def make_batch(
    corpus: Corpus, indices: np.ndarray, source_with_eos: bool, unknown_rate: float = 0.0, seed: int = 0
) -> Batch:
    """`unknown_rate` and `seed` are for `hide_tokens`, if the corpus is for a model that copies."""
    source, source_lengths = corpus.source.pad(indices, source_with_eos)
    target = corpus.target.pad(indices, True)[0][..., 0]
    if corpus.copying:
        table, size = corpus.copying
        words = source[..., 0]
        source_keys = _copy_keys(corpus.text_source, indices, words, table[words])
        target_keys = _copy_keys(corpus.target, indices, target, target.copy())
        copies, target = ids_from_keys(source_keys, target_keys, size)
        hide_tokens(words, copies, target, size, unknown_rate, seed + indices)
        source = np.concatenate([source, copies[..., None]], -1)
    source = with_tags(source, corpus.features, indices)
    inputs = np.concatenate([np.full_like(target[:1], BOS), target[:-1]])
    positions = np.flatnonzero(target != PAD)
    return Batch(*map(torch.from_numpy, (source, source_lengths, inputs, target.ravel()[positions], positions)))


def without_waste(corpus: Corpus, batch: np.ndarray, least: float) -> list[np.ndarray]:
    """A batch as it is, or as its short and its long sources, if that saves `least` padded source positions."""
    lengths = corpus.source.offsets[batch + 1] - corpus.source.offsets[batch]
    order = np.argsort(lengths, kind="stable")
    saved = np.arange(1, len(batch) + 1) * (lengths.max() - lengths[order])
    return np.split(batch[order], [saved.argmax() + 1]) if saved.max() >= least else [batch]


def cut(order: np.ndarray, budgets: list[tuple[np.ndarray, float]], most: int) -> list[np.ndarray]:
    """Cut `order` into runs of at most `most` sentences.

    Each budget is the sentences' lengths and the most padded tokens in a run. A sentence that is
    over budget by itself gets its own run.
    """
    return list(Runs(order, find_bounds(len(order), [(lengths[order], budget) for lengths, budget in budgets], most)))


def group(corpus: Corpus, indices: np.ndarray, size: int, unit: str) -> list[np.ndarray]:
    """Batches of `size` sentences or target tokens (padding and end markers included), short ones first.

    Sentences of equal lengths keep the order of `indices`.
    """
    return list(Grouper(corpus).group(indices, size, unit))
