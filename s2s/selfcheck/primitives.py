"""A case of the self-check for each primitive."""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from s2s.backends.pointer import Pointer
from s2s.backends.protocols import CellWeights, Norm, State
from s2s.backends.reference import Backend
from s2s.config.cells import CELLS, CellKind
from s2s.selfcheck.compare import FROZEN, Case, Draw, Shape

_INPUTS = 24  # the width of a map's input, where that is not the hidden size
RELU_GAIN = 0.05


def clear_of_zero(noise: Tensor) -> Tensor:
    """A ReLU's bias, next to weights of `RELU_GAIN`. Near the kink, rounding would switch whole gradients on or off."""
    return torch.where(noise > -0.5, 1.0, -1.0)


def _norm(draw: Draw, *shape: int) -> Norm:
    return draw(*shape, scale=0.2, mean=1), draw(*shape, scale=0.2)


def _affine(draw: Draw, outputs: int, inputs: int, gain: float = 1.0) -> tuple[Tensor, Tensor]:
    return draw(outputs, inputs, scale=gain * inputs**-0.5), draw(outputs, scale=0.2 * gain)


def _weights(draw: Draw, kind: CellKind, size: int) -> CellWeights:
    width = kind.gates * size
    gain = RELU_GAIN if kind.activation == "relu" else 1.0
    weight, bias = _affine(draw, width, _INPUTS, gain)
    if kind.activation == "relu":
        bias = draw.leaf(clear_of_zero(draw.noise(width)))
    recurrent = _affine(draw, width, size, gain)
    norms = [
        _norm(draw, len(group), size) if len(group) > 1 else _norm(draw, kind.norm_size(group[0], size))
        for group in kind.norm_groups
    ]
    return CellWeights(kind, weight, bias, *recurrent, tuple(norms))


def _linear(backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    x, (weight, bias) = draw(shape.steps, shape.sentences, shape.hidden), _affine(draw, shape.hidden + 3, shape.hidden)
    return backend.linear(x, weight, bias), backend.linear(x[0], weight)


def _linear_steps(backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    x, weights = draw(shape.steps, shape.sentences, shape.hidden), _affine(draw, shape.hidden + 3, shape.hidden)
    return [*backend.linear_steps(x, *weights), *backend.linear_steps(x[:1], *weights)]


def _loop_linear(backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    weight, bias = _affine(draw, shape.hidden + 3, shape.hidden + 2)
    # The decoder's first layer takes some columns of a matrix.
    maps = (backend.loop_linear(weight, bias), shape.hidden + 2), (backend.loop_linear(weight[:, 2:]), shape.hidden)
    return [step(draw(shape.sentences, size)) for _ in range(shape.steps) for step, size in maps]


def _weighted_sum(backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    step = backend.loop_weighted_sum(draw(shape.sentences, shape.positions, shape.hidden))
    return [step(draw(shape.sentences, draw.hypotheses, shape.positions)) for _ in range(shape.steps)]


def _scores(normed: bool, backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    rows, size = (shape.sentences, draw.hypotheses), shape.hidden
    keys, vector = draw(shape.sentences, shape.positions, size), draw(size, scale=size**-0.5)
    step = backend.loop_mlp_scores(keys, vector, _norm(draw, size) if normed else None)
    return [step(draw(*rows, size), draw(*rows, shape.positions, size) if t % 2 else None) for t in range(shape.steps)]


def _attention(normed: bool, backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    memory, size = (shape.sentences, shape.positions), shape.hidden
    keys, values, vector = draw(*memory, size), draw(*memory, size + 2), draw(size, scale=2 * size**-0.5)
    lengths = draw.integers(1, shape.positions + 1, shape.sentences)
    step = backend.loop_mlp_attention(keys, values, lengths, vector, _norm(draw, size) if normed else None)
    return [part for _ in range(shape.steps) for part in step(draw(shape.sentences, draw.hypotheses, size))]


def _cell(kind: CellKind, in_loop: bool, backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    cell, rows = _weights(draw, kind, shape.hidden), shape.sentences
    step = backend.loop_cell(cell) if in_loop else partial(backend.cell, cell)
    state: State = tuple(draw(rows, shape.hidden) for _ in range(kind.states))
    outputs: list[Tensor] = []
    for t in range(shape.steps):
        a, b = (draw(rows, len(cell.input_bias)) for _ in range(2))
        state = step(a, b, state, draw.mask(rows, shape.hidden) if kind.drops_candidates and t % 2 else None)
        outputs += state
    return outputs


def _layer(kind: CellKind, dropped: bool, backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    cell, rows = _weights(draw, kind, shape.hidden), (shape.positions, shape.sentences)
    inputs, state_mask = draw(*rows, _INPUTS), draw.mask(shape.sentences, shape.hidden)
    masks = draw.mask(*rows, shape.hidden) if kind.drops_candidates else None
    return [backend.layer(cell, inputs, state_mask, masks) if dropped else backend.layer(cell, inputs)]


def _loss(backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    rows = shape.sentences * shape.steps
    weight = torch.nn.functional.normalize(draw.noise(shape.words, 64))
    labels = draw.integers(0, shape.words, rows).masked_fill(torch.arange(rows, device=draw.device) % 4 == 1, -1)
    # Each label wins or loses by far, so that rounding cannot change how many are correct.
    hidden = draw.leaf(8 * draw.noise(rows, 1).sign() * weight[labels] + 0.3 * draw.noise(rows, 64))
    weights = draw.leaf(weight), draw(shape.words, scale=0.1)
    return [part for smoothing in (0.0, 0.2) for part in backend.loss(hidden, *weights, labels, smoothing)]


def _pointer_loss(backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    rows, words = shape.sentences * shape.steps, shape.words
    ids = draw.integers(0, words + shape.positions, rows, shape.positions)
    ids[::2, 0] = words
    labels = draw.integers(0, words, rows)
    labels[::3] = ids[::3, 0]
    labels[1::4] = -1
    shares = draw(rows, 1 + shape.positions).softmax(-1)
    pointer = Pointer(shares[:, 0], shares[:, 1:], ids)
    hidden, weights = draw(rows, _INPUTS), _affine(draw, words, _INPUTS)
    losses = (backend.pointer_loss(hidden, *weights, labels, share, pointer, 2 * share) for share in (0.0, 0.2))
    return [part for loss in losses for part in (loss.smoothed, loss.nll)]


def _shortlists(backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    lists, rows = draw.integers(0, shape.words, shape.sentences, 7), shape.sentences * draw.hypotheses
    lists[::2, 5:] = -1
    step = backend.loop_shortlists(*_affine(draw, shape.words, _INPUTS), lists)
    owners = torch.arange(rows, device=draw.device) // draw.hypotheses
    logits = [step(draw(rows - t, _INPUTS), owners[t:]) for t in range(shape.steps)]
    return [*logits, *(part.isneginf() for part in logits)]


def _tanh(backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    return [backend.tanh(draw(shape.sentences, shape.hidden, scale=2))]


def _log_softmax(backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    logprobs = backend.log_softmax_(3 * draw.noise(shape.sentences, shape.words))
    return logprobs, logprobs.exp()


def _top(backend: Backend, draw: Draw, shape: Shape) -> Sequence[Tensor]:
    rows = draw(shape.sentences, shape.words)
    values, places = backend.top(rows, min(5, shape.words))
    return values, rows.gather(1, places)  # equal values may come in any order


def primitives(kinds: Iterable[str], copy: bool = True) -> list[Case]:
    """With these kinds of cell, and maybe those of a model that copies. A name begins with that of the primitive."""
    cases = [Case("linear", _linear), Case("linear_steps", _linear_steps), Case("loop_linear", _loop_linear)]
    cases += [Case("loop_weighted_sum", _weighted_sum), Case("tanh", _tanh)]
    for name, call in (("loop_mlp_scores", _scores), ("loop_mlp_attention", _attention)):
        case = partial(Case, compiles_variants=call is _attention)
        cases += [case(name, partial(call, False)), case(f"{name} with a norm", partial(call, True))]
    for kind in map(CELLS.__getitem__, kinds):
        cases += [
            Case(f"cell of {kind.name}", partial(_cell, kind, False)),
            Case(f"loop_cell of {kind.name}", partial(_cell, kind, True), compiles_variants=True),
            Case(f"layer of {kind.name}", partial(_layer, kind, False), compiles_variants=kind.norm != "none"),
            Case(f"layer of {kind.name} with dropout", partial(_layer, kind, True), compiles_variants=True),
        ]
    if copy:
        cases.append(Case("pointer_loss", _pointer_loss))
    for_search = {"loop_shortlists": _shortlists, "log_softmax_": _log_softmax, "top": _top}
    return [*cases, Case("loss", _loss), *(Case(name, call, modes=[FROZEN]) for name, call in for_search.items())]
