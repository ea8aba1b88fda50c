"""An encoder's layers, several in one loop."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from s2s.backends.cuda.triton_loops.cells import Cells, stacked_masks
from s2s.backends.cuda.triton_loops.pointwise import given
from s2s.backends.cuda.triton_loops.products import Product
from s2s.backends.cuda.triton_loops.tape import LoopTape
from s2s.backends.protocols import EncoderLayer


def side_by_side(tape: LoopTape, layers: Sequence[EncoderLayer], inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Runs independent layers in one loop. Their inputs are known in advance, so one product covers all steps."""
    count, steps = len(layers), slice(tape.timeline.steps)
    weights, masks = [layer.cell for layer in layers], [layer.masks for layer in layers]
    size = weights[0].state_sizes[0]
    recurrent = tape.slot(size, count)
    cells = Cells(tape, weights, masks, recurrent)

    operand = tape.slot(inputs[0].shape[-1], count).masked(stacked_masks([mask.inputs for mask in masks]))
    for index, x in enumerate(inputs):
        given(tape, x, (index, steps)).readers.append(operand)
    mapped = Product(tape, operand, [cell.input_weight for cell in weights], cells.mapped[0::2])
    tape.ahead.append(partial(mapped.forward, (slice(None), steps)))
    tape.after_backward.append(partial(mapped.backward, (slice(None), steps)))

    tape.step.append(Product(tape, recurrent, [cell.recurrent_weight for cell in weights], cells.mapped[1::2]))
    outputs = tape.slot(size, count, wide=True)
    cells.record(tape).readers.append(outputs)
    return tape.run([outputs[index, steps] for index in range(count)])


def wavefront(tape: LoopTape, layers: Sequence[EncoderLayer], x: Tensor) -> Tensor:
    """Runs stacked layers, all residual or none. Each is a step behind the one below, so a tick has one product.

    Entries 2g and 2g + 1 of the operands are layer g's input and state. The top layer writes to one more entry.
    """
    count, steps, size = len(layers), tape.timeline.steps, x.shape[-1]
    weights, masks = [layer.cell for layer in layers], [layer.masks for layer in layers]
    operands = tape.slot(size, 2 * count + 1)
    cells = Cells(tape, weights, masks, operands[1::2])

    input_masks = stacked_masks([mask.inputs for mask in (*masks, masks[-1])])
    exact = tape.slot(size, count + 1, wide=True)  # the same inputs, neither masked nor rounded
    readers = [operands[0::2].masked(input_masks), exact]
    given(tape, x, (0, slice(steps))).readers += readers

    matrices = [weight for cell in weights for weight in (cell.input_weight, cell.recurrent_weight)]
    tape.step.append(Product(tape, operands[:-1], matrices, cells.mapped, per_group=2))
    output = cells.record(tape)
    if layers[0].residual:
        output = output.plus(exact[:-1])
    else:
        tape.before_backward.append(lambda: exact.grad.zero_())
    output.readers += [slot[1:, 1:] for slot in readers]
    tape.before_backward.append(lambda: operands.grad[-1].zero_())
    return tape.run([exact[count, count : count + steps]])[0]
