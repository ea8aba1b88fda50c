"""Records a model's pass as a `Program`, and derives the calls for its gradients.

An operation is recorded the same way inside a loop and outside. What the backward pass needs from a loop is kept for
all steps, so a weight's gradient is one large product after the loop.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from s2s.backends.cpu.backward import Backward, Gradient, Operation, Value
from s2s.backends.cpu.kernels import FP32, CpuMatrix, checked
from s2s.backends.cpu.library import PANEL, Library
from s2s.backends.cpu.memory import Block, Rows, Workspace
from s2s.backends.cpu.program import Program
from s2s.backends.cpu.sizes import Count, Size, fixed_size
from s2s.backends.dropout import DRAWS_A_WORD, mask_rule


class Runtime(NamedTuple):
    library: Library
    workspace: Workspace
    kind: int  # the number format of matrix products: FP32 or BF16
    fixed_matrix: Callable[[Tensor], Any] | None  # if the weights never change, returns a cached packed matrix


class Picks(NamedTuple):
    """The indices for a gather: each row of the result sums `summed` rows of a table. A negative index adds nothing."""

    block: Block
    rows: Count
    steps: Count | None = None
    summed: Count = 1


class Packed(NamedTuple):
    """A weight in the packed layout that the product kernels read."""

    kind: int
    words: Block
    scales: Block | None = None


class Tape:
    """The recorder of a pass. Its inputs are given as functions of the job that the program will run on."""

    def __init__(self, runtime: Runtime, training: bool) -> None:
        self.runtime, self.training = runtime, training
        self.program = Program(runtime.library)
        self.back = Backward(self.program)
        self.operations: list[Operation] = []
        self.learns = False  # whether any weight so far is trained
        self.weights: dict[int, Value] = {}  # by the tensor's id
        self.trained: list[tuple[Tensor, Block]] = []  # each trained weight, with its gradient's block
        self.computed: list[tuple[Callable[[Any], Tensor], Value]] = []
        self.draws = Block()  # all masks' random bits
        self.drawn: Count = 0  # how many 64-bit words of them are used so far

    def size(self, find: Callable[[Any], int]) -> Size:
        return self.program.variables.add(lambda job, _: find(job))

    def ids(self, find: Callable[[Any], ArrayLike]) -> Block:
        return Block(find=lambda job: np.ascontiguousarray(find(job), np.int64))

    def floats(self, find: Callable[[Any], ArrayLike], rows: Count, width: Count, steps: Count | None = None) -> Value:
        block = Block(find=lambda job: np.ascontiguousarray(find(job), np.float32))
        return Value(Rows(block, rows, width, width, steps), Gradient(False))

    def weight(self, tensor: Tensor) -> Value:
        """Returns the value for a weight matrix, or for a vector as one row. Each run looks up its current address."""
        if id(tensor) not in self.weights:
            assert checked(tensor) is tensor
            width = tensor.shape[-1]
            data, grad = Rows(Block(tensor=tensor), tensor.numel() // width, width, width), Gradient(False)
            if self.training and tensor.requires_grad:
                self.learns, grad = True, Gradient(True, None, data._replace(block=(block := Block())), written=True)
                self.trained.append((tensor, block))
            self.weights[id(tensor)] = Value(data, grad, tensor if self.runtime.fixed_matrix else None)
        return self.weights[id(tensor)]

    def by_torch(self, compute: Callable[[Any], Tensor], rows: Count, width: int) -> Value:
        """Returns a value that torch computes before each run, and whose gradient is handed back to autograd."""
        data, self.learns = Rows(Block(), rows, width, width), self.training
        value = Value(data, Gradient(self.training, None, data._replace(block=Block()), written=True))
        self.computed.append((compute, value))
        return value

    def mask(self, rate: float, rows: Count, width: Count, steps: Count | None = None) -> Value | None:
        """Records a `dropout_mask`. Masks that are requested in the reference's order get the same random draws."""
        if rate == 0:
            return None
        mask, (least, scale) = Rows.new(rows, width, steps), mask_rule(rate)
        count, draws = mask.all_rows * width, Rows(self.draws, 1, 0, 0, start=2 * self.drawn)
        with self.program.ahead():
            self.program.add("mask", count=count, least=least, scale=scale, draws=draws, to=mask)
        self.drawn += self.program.variables.ceil_div(count, DRAWS_A_WORD)
        return Value(mask, Gradient(False))

    def new(self, like: Rows | Picks, width: Count, kept: bool = False) -> Value:
        """Allocates a value with as many rows as `like`. In a loop it holds one step, or all steps if `kept`."""
        if loop := self.program.loop:
            return Value(Rows.new(loop.rows, width, loop.steps if kept else None), Gradient(self.training))
        return Value(Rows.new(like.rows, width, like.steps), Gradient(self.learns, like.steps))

    def on_backward(self, value: Value, reverse: Callable[[Backward, Rows], object]) -> None:
        """Registers `reverse` for the backward pass. It gets the value's gradient, if anything has used the value."""
        if value.grad.wanted:
            self.operations.append(lambda back: value.grad.written and reverse(back, back.of(value)))

    @contextlib.contextmanager
    def loop(self, rows: Count, steps: Count | None) -> Iterator[None]:
        """Opens a time loop, whose body is recorded once."""
        before, self.operations = self.operations, []
        with self.program.looping(rows, steps):
            yield
        body, self.operations = self.operations, before
        if self.learns and steps:
            self.operations.append(lambda back: back.reverse_loop(body, rows, steps))

    def gathered(self, table: Value, picks: Picks, scales: Value | None = None) -> Value:
        """Records a gather: each row of the result is the sum of the table rows that it picks, times its scale."""
        value = self.new(picks, table.width)
        call = partial(self.program.add, "gather", rows=self.program.count(value.data), width=table.width)
        call = partial(call, picks=picks.block, count=picks.summed, table_rows=table.data.all_rows)
        call = partial(call, scales=scales and scales.data)
        call(table=table.data, picked=value.data)
        if table.grad.wanted:
            self.on_backward(value, lambda back, grad: call(backward=True, table=back.total(table), picked=grad))
        return value

    def join(self, parts: Sequence[Value], mask: Value | None = None) -> Value:
        """Concatenates the parts' columns and applies the mask. In training, a loop keeps the result for all steps."""
        is_kept = parts[0].data.steps or not (self.program.loop and self.training)
        if len(parts) == 1 and mask is None and is_kept:
            return parts[0]
        value = self.new(parts[0].data, sum(part.width for part in parts), kept=self.training)
        placed = [(part, sum(earlier.width for earlier in parts[:k])) for k, part in enumerate(parts)]
        masks = [mask.data.columns(first, part.width) if mask else None for part, first in placed]
        for (part, first), part_mask in zip(placed, masks, strict=True):
            self.program.combine(part.data, value.data.columns(first, part.width), part_mask)

        def reverse(back: Backward, grad: Rows) -> None:
            for (part, first), part_mask in zip(placed, masks, strict=True):
                back.add(grad.columns(first, part.width), part, part_mask)

        self.on_backward(value, reverse)
        return value

    def stacked(self, parts: Sequence[Value]) -> Value:
        """Concatenates matrices, one below the other."""
        placed = [(part, sum(earlier.data.rows for earlier in parts[:k])) for k, part in enumerate(parts)]
        value = self.new(parts[0].data._replace(rows=sum(part.data.rows for part in parts)), parts[0].width)
        for part, first in placed:
            self.program.combine(part.data, value.data.some_rows(first, part.data.rows))

        def reverse(back: Backward, grad: Rows) -> None:
            for part, first in placed:
                back.add(grad.some_rows(first, part.data.rows), part)

        self.on_backward(value, reverse)
        return value

    def add(self, x: Value, y: Value) -> Value:
        value = self.new(x.data, x.width)
        self.program.combine(x.data, value.data, addend=y.data)

        def reverse(back: Backward, grad: Rows) -> None:
            back.add(grad, x)
            back.add(grad, y)

        self.on_backward(value, reverse)
        return value

    def packed(self, weight: Value, exact: bool = False, transposed: bool = False) -> Packed:
        """Packs a weight for the forward product, or transposed for the input's gradient. `exact` keeps it in fp32."""
        if weight.fixed is not None and self.runtime.fixed_matrix and not transposed:
            make = self.runtime.fixed_matrix
            matrix = CpuMatrix(weight.fixed, self.runtime.library, FP32) if exact else make(weight.fixed)
            words = Block(tensor=matrix.forth)
            return Packed(matrix.kind, words, None if matrix.scales is None else Block(tensor=matrix.scales))
        kind, data = FP32 if exact else self.runtime.kind, weight.data
        columns, depth = (data.width, data.rows) if transposed else (data.rows, data.width)
        column_step, depth_step = (1, data.stride) if transposed else (data.stride, 1)
        ceil_div = self.program.variables.ceil_div
        block = Block(PANEL * ceil_div(columns, PANEL) * ceil_div(depth, kind))
        call = partial(self.program.add, "pack", kind=kind, columns=columns, depth=depth, to=block)
        with self.program.ahead():
            call(lines=data._replace(width=data.stride), column_step=column_step, depth_step=depth_step)
        return Packed(kind, block)

    def _multiply(self, x: Rows, packed: Packed, addend: Rows | None, out: Rows, first: int, is_bias: bool) -> None:
        self.program.add(
            "multiply",
            first_step=first,
            kind=packed.kind,
            rows=self.program.count(out),
            columns=out.width,
            depth=x.width,
            a=x,
            depth_step=1,
            b=packed.words,
            scales=packed.scales,
            addend=addend,
            addend_step=addend.stride if addend and not is_bias else 0,
            c=out,
        )

    def product(
        self,
        x: Value,
        weight: Value,
        bias: Value | None = None,
        into: Value | None = None,
        first: int = 0,
        exact: bool = False,
    ) -> Value:
        """Records x times the weight, plus a bias or added `into` an earlier result.

        In the second case, it may skip the steps before `first` if x is 0 there.
        """
        x, packed = self.join([x]), self.packed(weight, exact)
        value = into or self.new(x.data, weight.data.rows, kept=self.training)
        value.grad.steps, value.grad.wanted = value.data.steps, value.grad.wanted or self.learns
        addend = into or bias
        self._multiply(x.data, packed, addend.data if addend else None, value.data, first, is_bias=not into)

        def weight_gradient(back: Backward, grad: Rows) -> None:
            inputs = x.data
            if first and grad.steps:
                inputs, grad = (rows.some_steps(first, grad.steps + -first) for rows in (inputs, grad))
            call = partial(back.program.add, "weight_gradient", kind=packed.kind, outputs=grad.width, inputs=x.width)
            call(rows=grad.all_rows, grad=grad, x=inputs, dweight=back.total(weight), dbias=bias and back.total(bias))

        def reverse(back: Backward, grad: Rows) -> None:
            if x.grad.wanted:
                target, earlier = back.into(x)
                self._multiply(grad, self.packed(weight, exact, transposed=True), earlier, target, first, is_bias=False)
            if weight.grad.wanted or (bias and bias.grad.wanted):
                back.afterwards(lambda: weight_gradient(back, grad))

        self.on_backward(value, reverse)
        return value

    def projected(self, parts: Sequence[Value], weight: Value, bias: Value) -> Value:
        """Records an fp32 linear layer with one output unit, over the concatenation of the parts."""
        value, first = self.new(parts[0].data, 1), 0
        for part in parts:
            self._project(part, weight.columns(first, part.width), None if first else bias, value)
            first += fixed_size(part.width)
        return value

    def _project(self, x: Value, weight: Value, bias: Value | None, y: Value) -> None:
        """Records y = x times the weight, plus the bias. Without a bias, it adds the product to y."""
        call = partial(self.program.add, "project", rows=self.program.count(y.data), width=x.width)
        call = partial(call, x=x.data, weight=weight.data)
        call(addend=(bias or y).data, addend_step=not bias, y=y.data)

        def reverse(back: Backward, grad: Rows) -> None:
            call(dy=grad, dx=back.total(x), dweight=back.total(weight), dbias=bias and back.total(bias))

        self.on_backward(y, reverse)
