"""The update over flat buffers and in a graph, with a recorder in CUDA's place."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend, FusedBackend
from s2s.backends.cuda.backend import triton_kernels
from s2s.errors import MemoryLimitError
from s2s.training.distributed.team import Team
from s2s.training.optim.schedule import Schedule
from s2s.training.step import Updater
from tests.backends.cuda.triton_kernels import INTERPRETED
from tests.helpers import random_corpus, tiny_model
from tests.recorder import Recorder, record_launches, use_graphs
from tests.training.test_passes import configure

CORPUS = random_corpus([(2, 1), (1, 1), (1, 1), (2, 1)])
ADAMS = [
    {"optimizer": "adam", "weight_decay": 0.1, "gradient_clipping_type": "abs", "gradient_clipping_threshold": 0.01},
    {"optimizer": "adam", "optimizer_params": "beta1:0", "learning_rate_warmup": 3},
    {"optimizer": "adamw", "weight_decay": 0.1, "gradient_clipping_type": "norm", "weight_average_decay": 0.5},
]
OTHERS = [
    {"optimizer": "nadam", "weight_decay": 0.1, "gradient_clipping_type": "norm", "weight_average_decay": 0.5},
    {"optimizer": "sgd", "momentum": 0.9, "nonfinite_policy": "shrink"},
]


def interpreted(test):
    for mark in INTERPRETED:
        test = mark(test)
    return test


def new_updater(backend, model=None, backend_name="auto", **options):
    config = configure(backend=backend_name, rnn_decoder_hidden_dropout=0, initial_learning_rate=0.01, **options)
    return Updater(model or tiny_model(), backend, CORPUS, config, Schedule(config.schedule, 5, 5), Team())


def after_planted_gradients(updater):
    """The second is not finite. One weight never has any."""
    generator = torch.Generator().manual_seed(0)

    def plant(batches, divisor, seed):
        for weight in list(updater.network.parameters())[1:]:
            weight.grad = torch.randn(weight.shape, generator=generator) * (math.nan if seed == (1,) else 0.1)
        return torch.rand(3, generator=generator).double()

    updater._gradients = plant
    for step in range(5):
        updater.step([np.arange(1 + step % 3)], (step,), 1.0 + step)
    return updater.tensors(), updater.update.tally.float()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("options", [ADAMS[2], *OTHERS], ids=lambda options: options["optimizer"])
def test_it_equals_the_plain_update_and_stores_the_same_state(options, dtype, monkeypatch):
    expected = after_planted_gradients(new_updater(Backend(dtype), **options))
    use_graphs(monkeypatch)
    updater = new_updater(FusedBackend(dtype), **options)
    assert_close(after_planted_gradients(updater), expected)
    assert len(updater.optimizer.weights) == 2 and updater.graphed_update.graphs.pool.replays == 5


@interpreted
def test_whole_loops_train_from_graphs_as_the_reference_does(monkeypatch):
    from s2s.backends.cuda.triton_loops.backend import LoopBackend

    def trained(backend):
        updater = new_updater(backend, tiny_model(num_layers="2:1"), backend_name="fused", optimizer="sgd")
        updater.step([np.arange(1), np.arange(1, 2)], (0,), 50.0)
        updater.step([np.arange(3, 4)], (1,), 50.0)
        return updater.tensors(), updater.update.tally.float()

    expected = trained(FusedBackend())
    use_graphs(monkeypatch)
    monkeypatch.setattr("s2s.model.padding._SHORTEST_SOURCE", 3)
    monkeypatch.setattr("s2s.backends.cuda.graphs.CHECKED_REPLAYS", 1)
    assert_close(trained(LoopBackend(torch.float32, record_launches(triton_kernels()))), expected, rtol=1e-4, atol=1e-5)


def test_a_lack_of_memory_while_its_graph_is_checked_loses_no_update_and_repeats_none(monkeypatch):
    class Full(Recorder):
        def capture(self, work):
            raise torch.OutOfMemoryError("CUDA out of memory")

    expected = after_planted_gradients(new_updater(Backend(), **ADAMS[2]))
    use_graphs(monkeypatch, Full)
    assert_close(after_planted_gradients(new_updater(FusedBackend(), **ADAMS[2])), expected)


def test_one_sentence_is_tried_without_graphs_before_it_is_refused(monkeypatch, caplog):
    class Full(Recorder):
        def capture(self, work):
            raise torch.OutOfMemoryError("CUDA out of memory")

    use_graphs(monkeypatch, Full)
    updater = new_updater(FusedBackend())
    updater.step([np.arange(1)], (0,), 1.0)
    assert updater.read_tally().updates == 1 and "too short for CUDA graphs" in caplog.text


@pytest.mark.parametrize(("length", "words"), [(2, "optimiser state alone take 0.0 MB"), (900, "lower --max-seq-len")])
def test_the_advice_is_about_what_takes_the_memory(length, words, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    updater = new_updater(FusedBackend())
    updater.corpus = random_corpus([(length, length)])
    monkeypatch.setattr(Updater, "_backward", full)
    with pytest.raises(MemoryLimitError, match=words):
        updater.step([np.arange(1)], (0,), 1.0)


@interpreted
def test_giving_up_graphs_gives_up_the_whole_loops(monkeypatch):
    from s2s.backends.cuda.triton_loops.backend import LoopBackend

    use_graphs(monkeypatch)
    monkeypatch.setattr("s2s.model.padding._SHORTEST_SOURCE", 3)
    monkeypatch.setattr(LoopBackend, "_tape", None)
    updater = new_updater(LoopBackend(torch.float32, triton_kernels()))
    updater.passes.graphed.give_up_graphs()
    updater.step([np.arange(1)], (0,), 1.0)
    assert updater.read_tally().updates == 1
