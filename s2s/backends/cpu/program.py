"""A list of kernel calls that C runs at each step of a time loop, with no Python in between."""

import array
from typing import NamedTuple

from torch import Tensor

from s2s.backends.cpu.library import Library

_ARGUMENTS = 19  # as in programs.c
_FLOAT = 4  # bytes


class Moving(NamedTuple):
    """An argument that is base + t * slope at step t. An address keeps its tensor alive."""

    base: int
    slope: int
    tensor: Tensor | None = None


Argument = int | Tensor | Moving | None


def at(rows: Tensor | None, column: int = 0) -> Moving | None:
    """Where a column begins: in a contiguous tensor (N, n), or in the step's part of one that is (T, N, n)."""
    if rows is None:
        return None
    assert rows.is_contiguous() and rows.element_size() == _FLOAT and rows.is_cpu
    slope = rows.shape[1] * rows.shape[2] * _FLOAT if rows.dim() == 3 else 0
    return Moving(rows.data_ptr() + column * _FLOAT, slope, rows)


def width(rows: Tensor | None) -> int:
    return 0 if rows is None else rows.shape[-1]


class Program:
    """Each call that it makes is on `rows` rows."""

    def __init__(self, library: Library, rows: int | Moving) -> None:
        self.library, self.rows = library, rows
        self.words, self.held = array.array("q"), list[tuple[Argument, ...]]()

    def add(self, kernel: str, *arguments: Argument, first_step: int = 0) -> None:
        bases, slopes = [0] * _ARGUMENTS, [0] * _ARGUMENTS
        for k, argument in enumerate(arguments):
            if isinstance(argument, Moving):
                bases[k], slopes[k], _ = argument
            elif argument is not None:
                bases[k] = argument if isinstance(argument, int) else argument.data_ptr()
        self.words.extend([self.library.addresses[kernel], first_step, *bases, *slopes])
        self.held.append(arguments)

    def combine(
        self,
        source: Tensor,
        target: Tensor,
        mask: Tensor | None = None,
        addend: Tensor | None = None,
        column: int = 0,
        picks: Tensor | None = None,
    ) -> None:
        """target = source[picks] * mask + addend. The mask, and the wider of source and target, begin at `column`."""
        size = min(width(source), width(target))
        reading, writing = (at(rows, column if width(rows) > size else 0) for rows in (source, target))
        others = at(mask, column), width(mask), at(addend), width(addend)
        self.add("combine", self.rows, size, reading, width(source), picks, *others, writing, width(target))

    def run(self, steps: range) -> None:
        self.library("run_program", self.words.buffer_info()[0], len(self.held), steps.start, steps.stop, steps.step)
