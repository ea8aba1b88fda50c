"""Projected LSTM cells against torch's own."""

import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend
from s2s.backends.cpu.backend import CpuBackend
from s2s.backends.cpu.library import load_library
from s2s.backends.fused.backend import FusedBackend
from s2s.model.layers import Rates
from tests.helpers import run, tiny_model, train, weights

HIDDEN, PROJECTION, INPUTS = 12, 8, 6


def torch_layer(*cells):
    """With one cell's weights for each direction. Returns it, and each of its weights with ours."""
    first = cells[0]
    lstm = torch.nn.LSTM(
        first.input.weight.shape[1], first.size, proj_size=first.output_size, bidirectional=len(cells) > 1
    )
    names = {"weight_ih": "input.weight", "bias_ih": "input.bias", "weight_hh": "recurrent.weight"}
    names |= {"bias_hh": "recurrent.bias", "weight_hr": "projection.weight"}
    pairs = [
        (lstm.get_parameter(f"{theirs}_l0{suffix}"), cell.get_parameter(ours))
        for cell, suffix in zip(cells, ("", "_reverse"), strict=False)
        for theirs, ours in names.items()
    ]
    for theirs, ours in pairs:
        theirs.data.copy_(ours.data)
    return lstm, pairs


@pytest.fixture(params=["reference", "fused", "native"])
def backend(request):
    if request.param != "native":
        return Backend() if request.param == "reference" else FusedBackend()
    return CpuBackend(torch.float32, load_library() or pytest.skip("needs the C kernels"))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_three_layers_with_both_directions_equal_torchs(backend):
    encoder = tiny_model(num_layers=3, rnn_num_hidden=HIDDEN, rnn_projection_size=PROJECTION).network.encoder
    layers = [torch_layer(encoder.rightward, encoder.leftward), *map(torch_layer, encoder.layers)]
    theirs, ours = zip(*(pair for _, pairs in layers for pair in pairs), strict=True)
    for lengths in ([5, 2, 4], [1], [3, 7]):
        x = torch.randn(max(lengths), len(lengths), INPUTS, requires_grad=True)
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        for lstm, _ in layers:
            packed = lstm(packed)[0]
        expected = torch.nn.utils.rnn.pad_packed_sequence(packed, batch_first=True)[0]
        found = encoder(backend, x, torch.tensor(lengths), Rates()).states
        assert_close(found, expected, atol=1e-5, rtol=1e-4)
        grad = torch.randn_like(expected)
        gradients = torch.autograd.grad(found, [x, *ours], grad, materialize_grads=True)
        assert_close(gradients, torch.autograd.grad(expected, [x, *theirs], grad), atol=1e-5, rtol=1e-4)


def test_it_trains_and_passes_the_self_check(toy, out):
    dropouts = "--rnn-dropout-inputs 0.1 --rnn-dropout-states 0.1 --rnn-dropout-recurrent 0.1"
    flags = "--rnn-projection-size 6 --num-layers 2 --rnn-residual-connections --rnn-h2h-init orthogonal_stacked"
    assert "FAILED" not in train(toy, out, flags, dropouts, "--check-backend").ok().err
    shapes = {name: tuple(weight.shape) for name, weight in weights(out).items()}
    assert shapes["encoder.leftward.projection.weight"] == (3, 8) and shapes["decoder.layers.1.recurrent.weight"] == (
        64,
        6,
    )
    assert len(run("translate", "-m", out, stdin="one two").lines) == 1


def test_sizes_and_cells_that_it_cannot_take(toy, out):
    for flags in ("5", "16", "4 --rnn-cell-type gru"):
        train(toy, out, "--rnn-projection-size", flags).refused("--rnn-projection-size")
