"""Whole passes that are recorded once, and the memory that they run in."""

import gc
import weakref

import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend
from s2s.backends.cpu.memory import Workspace, shared_places
from s2s.config.model import DropoutConfig
from s2s.data.vocab import PAD
from s2s.model.members.predictor import member_logprobs
from s2s.model.recordings import Objective
from tests.backends.cpu.test_backend import CLOSE, on_threads
from tests.backends.fused.test_backend import SHAPES, assert_backends_agree, loss_and_gradients
from tests.helpers import random_batch, tiny_ensemble, tiny_model
from tests.variety import RECORDED


def every_dropout(network):
    recurrent = (0.2, 0.3) if getattr(network.config, "rnn_cell_type", "lstm") == "lstm" else (0, 0)
    return DropoutConfig((0.1, 0.2), (0.2, 0.1), (0.3, 0.2), recurrent, 0.2, (0.1, 0.2), 0.1, 0.3)


@pytest.mark.parametrize("dropping", [False, True])
@pytest.mark.parametrize("name", RECORDED)
def test_recorded_passes_equal_the_reference(native, name, dropping):
    network = tiny_model(spread=0.1, **RECORDED[name]).network
    shapes, dropout = [*SHAPES, [(1, 0)], [(2, 3)] * 20], every_dropout(network) if dropping else None
    assert_backends_agree(network, dropout, shapes=shapes, fused=native, rtol=2e-3, atol=2e-3)
    assert len(native.recordings) == 2  # with gradients and without, for all those shapes


@pytest.mark.parametrize("name", ["copy-all", "transducer-all", "lhuc encoder"])
def test_gradients_add_up_without_autograd(native, name):
    network = tiny_model(spread=0.1, **RECORDED[name]).network
    objective, weights = Objective(0.1, every_dropout(network), 0.5), list(network.parameters())
    recorded = network.recorded_loss(native, objective)
    for shapes in (SHAPES[:2], SHAPES[2:3]):
        batches = [random_batch(lengths, 0, network) for lengths in shapes]
        torch.manual_seed(1)
        losses = [network.loss(Backend(), batch, objective) for batch in batches]
        expected = torch.autograd.grad(0.3 * sum(loss.smoothed for loss in losses), weights, materialize_grads=True)
        network.zero_grad()
        torch.manual_seed(1)
        for batch, loss in zip(batches, losses, strict=True):
            assert recorded.add_gradients(batch, 0.3).tolist() == pytest.approx([x.item() for x in loss], rel=1e-4)
        assert_close(tuple(weight.grad for weight in weights), expected, **CLOSE)


@pytest.mark.parametrize(
    "trained", ["decoder.", "encoder.", "output.", "embeddings.", "bias", "input.weight", "layers.1", "tags"]
)
@pytest.mark.parametrize("name", ["copy-all", "lngru-all", "transducer-all"])
def test_with_frozen_parameters(native, name, trained):
    network = tiny_model(spread=0.1, **RECORDED[name]).network
    for key, weight in network.named_parameters():
        weight.requires_grad_(trained in key or key == "output.insert_bias" or key.endswith("score.weight"))
    assert_backends_agree(network, fused=native, **CLOSE)


@pytest.mark.parametrize(
    "options",
    [RECORDED["copy-all"] | {"rnn_num_hidden": 96}, RECORDED["transducer-all"] | {"transducer_num_hidden": 70}],
)
def test_no_gradient_depends_on_the_threads(native, options):
    network = tiny_model(spread=0.05, **options | {"weight_normalization": False}).network
    batch, dropout = random_batch([(7, 6)] * 170, 0, network), every_dropout(network)
    one, three = (on_threads(n, lambda: loss_and_gradients(network, native, batch, dropout)) for n in (1, 3))
    assert_close(one, three, rtol=0, atol=0)
    assert_close(one, loss_and_gradients(network, Backend(), batch, dropout), rtol=5e-3, atol=2e-2)


@pytest.mark.parametrize("copy", [False, True])
@torch.no_grad()
def test_candidates_that_share_sources_are_scored_as_pairs_are(native, copy):
    network = tiny_ensemble(copy=copy, tags="XYZ").network
    ours, theirs = (network.predictor(backend).members for backend in (native.frozen(), Backend()))
    for seed, lengths in enumerate(SHAPES):
        batch = random_batch(lengths, seed, network)
        owners = torch.arange(len(lengths)).repeat(2).flip(0)
        target = batch.target()[:, owners]
        for voice, reference in zip(ours, theirs, strict=True):
            assert voice[1].recorded_logprobs(batch.source, target, owners)[target == PAD].eq(0).all()
            expected = member_logprobs(reference, batch.source.select(owners), target)
            assert_close(member_logprobs(voice, batch.source, target, owners), expected, **CLOSE)


def test_a_pass_reads_the_weights_where_they_now_lie(native):
    network, batch = tiny_model(spread=0.1).network, random_batch(SHAPES[0], 0)
    before = network.loss(native, batch).nll
    for weight in network.parameters():
        weight.data = weight.data + 0.1
    assert before != network.loss(native, batch).nll == pytest.approx(float(network.loss(Backend(), batch).nll))


@pytest.mark.parametrize("part", ["tokens", "labels"])
def test_an_id_past_the_vocabulary_is_an_error(native, part):
    network, batch = tiny_model().network, random_batch(SHAPES[0], 0)
    (batch.labels if part == "labels" else batch.source.tokens)[0] = 10**6
    with pytest.raises(IndexError):
        network.loss(native, batch)


def test_a_predictors_packed_weights_are_freed_without_the_cycle_collector(native):
    network, batch, backend = tiny_model(copy=True).network, random_batch(SHAPES[0], 0), native.frozen()
    batch = random_batch(SHAPES[0], 0, network)
    gc.disable()
    try:
        with torch.no_grad():
            network.predictor(backend).token_logprobs(batch.source, batch.target(), False)
        packed = [weakref.ref(matrix.forth) for matrix in backend.matrices.values()]
        del backend
        assert packed and not any(tensor() is not None for tensor in packed)
    finally:
        gc.enable()


def test_blocks_share_a_place_only_if_their_lives_are_apart():
    lives = {0: (0, 2), 1: (2, 3), 2: (3, 9), 3: (4, 4), 4: (0, 9)}
    assert shared_places([50, 40, 30, 20, 60], lives) == [[4], [0, 2], [1, 3]]


def test_the_workspace_lends_each_memory_once_at_a_time_and_keeps_no_huge_one():
    workspace = Workspace()
    with workspace.borrowed(100, False) as first, workspace.borrowed(100, False) as second:
        assert first is not second
    with workspace.borrowed(50, False) as again:
        assert again is first
    with workspace.borrowed(2**28, False):
        pass
    assert [len(memory) for memory in workspace.idle] == [len(second)]
    with pytest.raises(MemoryError), workspace.borrowed(2**60, True):
        pass
