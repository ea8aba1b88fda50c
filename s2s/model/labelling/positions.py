"""What the labelling families share: step t of a search labels source position t, with a label that it may have."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.data.batches import SourceBatch
from s2s.data.vocab import PAD
from s2s.model.interface import Prediction, Predictor, SearchState, Sizes


def label_mask(sizes: Sizes, device: torch.device) -> Tensor:
    """Returns (source vocabulary, V): 0 where a source token may have a label, and minus infinity elsewhere."""
    mask = torch.full((sizes.sources[0], sizes.target), -math.inf)
    mask[torch.tensor(sizes.allowed_labels).unbind(1)] = 0
    return mask.to(device)


def uniform_probability(sizes: Sizes) -> float:
    """Returns the probability of a pair of a source token and a label, if all pairs are equally likely."""
    return 1 / (sizes.sources[0] * sizes.target)


@dataclass(frozen=True)
class PositionState(SearchState):
    tokens: Tensor  # (S, B): the sources
    encoded: Tensor | None  # (S, B, n): anything else that the model knows of each position
    owners: Tensor  # (N,): each hypothesis's column in those
    history: Tensor | None = None  # (N, n): what the model remembers of each hypothesis
    position: int = 0

    def reorder(self, rows: Tensor, sentences: Tensor | None = None) -> Self:
        return replace(self, owners=self.owners[rows], history=None if self.history is None else self.history[rows])


class PositionPredictor(Predictor[SourceBatch]):
    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    @abstractmethod
    def predict(self, state: PositionState, position: int, labels: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns the position's log-probabilities (N, V) and the new history, given the labels (N,) before it."""

    @abstractmethod
    def label_logprobs(self, source: SourceBatch, labels: Tensor, owners: Tensor) -> Tensor:
        """Returns the log-probabilities of padded labels (T, N), before the mask. `owners` maps them to sources."""

    def recorded_logprobs(self, source: SourceBatch, target: Tensor, owners: Tensor | None = None) -> Tensor:
        """Scores all positions at once. A label that was too rare to learn is scored as `<unk>`, without the mask."""
        owners = torch.arange(target.shape[1], device=target.device) if owners is None else owners
        return self.label_logprobs(source, target, owners).masked_fill(target == PAD, 0)

    def token_logprobs(self, source: SourceBatch, target: Tensor, with_attention: bool) -> tuple[Tensor, list[Tensor]]:
        steps = self.force_decode(source, target, rows=target.new_empty(0)) if with_attention else ()
        return self.recorded_logprobs(source, target), [step.attention for step in steps]

    def step(self, state: SearchState, tokens: Tensor, rows: Tensor | None = None) -> Prediction:
        assert isinstance(state, PositionState)
        position = min(state.position, len(state.tokens) - 1)
        logprobs, history = self.predict(state, position, tokens)
        logprobs = logprobs + self.mask[state.tokens[position, state.owners]]
        attention = F.one_hot(torch.full_like(tokens, position), len(state.tokens)).float()
        state = replace(state, history=history, position=position + 1)
        return Prediction(logprobs if rows is None else logprobs[rows], attention, state)
