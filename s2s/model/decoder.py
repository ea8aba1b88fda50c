"""The decoder. `Decoding.step` defines it for training, scoring and search."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from s2s.attention import Memory, MlpAttention, make_attention
from s2s.backends.protocols import DecoderPlan, Sources, State, WholeDecoder
from s2s.backends.reference import Backend
from s2s.config.model import ModelConfig
from s2s.layers import (
    LayerNorm,
    Linear,
    Rates,
    amplitude,
    drop_embeddings,
    dropout_mask,
    optional_norm,
    parameter,
    scaled,
)
from s2s.model.support import WHOLE_DECODER
from s2s.rnn import Cell, CellStep


class DecoderState(NamedTuple):
    """Everything that differs between hypotheses. Each tensor has B * K rows."""

    output: Tensor  # (N, H): what the output layer reads, and the next step is fed
    layers: tuple[State, ...]
    coverage: Tensor | None

    def reorder(self, rows: Tensor) -> "DecoderState":
        layers = tuple(tuple(part.index_select(0, rows) for part in state) for state in self.layers)
        coverage = None if self.coverage is None else self.coverage.index_select(0, rows)
        return DecoderState(self.output.index_select(0, rows), layers, coverage)


class Word(NamedTuple):
    """The previous token, as one step takes it."""

    embedded: Tensor
    mapped: Tensor  # its share of the first layer's gates
    top_mask: Tensor | None
    candidate_masks: Sequence[Tensor | None]


class StateInit(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        size = config.rnn_num_hidden
        self.linear = Linear(size, size)
        self.norm = optional_norm(config.layer_normalization, size)
        self.lhuc = parameter(size) if config.has_lhuc("state_init") else None

    def forward(self, backend: Backend, summary: Tensor) -> Tensor:
        return scaled(backend.tanh(self.norm(self.linear(summary))), amplitude(self.lhuc))


class Decoder(nn.Module):
    def __init__(self, config: ModelConfig, source_positions: int) -> None:
        super().__init__()
        self.config = config
        size, depth = config.rnn_num_hidden, config.num_layers[1]
        self.word_size = config.num_embed[1] + (size if config.rnn_enc_last_hidden_concat_to_embedding else 0)
        self.query_has_word = config.rnn_attention_use_prev_word and config.rnn_attention_type != "bilinear"
        self.attends_after = 0 if config.rnn_attention_in_upper_layers else depth - 1
        inputs = [self.word_size + size] + [2 * size if k > self.attends_after else size for k in range(1, depth)]
        cells = [Cell(config.rnn_cell_type, width, size, config.has_lhuc("decoder")) for width in inputs]
        self.layers = nn.ModuleList(cells)
        self.state_count = config.cell_kind.states
        learnt = 0 if config.rnn_decoder_state_init == "zero" else depth * self.state_count
        self.starts = nn.ModuleList(StateInit(config) for _ in range(learnt))
        self.attention = make_attention(config, size + self.word_size * self.query_has_word, source_positions)
        if config.rnn_context_gating:
            self.gate = Linear(2 * size, size)
            self.gated_output, self.gated_context = Linear(size, size), Linear(size, size)
        else:
            self.hidden = Linear(2 * size, size)
        self.norm = optional_norm(config.layer_normalization, size)

    def first_state(self, backend: Backend, memory: Memory) -> DecoderState:
        zeros, count = torch.zeros_like(memory.last), self.state_count
        averaged = self.config.rnn_decoder_state_init == "avg"
        summary = memory.states.sum(1) / memory.lengths[:, None] if averaged else memory.last
        parts = [start(backend, summary) for start in self.starts] or [zeros] * (count * len(self.layers))
        layers = tuple(tuple(parts[k : k + count]) for k in range(0, len(parts), count))
        return DecoderState(zeros, layers, self.attention.start(memory))

    def plan(self) -> DecoderPlan | None:
        """The weights for a `WholeDecoder`, if one supports this architecture."""
        config = self.config
        if not WHOLE_DECODER.covers(config):
            return None
        attention = self.attention
        assert isinstance(attention, MlpAttention)
        score_norm = attention.norm.weights if attention.norm else None
        top_norm = self.norm.weights if isinstance(self.norm, LayerNorm) else None
        return DecoderPlan(
            [cell.weights() for cell in self.layers if isinstance(cell, Cell)],
            [config.is_residual(index) for index in range(len(self.layers))],
            self.attends_after,
            self.query_has_word,
            attention.query.weight,
            attention.score.weight[0],
            score_norm,
            self.hidden.weight,
            self.hidden.bias,
            top_norm,
        )

    def sources(self, memory: Memory, keys: Tensor, start: DecoderState) -> Sources:
        suffix = memory.last if self.config.rnn_enc_last_hidden_concat_to_embedding else None
        return Sources(keys, memory.states, memory.lengths, start.layers, suffix)


class Decoding:
    """The decoder at work on one batch of sources."""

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
        """Go on with some of the sources only. For search, where there is no dropout."""
        self._attend_to(self.memory.select(sentences), self.keys.index_select(0, sentences))

    def _inputs(self, embedded: Tensor) -> tuple[Tensor, Tensor | None, list[Tensor | None]]:
        """For all steps: the first layer's known input, and masks for the top layer and each layer's candidates."""
        (steps, rows, _), size = embedded.shape, self.config.rnn_num_hidden
        embedded = drop_embeddings(embedded, self.rates)
        if self.config.rnn_enc_last_hidden_concat_to_embedding:
            last = self.memory.last[:, None].expand(-1, rows // len(self.memory.last), -1).flatten(0, 1)
            embedded = torch.cat([embedded, last.expand(steps, -1, -1)], -1)
        top = dropout_mask(embedded, self.rates.output, steps, rows, 2 * size)
        candidates = [dropout_mask(embedded, self.rates.recurrent, steps, rows, size) for _ in self.cells]
        return embedded, top, candidates

    def words(self, embedded: Tensor) -> Sequence[Word]:
        """Target embeddings (T, N, E) to the input of each step."""
        embedded, top, candidates = self._inputs(embedded)
        by_step = ([None] * len(embedded) if mask is None else mask.unbind() for mask in (top, *candidates))
        parts = zip(embedded.unbind(), self.cells[0].map_known(embedded), *by_step, strict=True)
        return [Word(word, mapped, mask, masks) for word, mapped, mask, *masks in parts]

    def follow(self, embedded: Tensor, start: DecoderState, whole: WholeDecoder | None) -> Tensor:
        """All steps: target embeddings (T, B, E) to outputs (T, B, H)."""
        if whole:
            words, top, candidates = self._inputs(embedded)
            masks = [cell.masks(part) for cell, part in zip(self.cells, candidates, strict=True)]
            return whole.follow(self.decoder.sources(self.memory, self.keys, start), words, masks, top)
        state, outputs = start, []
        for word in self.words(embedded):
            state, _ = self.step(word, state)
            outputs.append(state.output)
        return torch.stack(outputs)

    def step(self, word: Word, state: DecoderState) -> tuple[DecoderState, Tensor]:
        """The next state, and the attention weights (N, S)."""
        x, context, layers = state.output, None, []
        for index, (cell, before) in enumerate(zip(self.cells, state.layers, strict=True)):
            inputs = x if context is None else torch.cat([x, context], -1)
            output, after = cell(inputs, before, None if index else word.mapped, word.candidate_masks[index])
            x = x + output if self.config.is_residual(index) else output
            layers.append(after)
            if index == self.decoder.attends_after:
                query = torch.cat([word.embedded, x], -1) if self.decoder.query_has_word else x
                attended = self.attend(query, state.coverage)
                context = attended.context.flatten(0, 1)
        assert context is not None
        output = self._output(x, context, word.top_mask)
        return DecoderState(output, tuple(layers), attended.coverage), attended.weights.flatten(0, 1)

    def _output(self, x: Tensor, context: Tensor, mask: Tensor | None) -> Tensor:
        u = self.top[0](scaled(torch.cat([x, context], -1), mask))
        if self.config.rnn_context_gating:
            u = torch.lerp(self.top[2](context), self.top[1](x), u.sigmoid())
        return self.backend.tanh(self.decoder.norm(u))
