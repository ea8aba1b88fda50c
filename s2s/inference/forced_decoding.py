"""Forced decoding: runs the models along given outputs, for their probabilities or their attention."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from s2s.config.search import CostConfig
from s2s.data.batches import SourceBatch, cut, padded_targets
from s2s.errors.recovery import in_halves
from s2s.inference.jobs import Job
from s2s.model.ensemble import Ensemble, Source

_MAX_BATCH_TOKENS = 8192

Forced = tuple[Source, list[int]]  # a source, and the ids of an output without its end marker


def batches_of(pairs: Sequence[Forced], most: int) -> Iterator[list[int]]:
    """Yields batches of indices of pairs with similar lengths. Pairs with an empty side are left out."""
    source = np.array([len(source.tokens) + 1 for source, _ in pairs], int)
    target = np.array([len(ids) + 1 for _, ids in pairs], int)
    order = np.lexsort((source, target))
    order = order[np.minimum(source, target)[order] > 1]
    for batch in cut(order, [(target, _MAX_BATCH_TOKENS), (source, _MAX_BATCH_TOKENS)], most):
        yield batch.tolist()


def _padded(ensemble: Ensemble, pairs: Sequence[Forced]) -> tuple[list[SourceBatch], Tensor]:
    target = padded_targets([ids for _, ids in pairs])
    return ensemble.batches([source for source, _ in pairs]), target.to(ensemble.device)


def _by_pair(ensemble: Ensemble, pairs: Sequence[Forced], attention: Tensor) -> list[np.ndarray]:
    """Splits attention (T, B, S) into one unpadded matrix per pair, including the end markers' row and column."""
    weights, with_eos = attention.cpu().numpy(), ensemble.lengths[0].source_with_eos
    return [weights[: len(ids) + 1, k, : len(src.tokens) + with_eos].copy() for k, (src, ids) in enumerate(pairs)]


def force_decode(
    ensemble: Ensemble, pairs: Sequence[Forced], config: CostConfig, with_attention: bool
) -> tuple[list[list[float]], list[np.ndarray]]:
    """Returns each output's token log-probabilities, padded, and its attention if `with_attention` is set."""
    logprobs, attention = ensemble.predictor(config).token_logprobs(*_padded(ensemble, pairs), with_attention)
    return logprobs.t().tolist(), _by_pair(ensemble, pairs, torch.stack(attention)) if with_attention else []


def _attention(ensemble: Ensemble, pairs: Sequence[Forced]) -> list[np.ndarray]:
    sources, target = _padded(ensemble, pairs)
    steps = ensemble.predictor(CostConfig()).force_decode(sources, target, rows=target.new_empty(0))
    return _by_pair(ensemble, pairs, torch.stack([step.attention for step in steps]))


@torch.inference_mode()
def add_attention(ensemble: Ensemble, jobs: Sequence[Job]) -> None:
    """Computes attention for all results of the jobs. The fastest searches do not keep it, as few lines need it."""
    places = [(job, piece, rank) for job in jobs for piece, found in job.found.items() for rank in range(len(found))]
    pairs = [(job.tasks[piece].source, job.found[piece][rank].ids) for job, piece, rank in places]
    for batch in batches_of(pairs, len(pairs)):
        matrices = in_halves(partial(_attention, ensemble), [pairs[k] for k in batch], "lower --max-input-len")
        for (job, piece, rank), attention in zip(map(places.__getitem__, batch), matrices, strict=True):
            job.found[piece][rank] = job.found[piece][rank]._replace(attention=attention)
