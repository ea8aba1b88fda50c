"""A pointer-generator's distribution over the next token (See et al., 2017), as the backends take it."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_PROBABILITY = 1e-20  # of a label or a source token, so that its logarithm and gradient are finite; as in search.c


class Pointer(NamedTuple):
    """P(y) = gate * softmax(logits)[y] + the sum of `copies` where `ids` is y."""

    gate: Tensor  # (N,): the probability of generating
    copies: Tensor  # (N, S): that of copying each source position
    ids: Tensor  # (N, S): the token that each gives. Those that the vocabulary lacks lie past the logits' columns

    def select(self, rows: Tensor | slice) -> "Pointer":
        return Pointer(*(part[rows] for part in self))

    def totals(self) -> Tensor:
        """(N, S): the probability of copying each position's token, from there or from elsewhere."""
        ids = self.ids.contiguous()
        slots = torch.searchsorted(ids.sort().values, ids)  # equal ids share one
        return torch.zeros_like(self.copies).scatter_add_(1, slots, self.copies).gather(1, slots)

    def mix(self, logprobs: Tensor) -> Tensor:
        """The generator's log-probabilities (N, V) to the mixture's (N, V + S)."""
        mixed = F.pad(logprobs, (0, self.ids.shape[1]), value=-math.inf).add_(self.gate.log()[:, None])
        of_source = mixed.gather(1, self.ids).exp() + self.totals()
        return mixed.scatter_(1, self.ids, of_source.clamp(min=LEAST_PROBABILITY).log())
