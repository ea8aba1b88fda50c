"""Records one step of a time loop as a `Program`, and derives the program for its gradients.

What backward needs is kept for all steps in one tensor. A product's result has one reader, which overwrites it with
its gradient, so a weight's gradient is one large product after the loop.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from s2s.backends.cpu.arena import Arena, empty
from s2s.backends.cpu.backward import Backward, Gradient, Operation, Value
from s2s.backends.cpu.kernels import CpuKernels, CpuMatrix, checked
from s2s.backends.cpu.library import Library
from s2s.backends.cpu.program import Moving, Program, at, width
from s2s.backends.fused.matrices import Matrix
from s2s.backends.protocols import Sources


class Runtime(NamedTuple):
    library: Library
    matrix: Callable[[Tensor], Matrix]
    arena: Arena


def _flat(x: Tensor) -> Tensor:
    return x.flatten(0, 1)


class Tape:
    """For a loop of `steps`. In a search they are None: t is then the number of rows, which `rows` is the most of."""

    def __init__(self, runtime: Runtime, steps: int | None, rows: int, training: bool) -> None:
        self.runtime, self.steps, self.rows, self.training = runtime, steps or 0, rows, training
        self.program = Program(runtime.library, Moving(0, 1) if steps is None else rows)
        self.operations: list[Operation] = []
        self.matrices: list[Matrix] = []

    def _all_steps(self, size: int, more: int = 0) -> Tensor:
        return (self.runtime.arena.take if self.training else empty)(self.steps + more, self.rows, size)

    def new(self, size: int, kept: bool = True) -> Value:
        return Value(self._all_steps(size) if kept and self.training else empty(self.rows, size))

    def _matrix(self, weight: Tensor) -> CpuMatrix:
        matrix = self.runtime.matrix(weight)
        assert isinstance(matrix, CpuMatrix)
        self.matrices.append(matrix)
        return matrix

    def given(self, x: Tensor) -> Value:
        """An input (T, N, n)."""
        value = Value(checked(x), Gradient(kept=True))
        self.operations.append(lambda back: back.give_later(x, back.of(value)))
        return value

    def state(self, size: int, start: Tensor | None, kept: bool = False) -> tuple[Value, Value]:
        """Before a step, and after it. It starts at zero by default. Unless kept, the one overwrites the other."""
        if kept or self.training:
            data = self._all_steps(size, more=1)
            first, old, new = data[0], data[:-1], data[1:]
        else:
            first = old = new = empty(self.rows, size)
        first.zero_() if start is None else first.copy_(start)
        grad = Gradient(written=True)  # by the next step, or as zero
        before = Value(old, grad)
        if start is not None:
            self.operations.append(lambda back: back.give_later(start, back.of(before)))
        return before, Value(new, grad)

    def picked(self, parts: Sequence[tuple[Tensor, Tensor]]) -> Value:
        """For search: tables side by side, each with the numbers of the rows to take."""
        value, column = self.new(sum(width(table) for table, _ in parts)), 0
        for table, picks in parts:
            self.program.combine(checked(table), value.data, column=column, picks=picks)
            column += width(table)
        return value

    def join(self, parts: Sequence[Value], mask: Tensor | None) -> Value:
        """Side by side, times the mask. The result is kept."""
        if len(parts) == 1 and mask is None and (parts[0].data.dim() == 3 or not self.training):
            return parts[0]
        sizes = [width(part.data) for part in parts]
        value, mask = self.new(sum(sizes)), None if mask is None else checked(mask)
        placed = [(part, sum(sizes[:k])) for k, part in enumerate(parts)]
        for part, column in placed:
            self.program.combine(part.data, value.data, mask, column=column)

        def reverse(back: Backward) -> None:
            grad = back.of(value)
            for part, column in placed:
                back.add(grad, part, mask, column)

        self.operations.append(reverse)
        return value

    def add(self, x: Value, y: Value) -> Value:
        value = self.new(width(x.data), kept=False)
        self.program.combine(x.data, value.data, addend=y.data)

        def reverse(back: Backward) -> None:
            grad = back.of(value)
            back.add(grad, x)
            back.add(grad, y)

        self.operations.append(reverse)
        return value

    def product_ahead(self, x: Tensor, weight: Tensor, bias: Tensor) -> Value:
        """Of an input (T, N, n), for all steps at once."""
        matrix, rows, result = self._matrix(weight), checked(x), self._all_steps(len(weight))
        matrix.times(_flat(rows), bias, _flat(result))

        def gradients(back: Backward) -> None:
            if x.requires_grad:
                back.give(x, matrix.back(_flat(result)).view(x.shape))
            back.weigh(matrix, weight, bias, result, rows)

        self.operations.append(lambda back: back.afterwards.append(lambda: gradients(back)))
        return Value(result)

    def product(
        self, x: Value, weight: Tensor, bias: Tensor | None = None, into: Value | None = None, first: int = 0
    ) -> Value:
        """Of a kept value. It has a bias or is added `into` another product; then it may begin at a later step."""
        matrix, (outputs, inputs), value = self._matrix(weight), weight.shape, into or self.new(len(weight))
        addend = (at(into.data), outputs) if into else (None if bias is None else checked(bias), 0)
        sizes = matrix.kind, self.program.rows, outputs, inputs
        operands = at(x.data), inputs, 1, matrix.forth, matrix.scales
        self.program.add("multiply", *sizes, *operands, *addend, at(value.data), first_step=first)

        def reverse(back: Backward) -> None:
            target, addend = back.into(x)
            operands = at(value.data), outputs, 1, matrix.backwards, None, at(addend), inputs, at(target)
            back.program.add("multiply", matrix.kind, back.rows, inputs, outputs, *operands, first_step=first)
            matrix.release()
            back.afterwards.append(lambda: back.weigh(matrix, weight, bias, value.data[first:], x.data[first:]))

        self.operations.append(reverse)
        return value

    def store(self, product: Value, state: Value) -> None:
        """Make a product's result the new state."""
        self.program.combine(product.data, state.data)
        self.operations.append(lambda back: back.program.combine(back.of(state), product.data))

    def listed(self, x: Value, weight: Tensor, bias: Tensor, lists: Tensor, owners: Tensor) -> Value:
        """For search: a step of `Backend.loop_shortlists`."""
        value, operands = self.new(width(lists)), self._matrix(weight).listing(checked(bias), lists)
        self.program.add("listed_logits", self.program.rows, x.data, owners, value.data, *operands)
        return value

    def cell(
        self,
        code: int,
        products: Sequence[Value],
        old: Value | None,
        mask: Tensor | None,
        norms: Tensor | None,
        new: Sequence[Value],
    ) -> None:
        """As `Kernels.cell_forward`, of one product or two, into the `new` state. `code` names the kind to C."""
        a, b = at(products[0].data), at(products[1].data) if len(products) > 1 else None
        sizes = code, self.program.rows, width(new[0].data), width(norms)
        given = *sizes, a, b, at(old.data) if old else None, None if mask is None else at(checked(mask)), norms
        self.program.add("cell", *given, *(at(part.data) for part in new))

        def reverse(back: Backward) -> None:
            grads = [*(back.of(part) for part in new), None][:2]
            dold, addend = back.into(old) if old else (None, None)
            assert addend is None, "a cell is the last to read its old state"
            totals = None if norms is None else back.totals(norms, -(-back.rows // CpuKernels.rows_per_total))
            back.program.add("cell", *given, None, None, *grads, a, b, at(dold), totals)

        self.operations.append(reverse)

    def attention(
        self, query: Value, sources: Sources, packed: Tensor, owners: Tensor | None, kept: bool
    ) -> tuple[Value, Value]:
        """`Kernels.attention_forward`, for a product. Without `owners`, each row is a sentence.

        If `kept`, the weights are there for all steps even outside training.
        """
        keys, values, lengths = sources[:3]
        assert lengths.dtype is torch.int64
        attention = Value(self._all_steps(keys.shape[1])) if kept else self.new(keys.shape[1])
        weights = attention.data
        context = self.new(width(values), kept=False)
        context.grad.kept = True
        sizes = self.program.rows, 1, *keys.shape[1:], width(values), len(packed) > 1
        memory = checked(keys), checked(values), lengths.contiguous(), owners
        given = *sizes, *memory, at(query.data), packed, at(weights)
        self.program.add("attention", *given, at(context.data))

        def reverse(back: Backward) -> None:
            dcontext, dkeys, totals = back.of(context), keys.new_zeros(keys.shape), back.totals(packed, back.rows)
            dweights = back.of(attention) if attention.grad.written else None
            back.program.add("attention", *given, None, at(dcontext), at(query.data), dkeys, totals, dweights)
            back.give_later(keys, dkeys)
            back.afterwards.append(lambda: back.give(values, weights.permute(1, 2, 0) @ dcontext.transpose(0, 1)))

        self.operations.append(reverse)
        return context, attention
