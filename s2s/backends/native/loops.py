"""An encoder's layer and a whole decoder, each as one program and one operation of autograd."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from s2s.backends.fused_layer import SUMMED
from s2s.backends.kernels import pack_norms
from s2s.backends.native.program import width
from s2s.backends.native.tape import Backward, Tape, Value, Workshop
from s2s.backends.reference import CellWeights, DecoderPlan, SearchStep, StepMasks

Recorder = Callable[[Tape], Value]  # records a step, and returns its output, which is a kept state
Carried = tuple[Value, Value]  # before a step, and after it


def _forward(tape: Tape, record: Recorder) -> Value:
    output = record(tape)
    tape.program.run(range(tape.steps))
    return output


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tape: Tape, record: Recorder, *given: Tensor) -> Tensor:
        output = _forward(tape, record)
        for matrix in tape.matrices:
            matrix.release()
        ctx.loop = Backward(tape.workshop.library, tape.steps, tape.rows), tape.operations, output, given
        result = output.data.detach()
        ctx.save_for_backward(result, *given)  # so that autograd notices if one is changed in place
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.loop is None:
            raise RuntimeError("the C kernels can take the gradients of a pass only once")
        (back, operations, output, given), ctx.loop, _ = ctx.loop, None, ctx.saved_tensors
        back.add(grad.contiguous(), output)
        del output
        results = back.run(operations)
        return None, None, *(results.get(id(tensor)) for tensor in given)


def _run(workshop: Workshop, steps: int, rows: int, record: Recorder, given: Iterable[Tensor | None]) -> Tensor:
    """`given` is every tensor that the step takes and that may have a gradient."""
    trained = {id(tensor): tensor for tensor in given if tensor is not None and tensor.requires_grad}
    tape = Tape(workshop, steps, rows, training=torch.is_grad_enabled() and bool(trained))
    return _Function.apply(tape, record, *trained.values()) if tape.training else _forward(tape, record).data


class _Cell(NamedTuple):
    """A kind that sees only the sum of its products has one bias, and the second product is added into the first."""

    kind: str
    input_weight: Tensor
    input_bias: Tensor
    recurrent_weight: Tensor
    recurrent_bias: Tensor | None
    norms: Tensor | None

    @classmethod
    def of(cls, cell: CellWeights) -> "_Cell":
        first, second = cell.input_bias, cell.recurrent_bias
        bias, other = (first + second, None) if cell.kind in SUMMED else (first, second)
        return cls(cell.kind, cell.input_weight, bias, cell.recurrent_weight, other, pack_norms(cell.norms))

    def record(
        self, tape: Tape, a: Value, state: Sequence[Carried], masks: tuple[Tensor | None, Tensor | None], first: int = 0
    ) -> Value:
        """From the input's product, with masks for the state and the candidates. Before step `first` the state is 0."""
        h = tape.join([state[0][0]], masks[0])
        if self.recurrent_bias is None:
            products = [tape.product(h, self.recurrent_weight, None, a, first)]
        else:
            products = [a, tape.product(h, self.recurrent_weight, self.recurrent_bias)]
        old = state[1][0] if len(state) > 1 else h
        tape.cell(self.kind, products, old, masks[1], self.norms, [after for _, after in state])
        return state[0][1]


def layer(
    workshop: Workshop, weights: CellWeights, inputs: Tensor, state_mask: Tensor | None, masks: Tensor | None
) -> Tensor:
    """`Backend.layer`."""
    cell, size = _Cell.of(weights), width(weights.recurrent_weight)

    def record(tape: Tape) -> Value:
        state = [tape.state(size, None, kept=not k) for k in range(1 + cell.kind.endswith("lstm"))]
        a = tape.product_ahead(inputs, cell.input_weight, cell.input_bias)
        return cell.record(tape, a, state, (state_mask, masks), first=1)

    return _run(workshop, inputs.shape[0], inputs.shape[1], record, [inputs, *cell[1:]])


class Decoder:
    """A `WholeDecoder`."""

    def __init__(self, workshop: Workshop, plan: DecoderPlan) -> None:
        self.workshop, self.plan, self.size = workshop, plan, len(plan.top_weight)
        self.cells = [_Cell.of(layer.cell) for layer in plan.layers]
        keys, values, lengths, vector, norm = plan.attention
        self.attention = keys, values, lengths, torch.stack([vector, *(norm or ())])
        self.top_norm = pack_norms([plan.top_norm] if plan.top_norm else [])

    def _step(
        self,
        tape: Tape,
        word: Value,
        output: Carried,
        states: Sequence[Sequence[Carried]],
        masks: StepMasks,
        owners: Tensor | None = None,
    ) -> Tensor:
        """Records a step, and returns where its attention weights will be."""
        plan, x, context = self.plan, output[0], list[Value]()
        for index, (cell, layer, state) in enumerate(zip(self.cells, plan.layers, states, strict=True)):
            inputs = tape.join([x, *context] if index else [word, x], layer.input_mask)
            a = tape.product(inputs, cell.input_weight, cell.input_bias)
            h = cell.record(tape, a, state, (layer.state_mask, masks.candidates[index]))
            x = tape.add(x, h) if layer.residual else h
            if index == plan.attends_after:
                query = tape.product(tape.join([word, x] if plan.query_has_word else [x], None), plan.query_weight, None)
                attended, weights = tape.attention(query, *self.attention, owners)
                context.append(attended)
        top = tape.product(tape.join([x, *context], masks.top), plan.top_weight, plan.top_bias)
        tape.cell("tanh", [top], None, None, self.top_norm, [output[1]])
        return weights

    def follow(self, words: Tensor, masks: StepMasks) -> Tensor:
        plan = self.plan

        def record(tape: Tape) -> Value:
            output = tape.state(self.size, None, kept=True)
            states = [[tape.state(self.size, part) for part in state] for state in plan.start]
            self._step(tape, tape.given(words), output, states, masks)
            return output[1]

        given = [words, plan.query_weight, *self.attention, plan.top_weight, plan.top_bias, self.top_norm]
        given += [part for cell, state in zip(self.cells, plan.start, strict=True) for part in (*cell[1:], *state)]
        return _run(self.workshop, words.shape[0], words.shape[1], record, given)

    def search(self, embeddings: Tensor, by_sentence: Tensor | None, most: int) -> SearchStep:
        tape, sentences = Tape(self.workshop, None, most, training=False), len(self.attention[0])
        picks = np.zeros((3, most), np.int64)
        tokens, parents, owners = map(torch.from_numpy, picks)
        limits = np.array([[len(embeddings)], [most], [sentences]], np.uint64)

        def carried(start: Tensor) -> Carried:
            after = tape.new(self.size)
            after.data[:sentences] = start
            return tape.picked([(after.data, parents)]), after

        word = tape.picked([(embeddings, tokens), *([] if by_sentence is None else [(by_sentence, owners)])])
        output = carried(embeddings.new_zeros(()))
        states = [[carried(part) for part in state] for state in self.plan.start]
        weights = self._step(tape, word, output, states, StepMasks(None, [None] * len(states)), owners)

        def step(*given: np.ndarray) -> tuple[Tensor, Tensor]:
            rows = len(given[0])
            picks[:, :rows] = given
            assert (picks.view(np.uint64) < limits).all()
            tape.program.run(range(rows, rows + 1))
            return output[1].data[:rows], weights[:rows]

        return step
