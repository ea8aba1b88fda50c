"""The backward pass of a tape: where each value's gradient lies, and what is left for after a loop."""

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
    steps: Count | None = None  # if it is kept for all of them
    data: Rows | None = None
    written: bool = False  # by the calls so far, so that the next one adds to it


class Value(NamedTuple):
    """A state before and after a step has one gradient."""

    data: Rows
    grad: Gradient
    fixed: Tensor | None = None  # a weight that never changes

    @property
    def width(self) -> Count:
        return self.data.width

    def columns(self, first: Count, width: Count) -> "Value":
        """Of a weight or a mask."""
        first, width = fixed_size(first), fixed_size(width)
        grad = Gradient(self.grad.wanted, None, self.grad.data and self.grad.data.columns(first, width), True)
        fixed = None if self.fixed is None else self.fixed[:, first : first + width]
        return Value(self.data.columns(first, width), grad, fixed)


class Backward:
    """The recorded operations write it in reverse order."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.waiting: list[Callable[[], object]] = []

    def _data(self, value: Value) -> Rows:
        grad = value.grad
        if grad.data is None:
            grad.data = Rows.new(value.data.rows, value.width, grad.steps)
            if grad.written:
                self.program.cleared(grad.data)
        return grad.data

    def of(self, value: Value) -> Rows:
        """The value's whole gradient."""
        assert value.grad.written
        return self._data(value)

    def take(self, state: Value) -> Rows:
        """The same, for a state after its step. What comes next is for the state before it."""
        data, state.grad.written = self.of(state), False
        return data

    def into(self, value: Value) -> tuple[Rows, Rows | None]:
        """Where a share of the value's gradient goes, and what to add to it."""
        data, written, value.grad.written = self._data(value), value.grad.written, True
        return data, data if written else None

    def total(self, value: Value) -> Rows:
        """For a kernel that always adds to the gradient."""
        data, addend = self.into(value)
        return data if addend else self.program.cleared(data)

    def in_place(self, product: Value) -> Rows:
        """For the only reader of a product, which overwrites it with its gradient."""
        assert not product.grad.written
        product.grad.data, product.grad.written = product.data, True
        return product.data

    def add(self, share: Rows, value: Value, mask: Rows | None = None) -> None:
        if value.grad.wanted:
            target, addend = self.into(value)
            self.program.combine(share, target, mask, addend)

    def partial_sums(self, shared: Value, count: Count) -> Rows:
        """Rows whose sum will be the gradient of `shared`. They keep threads apart, and fix the order of summing."""
        sums, program = self.program.cleared(Rows.new(count, shared.width)), self.program
        self.afterwards(lambda: program.add("add_rows", rows=count, width=shared.width, x=sums, to=self.total(shared)))
        return sums

    def afterwards(self, write: Callable[[], object]) -> None:
        """For calls that follow this operation's, and the loop's if there is one. They take all steps at once."""
        self.waiting.append(write)

    def reverse(self, operations: Sequence["Operation"]) -> None:
        for operation in reversed(operations):
            operation(self)
            while self.waiting and not self.program.loop:
                self.waiting.pop(0)()

    def reverse_loop(self, operations: Sequence["Operation"], rows: Count, steps: Count) -> None:
        with self.program.looping(rows, steps, backward=True):
            self.reverse(operations)


Operation = Callable[[Backward], object]
