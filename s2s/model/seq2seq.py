"""The whole model."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from s2s.backends.protocols import BeamPool, BeamPoolPlan, Loss, Sources, WholeDecoder
from s2s.backends.reference import Backend
from s2s.config.model import DropoutConfig, ModelConfig
from s2s.data.batches import Batch
from s2s.layers import Rates, dropout_mask, scaled
from s2s.model.decoder import Decoder, DecoderState, Decoding
from s2s.model.embeddings import Embeddings, OutputLayer
from s2s.model.encoder import Encoder
from s2s.model.support import BEAM_POOL, WHOLE_DECODER


def _rates(dropout: DropoutConfig | None, side: int) -> Rates:
    if dropout is None:
        return Rates()
    return Rates(
        embed=dropout.embed_dropout[side],
        inputs=dropout.rnn_dropout_inputs[side],
        states=dropout.rnn_dropout_states[side],
        recurrent=dropout.rnn_dropout_recurrent[side],
        word=dropout.word_dropout[side],
        output=(dropout.encoder_output_dropout, dropout.rnn_decoder_hidden_dropout)[side],
    )


class Seq2Seq(nn.Module):
    """It holds weights only. The backend and any dropout come with each call, so calls cannot disturb each other."""

    def __init__(self, config: ModelConfig, source_sizes: Sequence[int], target_size: int, positions: int) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config, source_sizes, target_size)
        self.encoder = Encoder(config, self.embeddings.source_width)
        self.decoder = Decoder(config, positions)
        self.output = OutputLayer(config, target_size)

    @property
    def device(self) -> torch.device:
        return self.output.bias.device

    def output_weights(self) -> tuple[Tensor, Tensor]:
        return self.output.matrix(self.embeddings), self.output.bias

    def start(
        self, backend: Backend, source: Tensor, lengths: Tensor, dropout: DropoutConfig | None = None
    ) -> tuple[Decoding, DecoderState]:
        """Encode source ids (S, B, 1 + factors)."""
        memory = self.encoder(backend, self.embeddings.embed_source(source), lengths, _rates(dropout, 0))
        return Decoding(self.decoder, backend, memory, _rates(dropout, 1)), self.decoder.first_state(backend, memory)

    def sources(self, backend: Backend, source: Tensor, lengths: Tensor) -> Sources:
        """As `start`, for a search by a `WholeDecoder`."""
        decoder, memory = self.decoder, self.encoder(backend, self.embeddings.embed_source(source), lengths, Rates())
        return decoder.sources(memory, decoder.attention.keys(backend, memory), decoder.first_state(backend, memory))

    def searching_decoder(self, backend: Backend) -> WholeDecoder | None:
        """If the backend can search with this model by itself."""
        return backend.whole_decoder(self.decoder.plan) if BEAM_POOL.covers(self.config) else None

    def beam_pool(self, decoder: WholeDecoder, plan: BeamPoolPlan, output_weights: tuple[Tensor, Tensor]) -> BeamPool:
        """The decoder between this model's embeddings and its output layer, ready to search."""
        projection = self.output.projection.weight if self.output.projection else None
        return decoder.pool(plan, self.embeddings.target, projection, *output_weights)

    def steps(
        self, backend: Backend, batch: Batch, dropout: DropoutConfig | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Follow the batch's targets: each step's output (B, H) and attention (B, S)."""
        decoding, state = self.start(backend, batch.source, batch.source_lengths, dropout)
        for word in decoding.words(self.embeddings.embed_target(batch.inputs)):
            state, attention = decoding.step(word, state)
            yield state.output, attention

    def loss(
        self, backend: Backend, batch: Batch, smoothing: float = 0.0, dropout: DropoutConfig | None = None
    ) -> Loss:
        decoding, start = self.start(backend, batch.source, batch.source_lengths, dropout)
        supported = dropout is None or WHOLE_DECODER.covers(dropout)
        whole = backend.whole_decoder(self.decoder.plan) if supported else None
        outputs = decoding.follow(self.embeddings.embed_target(batch.inputs), start, whole)
        outputs = outputs.flatten(0, 1).index_select(0, batch.positions)
        outputs = scaled(outputs, dropout_mask(outputs, dropout.output_dropout if dropout else 0))
        return backend.loss(self.output.project(backend, outputs), *self.output_weights(), batch.labels, smoothing)
