"""Time loops that C runs whole, and the memory that they keep."""

import contextlib
import gc

import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend
from s2s.backends.cpu.arena import Arena, empty
from s2s.backends.cpu.kernels import CpuMatrix
from s2s.config.model import DropoutConfig
from tests.backends.cpu.test_backend import CLOSE, on_threads
from tests.backends.fused.test_backend import SHAPES, assert_backends_agree, loss_and_gradients
from tests.helpers import random_batch, tiny_model
from tests.variety import WHOLE_DECODERS


@pytest.mark.parametrize("dropping", [False, True])
@pytest.mark.parametrize("name", WHOLE_DECODERS)
def test_whole_decoders_equal_the_reference(native, name, dropping, monkeypatch):
    monkeypatch.setattr(CpuMatrix, "MAX_ROWS", 5)
    network = tiny_model(spread=0.1, **WHOLE_DECODERS[name]).network
    assert native.whole_decoder(network.decoder.plan)
    recurrent = (0.2, 0.3) if network.config.rnn_cell_type == "lstm" else (0, 0)
    dropout = DropoutConfig((0.1, 0.2), (0.2, 0.1), (0.3, 0.2), recurrent, 0.2, (0.1, 0.2), 0.1, 0.3)
    shapes = [*SHAPES, [(1, 0)], [(2, 3)] * 20]
    assert_backends_agree(network, dropout if dropping else None, shapes=shapes, fused=native, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    "trained", ["decoder.", "encoder.", "output.", "embeddings.", "bias", "gain", "score", "starts"]
)
@pytest.mark.parametrize("name", ["lstm-all", "lngru-all"])
def test_with_frozen_parameters(native, name, trained):
    network = tiny_model(spread=0.1, **WHOLE_DECODERS[name]).network
    for key, weight in network.named_parameters():
        weight.requires_grad_(trained in key)
    assert_backends_agree(network, fused=native, **CLOSE)


def test_no_gradient_depends_on_the_threads(native):
    options = WHOLE_DECODERS["lnlstm-all"] | {"rnn_num_hidden": 96, "rnn_decoder_state_init": "zero"}
    network, batch = tiny_model(spread=0.05, **options).network, random_batch([(4, 3)] * 170, 0)
    one, three = (on_threads(n, lambda: loss_and_gradients(network, native, batch, None)) for n in (1, 3))
    ours = [name for name in one if name.startswith("decoder.layers") and name.endswith(".weight")]
    assert ours and all(torch.equal(one[name], three[name]) for name in ours)


def test_passes_that_overlap_keep_their_own_memory(native):
    network, batches = tiny_model(spread=0.1).network, [random_batch(lengths, 0) for lengths in SHAPES]
    weights = list(network.parameters())
    for _ in range(2):  # the second time, the arena has grown
        losses = [network.loss(native, batch).smoothed for batch in batches]
        for k in (1, 3, 0, 2):
            expected = torch.autograd.grad(network.loss(Backend(), batches[k]).smoothed, weights)
            assert_close(torch.autograd.grad(losses[k], weights), expected, **CLOSE)
            network.loss(native, batches[0])


def test_gradients_are_taken_once_and_of_unchanged_weights(native):
    network, batch = tiny_model().network, random_batch(SHAPES[0], 0)
    loss = network.loss(native, batch).smoothed
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="only once"):
        loss.backward()
    loss = network.loss(native, batch).smoothed
    with torch.no_grad():
        network.decoder.hidden.weight.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize("end", ["backward", "dropped", "failure"])
def test_a_pass_frees_its_memory_without_the_cycle_collector(native, end, monkeypatch):
    def fail(*_):
        raise MemoryError

    network, batch = tiny_model(**WHOLE_DECODERS["lnlstm-all"]).network, random_batch(SHAPES[0], 0)
    gc.disable()
    try:
        loss = network.loss(native, batch).smoothed
        blocks = [block for block, _ in native.arena.taken]
        assert blocks and all(block() is not None for block in blocks)
        if end == "backward":
            loss.backward()
        elif end == "failure":
            monkeypatch.setattr(CpuMatrix, "gradient", fail)
            with contextlib.suppress(MemoryError):
                loss.backward()
        if end != "backward":
            del loss
        assert all(block() is None for block in blocks)
    finally:
        gc.enable()


def test_the_arena_uses_memory_again_only_when_no_view_of_it_is_left():
    arena = Arena()
    assert [arena.take(3, 5).shape for _ in range(2)] == [(3, 5)] * 2
    both = arena.take(3, 5), arena.take(100)
    del both
    view = arena.take(3, 5)[1:].fill_(1)
    start, other = view.data_ptr() - 20, arena.take(7).fill_(2)
    assert other.data_ptr() == start + 64 and view.eq(1).all()
    del view, other
    assert arena.take(50).data_ptr() == start and start % 64 == 0
    with pytest.raises(MemoryError):
        arena.take(2**58)
    assert arena.take(50).data_ptr() == start and empty(2**20, 3).data_ptr() % 64 == 0
