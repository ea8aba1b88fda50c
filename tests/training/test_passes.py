"""The training step under graphs, with a recorder in CUDA's place."""

import copy
import itertools

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

from s2s.backends import Backend, FusedBackend, uses_graphs
from s2s.backends.cuda.transfer import PinnedBatch
from s2s.config.commands import TrainConfig
from s2s.config.common import DeviceConfig
from s2s.errors import S2SError
from s2s.model.padding import pad_batch, round_up
from s2s.training.distributed.team import Team
from s2s.training.optim.schedule import Schedule
from s2s.training.passes import MAX_OUT_OF_MEMORY, Passes
from s2s.training.step import Updater
from tests.helpers import random_batch, random_corpus, tiny_model
from tests.recorder import Mode, Recorder, use_graphs
from tests.variety import ARCHITECTURES

# Three batches of one padded shape, which differ in every size.
ALIKE = [
    [(5, 3), (1, 2), (7, 1)] * 3,
    [(2, 3)] * 2 + [(4, 1)] * 5 + [(1, 2)] * 3,
    [(3, 3)] * 2 + [(6, 2)] * 6 + [(1, 1)],
]
OTHER = [(9, 8), (2, 1)]
DROPOUT = {"embed_dropout": 0.1, "rnn_dropout_states": 0.2, "rnn_dropout_inputs": 0.1, "output_dropout": 0.1}
ONE = torch.ones(())


def configure(**options):
    return TrainConfig.build({"pairs": "t", "validation_pairs": "v", "output": "o"} | options)


def outcome(passes, batch, divisor=ONE):
    passes.network.zero_grad()
    sums = passes(batch, divisor)
    return sums, [torch.zeros_like(w) if w.grad is None else w.grad for w in passes.network.parameters()]


def twins(monkeypatch, network, pool=Recorder, **options):
    """Eager passes, and graphed ones over a copy of the network."""
    eager = Passes(network, FusedBackend(), configure(**options))
    use_graphs(monkeypatch, pool)
    return eager, Passes(copy.deepcopy(network), FusedBackend(), configure(**options))


def assert_same_draws_and_result(eager, passes, lengths, seed=0):
    batch, results = random_batch(lengths, seed), []
    for one, given in ((eager, pad_batch(batch, eager.network)), (passes, batch)):
        torch.manual_seed(seed)
        results.append((outcome(one, given), torch.get_rng_state()))
    assert_close(*results, rtol=0, atol=0)


def test_sizes_are_few_and_close():
    padded = {size: round_up(size, 3) for size in range(1, 1025)}
    assert len(set(padded.values())) == 36 and all(size <= more < 1.25 * size for size, more in padded.items())


def test_location_attention_bounds_the_padding():
    network = tiny_model(rnn_attention_type="location").network
    assert [len(pad_batch(random_batch([(n, 1)]), network).source.tokens) for n in (15, 16, 20)] == [16, 21, 21]


@pytest.mark.parametrize(
    ("options", "device", "backend", "used"),
    [
        ({}, "cuda", FusedBackend, True),
        ({"no_cuda_graphs": True}, "cuda", FusedBackend, False),
        ({}, "cuda", Backend, False),
        ({}, "cpu", FusedBackend, False),
    ],
)
def test_when_graphs_are_used(options, device, backend, used):
    assert uses_graphs(DeviceConfig.build(options), torch.device(device), backend()) == used


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if "-upper" not in name or name == "lnlstm-upper"])
def test_one_recording_serves_other_batches_lengths_and_divisors(name, monkeypatch):
    options = ARCHITECTURES[name] | {"num_layers": 2}
    network = tiny_model(**options).network.double()
    eager, passes = twins(monkeypatch, network, rnn_decoder_hidden_dropout=0)
    for seed, lengths in enumerate(ALIKE):
        batch, divisor = random_batch(lengths, seed, network), ONE + seed
        assert_close(outcome(passes, batch, divisor), outcome(eager, batch, divisor))
    pool = passes.graphed.graphs.pool
    assert (len(pool.recordings), pool.replays) == (1, 3)


@pytest.mark.parametrize("most", [0, 1, 2])
def test_dropout_does_not_depend_on_what_is_captured_or_checked(most, monkeypatch):
    monkeypatch.setattr("s2s.training.passes.MAX_GRAPHS", most)
    eager, passes = twins(monkeypatch, tiny_model().network, **DROPOUT)
    for seed, lengths in enumerate([ALIKE[0], OTHER, ALIKE[1], OTHER, ALIKE[2], OTHER]):
        assert_same_draws_and_result(eager, passes, lengths, seed)
    assert len(passes.graphed.graphs.graphs) == most and passes.graphed.graphs.enabled


def test_a_capture_keeps_the_gradients_so_far_and_frozen_weights_get_none(monkeypatch):
    network = tiny_model().network.double()
    network.encoder.requires_grad_(False)
    both = twins(monkeypatch, network, rnn_decoder_hidden_dropout=0)
    sums = [[passes(random_batch(lengths), ONE) for lengths in (ALIKE[0], OTHER, *ALIKE)] for passes in both]
    assert_close(*sums)
    assert_close(*([(weight, weight.grad) for weight in passes.network.parameters()] for passes in both))


def test_updates_at_changing_rates_equal_the_eager_ones(monkeypatch):
    corpus, config = random_corpus(sum(ALIKE, [])), configure(rnn_decoder_hidden_dropout=0, optimizer="sgd")
    batches = np.split(np.arange(len(corpus)), np.cumsum([len(lengths) for lengths in ALIKE])[:-1])
    results = []
    for _ in range(2):
        updater = Updater(tiny_model(), FusedBackend(), corpus, config, Schedule(config.schedule, 5, 5), Team())
        for step, batch in enumerate(batches * 2):
            updater.step([batch], (step,), 100.0 * (1 + step))
        results.append((updater.tensors(), updater.update.tally.float()))
        use_graphs(monkeypatch)
    assert updater.passes.graphed.graphs.pool.replays == 6
    assert_close(*results)


def test_weights_that_have_moved_are_captured_again(monkeypatch):
    eager, passes = twins(monkeypatch, tiny_model().network)
    for lengths in ALIKE * 2:
        assert_same_draws_and_result(eager, passes, lengths)
        if lengths is ALIKE[-1]:
            for one in (eager, passes):
                one.network.output.bias.data = 2 * one.network.output.bias.data
    assert passes.graphed.graphs.enabled


def test_a_resumed_run_equals_an_unbroken_one(monkeypatch):
    use_graphs(monkeypatch)
    corpus, config = random_corpus([(2, 1), (3, 1), (1, 2), (1, 2)]), configure(**DROPOUT)

    def run(steps, stored=None):
        updater = Updater(tiny_model(), FusedBackend(), corpus, config, Schedule(config.schedule, 5, 5), Team())
        if stored:
            updater.restore(stored.tensors(), *stored.tensors())
            updater.write_tally(stored.read_tally())
        updater.try_largest_batch([np.arange(2)])
        for step in steps:
            updater.step([np.arange(2) + 2 * (step % 2)], (step,), 1.0)
        return updater

    assert_close(run(range(3, 6), run(range(3))).tensors(), run(range(6)).tensors(), rtol=0, atol=0)


class Syncing(Recorder):
    def capture(self, work):
        return super().capture(lambda: (work(), torch.ones(1).item()))


class Idle(Recorder):
    def replay(self, recording):
        torch.rand(3)


class Stale(Recorder):
    """Its replays read the batch that was captured."""

    def capture(self, work):
        replay, result = super().capture(work)
        ids = next(args[1] for operator, args, *_ in self.recordings[0].calls if "embedding" in str(operator))
        captured = ids.clone()

        def stale():
            current = ids.clone()
            ids.copy_(captured)
            replay()
            ids.copy_(current)

        return stale, result


@pytest.mark.parametrize(("pool", "reason"), [(Syncing, "capture failed"), (Idle, "differs"), (Stale, "differs")])
def test_a_bad_graph_is_given_up_and_changes_nothing(pool, reason, monkeypatch, caplog):
    eager, passes = twins(monkeypatch, tiny_model().network, pool, **DROPOUT)
    for seed, lengths in enumerate(ALIKE):
        assert_same_draws_and_result(eager, passes, lengths, seed)
    (message,) = caplog.messages
    assert "CUDA graphs for training" in message and reason in message and not passes.graphed.graphs.graphs


def test_under_backend_fused_a_bad_graph_stops_the_run(monkeypatch):
    _, passes = twins(monkeypatch, tiny_model().network, Syncing, backend="fused")
    with pytest.raises(S2SError, match="--backend fused: cannot use CUDA graphs.*--backend auto"):
        passes(random_batch(OTHER), ONE)


def test_weights_that_are_not_finite_raise_no_alarm(monkeypatch):
    _, passes = twins(monkeypatch, tiny_model().network, backend="fused")
    passes.network.output.bias.data[5] = torch.nan
    assert passes(random_batch(OTHER), ONE)[0].isnan() and passes.graphed.graphs.enabled


def test_a_lack_of_memory_reaches_the_caller_and_in_the_end_turns_graphs_off(monkeypatch, caplog):
    class Full(Recorder):
        def capture(self, work):
            raise torch.OutOfMemoryError("CUDA out of memory")

    eager, passes = twins(monkeypatch, tiny_model().network, Full, backend="fused")
    for _ in range(MAX_OUT_OF_MEMORY):
        with pytest.raises(torch.OutOfMemoryError):
            passes(random_batch(OTHER), ONE)
        assert passes.graphed.graphs.pool is None and passes.network.output.bias.grad is None
    assert_same_draws_and_result(eager, passes, OTHER)
    assert "--batch-size" in caplog.text


def test_a_parcel_has_its_own_buffer_and_aligned_parts():
    tensors = [torch.arange(3), torch.rand(5, 1), torch.arange(6).view(2, 3).t()]
    first, second = PinnedBatch(tensors, ONE.device), PinnedBatch([-tensor for tensor in tensors], ONE.device)
    parts = first.unpack(first.send())
    assert_close(parts, tensors)
    assert first.layout == second.layout and not any(part.data_ptr() % 16 for part in parts)


class Crossings(Mode):
    """Notes the operators that take tensors from two devices, or give one on another."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        parts = itertools.chain(*(part if isinstance(part, list | tuple) else [part] for part in (*args, result)))
        if len({part.device for part in parts if isinstance(part, torch.Tensor)}) > 1:
            self.seen.append((operator, args[2:]))
        return result


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize(
    "name", ["lnlstm-upper", "gru", "coverage-gru-norm", "mhdot", "location", "fixed", "tied", "copy", "tags"]
)
def test_a_batch_goes_up_once_without_blocking_and_nothing_comes_back(name, graphs, monkeypatch):
    """The meta device has no values, so reading one fails."""
    monkeypatch.setattr("s2s.training.passes.MAX_GRAPHS", 0)
    if graphs:
        use_graphs(monkeypatch)
    network = tiny_model(**ARCHITECTURES[name] | {"num_layers": 2}).network.to("meta")
    passes, batch, divisor = (
        Passes(network, FusedBackend(), configure(**DROPOUT)),
        random_batch([(1, 1)], 0, network),
        ONE.to("meta"),
    )
    with Crossings() as crossings:
        sums = passes(batch, divisor)
    assert crossings.seen == [(torch.ops.aten.copy_.default, (True,))]
    assert sums.is_meta and network.output.bias.grad.is_meta


def test_what_is_captured_mixes_no_devices_and_has_no_shape_that_depends_on_values(monkeypatch):
    """Fake tensors refuse both."""
    use_graphs(monkeypatch)
    network, batch = tiny_model(rnn_cell_type="lnlstm").network.to("meta"), random_batch([(1, 1), (2, 2)])
    with FakeTensorMode(allow_non_fake_inputs=True):
        passes = Passes(network, FusedBackend(), configure(**DROPOUT)).graphed
        passes._passes(batch, *(torch.empty_like(part, device="meta") for part in batch.tensors()))
        with pytest.raises(RuntimeError, match="device"):
            passes._passes(batch, *(torch.empty(part.shape, dtype=part.dtype) for part in batch.tensors()))


def test_only_the_first_graphs_are_run_eagerly_and_compared(monkeypatch):
    class Counting(Recorder):
        warm_ups = 0

        def warm_up(self, work):
            Counting.warm_ups += 1
            return work()

    eager, passes = twins(monkeypatch, tiny_model().network, Counting, **DROPOUT)
    for seed, lengths in enumerate([ALIKE[0], OTHER, [(1, 1)], [(1, 2)]] * 3):
        assert_same_draws_and_result(eager, passes, lengths, seed)
    pool = passes.graphed.graphs.pool
    assert (len(pool.recordings), Counting.warm_ups, pool.replays) == (4, 4, 12)


def test_a_later_capture_that_needs_an_eager_run_first_gets_one(monkeypatch, caplog):
    class Cold(Recorder):
        is_warm = False

        def warm_up(self, work):
            self.is_warm = True
            return work()

        def capture(self, work):
            return super().capture(work if self.is_warm else lambda: (work(), torch.ones(1).item()))

    monkeypatch.setattr("s2s.backends.cuda.graphs.CHECKED_GRAPHS", 0)
    eager, passes = twins(monkeypatch, tiny_model().network, Cold, backend="fused", **DROPOUT)
    for seed in range(3):
        assert_same_draws_and_result(eager, passes, OTHER, seed)
    assert passes.graphed.graphs.pool.replays == 3 and not caplog.messages


def test_a_later_capture_that_fails_changes_nothing(monkeypatch, caplog):
    monkeypatch.setattr("s2s.backends.cuda.graphs.CHECKED_GRAPHS", 0)
    eager, passes = twins(monkeypatch, tiny_model().network, Syncing, **DROPOUT)
    assert_same_draws_and_result(eager, passes, OTHER)
    assert "capture failed" in caplog.text


def test_the_number_of_tokens_is_no_part_of_a_shape_and_sources_come_in_eights():
    network = tiny_model().network
    batches = [pad_batch(random_batch([(source, 9), (1, target)]), network) for source, target in [(8, 1), (15, 9)]]
    assert [[part.shape[0] for part in batch.tensors()] for batch in batches] == [[16, 2, 10, 20, 20]] * 2
