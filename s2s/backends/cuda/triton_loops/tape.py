"""The recording of a loop, which runs as one autograd operation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import torch
import triton
from torch import Tensor

from s2s.backends.cuda.triton_kernels import TritonKernels
from s2s.backends.cuda.triton_loops.rows import clear
from s2s.backends.cuda.triton_loops.slots import Index, Slot, Timeline, view
from s2s.backends.foreach import copy_all

_ALIGNMENT = 16  # elements. With all rows aligned, Triton compiles a kernel once for batches of every shape

Gradients = Callable[[], Sequence[Tensor]]


class Operation(Protocol):
    def forward(self, at: Index) -> None: ...

    def backward(self, at: Index) -> None: ...


def _empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    *others, size = shape
    return torch.empty(*others, size + -size % _ALIGNMENT, dtype=dtype, device=device)[..., :size]


class LoopTape:
    """A recorded loop. Nothing that it records may refer back to it, or only the garbage collector could free it."""

    def __init__(self, kernels: TritonKernels, dtype: torch.dtype, device: torch.device, timeline: Timeline) -> None:
        self.kernels = kernels
        self.dtype = dtype
        self.device = device
        self.timeline = timeline
        self.ahead: list[Callable[[], object]] = []  # these run in order, before the first tick
        self.step: list[Operation] = []
        self.before_backward: list[Callable[[], object]] = []
        self.after_backward: list[Callable[[], object]] = []  # these run before the inputs' gradients are computed
        self.to_round: list[tuple[Tensor, Tensor]] = []
        self.inputs: list[Tensor] = []
        self.gradients: list[Gradients] = []
        self.results: list[Slot] = []

    def _allocator(self, size: int, groups: int, wide: bool) -> Callable[[], Tensor]:
        shape = groups, self.timeline.ticks + 1, self.timeline.rows, size
        return partial(_empty, shape, torch.float32 if wide else self.dtype, self.device)

    def slot(self, size: int, groups: int = 1, wide: bool = False) -> Slot:
        """Allocates a slot in the tape's dtype, or in fp32 if `wide`. An extra tick holds the last step's new state."""
        make = self._allocator(size, groups, wide)
        return Slot(make(), make)

    def gradient_slot(self, size: int, groups: int = 1, wide: bool = False) -> Slot:
        """Allocates a slot that only the backward pass writes. Its `data` has no columns."""
        return Slot(self._allocator(0, groups, wide)(), self._allocator(size, groups, wide))

    def rounded(self, tensors: Sequence[Tensor]) -> Tensor:
        """Returns a buffer for the stacked tensors in the tape's dtype. It is filled when the loop starts."""
        stack = torch.empty(len(tensors), *tensors[0].shape, dtype=self.dtype, device=self.device)
        self.to_round += zip(stack, map(Tensor.detach, tensors), strict=True)
        return stack

    def takes(self, tensors: Sequence[Tensor], gradients: Gradients) -> None:
        """Registers inputs of the loop, with the function that returns their gradients after the backward loop."""
        if any(tensor.requires_grad for tensor in tensors):
            self.inputs += tensors
            self.gradients.append(gradients)

    def carry(self, readers: Sequence[Slot], from_zero: bool) -> None:
        """Marks one or two slots as a state that each step writes for the next. The final state's gradient is zero."""
        kernels, timeline = self.kernels, self.timeline
        assert len(readers) <= 2

        def zero(parts: Sequence[Tensor], step: int) -> None:
            first, last = (timeline.by_step(part, step, 1)[:, 0] for part in (parts[0], parts[-1]))
            groups, rows, size = first.shape
            sizes = size, last.shape[2], triton.next_power_of_2(max(size, last.shape[2]))
            kernels.launch(clear, (rows, groups), view(first), view(last), *sizes)

        if from_zero:
            self.ahead.append(lambda: zero([slot.data for slot in readers], 0))
        self.before_backward.append(lambda: zero([slot.grad for slot in readers], timeline.steps))

    def run(self, results: Sequence[Slot]) -> Sequence[Tensor]:
        """Runs the loop, and returns the values (T, B, n) of the given slots. Backward can run only once."""
        self.results = list(results)
        inputs, self.inputs = self.inputs, []
        return _Loop.apply(self, *inputs)

    def forward(self) -> tuple[Tensor, ...]:
        copy_all(*zip(*self.to_round, strict=True))
        for work in self.ahead:
            work()
        for at in map(self.timeline.at, range(self.timeline.ticks)):
            for operation in self.step:
                operation.forward(at)
        self.to_round, self.ahead = [], []
        return tuple(slot.data.detach() for slot in self.results)

    def backward(self, grads: Sequence[Tensor]) -> list[Tensor]:
        for work in self.before_backward:
            work()
        for slot, grad in zip(self.results, grads, strict=True):
            slot.grad.copy_(grad)
        for at in map(self.timeline.at, reversed(range(self.timeline.ticks))):
            for operation in reversed(self.step):
                operation.backward(at)
        for work in self.after_backward:
            work()
        return [grad for gradients in self.gradients for grad in gradients()]


class _Loop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tape: LoopTape, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.tape = tape
        return tape.forward()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.tape is None:
            raise RuntimeError("the GPU's loops can take the gradients of a pass only once")
        tape, ctx.tape = ctx.tape, None
        return None, *tape.backward(grads)
