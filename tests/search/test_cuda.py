"""The search for a GPU against the plain one, with a recorder in CUDA's place."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from s2s.backends import FusedBackend
from s2s.config.common import DeviceConfig
from s2s.config.search import SearchConfig
from s2s.data.vocab import BOS, EOS, PAD
from s2s.errors import S2SError
from s2s.inference.assembly import Assembler
from s2s.inference.results import Request
from s2s.inference.translation import TranslationPipeline
from s2s.model.description import Model
from s2s.model.ensemble import Ensemble
from s2s.search import cuda
from s2s.search.cuda import CudaSearch, SearchCache, supports
from s2s.search.cuda_beam import CudaBeam
from s2s.search.plain import PlainSearch
from s2s.search.task import Task
from s2s.text.segments import Segment
from s2s.text.tokenizers import Piece
from tests.helpers import tiny_model
from tests.recorder import Recorder, use_graphs
from tests.variety import ARCHITECTURES

CHOICES = {
    "beam_size": [1, 2, 3, 5, 14],
    "beam_prune": [0, 0, 0.5, 2],
    "beam_margin": [0, 0, 1, 3],
    "beam_search_stop": ["all", "all", "first"],
    "length_penalty_alpha": [1, 0, 2, -0.5],
    "length_penalty_beta": [0, 5],
    "brevity_penalty_weight": [1, 0.3],
    "softmax_temperature": [1, 0.5],
    "ensemble_mode": ["linear", "log_linear"],
}


def ensemble_of(*models, biases=None):
    for model in models:
        for token, bias in (biases or {}).items():
            model.network.output.bias.data[token] += bias
    return Ensemble(models, FusedBackend())


def make_tasks(ensemble, lengths, seed=0, limits=(1, 2, 5, 7)):
    rng, tasks = random.Random(seed), []
    for length in lengths:
        streams = [
            rng.choices("abcdefgQR" if ensemble.copying else "abcdefg", k=length)
            for _ in range(1 + ensemble.codec.factor_count)
        ]
        tags = rng.sample("XYZ", length % 4) if ensemble.codec.feature_vocab else []
        text, *factors = map(" ".join, streams)
        source = ensemble.source(Segment(text, streams[0], factors), tags, Piece(0, length, True))
        tasks.append(Task(source, rng.choice(limits), rng.choice([0.0, 4.5])))
    return tasks


def search_config(**options):
    return SearchConfig.build({"nbest_size": options.get("beam_size", 5)} | options)


def assert_same(ensemble, tasks, config, cache, attention=True):
    with torch.inference_mode():
        expected = PlainSearch(ensemble, tasks, config, attention).run()
    results = CudaSearch(ensemble, tasks, config, attention, cache).run()
    assert [[(f.ids, f.finished) for f in r] for r in results] == [[(f.ids, f.finished) for f in r] for r in expected]
    for found, wanted in zip(sum(results, []), sum(expected, []), strict=True):
        assert (found.cost, found.nll) == pytest.approx((wanted.cost, wanted.nll), rel=1e-4, abs=1e-4)
        if attention:
            np.testing.assert_allclose(found.attention, wanted.attention, atol=1e-4)
        else:
            assert found.attention is None


@pytest.fixture
def cache_for(monkeypatch):
    use_graphs(monkeypatch)
    return lambda ensemble, **options: SearchCache(ensemble, DeviceConfig.build({"backend": "fused"} | options))


@pytest.mark.parametrize("seed", range(40))
def test_mixes_of_options(seed, cache_for):
    rng = random.Random(seed)
    first = tiny_model(seed, spread=0.7, copy=seed % 5 == 1)
    models = [first, tiny_model(1, rnn_cell_type="gru", rnn_encoder_reverse_input=True, copy=seed % 5 == 2)]
    blanks = rng.choice([[], [4], [5, 7]])
    biases = {PAD: 3, BOS: 3, EOS: rng.choice([0, 1, 3])} | dict.fromkeys(blanks, 3)
    ensemble = ensemble_of(*models[: rng.choice([1, 1, 2])], biases=biases)
    ensemble.blank_tokens = blanks
    config, attention = search_config(**{name: rng.choice(values) for name, values in CHOICES.items()}), seed % 3 > 0
    cache = cache_for(ensemble, no_cuda_graphs=seed % 4 == 0)
    for batch, lengths in enumerate([(3, 1, 7, 2, 2), (1, 1, 4, 5, 2, 6), (2, 2, 2, 3, 1)]):
        assert_same(ensemble, make_tasks(ensemble, lengths, seed + batch), config, cache, attention)
    assert len(cache.graphs.graphs) == (2 if seed % 4 else 0)


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if "-" not in name or name.endswith("-norm")])
def test_architectures(name, cache_for):
    ensemble = ensemble_of(tiny_model(**ARCHITECTURES[name] | {"num_layers": 2}))
    cache = cache_for(ensemble)
    for seed, lengths in enumerate([(3, 1), (2, 6)]):
        assert_same(ensemble, make_tasks(ensemble, lengths, seed, limits=[4]), search_config(beam_size=3), cache)
    assert cache.graphs.pool.replays == 10


def test_members_that_differ_in_end_marker_and_longest_source(cache_for):
    plain = tiny_model(1)
    lengths = replace(plain.description.lengths, source_with_eos=False)
    without_eos = Model(replace(plain.description, lengths=lengths), plain.network)
    ensemble = ensemble_of(tiny_model(2), tiny_model(rnn_attention_type="location"), without_eos)
    assert_same(ensemble, make_tasks(ensemble, (20, 3)), search_config(), cache_for(ensemble))


def test_a_model_that_is_not_finite_finds_nothing(cache_for):
    ensemble = ensemble_of(tiny_model(), biases={5: math.nan})
    assert CudaSearch(ensemble, make_tasks(ensemble, (2, 3)), search_config(), True, cache_for(ensemble)).run() == [
        [],
        [],
    ]


@pytest.mark.parametrize("most", [4, 128])
def test_threads_share_a_cache_over_shapes_and_options(most, cache_for, monkeypatch):
    monkeypatch.setattr(cuda, "MAX_GRAPHS", most)
    ensemble = ensemble_of(tiny_model(spread=0.7))
    cache = cache_for(ensemble)

    def work(seed):
        tasks = make_tasks(ensemble, [(2, 3), (9,), (4, 1)][seed % 3], seed)
        assert_same(ensemble, tasks, search_config(beam_size=2 + seed % 2), cache)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(18)))
    assert 0 < len(cache.graphs.graphs) <= min(most, 8)


def test_the_host_looks_every_few_steps_and_stops_soon_after_the_end(cache_for, monkeypatch):
    ensemble = ensemble_of(tiny_model(), biases={EOS: -30})
    cache, looks, to_host = cache_for(ensemble), [], torch.Tensor.cpu
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: looks.append(1) or to_host(tensor))
    CudaSearch(ensemble, make_tasks(ensemble, (2,), limits=[20]), search_config(), False, cache).run()
    assert len(looks) == 20 // cuda.LOOK_EVERY + 2 and cache.graphs.pool.replays == 1 + 20
    ensemble = ensemble_of(tiny_model(), biases={EOS: 30})
    cache = cache_for(ensemble)
    CudaSearch(ensemble, make_tasks(ensemble, (2,), limits=[10**6]), search_config(), False, cache).run()
    assert cache.graphs.pool.replays == 1 + cuda.LOOK_EVERY


def test_a_step_reads_nothing_back_and_stays_on_its_device():
    model = tiny_model(**ARCHITECTURES["coverage-gru"])
    model.network.to("meta")
    ensemble = ensemble_of(model)
    search = CudaSearch(ensemble, make_tasks(ensemble, (2, 3)), search_config(beam_prune=1), True, None)
    pinned, sources = search._pinned_batch(padded=True)
    with torch.inference_mode():
        beam = CudaBeam(ensemble, search.settings, sources, *pinned.unpack(pinned.send()))
        beam.step()
    assert all(tensor.is_meta for tensor in beam.contents())


@pytest.mark.parametrize("broken", ["start", "step", "second step"])
def test_a_bad_graph_is_given_up_in_the_middle_of_a_search(broken, monkeypatch, caplog):
    class Faulty(Recorder):
        def capture(self, work):
            if len(self.recordings) == {"start": 0, "step": 1}.get(broken):
                raise RuntimeError("operation not permitted\nwhen stream is capturing")
            return super().capture(work)

        def replay(self, recording):
            if self.replays < 2:
                super().replay(recording)

    use_graphs(monkeypatch, Faulty)
    ensemble = ensemble_of(tiny_model())
    cache, tasks = SearchCache(ensemble, DeviceConfig()), make_tasks(ensemble, (2, 5), limits=[6])
    for _ in range(2):
        assert_same(ensemble, tasks, search_config(), cache)
    (message,) = caplog.messages
    assert "CUDA graphs for search" in message and "\n" not in message
    with pytest.raises(S2SError, match="--backend fused"):
        assert_same(ensemble, tasks, search_config(), SearchCache(ensemble, DeviceConfig(backend="fused")))


@pytest.mark.parametrize(
    ("options", "fields", "supported"),
    [({}, {}, True), ({"sample": 0}, {}, False), ({}, {"avoid": ("a",)}, False), ({"beam_size": 65}, {}, False)],
)
def test_what_is_supported(options, fields, supported):
    config = SearchConfig.build(options)
    ensemble = ensemble_of(tiny_model())
    (job,) = TranslationPipeline(ensemble, config)._prepare(Request("a b", **fields), 1).jobs
    assert supports(ensemble, job.tasks, config) == supported
    assert not supports(ensemble, [replace(task, words=np.arange(6)) for task in job.tasks], config)


@pytest.mark.parametrize("seed", range(12))
def test_the_best_of_a_whole_batch_is_what_each_sentence_has_by_itself(seed, cache_for):
    rng = random.Random(seed)
    biases = {EOS: rng.choice([0, 1, 2]), **({5: math.nan} if seed == 0 else {})}
    ensemble = ensemble_of(tiny_model(seed, spread=0.7), biases=biases)
    config = search_config(**{name: rng.choice(values) for name, values in CHOICES.items()}, nbest_size=1)
    tasks, cache = make_tasks(ensemble, [1, 2, 3, 4] * 5, seed), cache_for(ensemble, no_cuda_graphs=seed % 2 == 0)
    together, alone = (CudaSearch(ensemble, tasks, config, attention, cache).run() for attention in (False, True))
    assert together == [[found._replace(attention=None) for found in results] for results in alone]


def test_lines_are_written_out_while_the_next_batch_is_searched(cache_for, monkeypatch):
    ensemble = ensemble_of(tiny_model(spread=0.7), biases={EOS: 20})
    config = SearchConfig.build({"batch_size": 2, "max_input_len": 4})
    requests = [Request(line) for line in ("a b", "", "c d e f g a b", "Z", "b", "c c", "a b c", "d e")]
    expected = list(TranslationPipeline(ensemble, config).translate(requests))
    ensemble.search_cache, events = cache_for(ensemble, no_cuda_graphs=True), []

    def watch(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (original(*given), events.append(name))[0])

    watch(CudaSearch, "run")
    watch(Assembler, "hypotheses")
    results = list(TranslationPipeline(ensemble, config).translate(requests))
    assert [(each.text, each.warnings) for each in results] == [(each.text, each.warnings) for each in expected]
    assert len(events) - events.count("run") == 8  # each line once
    assert "run" in events[events.index("hypotheses") :]
    assert TranslationPipeline(ensemble, SearchConfig.build({})).runner.batch_size == 512
