"""The decoder. `Decoder.step` defines it for training, scoring and search, on every backend."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from s2s.attention import Memory, MlpAttention, make_attention
from s2s.backends.protocols import DecoderPlan, Rows, Sources, State, Step, StepOperations, TanhLayer, WholeDecoder
from s2s.backends.reference import Backend, joined, scaled
from s2s.config.recurrent import RecurrentConfig
from s2s.model.layers import (
    LayerNorm,
    Linear,
    Rates,
    drop_embeddings,
    dropout_mask,
    for_rows,
    lhuc_scale,
    optional_norm,
    parameter,
)
from s2s.rnn import Cell, CellStep


class DecoderState(NamedTuple):
    """Everything that differs between hypotheses. Each tensor has B * K rows."""

    output: Tensor  # (N, H): the input of the output layer, and of the next step (input feeding)
    layers: tuple[State, ...]
    coverage: Tensor | None

    def reorder(self, rows: Tensor) -> "DecoderState":
        layers = tuple(tuple(part.index_select(0, rows) for part in state) for state in self.layers)
        coverage = None if self.coverage is None else self.coverage.index_select(0, rows)
        return DecoderState(self.output.index_select(0, rows), layers, coverage)


class StepInput(NamedTuple):
    """The previous token, as one step takes it."""

    embedded: Tensor
    mapped: Tensor  # its projection onto the first layer's gates
    top_mask: Tensor | None
    candidate_masks: Sequence[Tensor | None]


class StateInit(nn.Module):
    def __init__(self, config: RecurrentConfig, size: int) -> None:
        super().__init__()
        self.linear = Linear(config.source_size, size)
        self.norm = optional_norm(config.layer_normalization, size)
        self.lhuc = parameter(size) if config.has_lhuc("state_init") else None

    def weights(self) -> TanhLayer:
        assert self.linear.bias is not None
        norm = self.norm.weights if isinstance(self.norm, LayerNorm) else None
        return TanhLayer(self.linear.weight, self.linear.bias, norm)


class Decoder(nn.Module):
    def __init__(self, config: RecurrentConfig, source_positions: int, feature_size: int = 0) -> None:
        super().__init__()
        self.config = config
        size, context, depth = config.layer_size, config.source_size, config.num_layers[1]
        self.word_size = config.num_embed[1] + (context if config.rnn_enc_last_hidden_concat_to_embedding else 0)
        self.word_size += feature_size
        self.query_has_word = config.rnn_attention_use_prev_word and config.rnn_attention_type != "bilinear"
        self.attends_after = 0 if config.rnn_attention_in_upper_layers else depth - 1
        inputs = [self.word_size + size] + [size + context if k > self.attends_after else size for k in range(1, depth)]
        kind, lhuc = config.rnn_cell_type, config.has_lhuc("decoder")
        cells = [Cell(kind, width, config.rnn_num_hidden, lhuc, config.rnn_projection_size) for width in inputs]
        self.layers = nn.ModuleList(cells)
        self.state_count = config.cell_kind.states
        self.state_sizes = [size, config.rnn_num_hidden][: self.state_count] * depth  # of each layer's h and c
        learnt = [] if config.rnn_decoder_state_init == "zero" else self.state_sizes
        self.starts = nn.ModuleList(StateInit(config, part) for part in learnt)
        self.attention = make_attention(config, size + self.word_size * self.query_has_word, source_positions)
        if config.rnn_context_gating:
            self.gate = Linear(size + context, size)
            self.gated_output, self.gated_context = Linear(size, size), Linear(context, size)
        else:
            self.hidden = Linear(size + context, size)
        self.norm = optional_norm(config.layer_normalization, size)

    def first_state(self, backend: Backend, memory: Memory) -> DecoderState:
        zeros, count = partial(memory.last.new_zeros, len(memory.last)), self.state_count
        averaged = self.config.rnn_decoder_state_init == "avg"
        summary = memory.states.sum(1) / memory.lengths[:, None] if averaged else memory.last
        starts = [start for start in self.starts if isinstance(start, StateInit)]
        learnt = backend.tanh_layers([start.weights() for start in starts], summary)
        parts = [scaled(part, lhuc_scale(start.lhuc)) for part, start in zip(learnt, starts, strict=True)]
        parts = parts or list(map(zeros, self.state_sizes))
        layers = tuple(tuple(parts[k : k + count]) for k in range(0, len(parts), count))
        return DecoderState(zeros(self.config.layer_size), layers, self.attention.start(memory))

    def step(self, operations: StepOperations[Rows], word: Rows, fed: Rows) -> Step[Rows]:
        """Runs one step from the previous token's embedding `word` and the previous output `fed`."""
        x = fed
        contexts: list[Rows] = []  # none, until the step has attended
        for index in range(len(self.layers)):
            output = operations.layer(index, [x, *contexts] if index else [word, x])
            x = operations.add(x, output) if self.config.is_residual(index) else output
            if index == self.attends_after:
                context, attention = operations.attend([word, x] if self.query_has_word else [x])
                contexts.append(context)
        return Step(word, operations.output(x, context), context, attention)

    def word_suffix(self, memory: Memory) -> Tensor | None:
        """Returns the vectors (B, n) that are concatenated to every target token's embedding, if any."""
        parts = [memory.last] if self.config.rnn_enc_last_hidden_concat_to_embedding else []
        if memory.features is not None:
            parts.append(memory.features)
        return joined(parts) if parts else None

    @property
    def is_plain(self) -> bool:
        config = self.config
        return config.rnn_attention_type == "mlp" and not (config.rnn_context_gating or config.has_lhuc("decoder"))

    def plan(self) -> DecoderPlan | None:
        """Returns the step and weights for a `WholeDecoder`, or None if none supports this architecture."""
        if not self.is_plain:
            return None
        attention = self.attention
        assert isinstance(attention, MlpAttention)
        score_norm = attention.norm.weights if attention.norm else None
        top_norm = self.norm.weights if isinstance(self.norm, LayerNorm) else None
        return DecoderPlan(
            self.step,
            [cell.weights() for cell in self.layers if isinstance(cell, Cell)],
            attention.query.weight,
            attention.score.weight.squeeze(0),
            score_norm,
            self.hidden.weight,
            self.hidden.bias,
            top_norm,
        )


class Decoding:
    """The decoder bound to one batch of encoded sources, a backend and dropout masks."""

    def __init__(self, decoder: Decoder, backend: Backend, memory: Memory, rates: Rates) -> None:
        self.decoder, self.config, self.backend, self.rates = decoder, decoder.config, backend, rates
        self.cells = [
            CellStep(cell, backend, len(memory.lengths), rates, known=0 if index else decoder.word_size)
            for index, cell in enumerate(decoder.layers)
            if isinstance(cell, Cell)
        ]
        gating = self.config.rnn_context_gating
        top = (decoder.gate, decoder.gated_output, decoder.gated_context) if gating else (decoder.hidden,)
        self.top = [linear.in_loop(backend) for linear in top]
        self._attend_to(memory, decoder.attention.keys(backend, memory))

    def _attend_to(self, memory: Memory, keys: Tensor) -> None:
        self.memory, self.keys = memory, keys
        self.attend = self.decoder.attention.bind(self.backend, memory, keys)

    def keep(self, sentences: Tensor) -> None:
        """Drops all sources but these. It is only for search, since it does not select from dropout masks."""
        self._attend_to(self.memory.select(sentences), self.keys.index_select(0, sentences))

    def copy_ids(self, rows: int) -> Tensor | None:
        """Returns the copy ids (N, S) of each row, or None if the model does not copy."""
        return None if self.memory.copy_ids is None else for_rows(self.memory.copy_ids, rows)

    def _inputs(self, embedded: Tensor) -> tuple[Tensor, Tensor | None, list[Tensor | None]]:
        """Returns all steps' word inputs, and the dropout masks of the top layer and each layer's candidates."""
        (steps, rows, _), size = embedded.shape, self.config.rnn_num_hidden
        embedded = drop_embeddings(embedded, self.rates)
        if (suffix := self.decoder.word_suffix(self.memory)) is not None:
            embedded = torch.cat([embedded, for_rows(suffix, rows).expand(steps, -1, -1)], -1)
        top = dropout_mask(embedded, self.rates.output, steps, rows, self.config.layer_size + self.config.source_size)
        candidates = [dropout_mask(embedded, self.rates.recurrent, steps, rows, size) for _ in self.cells]
        return embedded, top, candidates

    def words(self, embedded: Tensor) -> Sequence[StepInput]:
        """Turns target embeddings (T, N, E) into the input of each step."""
        embedded, top, candidates = self._inputs(embedded)
        by_step = ([None] * len(embedded) if mask is None else mask.unbind() for mask in (top, *candidates))
        parts = zip(embedded.unbind(), self.cells[0].map_known(embedded), *by_step, strict=True)
        return [StepInput(word, mapped, mask, masks) for word, mapped, mask, *masks in parts]

    def force_decode(
        self, embedded: Tensor, state: DecoderState, whole: WholeDecoder | None, in_full: bool
    ) -> Sequence[Tensor]:
        """Teacher-forces embeddings (T, B, E). Returns the outputs (T, B, H), or all `Step` fields if `in_full`."""
        if whole:
            words, top, candidates = self._inputs(embedded)
            masks = [cell.masks(part) for cell, part in zip(self.cells, candidates, strict=True)]
            sources = Sources(self.keys, self.memory.states, self.memory.lengths, state.layers)
            results = whole.force_decode(sources, words, masks, top, in_full)
            if not in_full:
                return results
            outputs, attention = results
            contexts = (attention.transpose(0, 1) @ self.memory.states).transpose(0, 1)
            return words, outputs, contexts, attention
        steps: list[Sequence[Tensor]] = []
        for word in self.words(embedded):
            state, step = self.step(word, state)
            steps.append(step if in_full else [step.output])
        return [torch.stack(field) for field in zip(*steps, strict=True)]

    def step(self, word: StepInput, state: DecoderState) -> tuple[DecoderState, Step[Tensor]]:
        operations = _TensorOperations(self, word, state)
        step = self.decoder.step(operations, word.embedded, state.output)
        return DecoderState(step.output, tuple(operations.layers), operations.coverage), step


class _TensorOperations:
    """`StepOperations` on tensors. They leave the next state's parts in `layers` and `coverage`."""

    def __init__(self, decoding: Decoding, word: StepInput, state: DecoderState) -> None:
        self.decoding = decoding
        self.word = word
        self.layers = list(state.layers)
        self.coverage = state.coverage

    def layer(self, index: int, inputs: Sequence[Tensor]) -> Tensor:
        mapped = None
        if index == 0:  # the word was mapped ahead of the loop
            mapped = self.word.mapped
            inputs = inputs[1:]
        cell = self.decoding.cells[index]
        output, self.layers[index] = cell(joined(inputs), self.layers[index], mapped, self.word.candidate_masks[index])
        return output

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y

    def attend(self, query: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        attended = self.decoding.attend(joined(query), self.coverage)
        self.coverage = attended.coverage
        return attended.context.flatten(0, 1), attended.weights.flatten(0, 1)

    def output(self, top: Tensor, context: Tensor) -> Tensor:
        decoding = self.decoding
        mapped = decoding.top[0](scaled(torch.cat([top, context], -1), self.word.top_mask))
        if decoding.config.rnn_context_gating:
            mapped = torch.lerp(decoding.top[2](context), decoding.top[1](top), mapped.sigmoid())
        return decoding.backend.tanh(decoding.decoder.norm(mapped))
