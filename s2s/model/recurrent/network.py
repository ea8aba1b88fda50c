"""The recurrent network, assembled from its embeddings, encoder, decoder and output layer."""

from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from s2s.attention import Memory
from s2s.backends.cpu.kernels import CELL_CODES
from s2s.backends.pointer import Labels
from s2s.backends.protocols import Loss, Step
from s2s.backends.reference import Backend, scaled
from s2s.config.model import DropoutConfig, InitConfig
from s2s.config.recurrent import IMAGE_ENCODER, RecurrentConfig
from s2s.data.batches import Batch, SourceBatch
from s2s.errors import InputError
from s2s.model.flipping import flipper
from s2s.model.interface import Network, Sizes
from s2s.model.layers import Rates, dropout_mask, rates_of
from s2s.model.recordings import Objective
from s2s.model.recurrent.decoder import Decoder, DecoderState, Decoding
from s2s.model.recurrent.embeddings import Embeddings
from s2s.model.recurrent.encoder import Encoder, ImageEncoder
from s2s.model.recurrent.head import Head, Readout
from s2s.model.recurrent.initial import initialize
from s2s.model.recurrent.memory import activation_floats
from s2s.model.recurrent.predictor import RecurrentPredictor
from s2s.model.recurrent.recorder import RecurrentRecorder

if TYPE_CHECKING:
    from s2s.model.onnx_decoder import GraphInputs, OnnxDecoder


class RecurrentNetwork(Network):
    config: RecurrentConfig
    suits_graphs = True

    def __init__(self, config: RecurrentConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.embeddings = Embeddings(config, sizes)
        kind = ImageEncoder if config.encoder == IMAGE_ENCODER else Encoder
        self.encoder = kind(config, self.embeddings.source_width)
        self.decoder = Decoder(config, sizes.positions, config.features_num_embed if sizes.tags else 0)
        self.output = Head(config, sizes.target, self.decoder.word_size)

    def initialize(self, config: InitConfig) -> None:
        initialize(self, self.embeddings, config)

    def encode(self, backend: Backend, source: SourceBatch, rates: Rates) -> Memory:
        memory = self.encoder(backend, self.embeddings.embed_source(source), source.lengths, rates)
        copy_ids = source.copy_ids
        if copy_ids is not None:
            if self.config.rnn_encoder_reverse_input:  # the states are reversed too
                copy_ids = flipper(len(copy_ids), source.lengths)(copy_ids)
            copy_ids = copy_ids.t().contiguous()
        return memory._replace(features=self.embeddings.embed_tags(source.tags), copy_ids=copy_ids)

    def start(
        self, backend: Backend, source: SourceBatch, dropout: DropoutConfig | None = None
    ) -> tuple[Decoding, DecoderState]:
        memory = self.encode(backend, source, rates_of(dropout, 0))
        return Decoding(self.decoder, backend, memory, rates_of(dropout, 1)), self.decoder.first_state(backend, memory)

    def predictor(self, backend: Backend) -> RecurrentPredictor:
        predictor = RecurrentPredictor(backend, self.start, self.embeddings, self.decoder, self.output)
        return predictor.with_recordings(backend, self.recorder(backend, predictor.output_weights[0]), self.sizes)

    def recorder(self, backend: Backend, softmax: Tensor | None = None) -> RecurrentRecorder | None:
        config = self.config
        if not self.decoder.is_plain or config.cell_kind.name not in CELL_CODES or config.has_lhuc("state_init"):
            return None
        encode = partial(self.encode, backend)
        return RecurrentRecorder(self.embeddings, self.encoder, self.decoder, self.output, encode, softmax)

    def plain_loss(self, backend: Backend, batch: Batch, objective: Objective) -> Loss:
        smoothing, dropout, generator_weight, _ = objective
        decoding, start = self.start(backend, batch.source, dropout)
        whole = backend.whole_decoder(self.decoder.plan)
        embedded = self.embeddings.embed_target(batch.inputs)
        fields = decoding.force_decode(embedded, start, whole, in_full=self.config.copy)
        fields = [field.flatten(0, 1).index_select(0, batch.positions) for field in fields]
        if (copy_ids := decoding.memory.copy_ids) is None:
            readout = Readout(fields[0])
        else:
            readout = self.output.read(Step(*fields), copy_ids.index_select(0, batch.positions % len(copy_ids)))
        mask = dropout_mask(readout.output, dropout.output_dropout if dropout else 0)
        readout = readout._replace(output=scaled(readout.output, mask))
        weights, labels = self.output.weights(self.embeddings), Labels(batch.labels, smoothing, generator_weight)
        if batch.sample:
            return self.output.sampled_loss(backend, readout, weights, labels, batch.sample)
        return self.output.loss(backend, readout, weights, labels)

    def activation_floats(self, batch: Batch, dropout: DropoutConfig) -> int:
        return activation_floats(self.config, self.embeddings, (self.encoder, self.decoder), dropout, batch)

    def onnx_decoder(self, inputs: "GraphInputs", beam_size: int, int8: bool) -> "OnnxDecoder":
        from s2s.model.onnx_layers import GraphLayers
        from s2s.model.recurrent.onnx.decoder import GraphDecoder
        from s2s.model.recurrent.onnx.encoder import GraphEncoder

        if self.config.rnn_attention_type not in ("mlp", "dot", "bilinear"):
            kind = self.config.rnn_attention_type
            raise InputError(f"a model with --rnn-attention-type {kind} cannot be exported to ONNX")
        layers = GraphLayers(inputs.graph, self, int8)
        encoded = GraphEncoder(layers, inputs, self.embeddings, self.encoder, self.sizes.source_with_eos).encode()
        return GraphDecoder(layers, inputs, self.embeddings, self.decoder, self.output, encoded, beam_size)
