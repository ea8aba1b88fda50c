"""The transducer in the graph. It follows `predictor.py` and `backends/lattice.py`."""

from collections.abc import Sequence
from typing import NamedTuple

from s2s.backends.lattice import COPY, DELETE, INSERT, NEVER
from s2s.backends.onnx_graph import FLOAT, Symbol
from s2s.data.vocab import BOS, EOS, PAD, UNK
from s2s.model.onnx_decoder import GraphInputs, OnnxDecoder
from s2s.model.onnx_layers import GraphLayers
from s2s.model.transducer.parts import TAG_SCALE
from s2s.model.transducer.predictor import LEAST_PROBABILITY, Parts


class _Source(NamedTuple):
    """What a step needs of each sentence, or of each hypothesis's sentence."""

    states: Symbol  # (N, S, J)
    is_last: Symbol  # (N, S), like the next three
    is_token: Symbol
    copy_ids: Symbol
    can_copy: Symbol
    biases: Symbol  # (N, S, moves): NEVER for the moves that a position does not allow


def _log_add(a: Symbol, b: Symbol) -> Symbol:
    return a.op("Max", b) + ((a - b).op("Abs").op("Neg").op("Exp") + 1.0).op("Log")


def _log_sum(x: Symbol) -> Symbol:
    """Does what ReduceLogSumExp does over the last of three axes. ONNX Runtime does not vectorise that operator."""
    return x.op("ReduceMax", axes=[2], keepdims=0) - x.op("LogSoftmax").op("ReduceMax", axes=[2], keepdims=0)


class GraphTransducer(OnnxDecoder):
    """The transducer in ONNX. Its state is the LSTM's h and c, and the last step's log-probabilities of moves."""

    def __init__(self, layers: GraphLayers, parts: Parts, inputs: GraphInputs, copies: bool, beam_size: int) -> None:
        super().__init__(inputs, len(parts.moves.insert), copies, beam_size)
        self.layers, self.parts = layers, parts
        self.moves = INSERT + 2 * self.vocab_size
        self.weight = self.graph.op("Concat", *map(layers.weight, parts.moves.matrices()), axis=0)
        tags = layers.embed_tags(parts.embeddings.tags, inputs)
        self.tags = tags and tags * TAG_SCALE

        self.positions = positions = inputs.positions
        last = inputs.lengths.unsqueeze(1)
        is_last, is_token = positions.equals(last), positions < last
        self.is_before = positions.unsqueeze(0) <= positions.unsqueeze(1)
        copy_ids = inputs.ended(inputs.copies if copies else inputs.source * 0).op("Transpose")
        can_copy = copy_ids > EOS
        columns = self.graph.arange(self.graph.op("Identity", self.moves))
        closed = (is_last.unsqueeze(2) & (columns > INSERT + self.vocab_size - 1)) | (
            ~can_copy.unsqueeze(2) & columns.equals(COPY)
        )
        biases = closed.to(FLOAT) * NEVER + layers.weight(parts.moves.bias())
        self.source = _Source(self._states(inputs, self.tags), is_last, is_token, copy_ids, can_copy, biases)

    def _states(self, inputs: GraphInputs, tags: Symbol | None) -> Symbol:
        """Returns the encoder's states (B, S, J)."""
        encoder, lengths = self.parts.encoder, inputs.lengths + 1
        x = self.layers.with_tags(self.layers.embed(self.parts.embeddings.source, inputs.ended(inputs.source)), tags)
        for cells in encoder.layers():
            x = self.layers.bidirectional(cells, x, lengths)
        return self.layers.linear_3d(encoder.projection, self.layers.with_tags(x, tags)).op("Transpose", perm=[1, 0, 2])

    def first_state(self) -> list[Symbol]:
        zeros = self.layers.zeros(self.lengths.size(0), self.parts.decoder.cell.size)
        return [zeros, zeros, self.source.biases.op("Flatten")]  # the first step ignores the third part

    def _alpha(self, source: _Source, tokens: Symbol, paths: Symbol) -> Symbol:
        """Returns the forward log-probabilities (N, S) over source positions, after these tokens (N, 1)."""
        graph, paths = self.graph, paths.reshape(0, -1, self.moves)
        column = (tokens.op("Min", self.vocab_size - 1) + INSERT + self.positions * 0).unsqueeze(2)
        inserted, substituted = (
            graph.where(tokens < self.vocab_size, paths.op("GatherElements", at, axis=2).op("Squeeze", [2]), NEVER)
            for at in (column, column + self.vocab_size)
        )
        is_copy = source.copy_ids.equals(tokens) & source.can_copy
        copied = graph.where(is_copy, paths.op("Gather", COPY, axis=2), NEVER)
        moved_on = _log_add(substituted, copied).op("Pad", [0, 1, 0, -1], NEVER)
        at_first = graph.where(self.positions.equals(0), 0.0, NEVER)
        return graph.where(tokens.equals(BOS), at_first, _log_add(inserted, moved_on).op("LogSoftmax"))

    def _after_deletions(self, source: _Source, alpha: Symbol, deletions: Symbol) -> Symbol:
        before = deletions.op("CumSum", 1, exclusive=1)
        sums = self.graph.where(self.is_before, (alpha - before).unsqueeze(1), 10 * NEVER)
        passed = before + _log_sum(sums)
        return self.graph.where(source.is_token | source.is_last, passed, NEVER)

    def _next_token(self, source: _Source, paths: Symbol) -> Symbol:
        graph, size, probs = self.graph, self.vocab_size, paths.op("Exp")
        _, inserted, substituted = probs.sum(1).split([INSERT, size, size])
        by_token = self.widened((inserted + substituted).op("Max", LEAST_PROBABILITY))
        if self.copies:
            copies = probs.op("Gather", COPY, axis=2).op("Max", LEAST_PROBABILITY) * source.can_copy.to(FLOAT)
            ids = graph.where(source.can_copy, source.copy_ids, PAD)
            by_token = by_token.op("ScatterElements", ids, copies, axis=1, reduction="add")
        ended = graph.where(source.is_last, paths.op("Gather", DELETE, axis=2), 0.0).sum(1).unsqueeze(1)
        return graph.where(graph.arange(by_token.size(1)).equals(EOS), ended, by_token.op("Log"))

    def step(self, tokens: Symbol, state: Sequence[Symbol], owners: Symbol) -> tuple[Symbol, Symbol, list[Symbol]]:
        graph, layers, decoder = self.graph, self.layers, self.parts.decoder
        source = _Source._make(part.take(owners) for part in self.source)
        word = layers.embed(self.parts.embeddings.target, graph.where(tokens < self.vocab_size, tokens, UNK))
        word = graph.join([word, self.tags.take(owners)] if self.tags else [word])
        h, c = layers.cell(decoder.cell, layers.linear(decoder.cell.input, word), state[:2])
        hidden = (source.states + layers.linear(decoder.projection, h).unsqueeze(1)).op("Relu")
        moves = (hidden @ self.weight.op("Transpose") + source.biases).op("LogSoftmax")
        deletions = moves.op("Gather", DELETE, axis=2)
        passed = self._after_deletions(source, self._alpha(source, tokens.unsqueeze(1), state[2]), deletions)
        paths = passed.unsqueeze(2) + moves
        attention = passed.op("Exp") - (passed + deletions).op("Exp")
        attention = graph.where(source.is_token, attention, -1.0)
        return self._next_token(source, paths), attention, [h, c, paths.op("Flatten")]
