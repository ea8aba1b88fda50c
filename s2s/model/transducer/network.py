"""The transducer network, assembled from its embeddings, encoder, decoder and output layer."""

import math
from typing import TYPE_CHECKING

import torch

from s2s.backends.lattice import COPY
from s2s.backends.protocols import Loss
from s2s.backends.reference import Backend
from s2s.config.model import InitConfig
from s2s.config.options import require
from s2s.config.transducer import TransducerConfig
from s2s.data.batches import Batch
from s2s.data.vocab import PAD, UNK
from s2s.model.interface import Network, Sizes
from s2s.model.recordings import Objective
from s2s.model.transducer.parts import Moves, TransducerDecoder, TransducerEmbeddings, TransducerEncoder
from s2s.model.transducer.predictor import Parts, TransducerPredictor
from s2s.model.transducer.recorder import TransducerRecorder

if TYPE_CHECKING:
    from s2s.model.onnx_decoder import GraphInputs, OnnxDecoder

_COPY_BIAS = 2.0  # so that COPY is the likeliest move at the start of training
_TAG_BOUND = 0.15


class TransducerNetwork(Network):
    config: TransducerConfig

    def __init__(self, config: TransducerConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        require(len(sizes.sources) == 1, "--family transducer takes no source factors", "give them as a column of tags")
        self.embeddings = TransducerEmbeddings(config, sizes)
        self.encoder = TransducerEncoder(config, self.embeddings)
        self.decoder = TransducerDecoder(config, self.embeddings)
        self.output = Moves(config, sizes.target)

    @property
    def parts(self) -> Parts:
        return Parts(self.embeddings, self.encoder, self.decoder, self.output)

    @torch.no_grad()
    def initialize(self, config: InitConfig) -> None:
        """Initialises the weights much as torch's own layers do, and ignores `config`."""
        for weight in self.parameters():
            bound = self.config.transducer_num_hidden**-0.5
            weight.uniform_(-bound, bound)
        for layer in (self.encoder.projection, self.decoder.projection):
            layer.weight.uniform_(-1, 1).mul_(layer.weight.shape[1] ** -0.5)
        for table in (self.embeddings.source, self.embeddings.target):
            table.normal_()[UNK] = 0
        if self.embeddings.tags is not None:
            self.embeddings.tags.uniform_(-_TAG_BOUND, _TAG_BOUND)
        self.output.plain.get_parameter("bias")[COPY] += _COPY_BIAS

    def predictor(self, backend: Backend) -> TransducerPredictor:
        return TransducerPredictor(backend, self.parts).with_recordings(backend, self.recorder(backend), self.sizes)

    def recorder(self, backend: Backend) -> TransducerRecorder:
        return TransducerRecorder(self.parts)

    def plain_loss(self, backend: Backend, batch: Batch, objective: Objective) -> Loss:
        """Returns the exact nll, never smoothed. A token counts as correct if it has over half the probability."""
        target = batch.target()
        nll, logprobs = self.parts.lattice(backend, batch.source, target, objective.dropout)
        return Loss(nll, nll.detach(), ((logprobs > -math.log(2)) & (target != PAD)).sum())

    def onnx_decoder(self, inputs: "GraphInputs", beam_size: int, int8: bool) -> "OnnxDecoder":
        from s2s.model.onnx_layers import GraphLayers
        from s2s.model.transducer.onnx import GraphTransducer

        return GraphTransducer(GraphLayers(inputs.graph, self, int8), self.parts, inputs, self.config.copy, beam_size)
