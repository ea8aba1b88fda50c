"""The whole loops under Triton's interpreter, against the reference with the same dropout masks."""

import gc
import weakref

import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend
from s2s.backends.cuda import cudnn
from s2s.backends.cuda.backend import triton_kernels
from s2s.config.model import DropoutConfig
from s2s.model.recordings import Objective
from tests.backends.cuda.triton_kernels import INTERPRETED
from tests.backends.cuda.triton_kernels.cases import KINDS
from tests.backends.fused.test_backend import loss_and_gradients
from tests.helpers import random_batch, tiny_model

pytestmark = INTERPRETED

SMALL = [(2, 1), (1, 2)]
UPPER = {"rnn_residual_connections": True, "rnn_attention_in_upper_layers": True}
EVERYTHING = UPPER | {
    "num_layers": "3:2",
    "rnn_attention_use_prev_word": True,
    "rnn_enc_last_hidden_concat_to_embedding": True,
    "rnn_attention_num_hidden": 11,
    "layer_normalization": True,
}
MODELS = {
    **{kind: EVERYTHING | {"rnn_cell_type": kind} for kind in KINDS},
    "attention on top": {"num_layers": "3:3", "rnn_residual_connections": True},
    "late residuals": UPPER | {"num_layers": "4:3", "rnn_first_residual_layer": 3, "rnn_cell_type": "gru"},
    "no residuals": {"num_layers": "3:2", "rnn_decoder_state_init": "zero", "rnn_encoder_reverse_input": True},
    "projected": UPPER | {"num_layers": "3:2", "rnn_projection_size": 4, "rnn_cell_type": "lnlstm"},
    "copy": {"copy": True, "tags": "XYZ", "features_num_embed": 3, "weight_tying": True, "output_projection": True},
    "dot attention": {"rnn_attention_type": "dot"},
    "lhuc": {"num_layers": "2:1", "lhuc": ["encoder", "state_init"]},
}


def every_dropout(network):
    recurrent = (0.2, 0.3) if network.config.cell_kind.drops_candidates else (0, 0)
    return DropoutConfig((0.1, 0.2), (0.2, 0.1), (0.3, 0.2), recurrent, 0.2, (0.1, 0.2), 0.1, 0.3)


@pytest.fixture
def launched():
    return []


@pytest.fixture
def loops(launched, monkeypatch):
    """Makes backends whose new buffers are full of NaN, so that reading one too early shows."""
    from s2s.backends.cuda.triton_loops import tape
    from s2s.backends.cuda.triton_loops.backend import LoopBackend

    kernels, empty = triton_kernels(), tape._empty
    launch = kernels.launch
    kernels.launch = lambda kernel, *given, **constants: (
        launched.append(kernel.fn) or launch(kernel, *given, **constants)
    )
    monkeypatch.setattr(tape, "_empty", lambda *given: empty(*given).fill_(torch.nan))
    return lambda dtype=torch.float32: LoopBackend(dtype, kernels)


def network_of(name):
    return tiny_model(rnn_num_hidden=10, **MODELS[name]).network


def assert_equal_to_the_reference(network, backend, lengths, dropout):
    batch = random_batch(lengths, 0, network)
    found, expected = (loss_and_gradients(network, one, batch, dropout) for one in (backend, Backend()))
    assert_close(found, expected, rtol=1e-3, atol=1e-4)


def primitives_among(launched):
    return {kernel.__module__.rpartition(".")[2] for kernel in launched if "triton_kernels" in kernel.__module__}


@pytest.mark.parametrize("name", MODELS)
def test_loss_and_gradients_with_every_dropout(name, loops, launched):
    network = network_of(name)
    assert_equal_to_the_reference(network, loops(), SMALL, every_dropout(network))
    assert primitives_among(launched) == ({"loss", "cells"} if name in ("dot attention", "lhuc") else {"loss"})


def test_without_dropout_over_changing_shapes(loops, monkeypatch):
    """The shortest source has fewer steps than the wavefront has layers, and the longest takes several spans."""
    monkeypatch.setattr("s2s.backends.cuda.triton_loops.attention._WIDEST_SPAN", 2)
    network, backend = tiny_model(num_layers="4:1", rnn_residual_connections=True).network, loops()
    for lengths in ([(1, 1)], [(4, 1), (1, 1)], [(1, 3)]):
        assert_equal_to_the_reference(network, backend, lengths, None)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_is_near_the_reference(dtype, loops):
    network = tiny_model(num_layers="2:1", rnn_num_hidden=18, rnn_cell_type="lnlstm", copy=True).network
    batch = random_batch(SMALL, 0, network)
    found, expected = (loss_and_gradients(network, one, batch, None) for one in (loops(dtype), Backend()))
    assert_close(found["smoothed"], expected["smoothed"], rtol=0.02, atol=0)
    names = dict(network.named_parameters())
    ours, theirs = (torch.cat([each[name].flatten() for name in names]) for each in (found, expected))
    assert (ours - theirs).norm() < 0.06 * theirs.norm()


@pytest.mark.parametrize("trained", ["decoder.layers", "encoder.layers", "embeddings.", "score"])
def test_with_frozen_parameters(trained, loops):
    network = tiny_model(num_layers="2:1").network
    for name, weight in network.named_parameters():
        weight.requires_grad_(trained in name)
    assert_equal_to_the_reference(network, loops(), [(1, 1)], None)


def test_long_plain_layers_and_passes_without_gradients_go_to_cudnn(loops, monkeypatch):
    calls, layer = [], cudnn.layer
    monkeypatch.setattr(cudnn, "layer", lambda *given: calls.append(1) or layer(*given))
    monkeypatch.setattr("s2s.backends.cuda.triton_loops.backend.LONGEST_BESIDE_CUDNN", 2)
    network = tiny_model(num_layers="2:1").network
    assert_equal_to_the_reference(network, loops(), [(1, 1)], None)
    assert not calls
    assert_equal_to_the_reference(network, loops(), [(2, 1)], None)
    assert len(calls) == 3
    with torch.no_grad():
        network.loss(loops(), random_batch([(1, 1)]))
    assert len(calls) == 6


def test_buffers_are_freed_without_the_collector(loops, monkeypatch):
    from s2s.backends.cuda.triton_loops import tape

    made, empty = [], tape._empty

    def noted(*given):
        made.append(weakref.ref((buffer := empty(*given)).untyped_storage()))
        return buffer

    backend, network = loops(), network_of("projected")
    backend.kernels.launch = lambda *_, **__: None  # the interpreter has cycles of its own
    monkeypatch.setattr(tape, "_empty", noted)
    gc.disable()
    try:
        loss = network.loss(backend, random_batch(SMALL), Objective(0.1, every_dropout(network))).smoothed
        loss.backward()
        assert made and not any(buffer() for buffer in made)
    finally:
        gc.enable()
