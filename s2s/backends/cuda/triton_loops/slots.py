"""Where a loop keeps its values and their gradients: tensors (G, ticks, B, n), for G layers that run together."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

Index = tuple[Any, ...]  # selects groups and ticks; if one of the two is a number, it leaves (G, B, n) or (T, B, n)
View = tuple[Tensor, int, int]  # such a tensor for a kernel, with its first two strides


def view(x: Tensor) -> View:
    assert x.dim() == 3 and (x.stride(2) == 1 or x.shape[2] == 1)
    return x, x.stride(0), x.stride(1)


class Timeline(NamedTuple):
    """A loop's schedule. At tick k, group g takes its step k - lag * g. With a lag of 1 that is a wavefront."""

    steps: int
    rows: int
    groups: int = 1
    lag: int = 0

    @property
    def ticks(self) -> int:
        return self.steps + self.lag * (self.groups - 1)

    def at(self, tick: int) -> Index:
        """Returns the index for a tick: the slice of groups that take a step then, and the tick itself."""
        if not self.lag:
            return slice(None), tick
        return slice(max(0, tick - self.steps + 1), min(self.groups, tick + 1)), tick

    def by_step(self, x: Tensor, first: int = 0, count: int | None = None) -> Tensor:
        """Views (G, ticks, B, n) as (G, steps, B, n), or as only `count` steps from step `first` on."""
        group, tick, *others = x.stride()
        shape = len(x), count or self.steps, *x.shape[2:]
        return x.as_strided(shape, (group + self.lag * tick, tick, *others), x.storage_offset() + first * tick)

    def by_tick(self, x: Tensor) -> Tensor:
        """Views (G, steps, B, n) as (G, ticks, B, n), for reading only. This is the inverse of `by_step`."""
        group, step, *others = x.stride()
        return x.as_strided((len(x), self.ticks, *x.shape[2:]), (group - self.lag * step, step, *others))


class Slot:
    """A buffer for values, which are multiplied by the mask when written. Its gradient is allocated at first use."""

    def __init__(self, data: Tensor, make_grad: Callable[[], Tensor], mask: Tensor | None = None) -> None:
        self.data = data
        self.make_grad = make_grad
        self.mask = mask

    @functools.cached_property
    def grad(self) -> Tensor:
        return self.make_grad()

    @property
    def size(self) -> int:
        return self.data.shape[-1]

    def __getitem__(self, index: Any) -> "Slot":
        return Slot(self.data[index], lambda: self.grad[index], None if self.mask is None else self.mask[index])

    def masked(self, mask: Tensor | None) -> "Slot":
        """Returns this slot with a mask, which is (G, ticks, B, n), or (G, 1, B, n) if all ticks share it."""
        if mask is not None and mask.shape[1] == 1:
            mask = mask.expand(-1, self.data.shape[1], -1, -1)
        return Slot(self.data, lambda: self.grad, mask)

    def at(self, at: Index, backward: bool = False) -> View:
        return view((self.grad if backward else self.data)[at])


def _readers(slots: Sequence[Slot], at: Index, backward: bool) -> tuple[tuple[View, ...], ...]:
    """Returns a tuple for each slot: its view, and then its mask's view if it has a mask."""
    assert slots, "every value is read"
    return tuple((slot.at(at, backward), *(() if slot.mask is None else [view(slot.mask[at])])) for slot in slots)


@dataclass
class KernelValue:
    """A kernel's output. Its readers, the slots that it is written to, are added as the step is recorded."""

    size: int
    readers: list[Slot] = field(default_factory=list)
    addend: Slot | None = None  # if set, the kernel also adds this to its output
    total: "KernelValue | None" = None  # that sum, which has readers of its own

    def plus(self, addend: Slot) -> "KernelValue":
        assert self.total is None, "a kernel takes one addend"
        self.addend, self.total = addend, KernelValue(self.size)
        return self.total

    def outlets(self, at: Index, backward: bool) -> tuple[Any, ...]:
        """Returns the views for `spread` and `gather`. Absent ones are left out: Triton 3.6 takes no nested None."""
        readers = _readers(self.readers, at, backward)
        if not (self.addend and self.total):
            return (readers,)
        assert self.total.total is None, "no kernel adds to a sum"
        return readers, self.addend.at(at, backward), _readers(self.total.readers, at, backward)
