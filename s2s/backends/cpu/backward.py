"""The backward pass of a tape: where each value's gradient is stored, and which calls wait until after a loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from s2s.backends.cpu.memory import Rows
from s2s.backends.cpu.program import Program
from s2s.backends.cpu.sizes import Count, fixed_size


@dataclass
class Gradient:
    wanted: bool
    steps: Count | None = None  # the number of steps, if the gradient is kept for all of them
    data: Rows | None = None
    written: bool = False  # whether an earlier call has written it, so that the next one must add to it


class Value(NamedTuple):
    """A matrix on a tape, with its gradient. A state's values before and after a step share one gradient."""

    data: Rows
    grad: Gradient
    fixed: Tensor | None = None  # the tensor, if this is a weight that never changes

    @property
    def width(self) -> Count:
        return self.data.width

    def columns(self, first: Count, width: Count) -> "Value":
        """Returns a range of the columns of a weight or a mask."""
        first, width = fixed_size(first), fixed_size(width)
        grad = Gradient(self.grad.wanted, None, self.grad.data and self.grad.data.columns(first, width), True)
        fixed = None if self.fixed is None else self.fixed[:, first : first + width]
        return Value(self.data.columns(first, width), grad, fixed)

    def as_column(self) -> "Value":
        """Returns a weight vector with a row for each of its elements."""
        grad = Gradient(self.grad.wanted, None, self.grad.data and Rows(self.grad.data.block, self.width, 1, 1), True)
        return Value(Rows(self.data.block, self.width, 1, 1), grad)


class Backward:
    """The recorder of the backward pass. A tape's operations add their calls to it in reverse order."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.deferred: list[Callable[[], object]] = []

    def _data(self, value: Value) -> Rows:
        grad = value.grad
        if grad.data is None:
            grad.data = Rows.new(value.data.rows, value.width, grad.steps)
            if grad.written:
                self.program.cleared(grad.data)
        return grad.data

    def of(self, value: Value) -> Rows:
        """Returns the value's complete gradient."""
        assert value.grad.written
        return self._data(value)

    def take(self, state: Value) -> Rows:
        """Returns the gradient of a state after its step. Later writes start the gradient of the state before it."""
        data, state.grad.written = self.of(state), False
        return data

    def into(self, value: Value) -> tuple[Rows, Rows | None]:
        """Returns where to write a term of the value's gradient, and the earlier terms to add to it, if any."""
        data, written, value.grad.written = self._data(value), value.grad.written, True
        return data, data if written else None

    def total(self, value: Value) -> Rows:
        """Returns the value's gradient for a kernel that always adds to it. It is zeroed if nothing has written it."""
        data, addend = self.into(value)
        return data if addend else self.program.cleared(data)

    def in_place(self, product: Value) -> Rows:
        """Returns a product's own buffer as its gradient. The product's only reader may overwrite it in this way."""
        assert not product.grad.written
        product.grad.data, product.grad.written = product.data, True
        return product.data

    def add(self, share: Rows, value: Value, mask: Rows | None = None) -> None:
        if value.grad.wanted:
            target, addend = self.into(value)
            self.program.combine(share, target, mask, addend)

    def partial_sums(self, shared: Value, count: Count) -> Rows:
        """Returns rows that will be summed into `shared`'s gradient. They keep threads apart and fix the sum order."""
        sums, program = self.program.cleared(Rows.new(count, shared.width)), self.program
        self.afterwards(lambda: program.add("add_rows", rows=count, width=shared.width, x=sums, to=self.total(shared)))
        return sums

    def afterwards(self, write: Callable[[], object]) -> None:
        """Defers calls until after this operation, and after its loop if any. They process all steps at once."""
        self.deferred.append(write)

    def reverse(self, operations: Sequence["Operation"]) -> None:
        for operation in reversed(operations):
            operation(self)
            while self.deferred and not self.program.loop:
                self.deferred.pop(0)()

    def reverse_loop(self, operations: Sequence["Operation"], rows: Count, steps: Count) -> None:
        with self.program.looping(rows, steps, backward=True):
            self.reverse(operations)


Operation = Callable[[Backward], object]
