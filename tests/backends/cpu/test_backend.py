"""The C kernels against the reference, as built for this CPU and for AVX2."""

import math

import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend, FusedBackend, get_backend
from s2s.backends.cpu.kernels import BF16, FP32, INT8, CpuKernels, CpuMatrix
from s2s.backends.fused import loss
from s2s.backends.fused.matrices import Matrix
from s2s.config.cells import CELLS
from s2s.config.model import DropoutConfig
from tests.backends.fused.test_backend import SHAPES, assert_backends_agree, loss_and_gradients
from tests.helpers import random_batch, tiny_model
from tests.variety import ARCHITECTURES

CLOSE = {"rtol": 1e-3, "atol": 1e-3}
SIZES = [(1, 1, 1), (5, 3, 7), (7, 64, 64), (13, 37, 71), (150, 1100, 130), (1100, 2, 17), (6, 300, 1), (2, 1, 200)]


def on_threads(count, work):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        return work()
    finally:
        torch.set_num_threads(before)


def three_products(matrix, x, grad, bias):
    total, dbias, out = torch.ones(matrix.weight.shape), bias.clone(), grad.clone()
    forward = matrix.times(x), matrix.times(x, bias), matrix.times(x, out, out)
    fresh = matrix.gradient(grad, x, None, None)
    return *forward, matrix.back(grad), fresh, matrix.gradient(grad, x, total, dbias), dbias


@pytest.mark.parametrize("kind", [FP32, BF16])
def test_products_at_every_edge_whatever_the_threads(library, kind):
    if not library.kinds & kind:
        pytest.skip("no such instruction")
    torch.manual_seed(0)
    for rows, inputs, outputs in SIZES:
        wider, x, grad, bias = map(torch.randn, [(outputs, inputs + 3), (rows, inputs), (rows, outputs), (outputs,)])
        matrix = CpuMatrix(wider[:, 2:-1], library, kind)
        found = three_products(matrix, x, grad, bias)
        assert_close(on_threads(3, lambda m=matrix, a=(x, grad, bias): three_products(m, *a)), found, rtol=0, atol=0)
        assert torch.equal(matrix.times(x[-1:]), found[0][-1:])
        if kind == BF16:
            wider, x, grad = (part.bfloat16().float() for part in (wider, x, grad))
            found = three_products(matrix, x, grad, bias)
        assert_close(found, three_products(Matrix(wider[:, 2:-1]), x, grad, bias), rtol=1e-4, atol=5e-4)


def test_int8_rounds_each_row_and_each_output_by_itself(library):
    if not library.kinds & INT8:
        pytest.skip("no such instruction")

    def rounded(x):
        scales = x.abs().amax(1, keepdim=True).clamp(min=1e-30) / 127
        return (x / scales).round() * scales

    torch.manual_seed(0)
    for rows, inputs, outputs in SIZES:
        weight, bias = rounded(torch.randn(outputs, inputs)), torch.randn(outputs)
        x = rounded(torch.randn(rows, inputs) * torch.arange(rows)[:, None] / rows)
        matrix = CpuMatrix(weight, library, INT8)
        assert_close(matrix.times(x, bias), x @ weight.t() + bias, rtol=1e-4, atol=5e-4)
        assert torch.equal(matrix.times(x[-1:], bias), matrix.times(x, bias)[-1:])
        lists, owners = torch.randint(-1, outputs, (2, 11)), torch.randint(2, (rows,)).sort()[0]
        expected = Backend().loop_shortlists(weight, bias, lists)(x, owners)
        assert_close(matrix.listed(bias, lists, x, owners), expected, rtol=1e-4, atol=5e-4)
        assert matrix.times(torch.full_like(x, math.nan)).isnan().all()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_loss_and_gradients_equal_the_reference(native, name):
    options = ARCHITECTURES[name]
    network = tiny_model(spread=0.1, **options).network
    assert_backends_agree(network, fused=native, **CLOSE)


@pytest.mark.parametrize("cell", CELLS)
def test_with_every_dropout_on_several_threads_and_in_several_chunks(native, cell, monkeypatch):
    monkeypatch.setattr(loss, "CPU_CHUNK", 1)
    recurrent = (0.2, 0.3) if cell == "lstm" else (0, 0)
    dropout = DropoutConfig((0.1, 0.2), (0.2, 0.1), (0.3, 0.2), recurrent, 0.2, (0.1, 0.2), 0.1, 0.3)
    network = tiny_model(spread=0.02, **ARCHITECTURES[f"{cell}-upper"] | {"rnn_num_hidden": 70}).network
    shapes = [[(1 + k % 5, 1 + k % 6) for k in range(count)] for count in (130, 3, 40)]
    on_threads(2, lambda: assert_backends_agree(network, dropout, shapes=shapes, fused=native, rtol=5e-3, atol=2e-2))


@pytest.mark.parametrize("trained", ["decoder.", "encoder.", "output.", "embeddings.", "lhuc", "bias", "gain", "score"])
def test_with_frozen_parameters(native, trained):
    network = tiny_model(spread=0.1, **ARCHITECTURES["lnlstm-upper"], lhuc="all", layer_normalization=True).network
    for name, weight in network.named_parameters():
        weight.requires_grad_(trained in name)
    assert_backends_agree(network, fused=native, **CLOSE)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", ["lstm", "gru-upper", "rnn_tanh"])
def test_narrow_products_stay_near_the_reference(name, precision):
    network = tiny_model(spread=0.1, **ARCHITECTURES[name]).network
    for seed, lengths in enumerate(SHAPES):
        batch = random_batch(lengths, seed)
        exact, narrow, fused = (
            torch.cat(
                [part.flatten() for part in list(loss_and_gradients(network, backend, batch, None).values())[:-1]]
            )
            for backend in (Backend(), *(get_backend(n, precision=precision) for n in ("reference", "fused")))
        )
        assert 0 < (fused - exact).norm() < 3 * (narrow - exact).norm()


@pytest.mark.parametrize("cell", CpuKernels.cell_kinds)
def test_huge_inputs_stay_finite_and_nan_is_not_hidden(native, cell):
    network, batch = tiny_model(**ARCHITECTURES[cell]).network, random_batch(SHAPES[0], 0)
    with torch.no_grad():
        network.encoder.rightward.input.bias.mul_(1e6)
        network.decoder.attention.key.weight.mul_(1e6)
        network.output.bias.mul_(1e6)
    assert all(part.isfinite().all() for part in loss_and_gradients(network, native, batch, None).values())
    for weight in (network.encoder.rightward.input.bias, network.decoder.attention.key.weight, network.output.bias):
        kept = weight.data.clone()
        weight.data[-1] = math.nan
        assert network.loss(native, batch).smoothed.isnan()
        weight.data.copy_(kept)


def test_rows_with_a_negative_label_count_for_nothing(native):
    torch.manual_seed(0)
    leaves, labels = (
        [torch.randn(shape, requires_grad=True) for shape in [(4, 3), (5, 3), 5]],
        torch.tensor([4, -1, 0, 2]),
    )
    expected = Backend().loss(leaves[0][labels >= 0], *leaves[1:], labels[labels >= 0], 0.1)
    grads = torch.autograd.grad(expected.smoothed, leaves)
    for backend in (Backend(), native, FusedBackend()):
        loss = backend.loss(*leaves, labels, 0.1)
        assert_close((loss, torch.autograd.grad(loss.smoothed, leaves)), (expected, grads))


@torch.no_grad()
def test_primitives_of_search(native):
    torch.manual_seed(0)
    shapes = (1, 1, 1), (3, 5, 5), (9, 7, 1), (30, 9, 2), (40, 1000, 12), (2, 64, 64), (7, 200, 70), (50, 129, 1)
    for rows, size, count in shapes:
        logits = 20 * torch.randn(rows, size)
        logits[:, 2::3] = -math.inf
        assert_close(native.log_softmax_(logits.clone()), logits.log_softmax(-1))
        assert_close(native.tanh(logits / 9), (logits / 9).tanh())
        values, ids = native.top(logits, count)
        assert torch.equal(values, logits.topk(count)[0]) and torch.equal(logits.gather(1, ids), values)
        assert all(len(set(row)) == count for row in ids.tolist())

        weight, bias, x = torch.randn(size, 37), torch.randn(size), torch.randn(rows, 37)
        lists, owners = torch.randint(-1, size, (4, count)), torch.randint(4, (rows,)).sort()[0]
        expected = Backend().loop_shortlists(weight, bias, lists)(x, owners)
        for backend in (native, FusedBackend()):
            assert_close(backend.frozen().loop_shortlists(weight, bias, lists)(x, owners), expected, **CLOSE)

        for norm in (None, (torch.randn(37), torch.randn(37))):
            fixed = torch.randn(rows, 9, 37), torch.randn(rows, 9, 5), torch.randint(1, 10, (rows,)), x[0], norm
            queries = torch.randn(rows, 3, 37)
            found, expected = (backend.loop_mlp_attention(*fixed)(queries) for backend in (native, Backend()))
            assert_close(found, expected, **CLOSE)


def test_cross_entropy_leaves_its_gradient_in_logits_whose_rows_have_gaps(library):
    torch.manual_seed(0)
    logits, labels = torch.randn(3, 8)[:, :5], torch.tensor([4, -1, 0])
    gradient = logits.clone()
    expected = loss.cross_entropy(gradient, labels, 0.1, True)
    assert_close((CpuKernels(library).cross_entropy(logits, labels, 0.1, True), logits), (expected, gradient))
