"""The whole loops and the update's kernels, on a GPU. Under `--backend fused` any fallback is an error."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend
from s2s.selfcheck.samples import real_batches
from s2s.selfcheck.selection import Training, choose_backend
from s2s.training.distributed.team import Team
from s2s.training.optim.schedule import Schedule
from s2s.training.step import Updater
from tests.backends.cuda.triton_loops.test_loops import MODELS, every_dropout
from tests.backends.fused.test_backend import SHAPES, loss_and_gradients
from tests.gpu.test_graphs import no_syncs
from tests.helpers import random_batch, random_corpus, tiny_model
from tests.training.test_graphed_update import ADAMS, OTHERS
from tests.training.test_passes import ALIKE, DROPOUT, OTHER, configure

LENGTHS = [*ALIKE, OTHER, [(20, 3)], [(3, 17)] * 5]


@pytest.mark.parametrize("size", [10, 200])
@pytest.mark.parametrize("name", MODELS)
def test_loss_and_gradients_equal_the_reference(name, size, kernels, device):
    from s2s.backends.cuda.triton_loops.backend import LoopBackend

    network = tiny_model(rnn_num_hidden=size, spread=size**-0.5, **MODELS[name]).network.to(device)
    for seed, lengths in enumerate(SHAPES):
        batch, backends = (
            random_batch(lengths, seed, network).to(device),
            (LoopBackend(torch.float32, kernels), Backend()),
        )
        results = [loss_and_gradients(network, backend, batch, every_dropout(network)) for backend in backends]
        assert_close(*results, rtol=5e-3, atol=5e-3)


def new_updater(device, precision, **options):
    config = configure(**{"backend": "fused"} | options)
    model = tiny_model(num_layers=3, rnn_num_hidden=32, rnn_residual_connections=True)
    model.network.to(device)
    corpus = random_corpus(sum(LENGTHS, []))
    backend = choose_backend(
        config.device.backend, precision, [model], False, Training(real_batches(corpus, True), config.dropout, True)
    )
    return Updater(model, backend, corpus, config, Schedule(config.schedule, 5, 5), Team())


def take_steps(updater, steps):
    batches = np.split(np.arange(len(updater.corpus)), np.cumsum([len(lengths) for lengths in LENGTHS])[:-1])
    for step in steps:
        updater.step([batches[step % len(batches)]], (step,), 1.0)
    return updater


@pytest.mark.parametrize("options", [*ADAMS, *OTHERS])
def test_training_from_graphs_equals_the_reference(options, kernels, device):
    options = options | {"rnn_decoder_hidden_dropout": 0}
    found = take_steps(new_updater(device, "fp32", **options), range(12))
    expected = take_steps(new_updater(device, "fp32", backend="reference", **options), range(12))
    assert "whole loops" in str(found.backend)
    assert_close(found.tensors()["weights"], expected.tensors()["weights"], rtol=1e-3, atol=1e-3)
    assert_close(found.tally, expected.tally, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_resumed_run_is_bit_identical_and_steady_steps_never_wait(precision, kernels, device):
    if precision == "bf16" and torch.cuda.get_device_capability(device) < (8, 0):
        pytest.skip("needs bf16")
    unbroken, first, resumed = (new_updater(device, precision, **DROPOUT, **ADAMS[2]) for _ in range(3))
    take_steps(unbroken, range(12))
    with no_syncs():
        take_steps(unbroken, range(12, 18))
    take_steps(first, range(8))
    resumed.restore(first.tensors(), *first.tensors())
    resumed.write_tally(first.read_tally())
    assert_close(take_steps(resumed, range(8, 18)).tensors(), unbroken.tensors(), rtol=0, atol=0)
