"""A list of kernel calls and loops, which is recorded once and which C then runs for batches of any size."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from s2s.backends.cpu.library import Array, Library, address_of, bits_of
from s2s.backends.cpu.memory import ALIGNMENT, FLOAT, Block, Rows, Workspace, shared_places
from s2s.backends.cpu.sizes import STEP, STEP_VARIABLE, Count, Size, Term, Variables, product_of, terms_of, value_of

_FORWARD_LOOP, _BACKWARD_LOOP = -1, -2  # as in programs.c, which explains how calls are encoded as words

Argument = Rows | Block | Count | float | None


class Operand(NamedTuple):
    """One word of a program: a number or, if it has a block, an offset in bytes from that block's address."""

    value: Count
    block: Block | None = None


class Repeat(NamedTuple):
    """A loop being recorded. A search's has no `steps`: the search kernel runs it, with `STEP` as the rows in use."""

    rows: Count
    steps: Count | None
    words: list[Operand]


def _base_and_slope(value: Count) -> tuple[Count, Count]:
    if isinstance(value, int):
        return value, 0
    moving = {term[1:]: factor for term, factor in value.terms.items() if STEP_VARIABLE in term}
    return Size({term: factor for term, factor in value.terms.items() if STEP_VARIABLE not in term}), Size(moving)


class Program:
    """A program that is being recorded. Outside a loop, a call processes all time steps of its operands at once."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.variables = Variables()
        self.parts: list[list[Operand]] = []  # each call or loop
        self.loop: Repeat | None = None

    def count(self, rows: Rows) -> Count:
        """Returns how many of these rows the next call processes."""
        if not self.loop:
            return rows.all_rows
        return rows.rows if self.loop.steps else STEP

    def _word(self, argument: Argument, is_double: bool) -> Operand:
        if isinstance(argument, Rows):
            moved = STEP * argument.rows * argument.stride if self.loop and self.loop.steps and argument.steps else 0
            return Operand(FLOAT * (argument.start + moved), argument.block)
        if isinstance(argument, Block):
            return Operand(0, argument)
        if isinstance(argument, Size):
            return Operand(argument)
        return Operand(bits_of(argument or 0) if is_double else int(argument or 0))

    def add(self, kernel: str, /, **arguments: Argument) -> None:
        """Appends a kernel call. In a loop, the call is skipped at the steps before `first_step`, if that is given.

        `Rows` given as `x` also set the stride `x_step`. If the kernel has no such argument, they must be contiguous.
        """
        first_step = self._word(arguments.pop("first_step", 0), False)
        number, fields, doubles = self.library.kernels[kernel]
        words = [Operand(0)] * len(fields)
        for name, argument in arguments.items():
            words[fields[name]] = self._word(argument, name in doubles)
            if isinstance(argument, Rows) and (step := f"{name}_step") not in arguments:
                assert step in fields or argument.stride == argument.width or argument.rows == 1
                if step in fields:
                    words[fields[step]] = Operand(argument.stride)
        bases, slopes = zip(*(_base_and_slope(word.value) for word in words), strict=True)
        call = [Operand(number), first_step, Operand(len(words))]
        call += [*map(Operand, bases, (word.block for word in words)), *map(Operand, slopes)]
        self.loop.words.extend(call) if self.loop else self.parts.append(call)

    def combine(
        self, x: Rows, to: Rows, mask: Rows | None = None, addend: Rows | None = None, scales: Rows | None = None
    ) -> None:
        """Records `to = x * mask * each row's scale + addend`. A mask without steps is reused at every step."""
        call = partial(self.add, "combine", rows=self.count(to), width=to.width, scales=scales)
        call(x=x, mask=mask, mask_rows=self.count(mask) if mask else 0, addend=addend, to=to)

    def cleared(self, rows: Rows) -> Rows:
        """Records a call that zeroes the rows, before any loop that is being recorded, and returns them."""
        with self.ahead():
            self.add("clear", count=rows.all_rows * rows.width, to=rows)
        return rows

    @contextlib.contextmanager
    def looping(self, rows: Count, steps: Count | None, backward: bool = False) -> Iterator[None]:
        assert not self.loop
        loop = self.loop = Repeat(rows, steps, [])
        yield
        self.loop = None
        header = _BACKWARD_LOOP if backward else _FORWARD_LOOP, steps or 0, len(loop.words)
        self.parts.append([*map(Operand, header), *loop.words])

    @contextlib.contextmanager
    def ahead(self) -> Iterator[None]:
        """Places the calls that are recorded in this context before the loop that is being recorded."""
        loop, self.loop = self.loop, None
        yield
        self.loop = loop


class Run(NamedTuple):
    """A program that is ready for one job."""

    library: Library
    words: np.ndarray
    values: Sequence[int]  # the variables' values
    memory: np.ndarray
    numbers: Mapping[Block, int]
    addresses: np.ndarray  # by a block's number
    arrays: Sequence[Array]  # the data of the blocks that the program does not allocate

    def __call__(self) -> None:
        self.library("program", words=self.words, length=len(self.words))

    def array(self, rows: Rows) -> np.ndarray:
        """Returns a view of one of the results."""
        start = self.addresses[self.numbers[rows.block]] - address_of(self.memory)
        count, width = (value_of(size, self.values) for size in (rows.all_rows, rows.width))
        return self.memory[start : start + FLOAT * count * width].view(np.float32).reshape(count, width)


class Recording:
    """A finished program. Its `results` outlive its calls. Several threads may run it at once."""

    def __init__(self, program: Program, workspace: Workspace, results: Sequence[Rows], will_recur: bool) -> None:
        self.library, self.variables = program.library, program.variables
        self.workspace, self.will_recur = workspace, will_recur
        self.last_loop = len(program.parts[-1]) - 3  # the words in its body, if the program ends with a loop
        self.numbers: dict[Block, int] = {}
        self.lifetimes: dict[int, tuple[int, int]] = {}
        for time, part in enumerate([*program.parts, [Operand(0, rows.block) for rows in results]]):
            for block in filter(None, (word.block for word in part)):
                number = self.numbers.setdefault(block, len(self.numbers))
                if block.floats is not None:
                    self.lifetimes[number] = self.lifetimes.get(number, (time,))[0], time
        words = [word for part in program.parts for word in part]
        pointers = [(place, self.numbers[word.block]) for place, word in enumerate(words) if word.block]
        self.pointers, self.pointed = np.array(pointers).T.copy()
        self._tabulate([*(word.value for word in words), *(block.floats or 0 for block in self.numbers)])
        self.finders = {block: block.find for block in self.numbers if block.find}
        self.tensors = [block.tensor for block in self.numbers if block.tensor is not None]
        self.given = [b for b in self.numbers if b.floats is None and b.tensor is None and b.find is None]
        external = [*(block for block in self.numbers if block.tensor is not None), *self.finders, *self.given]
        self.external = np.array([self.numbers[block] for block in external])
        self.places: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def _tabulate(self, counts: Sequence[Count]) -> None:
        """Tabulates the polynomials, so that their values are `constants` plus one matrix-vector product."""
        self.constants = np.array([terms_of(count).get((), 0) for count in counts], np.int64)
        varying = {place: count for place, count in enumerate(counts) if any(terms_of(count))}
        self.varying = np.array(list(varying), np.int64)
        self.terms: list[Term] = list({term for count in varying.values() for term in terms_of(count) if term})
        factors = [[terms_of(count).get(term, 0) for term in self.terms] for count in varying.values()]
        self.factors = np.array(factors, np.int64).reshape(len(varying), len(self.terms))

    def _evaluate(self, values: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the program's words, still without addresses, and each block's size in bytes."""
        numbers = self.constants.copy()
        numbers[self.varying] += self.factors @ np.array([product_of(term, values) for term in self.terms], np.int64)
        words, floats = numbers[: -len(self.numbers)], numbers[-len(self.numbers) :]
        return words, (FLOAT * floats + 2 * ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT  # a gap spreads them in the cache

    def _layout(self, sizes: np.ndarray) -> tuple[np.ndarray, int]:
        """Returns each block's offset, and the total size. The first job decides which blocks share memory."""
        if self.places is None:
            groups = shared_places(sizes.tolist(), self.lifetimes)
            lengths = np.array([len(group) for group in groups])
            self.places = np.concatenate(groups), lengths.cumsum() - lengths, np.arange(len(groups)).repeat(lengths)
        blocks, firsts, place_of = self.places
        place_sizes = np.maximum.reduceat(sizes[blocks], firsts)
        ends, offsets = place_sizes.cumsum(), np.zeros_like(sizes)
        offsets[blocks] = (ends - place_sizes)[place_of]
        return offsets, int(ends[-1])

    def bytes_for(self, job: object) -> int:
        return self._layout(self._evaluate(self.variables.values(job))[1])[1]

    @contextlib.contextmanager
    def ready(self, job: object, given: Mapping[Block, Array], values: Sequence[int] | None = None) -> Iterator[Run]:
        """Yields the program, ready for a job. `given` has an array for each block with no data source of its own."""
        values = self.variables.values(job) if values is None else values
        words, sizes = self._evaluate(values)
        addresses, size = self._layout(sizes)
        arrays = [*(find(job) for find in self.finders.values()), *map(given.__getitem__, self.given)]
        with self.workspace.borrowed(size, self.will_recur) as memory:
            addresses += address_of(memory)
            addresses[self.external] = [*map(Tensor.data_ptr, self.tensors), *map(address_of, arrays)]
            words[self.pointers] += addresses[self.pointed]
            yield Run(self.library, words, values, memory, self.numbers, addresses, [*self.tensors, *arrays])
