"""Each kernel's work as a function of a backend, so that it can be held to the reference on any device."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.testing import assert_close

from s2s.backends.cuda.backend import CudaBackend
from s2s.backends.reference import Backend
from s2s.config.search import SearchConfig
from s2s.inference.results import Request
from s2s.inference.translation import TranslationPipeline
from s2s.model.ensemble import Ensemble
from s2s.rnn import Cell

KINDS = ("lstm", "lnlstm", "lnglstm", "gru", "lngru", "lnggru")
ROUNDING = {torch.float32: 1e-4, torch.bfloat16: 2**-6, torch.float16: 2**-9}


class Case(NamedTuple):
    """`run` takes a backend and the operands, of which the first `narrow` may be in half precision."""

    run: Callable
    operands: list
    narrow: int


def cell_case(kind, rows, size, masked=False, steps=1):
    """With several steps, the norms' gradients add up, and the last c is left without a gradient."""
    weights, count = Cell(kind, 1, size).weights(), 2 if kind.endswith("lstm") else 1
    width, mask = len(weights.input_bias), 2.0 * (torch.rand(rows, size) < 0.5)

    def run(backend, a, b, old, *norms):
        step = backend.loop_cell(weights._replace(norms=tuple(zip(norms[::2], norms[1::2], strict=True))))
        state = (old,) * count
        for mapped in zip(a, b, strict=True):
            state = step(*mapped, state, mask.to(old) if masked else None)
        return state if steps == 1 else state[:1]

    norms = [torch.randn(part.shape) for norm in weights.norms for part in norm]
    a, b = torch.randn(steps, rows, width) + torch.linspace(-1, 2, width), torch.randn(steps, rows, width)
    return Case(run, [a, b, torch.randn(rows, size), *norms], 2)


def attention_case(lengths, size, hidden, norm, beam=1, steps=1):
    def run(backend, queries, keys, values, vector, *parts):
        attend = backend.loop_mlp_attention(keys, values, torch.tensor(lengths).to(keys.device), vector, parts or None)
        return [result for query in queries for result in attend(query)]

    rows, positions = len(lengths), max(lengths)
    queries, keys = (
        torch.randn(steps, rows, beam, size),
        torch.randn(rows, positions, size) + torch.linspace(0, 1, size),
    )
    vector, parts = torch.randn(size) * 2 / math.sqrt(size), torch.randn(2 * norm, size)
    return Case(run, [queries, keys, torch.randn(rows, positions, hidden), vector, *parts], 1)


def results(case, backend, operands, backward):
    leaves = [operand.clone().requires_grad_() for operand in operands]
    with torch.set_grad_enabled(backward):
        outputs = list(case.run(backend, *leaves))
    if not backward:
        return outputs
    generator = torch.Generator().manual_seed(1)
    total = sum((output * torch.randn(output.shape, generator=generator).to(output)).sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(total, leaves)]


def assert_near(found, expected, dtype):
    """To the rounding of `dtype`, and not finite in the same places."""
    assert found.dtype == dtype
    found, expected = found.detach().cpu().double(), expected.detach().cpu().double()
    finite = expected.isfinite()
    assert torch.equal(found.isfinite(), finite)
    scale = max(1.0, expected.where(finite, 0).abs().max().item())
    assert_close(found[finite], expected[finite], rtol=ROUNDING[dtype], atol=2e-5 * scale)


def check(case, kernels, dtype=torch.float32, device="cpu", backward=True):
    """The reference takes the same rounded inputs, in double precision. Returns what the kernels gave."""
    operands = [x.to(dtype) if k < case.narrow else x for k, x in enumerate(case.operands)]
    found = results(case, CudaBackend(kernels=kernels), [x.to(device) for x in operands], backward)
    expected = results(case, Backend(), [x.double() for x in operands], backward)
    gradients = [x.dtype for x in operands] * backward
    dtypes = [torch.float32] * (len(found) - len(gradients)) + gradients
    for triple in zip(found, expected, dtypes, strict=True):
        assert_near(*triple)
    return found


def loss_case(rows, size):
    """Logits and labels, with a row of padding, a right answer, and the last token as a label."""
    logits, labels = 3 * torch.randn(rows, size), torch.randint(size, (rows,))
    labels[0], labels[1], labels[2] = logits[0].argmax(), -1, size - 1
    return logits, labels


def check_loss(logits, labels, kernels, dtype=torch.float32, device="cpu", smoothing=0.1, with_gradient=True):
    exact = logits.to(dtype).double().requires_grad_()
    one, zeros = torch.ones(1, 1).double(), torch.zeros(logits.shape[1], 1).double()
    rows = [Backend().loss(one, zeros, row, label[None], smoothing) for row, label in zip(exact, labels, strict=True)]
    sum(row.smoothed for row in rows).backward()
    given = logits.to(device, dtype, copy=True)
    shares = kernels.cross_entropy(given, labels.to(device), smoothing, with_gradient)
    assert_near(shares, torch.tensor([[part.item() for part in row] for row in rows]), torch.float32)
    assert_near(given, exact.grad if with_gradient else exact, dtype)


def translations(model, backend, lines, **options):
    """The texts and scores of every line's n-best list."""
    pipeline = TranslationPipeline(Ensemble([model], backend), SearchConfig.build(options))
    results = pipeline.translate([Request(line) for line in lines])
    found = [alternative for result in results for alternative in result.alternatives]
    return [each.text for each in found], torch.tensor([each.score for each in found])
