"""Draws the tokens of a sampled softmax (Bengio and Senécal, 2008; Jean et al., 2015).

A batch's own labels are always taken. Each other token is taken with a chance that grows with its frequency, and then
stands for 1 / chance tokens, in the softmax's sum and in the label smoothing. So both are right on average.
"""

import numpy as np
import torch

from s2s.data.arrays import blocks
from s2s.data.batches import Batch, SoftmaxSample
from s2s.data.corpus import Corpus

_FLATTENING = 0.5  # the power of a token's count


class SoftmaxSampler:
    def __init__(self, corpus: Corpus, vocabulary: int, samples: int) -> None:
        counts = np.ones(vocabulary)
        for block in blocks(corpus.target.ids):
            counts += np.bincount(block[:, 0], minlength=vocabulary)
        self.weights, self.samples = counts**_FLATTENING, samples

    def __call__(self, batch: Batch, seed: int) -> Batch:
        """Returns the batch with a sample."""
        labels, weights = batch.labels.numpy(), self.weights.copy()
        weights[labels] = 0
        chances = np.minimum(1, self.samples * weights / max(1, weights.sum()))
        chances[labels] = 1
        ids = np.flatnonzero(np.random.default_rng(seed).random(len(chances)) < chances)
        stands_for = 1 / chances[ids].astype(np.float32)
        sample = SoftmaxSample._make(map(torch.from_numpy, (ids, np.log(stands_for), stands_for / stands_for.sum())))
        return batch._replace(labels=torch.from_numpy(ids.searchsorted(labels)), sample=sample)
