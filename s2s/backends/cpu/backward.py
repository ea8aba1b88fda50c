"""The backward pass of a recorded step: where each value's gradient lies, and what is left for after the loop."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from s2s.backends.cpu.arena import empty
from s2s.backends.cpu.library import Library
from s2s.backends.cpu.program import Program, width
from s2s.backends.fused.matrices import Matrix


@dataclass
class Gradient:
    data: Tensor | None = None
    written: bool = False  # by the calls so far, so that the next one adds to it
    kept: bool = False  # for all steps


@dataclass
class Value:
    """`data` is (T, N, n) if kept for all steps, else (N, n). A state before and after a step has one gradient."""

    data: Tensor
    grad: Gradient = field(default_factory=Gradient)


class Backward:
    """The backward pass, which the recorded operations write in reverse order."""

    def __init__(self, library: Library, steps: int, rows: int) -> None:
        self.program, self.steps, self.rows = Program(library, rows), steps, rows
        self.afterwards: list[Callable[[], object]] = []
        self.results: dict[int, Tensor] = {}  # by the id of a tensor that was given to the tape

    def _data(self, value: Value) -> Tensor:
        grad = value.grad
        if grad.data is None:
            grad.data = empty(*[self.steps] * grad.kept, self.rows, width(value.data))
            if grad.written:
                grad.data.zero_()
        return grad.data

    def of(self, value: Value) -> Tensor:
        """The value's gradient, for the last time."""
        assert value.grad.written
        data, value.grad.written = self._data(value), False
        return data

    def into(self, value: Value) -> tuple[Tensor, Tensor | None]:
        """Where a share of the value's gradient goes, and what to add to it."""
        data, written, value.grad.written = self._data(value), value.grad.written, True
        return data, data if written else None

    def add(self, source: Tensor, value: Value, mask: Tensor | None = None, column: int = 0) -> None:
        target, addend = self.into(value)
        self.program.combine(source, target, mask, addend, column)

    def totals(self, shared: Tensor, count: int) -> Tensor:
        """Rows whose sum will be the gradient of `shared`."""
        totals = shared.new_zeros(count, *shared.shape)
        self.afterwards.append(lambda: self.give(shared, totals.sum(0)))
        return totals

    def give(self, given: Tensor, grad: Tensor) -> None:
        before = self.results.get(id(given))
        self.results[id(given)] = grad if before is None else before + grad

    def give_later(self, given: Tensor, grad: Tensor) -> None:
        """Once the program has filled it."""
        self.afterwards.append(lambda: self.give(given, grad))

    def weigh(self, matrix: Matrix, weight: Tensor, bias: Tensor | None, grad: Tensor, x: Tensor) -> None:
        """The gradients of a product's weight and bias."""
        matrix.release()
        if len(x) and (weight.requires_grad or (bias is not None and bias.requires_grad)):
            dbias = None if bias is None else self.results.setdefault(id(bias), torch.zeros_like(bias))
            self.give(weight, matrix.gradient(grad.flatten(0, 1), x.flatten(0, 1), None, dbias))

    def run(self, operations: list["Operation"]) -> dict[int, Tensor]:
        """It uses them up, so that their tensors are freed as soon as can be."""
        try:
            while operations:
                operations.pop()(self)
            self.program.run(range(self.steps - 1, -1, -1))
            del self.program
            while self.afterwards:
                self.afterwards.pop(0)()
        finally:
            self.afterwards.clear()  # they hold this object, so only the cycle collector would free them
        return self.results


Operation = Callable[[Backward], object]  # it must not hold its tape, which would keep both alive
