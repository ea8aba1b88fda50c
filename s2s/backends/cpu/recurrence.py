"""What a tape records inside a time loop: states, cells and attention."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from s2s.backends.cpu.backward import Backward, Gradient, Value
from s2s.backends.cpu.kernels import CpuKernels
from s2s.backends.cpu.memory import Block, Rows
from s2s.backends.cpu.sizes import Count
from s2s.backends.cpu.tape import Picks, Tape


class TapedState(NamedTuple):
    """A recurrent state before and after a step. `after` is yet to be written, by a cell or by `store`."""

    before: Value
    after: Value


def carried(tape: Tape, width: Count, start: Value | None, kept: bool = False) -> TapedState:
    """Records a loop-carried state, zero by default. Each step overwrites it, except in training or if it is `kept`."""
    program, loop = tape.program, tape.program.loop
    assert loop and loop.steps
    if kept or tape.training:
        data = Rows.new(loop.rows, width, loop.steps + 1)
        first, old, new = data.some_steps(0, None), data.some_steps(0, loop.steps), data.some_steps(1, loop.steps)
    else:
        first = old = new = Rows.new(loop.rows, width)
    with program.ahead():
        program.combine(start.data, first) if start else program.cleared(first)
    grad = Gradient(tape.training, written=True)  # the next step has written it, or it starts as zero
    before = Value(old, grad)
    if start:
        tape.on_backward(before, lambda back, rows: back.afterwards(lambda: back.add(rows, start)))
    return TapedState(before, Value(new, grad))


def carried_in_a_search(tape: Tape, width: Count, start: Value | None, parents: Picks, sentences: Count) -> TapedState:
    """Records a state whose rows continue from their parents'. The initial states lie after the search's own rows."""
    data = Rows.new(parents.rows + sentences, width)
    first = data.some_rows(parents.rows, sentences)
    with tape.program.ahead():
        tape.program.combine(start.data, first) if start else tape.program.cleared(first)
    before = tape.gathered(Value(data, Gradient(False)), parents)
    return TapedState(before, Value(data.some_rows(0, parents.rows), Gradient(False)))


def all_steps(tape: Tape, x: Value) -> Value:
    """Returns a value with all steps of `x`, for use after the loop. It must be the last thing recorded in the loop."""
    assert tape.program.loop
    steps = tape.program.loop.steps
    value = Value(x.data, Gradient(tape.learns, steps))
    if not x.data.steps:
        value = value._replace(data=Rows.new(x.data.rows, x.width, steps))
        tape.program.combine(x.data, value.data)
    tape.on_backward(value, lambda back, grad: back.add(grad, x))
    return value


def store(tape: Tape, x: Value, state: Value) -> None:
    tape.program.combine(x.data, state.data)
    tape.on_backward(state, lambda back, _: back.add(back.take(state), x))


def cell(
    tape: Tape,
    code: int,
    products: Sequence[Value],
    old: Value | None,
    mask: Value | None,
    norms: Value | None,
    new: Sequence[Value],
) -> None:
    """Records `Kernels.cell_forward` on one product or two, into the `new` state. `code` is the cell's kind in C."""
    rows = tape.program.count(new[0].data)
    inputs = zip(("old", "mask", "norms", "a", "b"), (old, mask, norms, *products), strict=False)
    call = partial(tape.program.add, "cell", **{name: value.data for name, value in inputs if value})
    call = partial(call, kind=code, rows=rows, size=new[0].width, norm_count=norms.width if norms else 0)
    call(h=new[0].data, c=new[1].data if len(new) > 1 else None)

    def reverse(back: Backward, _: Rows) -> None:
        grads = dict(zip(("dh", "dc"), map(back.take, new), strict=False))
        grads |= dict(zip(("da", "db"), map(back.in_place, products), strict=False))
        if old:
            grads["dold"], earlier = back.into(old)
            assert not earlier, "a cell is the last to read its old state"
        if norms:
            grads["totals"] = back.partial_sums(norms, back.program.variables.ceil_div(rows, CpuKernels.rows_per_total))
        call(**grads)

    tape.on_backward(new[0], reverse)


class TapedMemory(NamedTuple):
    """The encoded sources that attention reads, stored sentence by sentence."""

    keys: Value
    values: Value
    lengths: Block
    positions: Count
    scorer: Value  # the vector, and then any norm's gain and offset


def attention(tape: Tape, query: Value, source: TapedMemory, owners: Picks | None) -> tuple[Value, Value]:
    """Records `Kernels.attention_forward`. `query` is a product's result. Without `owners`, each row is a sentence."""
    keys, values, lengths, positions, scorer = source
    weights, context = tape.new(query.data, positions, kept=tape.training), tape.new(query.data, values.width)
    context.grad.steps = weights.data.steps
    shared = partial(tape.program.add, rows=tape.program.count(query.data), positions=positions, width=values.width)
    shared = partial(shared, lengths=lengths, weights=weights.data)
    call = partial(shared, "attention", beam=1, size=keys.width, normed=scorer.width != keys.width)
    call = partial(call, keys=keys.data, values=values.data, queries=query.data, packed=scorer.data)
    call(owners=owners and owners.block, contexts=context.data)

    def values_gradient(back: Backward, dcontexts: Rows) -> None:
        shared("attended", steps=dcontexts.steps, dcontexts=dcontexts, dvalues=back.total(values))

    def reverse(back: Backward, dcontexts: Rows) -> None:
        assert not owners
        call(
            dcontexts=dcontexts,
            dweights=back.of(weights) if weights.grad.written else None,
            dqueries=back.in_place(query),
            dkeys=back.total(keys),
            totals=back.partial_sums(scorer, query.data.rows),
        )
        if values.grad.wanted:
            back.afterwards(lambda: values_gradient(back, dcontexts))

    tape.on_backward(context, reverse)
    return context, weights
