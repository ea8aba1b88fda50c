"""Runs the transducer along given targets, or one step at a time.

Each hypothesis carries forward probabilities (alpha) over source positions. Summing gives a next-token distribution.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.backends.embedding import embedding
from s2s.backends.lattice import (
    COPY,
    DELETE,
    INSERT,
    LEAST_LOGPROB,
    Lattice,
    after_deletions,
    after_writing,
    closed_moves,
    first_alpha,
)
from s2s.backends.protocols import State
from s2s.backends.reference import Backend
from s2s.config.model import DropoutConfig
from s2s.data.batches import SourceBatch
from s2s.data.vocab import BOS, EOS, PAD
from s2s.model.bidirectional import with_tags
from s2s.model.interface import Prediction, Predictor, SearchState
from s2s.model.layers import Rates, for_rows, rates_of
from s2s.model.recordings import is_held_whole
from s2s.model.transducer.parts import Moves, TransducerDecoder, TransducerEmbeddings, TransducerEncoder
from s2s.rnn import CellStep

LEAST_PROBABILITY = math.exp(LEAST_LOGPROB)


class _Source(NamedTuple):
    states: Tensor  # (B, S, J)
    tags: Tensor | None
    lengths: Tensor
    copy_ids: Tensor  # (B, S), as in `Lattice`


class Parts(NamedTuple):
    embeddings: TransducerEmbeddings
    encoder: TransducerEncoder
    decoder: TransducerDecoder
    moves: Moves

    def encode(self, backend: Backend, source: SourceBatch, rates: Rates) -> _Source:
        tags, embedded = self.embeddings.embed_tags(source.tags), embedding(source.tokens, self.embeddings.source)
        ids = torch.zeros_like(source.tokens) if source.copy_ids is None else source.copy_ids
        states = self.encoder(backend, embedded, tags, source.lengths, rates)
        return _Source(states, tags, source.lengths, ids.masked_fill(ids <= EOS, -1).t())

    def lattice(
        self, backend: Backend, source: SourceBatch, target: Tensor, dropout: DropoutConfig | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns the total nll of padded targets (T, B), and each token's log-probability (T, B)."""
        encoded = self.encode(backend, source, rates_of(dropout, 0))
        inputs = self.embeddings.embed_target(F.pad(target[:-1], (0, 0, 1, 0), value=BOS))
        written = self.decoder(backend, inputs, encoded.tags, rates_of(dropout, 1))
        lattice = Lattice(source.lengths, encoded.copy_ids, target.t(), (target != PAD).sum(0))
        weight, bias = torch.cat(self.moves.matrices()), self.moves.bias()
        nll, logprobs = backend.lattice(encoded.states, written, weight, bias, lattice)
        return nll, logprobs.t()


@dataclass(frozen=True)
class TransducerState(SearchState):
    source: _Source
    closed: Tensor  # (B, S, moves), from `closed_moves`
    decoder: State
    parents: Tensor  # (N,): each hypothesis's row in the last step's results, which stay where they are
    passed: Tensor | None = None  # the last step's result of `after_deletions`
    logprobs: Tensor | None = None  # the last step's log-probabilities of the moves

    def reorder(self, rows: Tensor, sentences: Tensor | None = None) -> Self:
        state = replace(self, decoder=tuple(part[rows] for part in self.decoder), parents=self.parents[rows])
        if sentences is None:
            return state
        source = _Source._make([None if part is None else part[sentences] for part in self.source])
        return replace(state, source=source, closed=self.closed[sentences])


class TransducerPredictor(Predictor[SourceBatch]):
    def __init__(self, backend: Backend, parts: Parts) -> None:
        self.backend, self.parts = backend, parts
        self.size = len(parts.moves.insert)
        self.cell = CellStep(parts.decoder.cell, backend, 0, Rates())
        self.projection = parts.decoder.projection.in_loop(backend)
        self.output_layer = backend.loop_linear(torch.cat(parts.moves.matrices()), parts.moves.bias())

    def start(self, source: SourceBatch, shortlists: Tensor | None = None) -> TransducerState:
        encoded, rows = self.parts.encode(self.backend, source, Rates()), len(source.lengths)
        closed = closed_moves(source.lengths, encoded.copy_ids, INSERT + 2 * self.size)
        zeros = encoded.states.new_zeros(rows, self.parts.decoder.cell.size)
        return TransducerState(encoded, closed, (zeros, zeros), torch.arange(rows, device=zeros.device))

    def step(self, state: SearchState, tokens: Tensor, rows: Tensor | None = None) -> Prediction:
        assert isinstance(state, TransducerState)
        states, tags, lengths, copy_ids = state.source
        lengths, copy_ids = for_rows(lengths, len(tokens)), for_rows(copy_ids, len(tokens))
        tags = None if tags is None else for_rows(tags, len(tokens))
        word = with_tags(self.parts.embeddings.embed_target(tokens), tags)
        output, decoder = self.cell(word, state.decoder)
        hidden = (states[:, None] + self.projection(output).view(len(states), -1, 1, states.shape[-1])).relu_()
        logits = self.output_layer(hidden.flatten(0, 2)).unflatten(0, hidden.shape[:3]).add_(state.closed[:, None])
        moves = self.backend.log_softmax_(logits.flatten(0, 2)).unflatten(0, copy_ids.shape)

        if state.passed is None or state.logprobs is None:
            alpha = first_alpha(moves[..., DELETE])
        else:
            alpha = after_writing(state.passed, state.logprobs, state.parents, tokens, copy_ids).log_softmax(1)
        passed = after_deletions(alpha, moves[..., DELETE], lengths)
        all_rows = torch.arange(len(tokens), device=tokens.device)
        logprobs, attention = self._next_token(passed, moves, copy_ids, (all_rows, lengths - 1))
        next_state = replace(state, decoder=decoder, parents=all_rows, passed=passed, logprobs=moves)
        return Prediction(logprobs if rows is None else logprobs[rows], attention, next_state)

    def _next_token(
        self, passed: Tensor, moves: Tensor, copy_ids: Tensor, ends: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Returns the next token's log-probabilities and, as attention, its chance to be written at each position."""
        visits, probs = passed.exp(), moves.clamp(min=LEAST_LOGPROB).exp_()
        by_move = (visits[:, None] @ probs)[:, 0]
        by_token = (by_move[:, INSERT : INSERT + self.size] + by_move[:, INSERT + self.size :]).clamp(LEAST_PROBABILITY)
        if self.parts.moves.copies:
            copies = (visits * probs[..., COPY]).clamp(LEAST_PROBABILITY) * (copy_ids >= 0)
            by_token = F.pad(by_token, (0, copy_ids.shape[1])).scatter_add_(1, copy_ids.clamp(PAD), copies)
        logprobs, attention = by_token.log_(), visits * (1 - probs[..., DELETE])
        logprobs[:, EOS], attention[ends] = (passed + moves[..., DELETE])[ends], visits[ends]
        return logprobs, attention

    def token_logprobs(self, source: SourceBatch, target: Tensor, with_attention: bool) -> tuple[Tensor, list[Tensor]]:
        if with_attention or self.recordings or not is_held_whole(source, target):
            return super().token_logprobs(source, target, with_attention)
        return self.parts.lattice(self.backend, source, target)[1], []
