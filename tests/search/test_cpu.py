"""Searches whose steps C takes, against the plain search on the reference backend."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from s2s.backends import Backend
from s2s.backends.cpu.backend import CpuBackend
from s2s.data.vocab import BOS, EOS, PAD
from s2s.model.ensemble import Ensemble
from s2s.search.cpu import CpuSearch
from s2s.search.plain import PlainSearch
from s2s.search.shortlists import SPECIAL
from tests.backends.cpu.test_backend import on_threads
from tests.helpers import tiny_ensemble, tiny_model
from tests.search.test_cuda import CHOICES, make_tasks, search_config
from tests.variety import ARCHITECTURES, RECORDED

BATCHES = [(3, 1, 7, 2, 2), (1, 1, 4, 5, 2, 6), (2,), (1, 2, 3) * 7, (70, 2), (2, 2, 2, 3, 1)]


@torch.inference_mode()
def plain(ensemble, tasks, config, attention=False):
    return PlainSearch(ensemble, tasks, config, attention).run()


def assert_same(results, expected):
    assert [[(f.ids, f.finished) for f in r] for r in results] == [[(f.ids, f.finished) for f in r] for r in expected]
    for found, wanted in zip(sum(results, []), sum(expected, []), strict=True):
        assert (found.cost, found.nll) == pytest.approx((wanted.cost, wanted.nll), rel=1e-4, abs=1e-4)
        if wanted.attention is not None:
            np.testing.assert_allclose(found.attention, wanted.attention, atol=1e-4)


@pytest.mark.parametrize("seed", range(55))
def test_mixes_of_options(native, seed):
    rng, model = random.Random(seed), tiny_model(seed, spread=0.7, copy=seed >= 40)
    blanks = rng.choice([[], [4], [5, 7]])
    for token, bias in ({PAD: 3, BOS: 3, EOS: rng.choice([0, 1, 3])} | dict.fromkeys(blanks, 3)).items():
        model.network.output.bias.data[token] += bias
    ours, reference = Ensemble([model], native), Ensemble([model], Backend())
    ours.blank_tokens = reference.blank_tokens = blanks
    config = search_config(**{name: rng.choice(CHOICES[name]) for name in CHOICES if name != "softmax_temperature"})
    pooled, others = CpuSearch(ours, config), [k for k in range(4, 11) if k not in blanks]
    for batch, lengths in enumerate(BATCHES):
        tasks = make_tasks(ours, lengths, seed + batch, limits=(1, 2, 5, 7, 40))
        if (seed + batch) % 3 == 0:
            lists = [np.array([*SPECIAL, *blanks, *rng.sample(others, rng.randint(1, 4))]) for _ in tasks]
            if ours.copying:  # a list holds what can be copied
                copied = [[k for k in task.source.ids[0][-1] if k in others] for task in tasks]
                lists = [np.array([*dict.fromkeys([*a, *b])]) for a, b in zip(lists, copied, strict=True)]
            tasks = [replace(task, words=words) for task, words in zip(tasks, lists, strict=True)]
        assert pooled.supports(tasks)
        assert_same(pooled.run(tasks).results(), plain(reference, tasks, config))


@pytest.mark.parametrize("name", [*ARCHITECTURES, *RECORDED])
def test_architectures(native, name):
    spread = 0.1 if "relu" in name else 0.4  # large states would saturate the top layer, and make ties
    model, config = tiny_model(spread=spread, **(ARCHITECTURES | RECORDED)[name]), search_config(beam_size=3)
    ours, reference = Ensemble([model], native), Ensemble([model], Backend())
    pooled = CpuSearch(ours, config)
    for seed, lengths in enumerate(BATCHES[:3]):
        tasks = make_tasks(ours, lengths, seed)
        expected = plain(reference, tasks, config, attention=True)
        assert_same(plain(ours, tasks, config, attention=True), expected)
        if name in RECORDED or pooled.supports(tasks):
            assert_same(expected, pooled.run(tasks).results())


@pytest.mark.parametrize("seed", range(12))
def test_the_members_of_an_ensemble_search_together(native, seed):
    rng, model = random.Random(seed), tiny_ensemble(copy=seed % 2 == 1, tags="XYZ" * (seed % 3 > 0), seed=seed)
    ours, reference = Ensemble([model], native), Ensemble([model], Backend())
    config = search_config(**{name: rng.choice(CHOICES[name]) for name in CHOICES if name != "softmax_temperature"})
    pooled = CpuSearch(ours, config)
    for batch, lengths in enumerate(BATCHES):
        tasks = make_tasks(ours, lengths, seed + batch, limits=(1, 2, 5, 7, 20))
        assert pooled.supports(tasks)
        assert_same(pooled.run(tasks).results(), plain(reference, tasks, config))


def test_an_ensemble_of_a_whole_decoder_and_another(native):
    models, config = [tiny_model(spread=0.5), tiny_model(1, rnn_attention_type="dot")], search_config()
    ours = Ensemble(models, native)
    tasks = make_tasks(ours, BATCHES[0])
    assert not CpuSearch(ours, config).supports(tasks)
    assert_same(plain(ours, tasks, config, True), plain(Ensemble(models, Backend()), tasks, config, True))


@pytest.mark.parametrize("options", [{"beam_size": 65}, {"softmax_temperature": 0.5}])
def test_what_it_leaves_to_the_plain_search(native, options):
    ensemble = Ensemble([tiny_model()], native)
    assert not CpuSearch(ensemble, search_config(**options)).supports(make_tasks(ensemble, [2]))
    assert not CpuSearch(ensemble, search_config()).supports(make_tasks(ensemble, [2], limits=[10**9]))


@pytest.mark.parametrize("approximate", [False, True])
def test_no_result_depends_on_threads_neighbours_or_earlier_batches(native, approximate, monkeypatch):
    monkeypatch.setattr(CpuBackend, "SMALLEST_INT8", 1)
    model = tiny_model(spread=0.1, rnn_num_hidden=128, rnn_decoder_state_init="zero")
    ensemble, config = Ensemble([model], native, approximate=approximate), search_config()
    tasks, pooled = make_tasks(ensemble, (1, 5, 3) * 8), CpuSearch(ensemble, config)
    together = on_threads(3, lambda: pooled.run(tasks).results())
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda task: pooled.run([task]).results()[0], tasks)) == together
    exact = plain(Ensemble([model], native), tasks, config)
    if approximate:  # rounding to int8 may change which hypotheses stay in the beam
        beams = zip(together, exact, strict=True)
        both = [(a.cost, b.cost) for ours, theirs in beams for a in ours for b in theirs if a.ids == b.ids]
        assert len(both) > 0.8 * sum(map(len, exact))
        assert all(ours == pytest.approx(theirs, abs=0.05) for ours, theirs in both)
    else:
        assert_same(together, exact)


def test_a_model_without_finite_probabilities_finds_nothing(native):
    model = tiny_model()
    model.network.output.bias.data[5] = math.nan
    ensemble = Ensemble([model], native)
    assert CpuSearch(ensemble, search_config()).run(make_tasks(ensemble, (2, 3))).results() == [[], []]
