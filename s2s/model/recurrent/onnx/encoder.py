"""The encoder in the graph. It follows `embeddings.py` and `encoder.py` in the folder above."""

import math
from typing import NamedTuple

from torch import nn

from s2s.backends.onnx_graph import FLOAT, Symbol
from s2s.model.onnx_decoder import GraphInputs
from s2s.model.onnx_layers import GraphLayers
from s2s.model.recurrent.embeddings import Embeddings
from s2s.model.recurrent.encoder import Encoder
from s2s.rnn import Cell


class Encoded(NamedTuple):
    lengths: Symbol  # (B,): with any end marker
    states: Symbol  # (B, S, H), zero at padding
    padding: Symbol  # (B, 1, S): minus infinity at padding, and 0 elsewhere
    last: Symbol  # (B, H)
    mean: Symbol  # (B, H)
    features: Symbol | None  # (B, F)
    copy_ids: Symbol | None  # (B, S)


class GraphEncoder:
    def __init__(
        self, layers: GraphLayers, inputs: GraphInputs, embeddings: Embeddings, encoder: nn.Module, with_eos: bool
    ) -> None:
        assert isinstance(encoder, Encoder)
        self.layers, self.graph = layers, layers.graph
        self.embeddings, self.encoder, self.config = embeddings, encoder, encoder.config
        self.with_eos = with_eos
        self.inputs = inputs
        self.lengths = (inputs.lengths + int(self.with_eos)).op("Max", 1)  # an empty row must not give NaN

    def _ended(self, ids: Symbol) -> Symbol:
        return self.inputs.ended(ids, self.with_eos)

    def _flip(self, x: Symbol) -> Symbol:
        return x.op("ReverseSequence", self.lengths)

    def _embedded(self) -> Symbol:
        embeddings = self.embeddings
        table = embeddings.target if embeddings.source is None else embeddings.source
        parts = [self.layers.embed(table, self._ended(self.inputs.source))]
        if count := len(embeddings.factors):
            factors = self.inputs.factors(count)
            for index, table in enumerate(embeddings.factors):
                parts.append(self.layers.embed(table, self._ended(factors.op("Gather", index, axis=2))))
        return self.graph.op("Sum", *parts) if embeddings.summed else self.graph.join(parts)

    def _states(self) -> Symbol:
        """Returns the encoder's states (S, B, H). A reversed input stays reversed."""
        encoder, config = self.encoder, self.config
        ahead = self._embedded()
        behind = self._flip(ahead)
        if config.rnn_encoder_reverse_input:
            ahead, behind = behind, ahead
        rightward = self.layers.layer(encoder.rightward, ahead)
        x = self.graph.join([rightward, self._flip(self.layers.layer(encoder.leftward, behind))])
        for index, cell in enumerate(encoder.layers, 1):
            assert isinstance(cell, Cell)
            output = self.layers.layer(cell, x)
            x = x + output if config.is_residual(index) else output
        return x

    def _copy_ids(self) -> Symbol | None:
        if not self.config.copy:
            return None
        ids = self._ended(self.inputs.copies)
        return (self._flip(ids) if self.config.rnn_encoder_reverse_input else ids).op("Transpose")

    def encode(self) -> Encoded:
        lengths = self.lengths.unsqueeze(1)
        real = self.inputs.positions < lengths
        states = self.graph.where(real.unsqueeze(2), self._states().op("Transpose", perm=[1, 0, 2]), 0.0)
        return Encoded(
            lengths=self.lengths,
            states=states,
            padding=self.graph.where(real, 0.0, -math.inf).unsqueeze(1),
            last=states.op("GatherND", lengths - 1, batch_dims=1),
            mean=states.sum(1) / lengths.to(FLOAT),
            features=self.layers.embed_tags(self.embeddings.tags, self.inputs),
            copy_ids=self._copy_ids(),
        )
