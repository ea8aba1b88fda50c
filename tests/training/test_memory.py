"""What --dry-run says of memory, against what a step really keeps."""

import re

import numpy as np
import pytest
import torch

from s2s.backends import get_backend
from s2s.config.cells import CELLS
from s2s.config.model import DropoutConfig
from s2s.data.batches import split_by_length
from s2s.model.recordings import Objective
from s2s.training.memory import count_memory
from tests.helpers import random_batch, random_corpus, tiny_model, train, weights


@pytest.mark.parametrize(
    ("flags", "copies"),
    [("", 2), ("--optimizer sgd --momentum 0.9 --weight-average-decay 0.9", 2), ("--optimizer adagrad", 1)],
)
def test_a_dry_run_counts_weights_gradients_and_state(toy, tmp_path, flags, copies):
    log = train(toy, tmp_path / "model", "--dry-run --rnn-num-hidden 400", flags).ok().err
    size = 4 * int(re.search(r"parameters: (\d+)", log)[1]) / 1e6
    sizes = {name: float(text) for name, text in re.findall(r"(\w+) ([\d.]+)", re.search("in MB:.*", log)[0])}
    expected = {"weights": size, "gradients": size, "optimizer": copies * size}
    assert {name: sizes[name] for name in expected} == pytest.approx(expected, abs=0.06)
    assert sizes["total"] == pytest.approx(sum(expected.values()) + sizes["activations"], abs=0.2)


@pytest.mark.parametrize("cell", CELLS)
def test_activations_are_what_a_pass_keeps_and_a_little_more(cell):
    backend = get_backend("fused")
    if not backend.kernels:
        pytest.skip("the count is for the kernels")
    network = tiny_model(rnn_cell_type=cell, num_layers=4, rnn_num_hidden=32, num_embed=32).network
    batch, dropout, saved = random_batch([(20, 20)] * 200), DropoutConfig(), {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        network.loss(backend, batch, Objective(0.1, dropout))
    recorded = network.recorded_loss(backend, Objective(0.1, dropout))
    recorded_bytes = recorded.recording.bytes_for(batch) if recorded else 0
    kept = sum(storage.nbytes() for storage in saved.values()) + recorded_bytes
    assert kept <= count_memory(network, [], dropout, batch).activations <= 2 * kept


def test_a_wasteful_batch_is_split_by_source_length():
    corpus, batch = random_corpus([(9, 3), (2, 3), (3, 3), (8, 3), (2, 3)]), np.arange(5)
    assert [part.tolist() for part in split_by_length(corpus, batch, 18)] == [[1, 4, 2], [3, 0]]
    assert [part.tolist() for part in split_by_length(corpus, batch, 19)] == [batch.tolist()]


def test_split_batches_give_the_same_update(toy, tmp_path, monkeypatch):
    flags = "--optimizer sgd --initial-learning-rate 0.5 --rnn-decoder-hidden-dropout 0"
    train(toy, tmp_path / "whole", flags).ok()
    counts = []

    def always(corpus, batch, least):
        counts.append(len(parts := split_by_length(corpus, batch, 1)))
        return parts

    monkeypatch.setattr("s2s.training.step.split_by_length", always)
    train(toy, tmp_path / "split", flags).ok()
    assert 2 in counts[-6:]
    torch.testing.assert_close(weights(tmp_path / "split"), weights(tmp_path / "whole"))


@pytest.mark.parametrize("method", ["__init__", "step"])
def test_when_the_optimiser_does_not_fit_the_advice_is_not_about_batches(method, toy, out, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(f"s2s.training.optim.optimizer.Optimizer.{method}", full)
    result = train(toy, out, "--optimizer nadam")
    last = result.err.splitlines()[-1]
    assert result.status == 5 and "the model does not fit in memory: its weights take" in last
    assert "--rnn-num-hidden" in last and "--batch-size" not in last
