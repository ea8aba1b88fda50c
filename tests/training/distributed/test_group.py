"""Several workers, as real gloo processes."""

import os

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from s2s.backends import FusedBackend
from s2s.backends.device import available_cores, choose_worker_device
from s2s.config.commands import TrainConfig
from s2s.config.training import TrainDeviceConfig
from s2s.data.batches import group
from s2s.errors import InputError, S2SError, WriteError
from s2s.training.distributed.data_parallel import split
from s2s.training.distributed.rank import RankInfo
from s2s.training.distributed.team import Team
from s2s.training.optim.schedule import Schedule
from s2s.training.step import Updater
from tests.helpers import column, metrics, random_corpus, tiny_model, toy_pairs, train, weights, write_corpus
from tests.training.distributed.cluster import Cluster
from tests.training.test_resume import BUSY, outcome

pytestmark = pytest.mark.slow

PLAIN = "--rnn-decoder-hidden-dropout 0 --max-updates 20 --checkpoint-interval 10"
ADAM = "--initial-learning-rate 0.001"  # it magnifies the rounding of tiny gradients, in proportion to its rate
SGD = "--optimizer sgd --momentum 0.5 --initial-learning-rate 0.5"  # unlike Adam, it shows a wrong scale


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


def assert_alike(folder, other):
    assert_close(weights(folder, len(metrics(other))), weights(other, len(metrics(other))), atol=1e-5, rtol=0)
    assert metrics(folder) == [pytest.approx(row, rel=1e-4) for row in metrics(other)]


@pytest.mark.parametrize(
    ("size", "flags"),
    [
        (2, f"{ADAM} --decode-and-evaluate 5 --metrics accuracy --weight-average-decay 0.9"),
        (2, f"{SGD} --batch-type sentence --batch-size 11"),  # each epoch has a batch of one sentence
        (3, f"{SGD} --batch-type sentence --batch-size 7 --update-interval 2 --decode-and-evaluate 2"),  # and of two
        (2, f"{SGD} --loss-normalization-type batch --backend reference --fixed-param-strategy all_except_decoder"),
    ],
)
def test_several_workers_equal_one(toy, cluster, out, size, flags):
    result = cluster.train(toy, PLAIN, flags, size=size).ok()
    train(toy, out, PLAIN, flags).ok()
    assert_alike(cluster.model, out)
    assert column(out, "epoch")[-1] >= 1 and result.err.count("Training started") == 1 and not result.warnings


def test_a_validation_set_of_several_batches_is_shared_out(cluster, tmp_path, out):
    data = write_corpus(tmp_path / "data", toy_pairs(20, 1), toy_pairs(900, 2))
    cluster.train(data, "--max-updates 0 --metrics accuracy").ok()
    train(data, out, "--max-updates 0 --metrics accuracy").ok()
    assert metrics(cluster.model) == metrics(out)


@pytest.mark.parametrize("steps", [{3, 4}, set(range(12, 22))], ids=["skip", "return"])
def test_a_nan_on_one_worker_counts_on_both(toy, cluster, out, poison, steps):
    log = cluster.train(toy, PLAIN, SGD, fault=("nan", steps)).ok().err
    poison(steps)
    train(toy, out, PLAIN, SGD).ok()
    assert_alike(cluster.model, out)
    assert column(cluster.model, "skipped-updates")[-1] == len(steps)
    assert log.count("Going back to the best checkpoint, 1") == (len(steps) == 10)


def test_divergence_on_one_worker_is_one_error(toy, cluster):
    cluster.train(toy, "--nonfinite-policy stop", fault=("nan", {2})).refused("error: non-finite", "update 3", status=3)


def test_an_fp16_overflow_on_one_worker_lowers_the_scale_of_both(toy, cluster, out, poison):
    flags = f"{PLAIN} {SGD} --max-updates 6 --backend reference --precision fp16 --nonfinite-policy stop"
    cluster.train(toy, flags, fault=("nan", {1, 2})).ok()
    poison({1, 2})
    train(toy, out, flags).ok()
    assert_close(weights(cluster.model), weights(out), atol=1e-3, rtol=0)


@pytest.fixture(scope="module")
def unbroken(toy, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("unbroken"))
    cluster.train(toy, BUSY, "--tokenizer word:bpe").ok()
    assert len(set(column(cluster.model, "learning-rate")[1:])) > 1  # it has gone back to its best weights
    return outcome(cluster.model)


@pytest.mark.parametrize(
    ("fault", "status", "said", "update"),
    [
        ("kill", 6, "error: lost contact with another worker", 8),
        ("term", 143, "s2s.train: stopped at update 11;", 11),
        ("bug", 1, "ZeroDivisionError: planted", 8),
    ],
)
def test_trouble_on_one_worker_ends_all_and_they_resume_exactly(toy, cluster, unbroken, fault, status, said, update):
    result = cluster.train(toy, BUSY, "--tokenizer word:bpe", fault=(fault, {10}))
    assert result.status == status and result.err.count(said) == 1, result.err
    assert (result.err.count("s2s.train: "), result.err.count("Traceback")) == ((0, 1) if fault == "bug" else (1, 0))
    assert f"Resuming from update {update}," in cluster.train(toy, BUSY, "--tokenizer word:bpe").ok().err
    assert outcome(cluster.model) == unbroken


def test_a_worker_that_hangs_ends_the_run_after_the_time_out(toy, cluster):
    cluster.train(toy, "--worker-timeout 3s", fault=("hang", {1})).refused("--worker-timeout 3s", status=6)


def test_the_number_of_workers_may_change_on_resume(toy, cluster, out):
    cluster.train(toy, PLAIN, SGD, "--checkpoint-interval 5 --max-updates 5").ok()
    train(toy, cluster.model, PLAIN, SGD, "--checkpoint-interval 5 --max-updates 10").ok()
    cluster.train(toy, PLAIN, SGD, "--checkpoint-interval 5", size=3).ok()
    train(toy, out, PLAIN, SGD, "--checkpoint-interval 5").ok()
    assert_alike(cluster.model, out)
    assert "Nothing is left to do" in cluster.train(toy, PLAIN, SGD).ok().err


def test_only_the_first_worker_needs_the_parent_and_the_clock_is_its_own(toy, cluster, out):
    parent = cluster.folder(0) / "parent"
    train(toy, parent, "--tokenizer char:unigram").ok()
    flags = f"{PLAIN} {SGD} --checkpoint-interval 2 --max-seconds 0 --save-state-every 0 --params"
    assert "--max-seconds 0 is reached" in cluster.train(toy, flags, "parent").ok().err
    train(toy, out, flags, parent).ok()
    assert_alike(cluster.model, out)


def test_bad_input_is_one_line_once(toy, cluster, tmp_path):
    result = cluster.train(toy, "-t", toy / "dev.trg").refused("dev.trg")
    assert len([line for line in result.err.splitlines() if "Not using" not in line]) == 1
    os.mkfifo(tmp_path / "pipe")
    cluster.train(toy, "-vs", tmp_path / "pipe").refused("pipe", "save it to a file")
    assert not cluster.model.exists()


@pytest.mark.parametrize(("flags", "mention"), [("-s missing", "missing"), ("--batch-size 61", "--batch-size is 61")])
def test_bad_input_on_one_machine_names_its_worker(toy, cluster, flags, mention):
    cluster.train(toy, "-q", last_flags=flags).refused("worker 1 on", mention)
    assert not cluster.model.exists()


def test_parts_are_balanced_and_hold_each_sentence_once():
    corpus = random_corpus(np.random.default_rng(0).integers(1, 30, (500, 2)))
    for batch in group(corpus, np.arange(500), 600, "word"):
        for count in (2, 3, 100):
            parts = split(corpus, batch, count)
            costs = corpus.source.lengths + 1 + 3 * (corpus.target.lengths + 1)
            assert len(parts) == count and np.array_equal(np.concatenate(parts), batch)
            assert all(abs(costs[part].sum() - costs[batch].sum() / count) <= costs[batch].max() for part in parts)


def updater_of(team, device, **options):
    config = TrainConfig.build({"pairs": "t", "validation_pairs": "v", "output": "o", "optimizer": "sgd"} | options)
    model = tiny_model()
    model.network.to(device)
    return Updater(model, FusedBackend(), random_corpus([(2, 3)] * 4), config, Schedule(config.schedule, 5, 5), team)


def test_an_update_is_one_message_and_reads_nothing_back_from_its_device():
    team, sent = Team(RankInfo(1, 2)), []
    team.all_reduce = sent.append
    updater = updater_of(team, "meta")
    assert updater.step([np.arange(2), np.arange(2, 4)], (0,), 1.0) == 16 and updater.update.tally.is_meta
    assert len(sent) == 1 and sent[0].is_meta


def test_workers_draw_different_dropout_masks():
    sums = [updater_of(Team(RankInfo(rank, 2)), "cpu")._gradients([np.arange(4)], 1, (5, 1, 0)) for rank in (0, 0, 1)]
    assert sums[0].equal(sums[1]) and not sums[0].equal(sums[2])


@pytest.mark.parametrize(
    ("options", "workers", "expected"),
    [
        ({"device_ids": [2, 0]}, 2, ["cuda:2", "cuda:0"]),
        ({"device_ids": -2}, 2, ["cuda:0", "cuda:1"]),
        ({}, 3, ["cuda:0", "cuda:1", "cuda:2"]),
        ({"device_ids": [0, 1], "use_cpu": True}, 2, ["cpu", "cpu"]),
        ({}, 4, "4 workers need a GPU each"),
        ({"device_ids": [0, 3]}, 2, "no such GPU"),
        ({"device_ids": 0}, 2, "one GPU for each"),
    ],
)
def test_each_worker_gets_a_gpu_of_its_own(monkeypatch, options, workers, expected):
    monkeypatch.setattr("s2s.backends.device.why_gpu_is_unusable", lambda index: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    config = TrainDeviceConfig.build(options)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            choose_worker_device(config, 0, workers)
    else:
        assert [str(choose_worker_device(config, k, workers)) for k in range(workers)] == expected


def test_workers_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert [available_cores(2), available_cores(10**6)] == [max(1, available_cores() // 2), 1]


def test_an_error_keeps_its_kind_between_processes():
    sent = WriteError("file", OSError("full"))
    received = S2SError.with_status(sent.exit_status, sent.problem, sent.cure)
    assert type(received) is WriteError and str(received) == str(sent)
