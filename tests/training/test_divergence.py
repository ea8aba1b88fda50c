import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from s2s import checkpoint
from s2s.backends import FusedBackend
from s2s.config.commands import TrainConfig
from s2s.config.training import OPTIMIZER_SETTINGS
from s2s.files.storage import read_tensors
from s2s.model.recurrent.network import RecurrentNetwork
from s2s.training.distributed.team import Team
from s2s.training.optim.schedule import Schedule
from s2s.training.step import Updater
from tests.helpers import (
    TINY,
    child_environment,
    column,
    data_flags,
    metrics,
    random_corpus,
    run,
    tiny_model,
    train,
    weights,
    words,
    write_corpus,
)


def assert_all_saved_is_finite(folder):
    paths = [*folder.glob("params.*"), *folder.glob("training_state/state.*")]
    assert paths and all(tensor.isfinite().all() for path in paths for tensor in read_tensors(path)[0].values())


def test_skipped_steps_are_counted_but_are_no_updates(toy, out, poison):
    poison({0, 3, 4})
    assert "Skipped a step" in train(toy, out, "--checkpoint-interval 3 --learning-rate-warmup 9").ok().err
    assert (column(out, "updates"), column(out, "skipped-updates")) == ([3, 6], [3, 3])
    assert column(out, "learning-rate") == pytest.approx([0.004, 0.007])
    assert all(map(math.isfinite, column(out, "perplexity-train") + column(out, "gradient-norm")))


def test_policy_stop(toy, out, poison):
    poison({4})
    train(toy, out, "--checkpoint-interval 3 --nonfinite-policy stop").refused("update 5", status=3)
    assert run("translate", "-m", out, stdin="one\n").lines


@pytest.mark.parametrize(("first", "back_to"), [(2, 0), (5, 1)])
def test_a_streak_goes_back_to_the_best_weights_with_a_lower_rate(toy, out, poison, monkeypatch, first, back_to):
    poison(range(first, first + 10))
    seen, step = {}, Updater.step

    def watched(self, batches, seed, scale):
        seen[seed[-1]] = {name: weight.detach().clone() for name, weight in self.network.named_parameters()}
        return step(self, batches, seed, scale)

    monkeypatch.setattr(Updater, "step", watched)
    log = train(toy, out, "--checkpoint-interval 4 --max-updates 8").ok().err
    assert ("the best checkpoint, 1" if back_to else "the initial weights") in log
    assert_close(seen[first + 10], weights(out, back_to), atol=0, rtol=0)
    assert metrics(out)[-1]["learning-rate"] == 0.005 and metrics(out)[-1]["skipped-updates"] == 10


def test_endless_nans_end_the_run(toy, out, poison):
    poison(range(1000))
    train(toy, out).refused("3 returns", "--initial-learning-rate", status=3)
    assert not (out / "params.best").exists()


@pytest.mark.parametrize("bad", [math.nan, math.inf, 30])
def test_a_diverged_validation_goes_back(toy, out, perplexities, bad):
    perplexities(9, bad, 8)
    assert "Going back to the best checkpoint, 1" in train(toy, out, "--checkpoint-interval 2").ok().err
    assert (column(out, "diverged"), column(out, "learning-rate")) == ([False, True, False], [0.01, 0.01, 0.005])
    assert checkpoint.saved_checkpoints(out) == [0, 1, 3]


@pytest.mark.parametrize(
    "flags",
    [
        "--initial-learning-rate 1e6 --checkpoint-interval 3 --max-updates 100",
        "--initial-learning-rate 1e6",
        "--initial-learning-rate 1e300 --optimizer sgd --save-state-every 0 --max-updates 100",
        "--initial-learning-rate 1e300 --checkpoint-interval 1",
    ],
)
def test_an_absurd_learning_rate_never_passes_for_success(toy, out, flags):
    for _ in range(2):
        train(toy, out, flags).refused("diverged", "--initial-learning-rate", status=3)
        assert not (out / "params.best").exists()
        assert_all_saved_is_finite(out)


def limit_memory(monkeypatch, sentences):
    """Larger batches fail after their gradients have been added, as one that fails midway leaves some behind."""
    backward, loss = Updater._backward, RecurrentNetwork.loss

    def fail_if_over(count):
        if count > sentences:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 1 bytes")

    def training(self, indices, *rest):
        sums = backward(self, indices, *rest)
        fail_if_over(len(indices))
        return sums

    def validating(self, backend, batch, *rest):
        fail_if_over(0 if torch.is_grad_enabled() else len(batch.source.lengths))
        return loss(self, backend, batch, *rest)

    monkeypatch.setattr(Updater, "_backward", training)
    monkeypatch.setattr(RecurrentNetwork, "loss", validating)


def test_out_of_memory_splits_the_batch_and_keeps_the_update(toy, tmp_path, monkeypatch):
    flags = "--rnn-decoder-hidden-dropout 0 --optimizer sgd --initial-learning-rate 0.5"
    train(toy, tmp_path / "whole", flags).ok()
    limit_memory(monkeypatch, 3)
    assert train(toy, tmp_path / "split", flags).ok().err.count("Out of memory") == 1
    assert_close(weights(tmp_path / "split"), weights(tmp_path / "whole"))
    assert metrics(tmp_path / "split")[0] == pytest.approx(metrics(tmp_path / "whole")[0], rel=1e-4)


def test_the_largest_batch_is_tried_before_the_first_update(toy, out, monkeypatch):
    limit_memory(monkeypatch, 15)
    log = train(toy, out, "--max-updates 1 --batch-size 16 --batch-type sentence").ok().err
    assert log.index("Out of memory") < log.index("Training started")


def test_a_short_sentence_that_cannot_fit_blames_the_model(toy, out, monkeypatch):
    limit_memory(monkeypatch, 0)
    train(toy, out).refused("optimiser state alone take", "--rnn-num-hidden", status=5)
    monkeypatch.undo()
    train(toy, out, "--max-seq-len 5").ok()


@pytest.mark.parametrize("optimizer", OPTIMIZER_SETTINGS)
def test_a_step_reads_nothing_back_from_its_device(optimizer, monkeypatch):
    """Tensors on the meta device have no values, so reading one raises; so does mixing devices."""

    def kernel(*lists, lr, found_inf, grad_scale, **constants):  # torch has none for this device
        assert all(tensor.is_meta for tensor in (lr, found_inf, grad_scale, *itertools.chain(*lists)))

    monkeypatch.setattr(torch, "_fused_adam_", kernel)
    options = {"optimizer": optimizer, "nonfinite_policy": "shrink", "gradient_clipping_type": "norm"}
    options |= {"weight_decay": 0.1, "weight_average_decay": 0.9, "learning_rate_warmup": 5, "word_dropout": 0.1}
    config = TrainConfig.build(options | {"pairs": "t", "validation_pairs": "v", "output": "o"})
    model = tiny_model(rnn_cell_type="lnlstm", num_layers=2)
    model.network.to("meta")
    updater = Updater(
        model, FusedBackend(), random_corpus([(2, 3), (4, 1)]), config, Schedule(config.schedule, 5, 5), Team()
    )
    assert updater.step([np.arange(2)], (0,), 1.0) == 6 and updater.update.tally.is_meta


LIMITED = """
import resource, sys
import s2s.train, s2s.run.driver
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 300 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (size, size))
sys.exit(s2s.train.main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space through /proc")
def test_a_real_lack_of_memory(tmp_path, out):
    """One batch of all the pairs would need attention activations of 400 MB."""
    pairs = [("one " * 99, "eins")] * 1000
    data = data_flags(write_corpus(tmp_path, pairs, pairs[:2]))
    flags = words(data, "-o", out, TINY, "--rnn-attention-num-hidden 1024 --batch-size 1000 --batch-type sentence")
    line = [sys.executable, "-c", LIMITED, *flags, "--max-updates", "1"]
    done = subprocess.run(line, env=child_environment(), capture_output=True, text=True)
    assert done.returncode == 0 and "Out of memory on a batch of 1000" in done.stderr, done.stderr
    assert (column(out, "updates"), column(out, "epoch")) == ([1], [1])
