"""The fused backend against the reference, and its written backwards against numerical ones."""

import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend, FusedBackend
from s2s.backends.fused import loss
from s2s.backends.fused.matrices import Matrix, OneDnnMatrix
from s2s.backends.pointer import Labels, Pointer
from s2s.config.cells import CELLS
from s2s.config.model import DropoutConfig
from s2s.model.recordings import Objective
from s2s.rnn import Cell
from tests.helpers import random_batch, steps_of, tiny_model
from tests.variety import ARCHITECTURES

SHAPES = [[(5, 3), (1, 6), (7, 1), (3, 4)], [(2, 2)], [(4, 9), (9, 2), (4, 4)], [(5, 3), (1, 6), (7, 1), (3, 4)]]


def loss_and_gradients(network, backend, batch, dropout):
    torch.manual_seed(7)
    loss = network.loss(backend, batch, Objective(0.1, dropout))
    trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
    grads = torch.autograd.grad(0.37 * loss.smoothed, list(trained.values()), materialize_grads=True)
    return dict(zip(trained, grads, strict=True)) | loss._asdict()


def assert_backends_agree(network, dropout=None, shapes=SHAPES, fused=None, **tolerance):
    fused = fused or FusedBackend()
    for seed, lengths in enumerate(shapes):
        batch = random_batch(lengths, seed, network)
        expected = loss_and_gradients(network, Backend(), batch, dropout)
        assert_close(loss_and_gradients(network, fused, batch, dropout), expected, **tolerance)
        with torch.no_grad():
            assert_close(
                network.loss(fused, batch, Objective(0.1)), network.loss(Backend(), batch, Objective(0.1)), **tolerance
            )


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_loss_and_gradients_equal_the_reference(name):
    assert_backends_agree(tiny_model(**ARCHITECTURES[name]).network.double())


@pytest.mark.parametrize("cell", CELLS)
def test_in_single_precision_and_at_sizes_that_take_other_branches(cell):
    network = tiny_model(spread=0.02, **ARCHITECTURES[cell] | {"rnn_num_hidden": 64}).network
    shapes = [[(1 + k % 5, 1 + k % 6) for k in range(count)] for count in (270, 3, 140)]
    assert_backends_agree(network, shapes=shapes, rtol=2e-3, atol=5e-3)


@pytest.mark.parametrize("cell", CELLS)
def test_with_every_dropout(cell):
    recurrent = (0.2, 0.3) if cell == "lstm" else (0, 0)
    dropout = DropoutConfig((0.1, 0.2), (0.2, 0.1), (0.3, 0.2), recurrent, 0.2, (0.1, 0.2), 0.1, 0.3)
    assert_backends_agree(tiny_model(**ARCHITECTURES[f"{cell}-upper"]).network.double(), dropout)


@pytest.mark.parametrize("trained", ["decoder.", "encoder.", "output.", "embeddings.", "lhuc", "bias", "gain", "score"])
def test_with_frozen_parameters(trained):
    network = tiny_model(**ARCHITECTURES["lnlstm-upper"], lhuc="all", layer_normalization=True).network.double()
    for name, weight in network.named_parameters():
        weight.requires_grad_(trained in name)
    assert_backends_agree(network)


@pytest.mark.parametrize("name", ["gru", "copy"])
def test_small_chunks_and_frequent_weight_products_change_nothing(monkeypatch, name):
    monkeypatch.setattr(loss, "CPU_CHUNK", 1)
    monkeypatch.setattr(loss, "MIN_ROWS", 4)
    monkeypatch.setattr(Matrix, "ROWS", 7)
    assert_backends_agree(tiny_model(**ARCHITECTURES[name]).network.double())


@pytest.mark.parametrize("available", [True, False])
@pytest.mark.parametrize("name", ["lstm", "lnggru-upper", "coverage-gru", "bilinear", "mhdot", "location", "tied"])
@torch.no_grad()
def test_packed_weights_for_inference_equal_the_reference(name, available, monkeypatch):
    monkeypatch.setattr(OneDnnMatrix, "SMALLEST", 1)
    if not available:
        monkeypatch.setattr(torch.ops, "mkldnn", object())
    network, frozen = tiny_model(**ARCHITECTURES[name]).network, FusedBackend().frozen()
    counts, predictors = [], [network.predictor(backend) for backend in (frozen, Backend())]
    for seed, lengths in enumerate([*SHAPES, [(3, 0)] * 70, [(3, 0)]]):
        batch = random_batch(lengths, seed)
        results = [predictor.token_logprobs(batch.source, batch.inputs, True) for predictor in predictors]
        assert_close(*results, atol=1e-4, rtol=0)
        counts.append(sum(isinstance(matrix, OneDnnMatrix) for matrix in frozen.matrices.values()))
    assert counts[-1] == counts[-2] and bool(counts[0]) == (available and torch.backends.mkldnn.is_available())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("operator", ["lstm", "_reorder_linear_weight", "_linear_pointwise"])
def test_plain_operators_take_over_when_onednn_makes_no_more_kernels(operator, monkeypatch):
    calls = []

    def refuse(*arguments):
        calls.append(arguments)
        raise RuntimeError("could not create a primitive")

    refuse.default = refuse
    monkeypatch.setattr(torch if operator == "lstm" else torch.ops.mkldnn, operator, refuse)
    monkeypatch.setattr(OneDnnMatrix, "SMALLEST", 1)
    network, batch = tiny_model(**ARCHITECTURES["lstm"]).network, random_batch(SHAPES[0], 0)
    assert_backends_agree(network, rtol=2e-3, atol=1e-4)
    with torch.no_grad():
        steps = [list(steps_of(network, backend, batch)) for backend in (FusedBackend().frozen(), Backend())]
    assert_close(*steps, atol=1e-4, rtol=0)
    assert calls


def leaves(*shapes, scale=1.0):
    return [(scale * torch.randn(shape, dtype=torch.float64)).requires_grad_() for shape in shapes]


def cell_case(kind, scale=1.0):
    """A function of a cell's inputs and norms, and values for them."""
    torch.manual_seed(0)
    weights = Cell(kind, 2, 3).weights()
    width, states = len(weights.input_bias), 2 if kind.endswith("lstm") else 1
    mask = torch.tensor([[0.0, 2, 2], [2, 0, 2]]).double() if kind == "lstm" else None

    def function(a, b, *rest):
        norms = tuple(zip(rest[states::2], rest[states + 1 :: 2], strict=True))
        return FusedBackend().cell(weights._replace(norms=norms), a, b, rest[:states], mask)

    shapes = [(2, 3)] * states + [part.shape for norm in weights.norms for part in norm]
    return function, leaves((2, width), (2, width), scale=scale) + leaves(*shapes)


def scores_case(norm, extra, queries, scale=1.0):
    def function(keys, first, second, added, vector, gain, offset):
        score = FusedBackend().loop_mlp_scores(keys, vector, (gain, offset) if norm else None)
        return score(first, added if extra else None), score(second, None)

    large = leaves((2, 3, 4), (2, queries, 4), (2, queries, 4), (2, queries, 3, 4), scale=scale)
    return function, large + leaves(4, 4, 4)


def loss_case(scale=1.0):
    def function(hidden, weight, bias):
        return (FusedBackend().loss(hidden, weight, bias, torch.tensor([4, 1, 0, 4]), 0.2).smoothed,)

    return function, leaves((4, 3), scale=scale) + leaves((5, 3), 5)


def pointer_case(scale=1.0):
    ids = torch.tensor([[4, 5, 4], [2, 6, 6], [0, 1, 2], [5, 5, 3]])

    def function(hidden, weight, bias, scores):
        shares = scores.softmax(-1)
        pointer = Pointer(shares[:, 0], shares[:, 1:], ids)
        labels = torch.tensor([4, 6, -1, 1])
        return (FusedBackend().pointer_loss(hidden, weight, bias, pointer, Labels(labels, 0.2, 0.3)).smoothed,)

    return function, leaves((4, 3), scale=scale) + leaves((5, 3), 5) + leaves((4, 4), scale=scale)


CASES = {
    **{kind: lambda scale=1.0, kind=kind: cell_case(kind, scale) for kind in CELLS},
    **{
        f"scores-{norm}-{extra}-{queries}": lambda scale=1.0, case=(norm, extra, queries): scores_case(*case, scale)
        for norm in (False, True)
        for extra in (False, True)
        for queries in (1, 2)
    },
    "loss": loss_case,
    "pointer_loss": pointer_case,
}


@pytest.mark.parametrize("name", CASES)
def test_gradient_check(name):
    assert torch.autograd.gradcheck(*CASES[name]())


def test_gradient_check_of_deferred_products():
    def function(x, weight, bias, values):
        linear, total = FusedBackend().loop_linear(weight, bias), FusedBackend().loop_weighted_sum(values)
        for _ in range(3):
            x = total(linear(x).tanh()[:, None])[:, 0]
        return x

    assert torch.autograd.gradcheck(function, leaves((2, 3), (4, 3), 4, (2, 4, 3)))


@pytest.mark.parametrize("name", CASES)
def test_huge_pre_activations_stay_finite(name):
    function, inputs = CASES[name](1e9)
    inputs = [x.detach().clamp(-1e4, 1e4).float().requires_grad_() for x in inputs]
    assert inputs[0].abs().min() == 1e4
    outputs = function(*inputs)
    grads = torch.autograd.grad(sum(output.sum() for output in outputs), inputs, materialize_grads=True)
    assert all(tensor.isfinite().all() for tensor in (*outputs, *grads))
