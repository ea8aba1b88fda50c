"""The parts that the families' recorded passes share: a batch's ids, and recurrent layers.

Each mirrors its PyTorch version, and asks for dropout masks in the same order. Sequences are time-major.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from s2s.backends.cpu import recurrence
from s2s.backends.cpu.backward import Value
from s2s.backends.cpu.kernels import CELL_CODES
from s2s.backends.cpu.recurrence import TapedState
from s2s.backends.cpu.tape import Picks, Tape
from s2s.data.vocab import EOS, UNK
from s2s.model.layers import LayerNorm, Linear, Rates
from s2s.rnn import Cell


@functools.lru_cache(maxsize=64)
def _repeating(steps: int, rows: int) -> np.ndarray:
    return np.tile(np.arange(rows), steps)


@functools.lru_cache(maxsize=64)
def _by_row(steps: int, rows: int) -> np.ndarray:
    return np.arange(steps * rows).reshape(steps, rows).T.copy()


def flipped_positions(source: Any) -> np.ndarray:
    """Returns the positions (S, B) that reverse each source, as `flipper` does."""
    positions, lengths = np.arange(len(source.tokens))[:, None], source.lengths.numpy()
    return np.where(positions < lengths, lengths - 1 - positions, positions)


class Sequences:
    """The shape of some padded sequences on a tape. `shape_of` reads it from the job that the program runs on."""

    def __init__(self, tape: Tape, shape_of: Callable[[Any], Sequence[int]]) -> None:
        self.tape = tape
        self.steps, self.rows = tape.size(lambda job: shape_of(job)[0]), tape.size(lambda job: shape_of(job)[1])
        self.repeating = self.picks(lambda job: _repeating(*shape_of(job)[:2]))
        self.in_order = self.picks(lambda job: np.arange(math.prod(shape_of(job)[:2])))
        self.by_row = Picks(tape.ids(lambda job: _by_row(*shape_of(job)[:2])), self.rows * self.steps)

    def picks(self, find: Callable[[Any], Any]) -> Picks:
        return Picks(self.tape.ids(find), self.rows, self.steps)

    def at_each_step(self, x: Value) -> Value:
        return self.tape.gathered(x, self.repeating)

    def dropout(self, x: Value, rate: float) -> Value:
        return self.tape.join([x], self.tape.mask(rate, self.rows, x.width, self.steps))

    def drop_embeddings(self, x: Value, rates: Rates) -> Value:
        x, words = self.dropout(x, rates.embed), self.tape.mask(rates.word, self.rows, 1, self.steps)
        return self.tape.gathered(x, self.in_order, words) if words else x

    def mapped(
        self, x: Value, suffix: Value | None, weight: Value, bias: Value | None, mask: Value | None = None
    ) -> Value:
        """Multiplies [x, suffix] by the weight's first columns.

        The suffix and the mask are the same at each step, so the suffix's product is computed only once.
        """
        tape, width = self.tape, x.width
        x = tape.join([x], mask and mask.columns(0, width))
        if not suffix:
            return tape.product(x, weight.columns(0, width), bias)
        suffix = tape.join([suffix], mask and mask.columns(width, suffix.width))
        shared = tape.product(suffix, weight.columns(width, suffix.width), bias)
        return tape.product(x, weight.columns(0, width), into=self.at_each_step(shared))


class TapedSource(Sequences):
    """The source batch of a job, `job.source`, as inputs of the tape."""

    def __init__(self, tape: Tape) -> None:
        super().__init__(tape, lambda job: job.source.tokens.shape)
        self.tokens = self.picks(lambda job: job.source.tokens.numpy())
        self.lengths = tape.ids(lambda job: job.source.lengths.numpy())
        self.flipping = self.picks(
            lambda job: flipped_positions(job.source) * len(job.source.lengths) + np.arange(len(job.source.lengths))
        )

    def flipped(self, x: Value) -> Value:
        return self.tape.gathered(x, self.flipping)

    def tags(self, table: Tensor | None, scale: float = 1.0) -> Value | None:
        """Returns the scaled sum of the embeddings of each row's known tags, or None without a table."""
        if table is None:
            return None
        tape = self.tape
        ids = tape.ids(lambda job: np.where((tags := job.source.tags.numpy()) > EOS, tags, -1))
        picks = Picks(ids, self.rows, summed=tape.size(lambda job: job.source.tags.shape[1]))
        scales = None if scale == 1 else tape.floats(lambda job: np.full(len(job.source.tags), scale), self.rows, 1)
        return tape.gathered(tape.weight(table), picks, scales)


class TapedTarget(Sequences):
    """The targets of a job that is a `Batch`. With `has_owners`, `job.owners` gives the index of each one's source."""

    def __init__(self, tape: Tape, has_owners: bool) -> None:
        super().__init__(tape, lambda job: job.inputs.shape)
        self.owners = Picks(tape.ids(lambda job: job.owners.numpy()), self.rows) if has_owners else None

    def embedded(self, table: Tensor) -> Value:
        """Embeds the decoder's inputs. A copied token that the vocabulary lacks is fed back as `<unk>`."""
        size = len(table)
        ids = self.picks(lambda job: np.where((inputs := job.inputs.numpy()) < size, inputs, UNK))
        return self.tape.gathered(self.tape.weight(table), ids)

    def of_sources(self, x: Value | None) -> Value | None:
        """Turns a row for each source into a row for each target."""
        return self.tape.gathered(x, self.owners) if x and self.owners else x


def linear_weights(tape: Tape, linear: Linear) -> tuple[Value, Value | None]:
    return tape.weight(linear.weight), None if linear.bias is None else tape.weight(linear.bias)


def norm_weights(tape: Tape, norm: object) -> list[Value]:
    return [tape.weight(part) for part in norm.weights] if isinstance(norm, LayerNorm) else []


def concatenated(tape: Tape, vectors: Sequence[Value]) -> Value | None:
    return tape.join(vectors) if vectors else None


class CellMasks(NamedTuple):
    """A cell's dropout masks on a tape, with the same meaning as in `LayerMasks`."""

    inputs: Value | None = None
    state: Value | None = None
    candidates: Value | None = None


class TapedCell:
    """A cell on a tape. If it uses only the sum of its input and recurrent products, they share a bias and a buffer."""

    def __init__(self, tape: Tape, cell: Cell) -> None:
        self.tape, self.kind, self.size = tape, cell.kind, cell.size
        self.state_sizes = [cell.output_size, cell.size][: cell.kind.states]
        self.input_weight, self.input_bias = linear_weights(tape, cell.input)
        self.recurrent_weight, self.recurrent_bias = linear_weights(tape, cell.recurrent)
        if cell.kind.sums_products and self.input_bias and self.recurrent_bias:
            self.input_bias, self.recurrent_bias = tape.add(self.input_bias, self.recurrent_bias), None
        groups = ([norm_weights(tape, cell.norms[name]) for name in group] for group in cell.kind.norm_groups)
        self.norms = concatenated(tape, [x for group in groups for parts in zip(*group, strict=True) for x in parts])
        self.projection = tape.weight(cell.projection.weight) if cell.projection else None

    def step(self, a: Value, state: Sequence[TapedState], masks: CellMasks, first: int = 0) -> Value:
        """Records one step from the projected input `a`. Before step `first`, the state is known to be 0."""
        tape = self.tape
        h = tape.join([state[0].before], masks.state)
        if self.recurrent_bias:
            products = [a, tape.product(h, self.recurrent_weight, self.recurrent_bias)]
        else:
            products = [tape.product(h, self.recurrent_weight, into=a, first=first)]
        old = state[1].before if len(state) > 1 else h
        output, *others = (part.after for part in state)
        unprojected = tape.new(a.data, self.size, kept=tape.training) if self.projection else output
        new = [unprojected, *others]
        recurrence.cell(tape, CELL_CODES[self.kind.name], products, old, masks.candidates, self.norms, new)
        if self.projection:
            recurrence.store(tape, tape.product(unprojected, self.projection), output)
        return output

    def layer(self, shape: Sequences, x: Value, suffix: Value | None, rates: Rates) -> Value:
        """Records the cell over all steps of [x, suffix], starting from zero states."""
        tape = self.tape
        masks = CellMasks(
            tape.mask(rates.inputs, shape.rows, self.input_weight.width),
            tape.mask(rates.states, shape.rows, self.state_sizes[0]),
            tape.mask(rates.recurrent, shape.rows, self.size, shape.steps),
        )
        a = shape.mapped(x, suffix, self.input_weight, self.input_bias, masks.inputs)
        with tape.loop(shape.rows, shape.steps):
            state = [recurrence.carried(tape, size, None, kept=not k) for k, size in enumerate(self.state_sizes)]
            return recurrence.all_steps(tape, self.step(a, state, masks, first=1))

    def search_start(self, suffix: Value | None, width: int, owners: Picks) -> Callable[[Value], Value]:
        """Returns a function for search that multiplies [word, suffix] by the input weight's first columns."""
        tape, weight = self.tape, self.input_weight
        if not suffix:
            return lambda word: tape.product(word, weight.columns(0, width), self.input_bias)
        shared = tape.product(suffix, weight.columns(width, suffix.width), self.input_bias)
        return lambda word: tape.product(word, weight.columns(0, width), into=tape.gathered(shared, owners))


def bidirectional(
    source: TapedSource, cells: Sequence[Cell], x: Value, suffix: Value | None, rates: Rates, reverse: bool = False
) -> list[Value]:
    """Returns a bidirectional layer's outputs, one for each direction. `reverse` reverses the source first."""
    ahead, behind = (source.flipped(x), x) if reverse else (x, source.flipped(x))
    rightward = TapedCell(source.tape, cells[0]).layer(source, ahead, suffix, rates)
    leftward = TapedCell(source.tape, cells[1]).layer(source, behind, suffix, rates)
    return [rightward, source.flipped(leftward)]
