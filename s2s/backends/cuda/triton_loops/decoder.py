"""A `WholeDecoder` for a GPU."""

from collections.abc import Callable, Sequence

from torch import Tensor

from s2s.backends.cuda.triton_loops.attention import LoopAttention
from s2s.backends.cuda.triton_loops.cells import Cells, stacked_masks
from s2s.backends.cuda.triton_loops.pointwise import Tanh, given
from s2s.backends.cuda.triton_loops.products import Product, product
from s2s.backends.cuda.triton_loops.slots import KernelValue, Slot, Timeline
from s2s.backends.cuda.triton_loops.tape import LoopTape
from s2s.backends.protocols import DecoderPlan, LayerMasks, Sources


class _Recording:
    """`StepOperations` that write to a tape. All layers' states are multiplied at once, as a step begins."""

    def __init__(
        self,
        tape: LoopTape,
        plan: DecoderPlan,
        sources: Sources,
        masks: Sequence[LayerMasks],
        top_masks: Tensor | None,
        shows_scores: bool,
    ) -> None:
        self.tape = tape
        self.plan = plan
        self.sources = sources
        self.masks = masks
        self.top_masks = top_masks
        self.shows_scores = shows_scores
        self.scores: list[Slot] = []
        self.latest: KernelValue | None = None  # the output of the layer that ran last
        recurrent = tape.slot(plan.cells[0].state_sizes[0], len(plan.cells))
        self.cells = Cells(tape, plan.cells, masks, recurrent, sources.start)
        weights = [cell.recurrent_weight for cell in plan.cells]
        tape.step.append(Product(tape, recurrent, weights, self.cells.mapped[1::2]))

    def _operand(self, parts: Sequence[KernelValue], mask: Tensor | None) -> Slot:
        """Returns a slot that receives the concatenation of the parts, times the mask."""
        operand = self.tape.slot(sum(part.size for part in parts)).masked(stacked_masks([mask]))
        column = 0
        for part in parts:
            part.readers.append(operand[..., column : column + part.size])
            column += part.size
        return operand

    def layer(self, index: int, inputs: Sequence[KernelValue]) -> KernelValue:
        operand, mapped = self._operand(inputs, self.masks[index].inputs), self.cells.mapped[2 * index : 2 * index + 1]
        self.tape.step.append(Product(self.tape, operand, [self.plan.cells[index].input_weight], mapped))
        self.latest = self.cells.record(self.tape, slice(index, index + 1))
        return self.latest

    def add(self, x: KernelValue, y: KernelValue) -> KernelValue:
        assert y is self.latest, "a sum is made by the kernel of the layer that has just run"
        x.readers.append(addend := self.tape.slot(x.size, wide=True))
        return y.plus(addend)

    def attend(self, query: Sequence[KernelValue]) -> tuple[KernelValue, KernelValue]:
        plan = self.plan
        queries = product(self.tape, self._operand(query, None), [plan.query_weight])
        attention = LoopAttention(
            self.tape, queries, self.sources, plan.score_vector, plan.score_norm, self.shows_scores
        )
        self.tape.step.append(attention)
        self.scores.append(attention.scores)
        return attention.value, KernelValue(attention.scores.size)

    def output(self, top: KernelValue, context: KernelValue) -> KernelValue:
        plan = self.plan
        assert plan.top_bias is not None
        tanh = Tanh(self.tape, plan.top_bias, plan.top_norm)
        self.tape.step.append(
            Product(self.tape, self._operand([top, context], self.top_masks), [plan.top_weight], tanh.x)
        )
        self.tape.step.append(tanh)
        return tanh.value


class LoopDecoder:
    def __init__(self, new_tape: Callable[[Tensor, Timeline], LoopTape], plan: DecoderPlan) -> None:
        self.new_tape = new_tape
        self.plan = plan

    def force_decode(
        self, sources: Sources, words: Tensor, masks: Sequence[LayerMasks], top_masks: Tensor | None, attention: bool
    ) -> Sequence[Tensor]:
        tape = self.new_tape(words, Timeline(*words.shape[:2]))
        all_steps = 0, slice(len(words))
        recording = _Recording(tape, self.plan, sources, masks, top_masks, attention)
        fed = KernelValue(len(self.plan.top_weight))
        step = self.plan.step(recording, given(tape, words, all_steps), fed)
        assert not step.attention.readers, "the attention weights exist only after the loop"

        tape.carry(fed.readers, from_zero=True)
        outputs = tape.slot(fed.size, wide=True)
        step.output.readers += [outputs, *(slot[:, 1:] for slot in fed.readers)]
        if not attention:
            return tape.run([outputs[all_steps]])
        (scores,) = recording.scores
        results = tape.run([outputs[all_steps], scores[all_steps]])
        return results[0], results[1].softmax(-1)
