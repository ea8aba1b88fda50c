"""The recurrent network, one step at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from s2s.backends.protocols import Shortlisted
from s2s.backends.reference import Backend
from s2s.data.batches import SourceBatch
from s2s.model.interface import Prediction, Predictor, SearchState
from s2s.model.layers import for_rows
from s2s.model.recurrent.decoder import Decoder, DecoderState, Decoding
from s2s.model.recurrent.embeddings import Embeddings
from s2s.model.recurrent.head import Head, Readout

Start = Callable[[Backend, SourceBatch], tuple[Decoding, DecoderState]]


@dataclass(frozen=True)
class RecurrentState(SearchState):
    decoding: Decoding
    decoder: DecoderState
    shortlisted: Shortlisted | None  # the output layer, if there are shortlists
    sentences: Tensor  # (B,): each sentence's index in the original batch

    def reorder(self, rows: Tensor, sentences: Tensor | None = None) -> Self:
        if sentences is None:
            return replace(self, decoder=self.decoder.reorder(rows))
        self.decoding.keep(sentences)
        return replace(self, decoder=self.decoder.reorder(rows), sentences=self.sentences[sentences])

    def tensors(self) -> tuple[list[Tensor], list[Tensor]]:
        output, layers, coverage = self.decoder
        changing = [output, *(part for layer in layers for part in layer), *([] if coverage is None else [coverage])]
        return changing, [part for part in self.decoding.memory if part is not None]


class RecurrentPredictor(Predictor[SourceBatch]):
    takes_shortlists = True

    def __init__(self, backend: Backend, start: Start, embeddings: Embeddings, decoder: Decoder, head: Head) -> None:
        self.backend, self.start_decoding = backend, start
        self.embeddings, self.decoder, self.head = embeddings, decoder, head
        self.output_weights = head.weights(embeddings)
        self.output_layer = backend.loop_linear(*self.output_weights)

    def start(self, source: SourceBatch, shortlists: Tensor | None = None) -> RecurrentState:
        return RecurrentState(
            *self.start_decoding(self.backend, source),
            None if shortlists is None else self.backend.loop_shortlists(*self.output_weights, shortlists),
            torch.arange(len(source.lengths), device=source.lengths.device),
        )

    def step(self, state: SearchState, tokens: Tensor, rows: Tensor | None = None) -> Prediction:
        assert isinstance(state, RecurrentState)
        decoding = state.decoding
        (word,) = decoding.words(self.embeddings.embed_target(tokens[None]))
        next_state, step = decoding.step(word, state.decoder)
        readout = self.head.read(step, decoding.copy_ids(len(tokens)))
        logprobs = self._logprobs(state, readout if rows is None else readout.select(rows), rows)
        return Prediction(logprobs, self._in_reading_order(state, step.attention), replace(state, decoder=next_state))

    def _logprobs(self, state: RecurrentState, readout: Readout, rows: Tensor | None) -> Tensor:
        if not len(readout.output):
            return readout.output
        if not (shortlisted := state.shortlisted):
            return self.head.logprobs(self.backend, readout, self.output_layer)
        owners = for_rows(state.sentences, len(state.decoder.output))[slice(None) if rows is None else rows]
        return self.head.logprobs(self.backend, readout, lambda x: shortlisted(x, owners))

    def _in_reading_order(self, state: RecurrentState, attention: Tensor) -> Tensor:
        if not self.decoder.config.reverses_source:
            return attention
        positions = torch.arange(attention.shape[1], device=attention.device)
        lengths = for_rows(state.decoding.memory.lengths, len(attention))
        return attention.gather(1, (lengths[:, None] - 1 - positions) % attention.shape[1])
