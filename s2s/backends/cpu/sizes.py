"""Sizes that are known only when a recorded program runs: polynomials in a batch's dimensions."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Term = tuple[int, ...]  # a monomial: the sorted indices of the variables that are multiplied


class Size:
    def __init__(self, terms: Mapping[Term, int]) -> None:
        self.terms = {term: factor for term, factor in terms.items() if factor}

    def __add__(self, other: "Count") -> "Size":
        terms = dict(self.terms)
        for term, factor in terms_of(other).items():
            terms[term] = terms.get(term, 0) + factor
        return Size(terms)

    def __mul__(self, other: "Count") -> "Size":
        terms: dict[Term, int] = {}
        for first, ours in self.terms.items():
            for second, theirs in terms_of(other).items():
                term = tuple(sorted(first + second))
                terms[term] = terms.get(term, 0) + ours * theirs
        return Size(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | Size) and self.terms == terms_of(other)


Count = int | Size


def terms_of(count: Count) -> Mapping[Term, int]:
    if isinstance(count, Size):
        return count.terms
    return {(): count} if count else {}


def fixed_size(count: Count) -> int:
    """Returns as an int a size that does not depend on the batch, such as a weight's."""
    assert isinstance(count, int)
    return count


def product_of(term: Term, values: Sequence[int]) -> int:
    return math.prod([values[variable] for variable in term])


def value_of(count: Count, values: Sequence[int]) -> int:
    return sum(factor * product_of(term, values) for term, factor in terms_of(count).items())


STEP_VARIABLE = -1
STEP = Size({(STEP_VARIABLE,): 1})  # the index of a loop's current step, which only the C code knows


class Variables:
    """The variables of the polynomials. Each is a function of the job that a program runs on, or of earlier ones."""

    def __init__(self) -> None:
        self.functions: list[Callable[[Any, Sequence[int]], int]] = []

    def add(self, function: Callable[[Any, Sequence[int]], int]) -> Size:
        self.functions.append(function)
        return Size({(len(self.functions) - 1,): 1})

    def ceil_div(self, count: Count, part: int) -> Count:
        if isinstance(count, int):
            return -(-count // part)
        terms = terms_of(count)
        if all(factor % part == 0 for factor in terms.values()):
            return Size({term: factor // part for term, factor in terms.items()})
        return self.add(lambda _, values: -(-value_of(count, values) // part))

    def values(self, job: object) -> list[int]:
        values: list[int] = []
        for function in self.functions:
            values.append(function(job, values))
        return values
