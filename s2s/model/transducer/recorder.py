"""Records the transducer's loss and search on a tape."""

from collections.abc import Callable
from typing import Any

import numpy as np

from s2s.backends.cpu.backward import Value
from s2s.backends.cpu.beams import EditSource, Scores, TapedBeam, edit_step
from s2s.backends.cpu.losses import Edits, Scored, lattice_loss
from s2s.backends.cpu.recurrence import carried_in_a_search
from s2s.backends.cpu.tape import Tape
from s2s.data.vocab import EOS, PAD
from s2s.model.layers import Rates, rates_of
from s2s.model.recordings import Objective
from s2s.model.taping import CellMasks, TapedCell, TapedSource, TapedTarget, bidirectional, linear_weights
from s2s.model.transducer.parts import TAG_SCALE
from s2s.model.transducer.predictor import Parts


def _copy_ids(job: Any) -> np.ndarray:
    if job.source.copy_ids is None:
        return np.full(job.source.tokens.shape[::-1], -1)
    ids = job.source.copy_ids.numpy().T
    return np.where(ids > EOS, ids, -1)


def _labels(job: Any) -> np.ndarray:
    labels = np.full(job.inputs.shape, PAD)
    labels.flat[job.positions.numpy()] = job.labels.numpy()
    return labels


class TransducerRecorder:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts

    def _encode(self, tape: Tape, source: TapedSource, rates: Rates) -> tuple[EditSource, Value | None]:
        """Records the encoder. Returns the encoded source and the embedding of its tags."""
        embeddings, encoder = self.parts.embeddings, self.parts.encoder
        tags = source.tags(embeddings.tags, TAG_SCALE)
        x = source.drop_embeddings(tape.gathered(tape.weight(embeddings.source), source.tokens), rates)
        for number, cells in enumerate(encoder.layers()):
            outputs = bidirectional(source, cells, x, None if number else tags, rates)
            x = tape.join(outputs, tape.mask(rates.output, source.rows, 2 * cells[0].size, source.steps))
        states = tape.gathered(source.mapped(x, tags, *linear_weights(tape, encoder.projection)), source.by_row)
        return EditSource(states, source.lengths, tape.ids(_copy_ids), source.steps, self.parts.moves.copies), tags

    def _output_layer(self, tape: Tape) -> tuple[Value, Value]:
        moves = self.parts.moves
        bias = tape.add(tape.join(list(map(tape.weight, moves.biases()))), tape.weight(moves.barred()))
        return tape.stacked(list(map(tape.weight, moves.matrices()))), bias

    def loss(self, tape: Tape, source: TapedSource, target: TapedTarget, objective: Objective) -> Scored:
        decoder, rates = self.parts.decoder, rates_of(objective.dropout, 1)
        encoded, tags = self._encode(tape, source, rates_of(objective.dropout, 0))
        x = target.drop_embeddings(target.embedded(self.parts.embeddings.target), rates)
        x = target.dropout(TapedCell(tape, decoder.cell).layer(target, x, target.of_sources(tags), rates), rates.output)
        written = tape.gathered(tape.product(x, tape.weight(decoder.projection.weight)), target.by_row)
        labels, counts = tape.ids(_labels), tape.ids(lambda job: (_labels(job) != PAD).sum(0))
        ids = source.lengths, encoded.copy_ids, target.owners and target.owners.block, labels, counts
        edits = Edits(*ids, source.steps, target.steps, target.rows)
        return lattice_loss(tape, encoded.states, written, self._output_layer(tape), edits)

    def search(self, tape: Tape, source: TapedSource, beam: TapedBeam, listed: bool) -> Callable[[], Scores]:
        decoder, table = self.parts.decoder, self.parts.embeddings.target
        (encoded, tags), layer = self._encode(tape, source, Rates()), self._output_layer(tape)
        cell = TapedCell(tape, decoder.cell)
        mapped = cell.search_start(tags, table.shape[1], beam.owners)

        def step() -> Scores:
            state = [carried_in_a_search(tape, size, None, beam.parents, source.rows) for size in cell.state_sizes]
            output = cell.step(mapped(tape.gathered(tape.weight(table), beam.fed)), state, CellMasks())
            return edit_step(
                tape, encoded, tape.product(output, tape.weight(decoder.projection.weight)), layer, beam, EOS
            )

        return step
