"""A batch's whole search state as tensors of fixed shapes, which a step changes in place and never reads back.

It follows `PlainSearch`, except that each sentence has all K slots from the start and stays in the batch after it ends.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from s2s.backends.foreach import copy_all
from s2s.config.search import CostConfig
from s2s.data.batches import SourceBatch
from s2s.data.vocab import BOS, EOS, PAD
from s2s.model.ensemble import Ensemble
from s2s.search.penalties import length_penalty

MARKERS = (PAD, BOS, EOS)


class Settings(NamedTuple):
    """All the options that a step depends on."""

    size: int
    prune: float
    margin: float
    stops_at_first: bool
    cost: CostConfig
    with_attention: bool


class CudaBeam:
    """The beams of a batch on the GPU. `limits` and `expected` are (B,), and a limit of 0 marks a padding row.

    `special` holds `MARKERS`, then the blank tokens. `tensors` are the device copies of the tensors in `sources`.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        settings: Settings,
        sources: Sequence[SourceBatch],
        limits: Tensor,
        expected: Tensor,
        special: Tensor,
        *tensors: Tensor,
    ) -> None:
        self.predictor, self.settings, self.special = ensemble.predictor(settings.cost), settings, special
        self.limits, self.expected = limits[:, None], expected[:, None]
        count, size, device = len(limits), settings.size, limits.device
        rows = torch.arange(count * size, device=device)
        sentences, self.slots = rows // size, (rows % size).view(count, size)
        self.first_rows = (sentences * size).view(count, size)
        supply = iter(tensors)
        self.state = self.predictor.start([source.with_tensors(supply) for source in sources]).reorder(sentences)
        self.steps = limits.new_zeros(())
        self.ended = self.limits == 0
        self.done = self.slots > 0
        self.costs = expected.new_zeros(count, size).masked_fill_(self.done, math.inf)
        self.nll = self.costs.clone()
        # The last step's choice: each slot's token, and its parent's slot.
        self.choice = torch.stack([torch.full_like(self.slots, BOS), self.slots])
        self.attention = expected.new_zeros(count * size, len(sources[0].tokens) * settings.with_attention)

    def changing(self) -> list[Tensor]:
        """Returns the tensors that a step writes to."""
        beam = self.steps, self.ended, self.done, self.costs, self.nll, self.choice, self.attention
        return [*beam, *self.state.tensors()[0]]

    def contents(self) -> list[Tensor]:
        return [*self.changing(), *self.state.tensors()[1]]

    def step(self) -> None:
        self.steps += 1
        logprobs, attention, state = self.predictor.step(self.state, self.choice[0].flatten())
        if self.settings.with_attention:
            self.attention.copy_(attention)
        self._forbid(logprobs)
        self._advance(*self._choose(logprobs))
        if self.settings.size > 1:
            state = state.reorder((self.first_rows + self.choice[1]).flatten())
        copy_all(self.state.tensors()[0], state.tensors()[0])

    def _forbid(self, logprobs: Tensor) -> None:
        """Masks out padding, the start marker, and any token that would leave the output empty or blank."""
        first, blanks = self.steps == 1, self.special[len(MARKERS) :]
        only_space = (self.choice[0][..., None] == blanks).any(-1) & (self.steps == 2)
        no_end = only_space | first if self.settings.size == 1 else only_space
        no_blank, always = only_space | (self.limits == 1), torch.ones_like(only_space)
        forbidden = torch.stack([always, always, no_end, *[no_blank] * len(blanks)], -1).flatten(0, 1)
        logprobs.index_copy_(1, self.special, logprobs.index_select(1, self.special).masked_fill_(forbidden, -math.inf))

    def _choose(self, logprobs: Tensor) -> Sequence[Tensor]:
        """Returns the parents, tokens and costs of the best among finished hypotheses and live ones' extensions."""
        size, top_k = self.settings.size, min(self.settings.size, logprobs.shape[1])
        values, ids = (part.view(-1, size, top_k) for part in logprobs.topk(top_k))
        done = self.done[..., None]
        costs = (self.costs[..., None] - values).masked_fill_(done, math.inf)
        costs[..., 0].copy_(torch.where(self.done, self.costs, costs[..., 0]))
        costs, order = (part[:, :size] for part in costs.flatten(1).sort(dim=1, stable=True))
        tokens = ids.masked_fill(done, PAD).flatten(1).gather(1, order)
        return order // top_k, tokens.masked_fill_(~costs.isfinite(), PAD), costs

    def _final_costs(self, costs: Tensor) -> Tensor:
        """Computes `penalties.final_cost` with the output length held on the device."""
        config = self.settings.cost
        words = self.steps - 1
        penalty = length_penalty(words.double(), config)
        shortfall = (self.expected / words - 1).clamp(min=0)
        return (costs / penalty.float() + config.brevity_penalty_weight * shortfall).masked_fill_(words == 0, math.inf)

    def _advance(self, parents: Tensor, tokens: Tensor, costs: Tensor) -> None:
        was_done, ending = self.done.gather(1, parents), tokens == EOS
        nll = torch.where(was_done, self.nll.gather(1, parents), costs)
        costs, done = torch.where(ending, self._final_costs(costs), costs), was_done | ending
        if self.settings.margin:
            likeliest = nll.masked_fill(~costs.isfinite(), math.inf).amin(1, keepdim=True)
            costs.masked_fill_(nll > likeliest + self.settings.margin, math.inf)
        if self.settings.prune:
            best = costs.masked_fill(~done, math.inf).amin(1, keepdim=True)
            costs.masked_fill_(costs > best + self.settings.prune, math.inf)
        finite = costs.isfinite()
        # A sentence that has ended keeps its beam as it was.
        torch.where(self.ended, self.nll, nll, out=self.nll)
        torch.where(self.ended, self.costs, costs, out=self.costs)
        torch.stack(
            [tokens.masked_fill(self.ended, PAD), torch.where(self.ended, self.slots, parents)], out=self.choice
        )
        torch.logical_or(done, ~finite, out=self.done)
        self.ended |= self.done.all(1, keepdim=True) | (self.limits <= self.steps)
        if self.settings.stops_at_first:
            self.ended |= (done & finite).any(1, keepdim=True)
