"""The graph's inputs and its encoder. They follow `embeddings.py` and `encoder.py` in the folder above."""

import math
from typing import NamedTuple

from torch import nn

from s2s.backends.onnx_graph import FLOAT, Symbol
from s2s.data.vocab import EOS, PAD
from s2s.model.recurrent.embeddings import Embeddings
from s2s.model.recurrent.encoder import Encoder
from s2s.model.recurrent.onnx.layers import GraphLayers
from s2s.rnn import Cell


class Encoded(NamedTuple):
    tokens: Symbol  # (B,): the lengths without an end marker
    states: Symbol  # (B, S, H), zero at padding
    padding: Symbol  # (B, 1, S): minus infinity at padding, and 0 elsewhere
    last: Symbol  # (B, H)
    mean: Symbol  # (B, H)
    features: Symbol | None  # (B, F)
    copy_ids: Symbol | None  # (B, S)
    places: Symbol  # (B, S): each state's token in reading order; -1 for the end marker and padding


class GraphEncoder:
    def __init__(self, layers: GraphLayers, embeddings: Embeddings, encoder: nn.Module, with_eos: bool) -> None:
        assert isinstance(encoder, Encoder)
        self.layers, self.graph = layers, layers.graph
        self.embeddings, self.encoder, self.config = embeddings, encoder, encoder.config
        self.with_eos = with_eos
        self.source = self.graph.input("source", ["B", "S"])
        self.tokens = self.graph.input("lengths", ["B"])
        self.lengths = (self.tokens + int(self.with_eos)).op("Max", 1)  # an empty row must not give NaN
        self.positions = self.graph.arange(self.source.size(1) + 1)

    def _ended(self, ids: Symbol) -> Symbol:
        """(B, S) to (S + 1, B), with the end marker after each row's tokens, whatever the host padded with."""
        widened = ids.op("Pad", [0, 0, 0, 1])
        count = self.tokens.unsqueeze(1)
        filling = self.graph.where(self.positions.equals(count), EOS if self.with_eos else PAD, PAD)
        return self.graph.where(self.positions < count, widened, filling).op("Transpose")

    def _flip(self, x: Symbol) -> Symbol:
        return x.op("ReverseSequence", self.lengths)

    def _embedded(self) -> Symbol:
        embeddings = self.embeddings
        table = embeddings.target if embeddings.source is None else embeddings.source
        parts = [self.layers.embed(table, self._ended(self.source))]
        if count := len(embeddings.factors):
            factors = self.graph.input("factors", ["B", "S", count])
            for index, table in enumerate(embeddings.factors):
                parts.append(self.layers.embed(table, self._ended(factors.op("Gather", index, axis=2))))
        return self.graph.op("Sum", *parts) if embeddings.summed else self.graph.join(parts)

    def _states(self) -> Symbol:
        """(S, B, H). A reversed input stays reversed."""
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

    def _features(self) -> Symbol | None:
        table = self.embeddings.tags
        if table is None:
            return None
        tags = self.graph.input("tags", ["B", "N"]).op("Pad", [0, 0, 0, 1])  # N may be 0
        return (self.layers.embed(table, tags) * (tags > EOS).to(FLOAT).unsqueeze(2)).sum(1)

    def _copy_ids(self) -> Symbol | None:
        if not self.config.copy:
            return None
        ids = self._ended(self.graph.input("copies", ["B", "S"]))
        return (self._flip(ids) if self.config.rnn_encoder_reverse_input else ids).op("Transpose")

    def _places(self) -> Symbol:
        places = self.positions.unsqueeze(0)
        if self.config.rnn_encoder_reverse_input:
            places = self.lengths.unsqueeze(1) - 1 - places
        return self.graph.where((places < self.tokens.unsqueeze(1)) & (places > -1), places, -1)

    def encode(self) -> Encoded:
        lengths = self.lengths.unsqueeze(1)
        real = self.positions < lengths
        states = self.graph.where(real.unsqueeze(2), self._states().op("Transpose", perm=[1, 0, 2]), 0.0)
        return Encoded(
            tokens=self.tokens,
            states=states,
            padding=self.graph.where(real, 0.0, -math.inf).unsqueeze(1),
            last=states.op("GatherND", lengths - 1, batch_dims=1),
            mean=states.sum(1) / lengths.to(FLOAT),
            features=self._features(),
            copy_ids=self._copy_ids(),
            places=self._places(),
        )
