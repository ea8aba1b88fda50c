"""A pointer-generator's distribution over the next token (See et al., 2017), as the backends take it."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_PROBABILITY = 1e-20  # floor for a label or source token, so that its log and gradient are finite; as in output.c


class Labels(NamedTuple):
    """The right tokens (N,), and the settings that shape the loss around them."""

    ids: Tensor
    smoothing: float
    generator_weight: float


class Pointer(NamedTuple):
    """The copy part of the mixture P(y) = gate * softmax(logits)[y] + the sum of `copies` where `ids` is y."""

    gate: Tensor  # (N,): the probability of generating
    copies: Tensor  # (N, S): the probability of copying each source position
    ids: Tensor  # (N, S): the token at each position. Out-of-vocabulary tokens have ids past the logits' columns

    def select(self, rows: Tensor | slice) -> "Pointer":
        return Pointer(*(part[rows] for part in self))

    def totals(self) -> Tensor:
        """Returns the probability (N, S) of copying each position's token, summed over all positions that hold it."""
        ids = self.ids.contiguous()
        slots = torch.searchsorted(ids.sort().values, ids)  # equal ids share a slot
        return torch.zeros_like(self.copies).scatter_add_(1, slots, self.copies).gather(1, slots)

    def mix(self, logprobs: Tensor) -> Tensor:
        """Turns the generator's log-probabilities (N, V) into the mixture's (N, V + S)."""
        mixed = F.pad(logprobs, (0, self.ids.shape[1]), value=-math.inf).add_(self.gate.log()[:, None])
        source_probs = mixed.gather(1, self.ids).exp() + self.totals()
        return mixed.scatter_(1, self.ids, source_probs.clamp(min=LEAST_PROBABILITY).log())
