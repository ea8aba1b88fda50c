"""Runs the models along given outputs, for their probabilities or their attention."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from s2s.data.batches import Batch, cut, make_batch
from s2s.data.corpus import Corpus, Side
from s2s.errors.recovery import in_halves
from s2s.inference.jobs import Job
from s2s.model.ensemble import Ensemble, Source
from s2s.model.recurrent.head import Readout

_MAX_BATCH_TOKENS = 8192

Forced = tuple[Source, list[int]]  # a source, and the ids of an output without its end marker


class Followed(NamedTuple):
    batch: Batch
    readouts: list[Readout]  # each model's, at the batch's labels
    attention: list[np.ndarray] | None  # each output's, with the end markers' row and column


def batches_of(pairs: Sequence[Forced], most: int) -> Iterator[list[int]]:
    """Indices of pairs with like lengths. Those with an empty side are left out."""
    source = np.array([len(source.tokens) + 1 for source, _ in pairs], int)
    target = np.array([len(ids) + 1 for _, ids in pairs], int)
    order = np.lexsort((source, target))
    order = order[np.minimum(source, target)[order] > 1]
    for batch in cut(order, [(target, _MAX_BATCH_TOKENS), (source, _MAX_BATCH_TOKENS)], most):
        yield batch.tolist()


def follow(ensemble: Ensemble, pairs: Sequence[Forced], with_attention: bool) -> Followed:
    sources, target = [source for source, _ in pairs], Side.from_lists([[ids] for _, ids in pairs])
    readouts, weights = [], []
    for index, model in enumerate(ensemble.models):
        source, tags = ensemble.sides(sources, index)
        batch = make_batch(Corpus(source, target, tags), np.arange(len(pairs)), ensemble.lengths[index].source_with_eos)
        batch = batch._replace(inputs=ensemble.fed_back(batch.inputs)).to(ensemble.device)
        steps = [
            (o, w if with_attention else w[:, :0].clone()) for o, w in model.network.steps(ensemble.backend, batch)
        ]
        readouts.append(Readout.joined([readout for readout, _ in steps]).select(batch.positions))
        weights.append(torch.cat([attention for _, attention in steps]))
    if not with_attention:
        return Followed(batch, readouts, None)
    lengths = [len(source.tokens) + ensemble.lengths[0].source_with_eos for source in sources]
    by_row = torch.tensor(lengths, device=ensemble.device).repeat(len(batch.inputs))
    attention = ensemble.attention(weights, by_row).unflatten(0, batch.inputs.shape).cpu().numpy()
    own = [attention[: len(ids) + 1, k, : lengths[k]].copy() for k, (_, ids) in enumerate(pairs)]
    return Followed(batch, readouts, own)


def _attention(ensemble: Ensemble, pairs: Sequence[Forced]) -> list[np.ndarray]:
    return follow(ensemble, pairs, True).attention or []


@torch.inference_mode()
def add_attention(ensemble: Ensemble, jobs: Sequence[Job]) -> None:
    """To all that they have found. The fastest searches do not keep it, and few lines need it."""
    places = [(job, piece, rank) for job in jobs for piece, found in job.found.items() for rank in range(len(found))]
    pairs = [(job.tasks[piece].source, job.found[piece][rank].ids) for job, piece, rank in places]
    for batch in batches_of(pairs, len(pairs)):
        matrices = in_halves(partial(_attention, ensemble), [pairs[k] for k in batch], "lower --max-input-len")
        for (job, piece, rank), attention in zip(map(places.__getitem__, batch), matrices, strict=True):
            job.found[piece][rank] = job.found[piece][rank]._replace(attention=attention)
