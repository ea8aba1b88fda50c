"""A time loop as one program and one operation of autograd; and the simplest, an encoder's layer."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from s2s.backends.cpu.backward import Backward, Value
from s2s.backends.cpu.kernels import CELL_CODES
from s2s.backends.cpu.program import width
from s2s.backends.cpu.tape import Runtime, Tape
from s2s.backends.protocols import CellWeights, LayerMasks, pack_norms
from s2s.config.cells import CellKind

Recorder = Callable[[Tape], Sequence[Value]]  # records a step, and returns its outputs, which are kept for all steps
Carried = tuple[Value, Value]  # before a step, and after it


def _forward(tape: Tape, record: Recorder) -> Sequence[Value]:
    outputs = record(tape)
    tape.program.run(range(tape.steps))
    return outputs


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tape: Tape, record: Recorder, *given: Tensor) -> tuple[Tensor, ...]:
        outputs = _forward(tape, record)
        for matrix in tape.matrices:
            matrix.release()
        ctx.loop = Backward(tape.runtime.library, tape.steps, tape.rows), tape.operations, list(outputs), given
        results = tuple(output.data.detach() for output in outputs)
        ctx.save_for_backward(*results, *given)  # so that autograd notices if one is changed in place
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.loop is None:
            raise RuntimeError("the C kernels can take the gradients of a pass only once")
        (back, operations, outputs, given), ctx.loop, _ = ctx.loop, None, ctx.saved_tensors
        for grad in grads:
            back.add(grad.contiguous(), outputs.pop(0))
        results = back.run(operations)
        return None, None, *(results.get(id(tensor)) for tensor in given)


def run_loop(
    runtime: Runtime, steps: int, rows: int, record: Recorder, given: Iterable[Tensor | None]
) -> Sequence[Tensor]:
    """`given` is every tensor that the step takes and that may have a gradient."""
    trained = {id(tensor): tensor for tensor in given if tensor is not None and tensor.requires_grad}
    tape = Tape(runtime, steps, rows, training=torch.is_grad_enabled() and bool(trained))
    if tape.training:
        return _Function.apply(tape, record, *trained.values())
    return [output.data for output in _forward(tape, record)]


class PackedCell(NamedTuple):
    """A kind that sees only the sum of its products has one bias, and the second product is added into the first."""

    kind: CellKind
    input_weight: Tensor
    input_bias: Tensor
    recurrent_weight: Tensor
    recurrent_bias: Tensor | None
    norms: Tensor | None
    projection: Tensor | None

    @classmethod
    def of(cls, cell: CellWeights) -> "PackedCell":
        first, second = cell.input_bias, cell.recurrent_bias
        bias, other = (first + second, None) if cell.kind.sums_products else (first, second)
        return cls(
            cell.kind, cell.input_weight, bias, cell.recurrent_weight, other, pack_norms(cell.norms), cell.projection
        )

    def record(self, tape: Tape, a: Value, state: Sequence[Carried], masks: LayerMasks, first: int = 0) -> Value:
        """From the input's product. Before step `first` the state is 0."""
        h = tape.join([state[0][0]], masks.state)
        if self.recurrent_bias is None:
            products = [tape.product(h, self.recurrent_weight, None, a, first)]
        else:
            products = [a, tape.product(h, self.recurrent_weight, self.recurrent_bias)]
        old = state[1][0] if len(state) > 1 else h
        output, *others = (after for _, after in state)
        unprojected = output if self.projection is None else tape.new(width(self.projection))
        tape.cell(CELL_CODES[self.kind.name], products, old, masks.candidates, self.norms, [unprojected, *others])
        if self.projection is not None:
            tape.store(tape.product(unprojected, self.projection), output)
        return output


def layer(
    runtime: Runtime, weights: CellWeights, inputs: Tensor, state_mask: Tensor | None, masks: Tensor | None
) -> Tensor:
    """`Backend.layer`."""
    cell = PackedCell.of(weights)

    def record(tape: Tape) -> Sequence[Value]:
        state = [tape.state(size, None, kept=not k) for k, size in enumerate(weights.state_sizes)]
        a = tape.product_ahead(inputs, cell.input_weight, cell.input_bias)
        return [cell.record(tape, a, state, LayerMasks(None, state_mask, masks), first=1)]

    return run_loop(runtime, inputs.shape[0], inputs.shape[1], record, [inputs, *cell[1:]])[0]
