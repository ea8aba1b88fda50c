"""Weights, linear maps, norms and cells as ONNX operators. They follow `backends/reference.py`."""

from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor, nn

from s2s.backends.int8 import as_int8, is_rounded
from s2s.backends.onnx_graph import FLOAT, GraphBuilder, Symbol
from s2s.backends.protocols import Norm
from s2s.backends.reference import NORM_EPSILON
from s2s.data.vocab import EOS
from s2s.model.layers import LayerNorm, Linear, lhuc_scale
from s2s.model.onnx_decoder import GraphInputs
from s2s.rnn import Cell


class GraphLayers:
    """A builder of a network's layers in an ONNX graph. It stores each parameter once, however often it is used."""

    def __init__(self, graph: GraphBuilder, network: nn.Module, int8: bool) -> None:
        self.graph = graph
        matrices: Iterable[Tensor] = filter(is_rounded, network.parameters())
        self.stored = {weight: self._store(weight, int8) for weight in matrices}

    def _store(self, weight: Tensor, int8: bool) -> Symbol:
        """Adds a weight to the graph. A runtime dequantises an int8 weight once, when it loads the file."""
        if not int8:
            return self.graph.constant(weight.numpy())
        numbers, scales = (self.graph.constant(part.numpy()) for part in as_int8(weight))
        return numbers.to(FLOAT) * scales

    def weight(self, tensor: Tensor) -> Symbol:
        if tensor not in self.stored:
            self.stored[tensor] = self.graph.constant(tensor.numpy())
        return self.stored[tensor]

    def zeros(self, rows: Symbol, size: int) -> Symbol:
        return self.graph.full(rows, self.graph.constant(np.zeros(size)))

    def embed(self, table: Tensor, ids: Symbol) -> Symbol:
        return self.weight(table).op("Gather", ids)

    def embed_tags(self, table: Tensor | None, inputs: GraphInputs) -> Symbol | None:
        """Returns the sum of the embeddings of each row's known tags, or None without a table."""
        if table is None:
            return None
        tags = inputs.tags.op("Pad", [0, 0, 0, 1])  # a row may have no tags
        return (self.embed(table, tags) * (tags > EOS).to(FLOAT).unsqueeze(2)).sum(1)

    def with_tags(self, x: Symbol, tags: Symbol | None) -> Symbol:
        """Appends the tags' embedding, if any, at every position: (S, B, n) becomes (S, B, n + E)."""
        if tags is None:
            return x
        shape = self.graph.op("Concat", x.op("Shape", end=2), [1], axis=0)
        return self.graph.join([x, tags.op("Expand", shape)])

    def linear(self, layer: Linear, x: Symbol) -> Symbol:
        bias = [] if layer.bias is None else [self.weight(layer.bias)]
        return x.op("Gemm", self.weight(layer.weight), *bias, transB=1)

    def linear_3d(self, layer: Linear, x: Symbol) -> Symbol:
        """Applies the layer to (A, B, in), giving (A, B, out). `linear` takes only (N, in)."""
        shape = self.graph.op("Concat", x.op("Shape", end=2), [len(layer.weight)], axis=0)
        return self.linear(layer, x.op("Flatten", axis=2)).op("Reshape", shape)

    def _normalize(self, x: Symbol, norm: Norm) -> Symbol:
        gain, offset = map(self.weight, norm)
        if norm[0].dim() == 1:
            return x.op("LayerNormalization", gain, offset, epsilon=NORM_EPSILON)
        blocks, size = norm[0].shape
        ones = self.graph.constant(np.ones(size))
        normalized = x.reshape(0, blocks, size).op("LayerNormalization", ones, epsilon=NORM_EPSILON)
        return (normalized * gain + offset).op("Flatten")

    def norm(self, layer: nn.Module | None, x: Symbol) -> Symbol:
        return self._normalize(x, layer.weights) if isinstance(layer, LayerNorm) else x

    def lhuc(self, weight: Tensor | None, x: Symbol) -> Symbol:
        scale = lhuc_scale(weight)
        return x if scale is None else x * self.weight(scale)

    def cell(self, cell: Cell, a: Symbol, state: Sequence[Symbol]) -> list[Symbol]:
        """Returns the cell's next state, given the projected input `a`."""
        b = self.linear(cell.recurrent, state[0])
        norms = cell.weights().norms
        if cell.kind.norm == "whole":
            a, b = self._normalize(a, norms[0]), self._normalize(b, norms[1])
        if cell.kind.family == "lstm":
            h, c = self._lstm(cell, a + b, state[1], norms)
            return [self.linear(cell.projection, h) if cell.projection else h, c]
        if cell.kind.family == "gru":
            return self._gru(cell, a, b, state[0], norms)
        return [(a + b).op(cell.kind.activation.capitalize())]

    def _lstm(self, cell: Cell, gates: Symbol, c: Symbol, norms: Sequence[Norm]) -> list[Symbol]:
        if cell.kind.norm == "gate":
            gates = self._normalize(gates, norms[0])
        i, f, g, o = gates.split([cell.size] * 4)
        c = f.op("Sigmoid") * c + i.op("Sigmoid") * g.op("Tanh")
        return [o.op("Sigmoid") * (self._normalize(c, norms[-1]) if norms else c).op("Tanh"), c]

    def _gru(self, cell: Cell, a: Symbol, b: Symbol, h: Symbol, norms: Sequence[Norm]) -> list[Symbol]:
        def per_gate(x: Symbol, index: int) -> Symbol:
            return self._normalize(x, norms[index]) if cell.kind.norm == "gate" else x

        a_rz, a_n = a.split([2 * cell.size, cell.size])
        b_rz, b_n = b.split([2 * cell.size, cell.size])
        r, z = per_gate(a_rz + b_rz, 0).op("Sigmoid").split([cell.size] * 2)
        n = per_gate(a_n + r * b_n, 1).op("Tanh")
        return [n + z * (h - n)]

    def layer(self, cell: Cell, inputs: Symbol) -> Symbol:
        """Runs a cell left to right over (S, B, in). It uses Scan, as ONNX's LSTM and GRU have no layer norms."""
        zeros = [self.zeros(inputs.size(1), size) for size in cell.weights().state_sizes]
        mapped = self.linear_3d(cell.input, inputs)
        outputs = self.graph.scan(lambda a, state: self.cell(cell, a, state), mapped, zeros)
        return self.lhuc(cell.lhuc, outputs)

    def bidirectional(self, cells: Sequence[Cell], x: Symbol, lengths: Symbol) -> Symbol:
        """Runs a left-to-right and a right-to-left cell over (S, B, in), and joins their outputs."""
        behind = self.layer(cells[1], x.op("ReverseSequence", lengths)).op("ReverseSequence", lengths)
        return self.graph.join([self.layer(cells[0], x), behind])
