"""Builds the self-check's inputs: batches with long sources, and random weights that expose faults."""

import numpy as np
import torch
from torch import Tensor

from s2s.data.batches import Batch, SourceBatch, make_batch
from s2s.data.corpus import Corpus
from s2s.data.vocab import BOS, EOS, PAD, UNK
from s2s.model.description import Model
from s2s.model.interface import Network

_SENTENCES = 19  # more than a kernel's block of rows
_LONGEST = 64  # tokens; several blocks of positions, and still quick for the reference
_RANDOM_LENGTHS = (41, 18, 5, 1)
_RANDOM_STEPS = 4


def real_batches(corpus: Corpus, with_eos: bool) -> list[Batch]:
    """Returns a batch of short to long sources, and a subset of it, since a second call may reuse a buffer."""
    rows = np.unique(np.linspace(0, len(corpus) - 1, 2000).astype(np.int64))
    source, target = (side.offsets[rows + 1] - side.offsets[rows] for side in (corpus.source, corpus.target))
    longer = np.maximum(source, target)
    fits = longer <= max(_LONGEST, longer.min())
    rows = rows[fits][np.argsort(source[fits])]
    rows = rows[np.linspace(0, len(rows) - 1, _SENTENCES).astype(np.int64)]
    return [make_batch(corpus, part, with_eos, unknown_rate=0.5) for part in (rows, rows[1::7])]


def random_batch(network: Network) -> Batch:
    """Returns a batch of random tokens, in which every target has the same length."""
    sizes, generator = network.sizes, torch.Generator().manual_seed(0)

    def ids(size: int, *shape: int) -> Tensor:
        return torch.randint(size, shape, generator=generator)

    lengths = torch.tensor(_RANDOM_LENGTHS).clamp(max=sizes.positions if network.config.has_fixed_positions else 99)
    shape = int(lengths.max()), len(lengths)
    words, *factors = (ids(size, *shape) for size in sizes.sources)
    if sizes.allowed_labels:  # such a model can end only at an end marker, and has no label for padding
        lengths, positions = lengths.clamp(min=2), torch.arange(shape[0])[:, None]
        words = words.masked_fill(words <= EOS, UNK).masked_fill(positions >= lengths - 1, EOS)
    source = SourceBatch(
        torch.rand(*shape, sizes.vector, generator=generator) if sizes.vector else words,
        lengths,
        torch.stack(factors, -1) if factors else None,
        ids(sizes.target + shape[0], *shape) if network.config.copy else None,
        ids(sizes.tags, len(lengths), 4) if sizes.tags else None,
    )
    target = ids(sizes.target, _RANDOM_STEPS, len(lengths))
    target[(target == PAD) | (target == BOS)] = EOS
    inputs = torch.cat([torch.full_like(target[:1], BOS), target[:-1]])
    return Batch(source, inputs, target.flatten(), torch.arange(target.numel()))


@torch.no_grad()
def randomized_copy(model: Model) -> Network:
    """Returns a copy with random weights. Initial biases of 0, gains of 1 and flat attention would hide faults."""
    device = model.network.device
    network, generator = model.description.build().to(device), torch.Generator(device).manual_seed(0)
    for name, weight in network.named_parameters():
        scale = 0.2 if weight.dim() < 2 else 0.5 if name.startswith("embeddings.") else weight.shape[1] ** -0.5
        weight.normal_(1 if name.endswith((".gain", ".scale")) else 0, scale, generator=generator)
    network.load_weights(dict(model.network.named_buffers()), strict=False)  # counts stay as they are
    return network
