"""The decoder and the head in the graph. `Decoder.step` is run on operations that add nodes."""

from collections.abc import Sequence
from functools import partial

from s2s.attention import DotAttention, MlpAttention
from s2s.backends.onnx_graph import FLOAT, Symbol
from s2s.backends.protocols import Step
from s2s.data.vocab import PAD, UNK
from s2s.model.onnx_decoder import GraphInputs, OnnxDecoder
from s2s.model.onnx_layers import GraphLayers
from s2s.model.recurrent.decoder import Decoder, StateInit
from s2s.model.recurrent.embeddings import Embeddings
from s2s.model.recurrent.head import Head
from s2s.model.recurrent.onnx.encoder import Encoded
from s2s.rnn import Cell


class GraphDecoder(OnnxDecoder):
    """The recurrent decoder in an ONNX graph. Its state is the previous output, then each layer's state tensors."""

    def __init__(
        self,
        layers: GraphLayers,
        inputs: GraphInputs,
        embeddings: Embeddings,
        decoder: Decoder,
        head: Head,
        encoded: Encoded,
        beam_size: int,
    ) -> None:
        super().__init__(inputs, len(embeddings.target), decoder.config.copy, beam_size)
        self.layers, self.encoded = layers, encoded
        self.embeddings, self.decoder, self.head, self.config = embeddings, decoder, head, decoder.config
        self.keys = self._keys()
        self.output_matrix = self._output_matrix()

        suffix = [encoded.last] if self.config.rnn_enc_last_hidden_concat_to_embedding else []
        suffix += [encoded.features] if encoded.features else []
        self.word_suffix = suffix
        self.is_token = inputs.positions < self.lengths.unsqueeze(1)

    def _keys(self) -> Symbol:
        attention, states = self.decoder.attention, self.encoded.states
        if isinstance(attention, MlpAttention):
            return self.layers.linear_3d(attention.key, states)
        assert isinstance(attention, DotAttention)
        keys = self.layers.linear_3d(attention.key, states) if attention.key else states
        return (keys * attention.scale).op("Transpose", perm=[0, 2, 1])

    def _output_matrix(self) -> Symbol:
        head = self.head
        weight = self.embeddings.target if head.weight is None else head.weight
        factors = head.row_factors(weight)
        matrix = self.layers.weight(weight)
        return matrix if factors is None else matrix * self.layers.weight(factors)

    def first_state(self) -> list[Symbol]:
        summary = self.encoded.mean if self.config.rnn_decoder_state_init == "avg" else self.encoded.last
        zeros = partial(self.layers.zeros, self.lengths.size(0))
        parts = []
        for start in self.decoder.starts:
            assert isinstance(start, StateInit)
            mapped = self.layers.norm(start.norm, self.layers.linear(start.linear, summary))
            parts.append(self.layers.lhuc(start.lhuc, mapped.op("Tanh")))
        return [zeros(self.config.layer_size), *(parts or map(zeros, self.decoder.state_sizes))]

    def step(self, tokens: Symbol, state: Sequence[Symbol], owners: Symbol) -> tuple[Symbol, Symbol, list[Symbol]]:
        if self.config.copy:
            tokens = self.graph.where(tokens < self.vocab_size, tokens, UNK)
        suffix = [part.take(owners) for part in self.word_suffix]
        word = self.graph.join([self.layers.embed(self.embeddings.target, tokens), *suffix])
        operations = _Operations(self, state[1:], owners)
        step = self.decoder.step(operations, word, state[0])
        attention = step.attention
        if self.config.rnn_encoder_reverse_input:
            attention = attention.op("ReverseSequence", self.encoded.lengths.take(owners), batch_axis=0, time_axis=1)
        attention = self.graph.where(self.is_token.take(owners), attention, -1.0)
        return self._logprobs(step, owners), attention, [step.output, *operations.parts]

    def _logprobs(self, step: Step[Symbol], owners: Symbol) -> Symbol:
        head = self.head
        hidden = self.layers.linear(head.projection, step.output) if head.projection else step.output
        logits = hidden.op("Gemm", self.output_matrix, self.layers.weight(head.bias), transB=1)
        if not (head.gate and self.encoded.copy_ids):
            return logits.op("LogSoftmax")
        logit = self.layers.linear(head.gate, self.graph.join([step.word, step.output, step.context]))
        # Softmax, since a runtime's sigmoid may round a small probability to 0.
        generating, copying = logit.op("Pad", [0, 0, 0, 1]).op("Softmax").split([1, 1])
        attended, copy_ids = copying * step.attention, self.encoded.copy_ids.take(owners)
        copies = attended * (copy_ids > PAD).to(FLOAT)
        generating = generating + (attended - copies).op("ReduceSum", [1])
        generated = self.widened(generating * logits.op("Softmax"))
        return generated.op("ScatterElements", copy_ids, copies, axis=1, reduction="add").op("Log")

    def scores(self, queries: Symbol, owners: Symbol) -> Symbol:
        """Returns the attention scores (N, 1, S) of queries (N, Q)."""
        attention = self.decoder.attention
        assert isinstance(attention, MlpAttention | DotAttention)
        queries = (self.layers.linear(attention.query, queries) if attention.query else queries).unsqueeze(1)
        if isinstance(attention, DotAttention):
            return queries @ self.keys.take(owners)
        hidden = self.layers.norm(attention.norm, self.keys.take(owners) + queries)
        return (hidden.op("Tanh") @ self.layers.weight(attention.score.weight.t())).reshape(0, 1, -1)


class _Operations:
    """`StepOperations` on the graph. They leave the layers' next states in `parts`."""

    def __init__(self, owner: GraphDecoder, parts: Sequence[Symbol], sentences: Symbol) -> None:
        self.owner, self.layers, self.decoder = owner, owner.layers, owner.decoder
        self.sentences = sentences
        self.join = owner.graph.join
        self.parts = list(parts)

    def layer(self, index: int, inputs: Sequence[Symbol]) -> Symbol:
        cell, count = self.decoder.layers[index], self.decoder.state_count
        assert isinstance(cell, Cell)
        span = slice(index * count, (index + 1) * count)
        self.parts[span] = self.layers.cell(cell, self.layers.linear(cell.input, self.join(inputs)), self.parts[span])
        return self.layers.lhuc(cell.lhuc, self.parts[span][0])

    def add(self, x: Symbol, y: Symbol) -> Symbol:
        return x + y

    def attend(self, query: Sequence[Symbol]) -> tuple[Symbol, Symbol]:
        encoded, rows = self.owner.encoded, self.sentences
        weights = (self.owner.scores(self.join(query), rows) + encoded.padding.take(rows)).op("Softmax")
        return (weights @ encoded.states.take(rows)).op("Flatten", axis=2), weights.op("Flatten", axis=2)

    def output(self, top: Symbol, context: Symbol) -> Symbol:
        decoder, linear = self.decoder, self.layers.linear
        if decoder.config.rnn_context_gating:
            gate = linear(decoder.gate, self.join([top, context])).op("Sigmoid")
            from_context = linear(decoder.gated_context, context)
            mapped = from_context + gate * (linear(decoder.gated_output, top) - from_context)
        else:
            mapped = linear(decoder.hidden, self.join([top, context]))
        return self.layers.norm(decoder.norm, mapped).op("Tanh")
