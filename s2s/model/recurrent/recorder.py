"""Records the attention model's loss and search on a tape. The decoder's step is `Decoder.step` itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from s2s.attention import Memory, MlpAttention
from s2s.backends.cpu import recurrence
from s2s.backends.cpu.backward import Value
from s2s.backends.cpu.beams import Scores, TapedBeam, listed_logits, mixed
from s2s.backends.cpu.kernels import TANH_CODE
from s2s.backends.cpu.losses import Copying, LabelRows, Scored, output_loss
from s2s.backends.cpu.recurrence import TapedMemory, TapedState
from s2s.backends.cpu.sizes import fixed_size
from s2s.backends.cpu.tape import Picks, Tape
from s2s.backends.protocols import Step
from s2s.data.batches import SourceBatch
from s2s.model.layers import Linear, Rates, rates_of
from s2s.model.recordings import Objective
from s2s.model.recurrent.decoder import Decoder, StateInit
from s2s.model.recurrent.embeddings import Embeddings
from s2s.model.recurrent.encoder import Encoder, ImageEncoder
from s2s.model.recurrent.head import Head
from s2s.model.taping import (
    CellMasks,
    TapedCell,
    TapedSource,
    TapedTarget,
    bidirectional,
    concatenated,
    flipped_positions,
    linear_weights,
    norm_weights,
)
from s2s.rnn import Cell


class _TanhLayer(NamedTuple):
    weight: Value
    bias: Value | None
    norm: Value | None

    @classmethod
    def of(cls, tape: Tape, linear: Linear, norm: object) -> "_TanhLayer":
        return cls(*linear_weights(tape, linear), concatenated(tape, norm_weights(tape, norm)))

    def __call__(self, tape: Tape, x: Value, to: Value | None = None, exact: bool = False) -> Value:
        mapped = tape.product(x, self.weight, self.bias, exact=exact)
        to = to or tape.new(mapped.data, mapped.width)
        recurrence.cell(tape, TANH_CODE, [mapped], None, None, self.norm, [to])
        return to


class _Start(NamedTuple):
    """The decoder's weights, and what it needs of each source."""

    cells: Sequence[TapedCell]
    query_weight: Value
    top: _TanhLayer
    attended: TapedMemory
    states: Sequence[Value | None]  # the initial h and c of each layer
    suffix: Value | None


@dataclass
class _TapeOperations:
    """`StepOperations` that write to a tape."""

    tape: Tape
    start: _Start
    mapped: Value  # the word's projection onto the first layer's gates
    states: Sequence[TapedState]
    result: Value  # where the output goes
    owners: Picks | None
    masks: Sequence[CellMasks]  # the first layer's input mask leaves out the word
    top_mask: Value | None = None
    first: int = 0  # before this step, the output that is fed back is 0

    def layer(self, index: int, inputs: Sequence[Value]) -> Value:
        tape, cell, masks = self.tape, self.start.cells[index], self.masks[index]
        if index:
            mapped = tape.product(tape.join(inputs, masks.inputs), cell.input_weight, cell.input_bias)
        else:
            fed = tape.join(inputs[1:], masks.inputs)
            weight = cell.input_weight.columns(fixed_size(cell.input_weight.width) - fixed_size(fed.width), fed.width)
            mapped = tape.product(fed, weight, into=self.mapped, first=self.first)
        count = len(cell.state_sizes)
        return cell.step(mapped, self.states[index * count : (index + 1) * count], masks)

    def add(self, x: Value, y: Value) -> Value:
        return self.tape.add(x, y)

    def attend(self, query: Sequence[Value]) -> tuple[Value, Value]:
        mapped = self.tape.product(self.tape.join(query), self.start.query_weight)
        return recurrence.attention(self.tape, mapped, self.start.attended, self.owners)

    def output(self, top: Value, context: Value) -> Value:
        return self.start.top(self.tape, self.tape.join([top, context], self.top_mask), self.result)


def _last_positions(job: Any) -> np.ndarray:
    lengths = job.source.lengths.numpy()
    return np.arange(len(lengths)) * len(job.source.tokens) + lengths - 1


def _real_positions(job: Any) -> np.ndarray:
    lengths, positions = job.source.lengths.numpy()[:, None], np.arange(len(job.source.tokens))
    return np.where(positions < lengths, np.arange(len(lengths))[:, None] * len(positions) + positions, -1)


def _copy_ids(source: SourceBatch, reverse: bool) -> np.ndarray:
    assert source.copy_ids is not None
    ids = source.copy_ids.numpy()
    return (np.take_along_axis(ids, flipped_positions(source), 0) if reverse else ids).T


def _sampled(tape: Tape, weight: Value, bias: Value) -> tuple[Value, Value]:
    """Returns the output layer of a batch's sampled softmax."""
    picks = Picks(tape.ids(lambda job: job.sample.ids.numpy()), tape.size(lambda job: len(job.sample.ids)))
    offsets = tape.floats(lambda job: job.sample.offsets.numpy(), picks.rows, 1)
    return tape.gathered(weight, picks), tape.add(tape.gathered(bias.as_column(), picks), offsets)


@dataclass
class RecurrentRecorder:
    embeddings: Embeddings
    encoder: Encoder | ImageEncoder
    decoder: Decoder
    head: Head
    encode: Callable[[SourceBatch, Rates], Memory]  # in torch, for the encoders that have no recording
    softmax: Tensor | None  # the output layer's matrix, if the weights never change

    def _embed_source(self, tape: Tape, source: TapedSource) -> Value:
        embeddings = self.embeddings
        if embeddings.reads_vectors:
            return tape.floats(
                lambda job: job.source.tokens.numpy(), source.rows, embeddings.source_width, source.steps
            )

        def factor(number: int) -> Picks:
            return source.picks(lambda job: job.source.factors.numpy()[..., number])

        table = embeddings.target if embeddings.source is None else embeddings.source
        parts = [tape.gathered(tape.weight(table), source.tokens)]
        parts += [tape.gathered(tape.weight(table), factor(k)) for k, table in enumerate(embeddings.factors)]
        while embeddings.summed and len(parts) > 1:
            parts[:2] = [tape.add(*parts[:2])]
        return tape.join(parts)

    def _source_states(self, tape: Tape, source: TapedSource, rates: Rates) -> Value:
        """Records the encoder and returns its states (B, S, H). The values at padding are never read."""
        config, encoder, encode = self.decoder.config, self.encoder, self.encode
        if not isinstance(encoder, Encoder) or config.has_lhuc("encoder"):
            return tape.by_torch(lambda job: encode(job.source, rates).states, source.by_row.rows, config.source_size)
        x = source.drop_embeddings(self._embed_source(tape, source), rates)
        first = encoder.rightward, encoder.leftward
        x = tape.join(bidirectional(source, first, x, None, rates, config.rnn_encoder_reverse_input))
        for index, cell in enumerate(encoder.layers, 1):
            assert isinstance(cell, Cell)
            output = TapedCell(tape, cell).layer(source, x, None, rates)
            x = tape.add(x, output) if config.is_residual(index) else output
        return tape.gathered(source.dropout(x, rates.output), source.by_row)

    def _start(self, tape: Tape, source: TapedSource, rates: Rates) -> _Start:
        decoder, config, attention = self.decoder, self.decoder.config, self.decoder.attention
        assert isinstance(attention, MlpAttention)
        values = self._source_states(tape, source, rates)
        summary = last = tape.gathered(values, Picks(tape.ids(_last_positions), source.rows))
        if config.rnn_decoder_state_init == "avg":
            shares = tape.floats(lambda job: 1 / job.source.lengths.numpy(), source.rows, 1)
            summary = tape.gathered(values, Picks(tape.ids(_real_positions), source.rows, summed=source.steps), shares)
        starts = [start for start in decoder.starts if isinstance(start, StateInit)]
        states = [_TanhLayer.of(tape, start.linear, start.norm)(tape, summary, exact=True) for start in starts]
        suffix = [last] if config.rnn_enc_last_hidden_concat_to_embedding else []
        suffix += filter(None, [source.tags(self.embeddings.tags)])
        keys = tape.product(values, tape.weight(attention.key.weight))
        scorer = tape.join([tape.weight(attention.score.weight), *norm_weights(tape, attention.norm)])
        return _Start(
            [TapedCell(tape, cell) for cell in decoder.layers if isinstance(cell, Cell)],
            tape.weight(attention.query.weight),
            _TanhLayer.of(tape, decoder.hidden, decoder.norm),
            TapedMemory(keys, values, source.lengths, source.steps, scorer),
            states or [None] * len(decoder.state_sizes),
            concatenated(tape, suffix),
        )

    def _output_layer(self, tape: Tape) -> tuple[Value, Value]:
        head, embeddings = self.head, self.embeddings
        if self.softmax is not None or head.scale is None:
            weight = tape.weight(head.weights(embeddings)[0] if self.softmax is None else self.softmax)
        else:
            weight = tape.by_torch(
                lambda _: head.weights(embeddings)[0], len(head.bias), self.decoder.config.output_size
            )
        return weight, tape.weight(head.bias)

    def _project(self, tape: Tape, x: Value) -> Value:
        return tape.product(x, tape.weight(self.head.projection.weight)) if self.head.projection else x

    def _copying(self, tape: Tape, source: TapedSource, step: Step[Value], owners: Picks | None) -> Copying:
        gate, reverse = self.head.gate, self.decoder.config.rnn_encoder_reverse_input
        assert gate and gate.bias is not None
        gates = tape.projected(step[:3], tape.weight(gate.weight), tape.weight(gate.bias))
        ids = tape.ids(lambda job: _copy_ids(job.source, reverse))
        return Copying(gates, step.attention, source.lengths, ids, owners)

    @property
    def _reads_whole_word(self) -> bool:
        """Returns whether the copy gate or the query needs [word, suffix]. The first layer takes them separately."""
        return bool(self.head.gate or self.decoder.query_has_word)

    def _follow(self, tape: Tape, start: _Start, target: TapedTarget, rates: Rates) -> Step[Value]:
        """Records `Decoding.force_decode`. Contexts and attention are kept for all steps only if the model copies."""
        decoder, config, rows = self.decoder, self.decoder.config, target.rows
        masks, word_mask = [], None
        for index, cell in enumerate(start.cells):
            state = tape.mask(rates.states, rows, config.layer_size)
            inputs = tape.mask(rates.inputs, rows, cell.input_weight.width if index else config.layer_size)
            word_mask = word_mask if index else tape.mask(rates.inputs, rows, decoder.word_size)
            masks.append(CellMasks(inputs, state))
        word = target.drop_embeddings(target.embedded(self.embeddings.target), rates)
        top_mask = tape.mask(rates.output, rows, config.layer_size + config.source_size, target.steps)
        candidates = (tape.mask(rates.recurrent, rows, config.rnn_num_hidden, target.steps) for _ in masks)
        masks = [layer._replace(candidates=mask) for layer, mask in zip(masks, candidates, strict=True)]

        suffix, initial = target.of_sources(start.suffix), list(map(target.of_sources, start.states))
        mapped = target.mapped(word, suffix, start.cells[0].input_weight, start.cells[0].input_bias, word_mask)
        if suffix and self._reads_whole_word:
            word = tape.join([word, target.at_each_step(suffix)])
        with tape.loop(rows, target.steps):
            fed, output = recurrence.carried(tape, config.layer_size, None, kept=True)
            states = [recurrence.carried(tape, *both) for both in zip(decoder.state_sizes, initial, strict=True)]
            operations = _TapeOperations(tape, start, mapped, states, output, target.owners, masks, top_mask, first=1)
            step = decoder.step(operations, word, fed)
            results = [recurrence.all_steps(tape, x) for x in step[1 : 4 if self.head.gate else 2]]
        return Step(word, *results, *step[1 + len(results) :])

    def loss(self, tape: Tape, source: TapedSource, target: TapedTarget, objective: Objective) -> Scored:
        dropout = objective.dropout
        start = self._start(tape, source, rates_of(dropout, 0))
        step = self._follow(tape, start, target, rates_of(dropout, 1))
        places = Picks(tape.ids(lambda job: job.positions.numpy()), tape.size(lambda job: len(job.positions)))
        ids = tape.ids(lambda job: job.labels.numpy())
        labels = LabelRows(ids, places, target.steps, target.rows, objective.smoothing, objective.generator_weight)
        mask = tape.mask(dropout.output_dropout if dropout else 0, places.rows, step.output.width)
        hidden = self._project(tape, tape.join([tape.gathered(step.output, places)], mask))
        copying = self._copying(tape, source, step, target.owners) if self.head.gate else None
        weight, bias = self._output_layer(tape)
        if objective.is_sampled:
            weight, bias = _sampled(tape, weight, bias)
            labels = labels._replace(spread=tape.floats(lambda job: job.sample.spread.numpy(), 1, bias.data.rows).data)
        return output_loss(tape, hidden, weight, bias, labels, copying)

    def search(self, tape: Tape, source: TapedSource, beam: TapedBeam, listed: bool) -> Callable[[], Scores]:
        decoder, table = self.decoder, self.embeddings.target
        start, (weight, bias) = self._start(tape, source, Rates()), self._output_layer(tape)
        map_word = start.cells[0].search_start(start.suffix, table.shape[1], beam.owners)

        def carried(size: int, first: Value | None) -> TapedState:
            return recurrence.carried_in_a_search(tape, size, first, beam.parents, source.rows)

        def record() -> Scores:
            word = tape.gathered(tape.weight(table), beam.fed)
            mapped, (fed, output) = map_word(word), carried(decoder.config.layer_size, None)
            if start.suffix and self._reads_whole_word:
                word = tape.join([word, tape.gathered(start.suffix, beam.owners)])
            states, masks = list(map(carried, decoder.state_sizes, start.states)), [CellMasks()] * len(start.cells)
            step = decoder.step(_TapeOperations(tape, start, mapped, states, output, beam.owners, masks), word, fed)
            x = self._project(tape, step.output)
            logits = listed_logits(tape, x, weight, bias, beam) if listed else tape.product(x, weight, bias)
            if not self.head.gate:
                return Scores(logits, normalised=False)
            return mixed(tape, logits, self._copying(tape, source, step, beam.owners))

        return record
