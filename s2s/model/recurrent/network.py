"""The whole model."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from s2s.attention import Memory
from s2s.backends.protocols import BeamPool, BeamPoolPlan, Loss, SearchingDecoder, Sources, Step
from s2s.backends.reference import Backend, scaled
from s2s.config.model import IMAGE_ENCODER, DropoutConfig, RecurrentConfig
from s2s.data.batches import Batch
from s2s.model.layers import Rates, dropout_mask
from s2s.model.recurrent.decoder import Decoder, DecoderState, Decoding, Word
from s2s.model.recurrent.embeddings import Embeddings
from s2s.model.recurrent.encoder import Encoder, ImageEncoder, flipper
from s2s.model.recurrent.head import Head, OutputWeights, Readout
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


class RecurrentNetwork(nn.Module):
    """It holds weights only. The backend and any dropout come with each call, so calls cannot disturb each other."""

    def __init__(
        self,
        config: RecurrentConfig,
        source_sizes: Sequence[int],
        target_size: int,
        positions: int,
        tag_count: int = 0,
        vector_size: int = 0,
    ) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config, source_sizes, target_size, tag_count, vector_size)
        kind = ImageEncoder if config.encoder == IMAGE_ENCODER else Encoder
        self.encoder = kind(config, self.embeddings.source_width)
        self.decoder = Decoder(config, positions, config.features_num_embed if tag_count else 0)
        self.output = Head(config, target_size, self.decoder.word_size)

    @property
    def device(self) -> torch.device:
        return self.output.bias.device

    def output_weights(self) -> OutputWeights:
        return self.output.matrix(self.embeddings), self.output.bias

    def _encode(self, backend: Backend, source: Tensor, lengths: Tensor, rates: Rates) -> Memory:
        memory = self.encoder(backend, self.embeddings.embed_source(source), lengths, rates)
        copy_ids = self.embeddings.copy_ids(source)
        if copy_ids is not None:
            if self.config.rnn_encoder_reverse_input:  # as the states are
                copy_ids = flipper(len(source), lengths)(copy_ids)
            copy_ids = copy_ids.t().contiguous()
        return memory._replace(features=self.embeddings.embed_features(source), copy_ids=copy_ids)

    def start(
        self, backend: Backend, source: Tensor, lengths: Tensor, dropout: DropoutConfig | None = None
    ) -> tuple[Decoding, DecoderState]:
        """Encode source ids (S, B, streams), as in a `Batch`."""
        memory = self._encode(backend, source, lengths, _rates(dropout, 0))
        return Decoding(self.decoder, backend, memory, _rates(dropout, 1)), self.decoder.first_state(backend, memory)

    def sources(self, backend: Backend, source: Tensor, lengths: Tensor) -> Sources:
        """As `start`, for a search by a `SearchingDecoder`."""
        decoder = self.decoder
        memory = self._encode(backend, source, lengths, Rates())
        return decoder.sources(memory, decoder.attention.keys(backend, memory), decoder.first_state(backend, memory))

    def searching_decoder(self, backend: Backend) -> SearchingDecoder | None:
        """If the backend can search with this model by itself."""
        return backend.searching_decoder(self.decoder.plan) if BEAM_POOL.covers(self.config) else None

    def beam_pool(self, decoder: SearchingDecoder, plan: BeamPoolPlan, output_weights: OutputWeights) -> BeamPool:
        """The decoder between this model's embeddings and its head, ready to search."""
        return decoder.pool(plan, self.embeddings.target, self.output.plan(output_weights))

    def step(self, decoding: Decoding, state: DecoderState, word: Word) -> tuple[DecoderState, Readout, Tensor]:
        """The next state, what the head needs, and the attention (N, S)."""
        state, step = decoding.step(word, state)
        return state, self.output.read(step, decoding.copy_ids(len(step.output))), step.attention

    def steps(
        self, backend: Backend, batch: Batch, dropout: DropoutConfig | None = None
    ) -> Iterator[tuple[Readout, Tensor]]:
        """Follow the batch's targets: each step's readout and attention (B, S)."""
        decoding, state = self.start(backend, batch.source, batch.source_lengths, dropout)
        for word in decoding.words(self.embeddings.embed_target(batch.inputs)):
            state, readout, attention = self.step(decoding, state, word)
            yield readout, attention

    def loss(
        self,
        backend: Backend,
        batch: Batch,
        smoothing: float = 0.0,
        dropout: DropoutConfig | None = None,
        generator_weight: float = 0.0,
    ) -> Loss:
        decoding, start = self.start(backend, batch.source, batch.source_lengths, dropout)
        supported = dropout is None or WHOLE_DECODER.covers(dropout)
        whole = backend.whole_decoder(self.decoder.plan) if supported else None
        fields = decoding.follow(self.embeddings.embed_target(batch.inputs), start, whole, in_full=self.config.copy)
        fields = [field.flatten(0, 1).index_select(0, batch.positions) for field in fields]
        if (copy_ids := decoding.memory.copy_ids) is None:
            readout = Readout(fields[0])
        else:
            readout = self.output.read(Step(*fields), copy_ids.index_select(0, batch.positions % len(copy_ids)))
        mask = dropout_mask(readout.output, dropout.output_dropout if dropout else 0)
        readout = readout._replace(output=scaled(readout.output, mask))
        return self.output.loss(backend, readout, self.output_weights(), batch.labels, smoothing, generator_weight)
