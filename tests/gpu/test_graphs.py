"""Real CUDA graphs and the self-check, on a GPU. Under `--backend fused` any fallback is an error."""

import contextlib
import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from s2s.backends.cuda.graphs import Graphs
from s2s.backends.cuda.transfer import PinnedBatch
from s2s.backends.profiling import Profiler
from s2s.config.common import DeviceConfig
from s2s.model.ensemble import Ensemble
from s2s.model.padding import pad_batch
from s2s.search.cuda import SearchCache
from s2s.selfcheck.selection import choose_backend
from s2s.training.passes import Passes
from tests.helpers import random_batch, tiny_model
from tests.search.test_cuda import assert_same, make_tasks, search_config
from tests.selfcheck.test_selfcheck import training_of
from tests.training.test_passes import ALIKE, DROPOUT, OTHER, configure, outcome
from tests.variety import ARCHITECTURES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = torch.device("cuda", 0)
NAMES = ["lstm", "lnlstm-upper", "coverage-gru", "fixed"]


def on_gpu(name, precision="fp32"):
    model = tiny_model(**ARCHITECTURES[name])
    model.network.to(GPU)
    return model, choose_backend("fused", precision, [model], False, training_of(model))


@contextlib.contextmanager
def no_syncs():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_the_self_check_passes_and_draws_nothing(precision):
    if precision == "bf16" and torch.cuda.get_device_capability(GPU) < (8, 0):
        pytest.skip("needs bf16")
    model = tiny_model(**ARCHITECTURES["lnlstm-upper"])  # this seeds the generator
    model.network.to(GPU)
    before = torch.cuda.get_rng_state(GPU)
    backend = choose_backend("fused", precision, [model], True, training_of(model))
    assert backend.name == "fused"
    assert torch.equal(torch.cuda.get_rng_state(GPU), before)


@pytest.mark.parametrize("name", NAMES)
def test_replays_equal_eager_passes_with_the_same_dropout(name):
    model, backend = on_gpu(name)
    eager = Passes(copy.deepcopy(model.network), backend, configure(no_cuda_graphs=True, **DROPOUT))
    passes = Passes(model.network, backend, configure(backend="fused", **DROPOUT))
    for seed, lengths in enumerate([*ALIKE, OTHER] * 3):
        batch, divisor, results = random_batch(lengths, seed), torch.full((), 1.0 + seed, device=GPU), []
        for one, given in ((eager, pad_batch(batch, model.network)), (passes, batch)):
            torch.manual_seed(seed)
            results.append((outcome(one, given, divisor), torch.cuda.get_rng_state(GPU)))
        assert_close(*results, rtol=1e-3, atol=1e-3)
    assert len(passes.graphed.graphs.graphs) == 2


@pytest.mark.parametrize("graphs", [True, False])
def test_the_host_runs_ahead_without_a_sync_and_no_batch_is_overwritten(graphs):
    model, backend = on_gpu("lstm")
    options = {"backend": "fused", "no_cuda_graphs": not graphs, "rnn_decoder_hidden_dropout": 0}
    passes, one = Passes(model.network, backend, configure(**options)), torch.ones((), device=GPU)
    batches = [random_batch(ALIKE[seed % 3], seed) for seed in range(12)]
    expected = [passes(batch, one).cpu() for batch in batches]
    with no_syncs():
        torch.cuda._sleep(10**9)
        sums = [passes(batch, one) for batch in batches]
    assert_close([part.cpu() for part in sums], expected, rtol=1e-4, atol=1e-4)


def test_graphs_share_their_memory():
    graphs, total = Graphs("a test", GPU, torch.float32, True, 8), torch.zeros((), device=GPU)
    reserved = []
    for key in range(6):
        graphs.run(key, lambda: total.add_(torch.ones(2**26, device=GPU)[0]), changed=[total])
        torch.cuda.empty_cache()
        reserved.append(torch.cuda.memory_reserved(GPU))
    assert total.item() == 6 and reserved[-1] - reserved[0] < 2**28


def test_after_a_capture_that_fails_the_device_works_as_before(caplog):
    graphs, total = Graphs("a test", GPU, torch.float32, False, 8, random=True), torch.zeros((), device=GPU)
    torch.manual_seed(1)
    expected = torch.rand((), device=GPU).item() + 2
    torch.manual_seed(1)
    pinned = PinnedBatch([torch.tensor([2.0])], GPU)
    graphs.run(0, lambda x: total.add_(torch.rand((), device=GPU) + x.item()), pinned, [total])
    assert "capture failed" in caplog.text and total.item() == pytest.approx(expected)
    assert torch.cuda.current_stream(GPU) == torch.cuda.default_stream(GPU)
    torch.cuda.empty_cache()
    Graphs("a test", GPU, torch.float32, True, 8).run(0, total.zero_, changed=[total])
    assert total.item() == 0


@pytest.mark.parametrize("name", NAMES)
def test_search_from_several_threads_equals_the_plain_one(name):
    model, backend = on_gpu(name)
    ensemble = Ensemble([model], backend)
    cache = SearchCache(ensemble, DeviceConfig(backend="fused"))

    def work(seed):
        tasks = make_tasks(ensemble, [(2, 3, 7), (9,), (4, 1, 1)][seed % 3], seed)
        assert_same(ensemble, tasks, search_config(beam_size=1 + 4 * (seed % 2), beam_prune=3), cache)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(24)))
    assert len(cache.graphs.graphs) == 8


def test_the_profile_shows_one_graph_one_copy_and_no_sync(tmp_path, caplog):
    model, backend = on_gpu("lstm")
    passes, one = Passes(model.network, backend, configure(backend="fused")), torch.ones((), device=GPU)
    for lengths in ALIKE:
        passes(random_batch(lengths), one)
    with caplog.at_level("INFO", "s2s"), Profiler(3, GPU, tmp_path / "trace.json") as profiler:
        for lengths in ALIKE:
            passes(random_batch(lengths), one)
            profiler.step()
    for kind, mean in (("graph launches", 1), ("copies to the device", 1), ("syncs", 0)):
        assert f"{kind} a step: mean {mean}.0" in caplog.text
