import numpy as np
import pytest

from s2s.config.data import CorpusConfig, TextConfig, VocabConfig
from s2s.config.training import BatchConfig
from s2s.data.batches import group
from s2s.data.prepare import build
from s2s.data.prepare.misalignment import find_misalignment
from s2s.training.order import DataOrder, Position
from tests.helpers import random_corpus, toy_pairs, training_data, write_corpus


def ragged(count=500):
    return random_corpus([*np.random.default_rng(0).integers(1, 12, (count, 2)).tolist(), (3, 80), (400, 2)])


def test_word_batches_hold_each_pair_once_within_the_size():
    corpus = ragged()
    batches = group(corpus, np.arange(len(corpus)), 60, "word")
    assert sorted(np.concatenate(batches)) == list(range(len(corpus)))
    padded = [len(batch) * (corpus.target.lengths[batch].max() + 1) for batch in batches]
    assert all(size <= 60 or len(batch) == 1 for size, batch in zip(padded, batches, strict=True))
    assert sum(padded) < 1.05 * (corpus.target.lengths + 1).sum() and np.median(padded) > 50
    assert [500] in map(list, batches) and [501] in map(list, batches)


def test_sentence_batches():
    assert [len(batch) for batch in group(ragged(), np.arange(502), 100, "sentence")] == [100] * 5 + [2]


def test_an_epoch_has_each_pair_once_even_if_the_batch_size_changes_in_it():
    corpus, position, seen = ragged(), Position(), []
    for size, updates in ((60, 9), (150, 3), (60, 4), (33, 10**6)):
        order = DataOrder(corpus, BatchConfig(batch_size=size, update_interval=2), 1, position)
        for _ in range(updates):
            seen += [index for batch in order.take() for index in batch]
            if position.epoch:
                break
    assert sorted(seen) == list(range(len(corpus)))
    assert list(order.take()[0]) != list(DataOrder(corpus, BatchConfig(batch_size=33), 1, Position()).take()[0])


def lengths(count, seed):
    rng = np.random.default_rng(seed)
    source = rng.lognormal(4, 0.35, count)
    return source.astype(int), (source * rng.lognormal(0.1, 0.15, count)).astype(int)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("count", "start", "end", "shift"), [(2000, 700, 2000, 1), (300, 0, 300, -1), (9000, 5000, 5300, 2)]
)
def test_a_slip_is_found_near_its_start(seed, count, start, end, shift):
    source, target = lengths(count, seed)
    target[start:end] = np.roll(target, shift)[start:end]
    assert abs(find_misalignment(source, target) - start) <= 12


@pytest.mark.parametrize("seed", range(10))
def test_no_false_alarm(seed):
    source, target = lengths([30, 300, 50_000][seed % 3], seed)
    order = np.argsort(source)
    assert find_misalignment(source, target) is None
    assert find_misalignment(source[order], target[order]) is None
    assert find_misalignment(source, np.random.default_rng(seed).permutation(target)) is None
    assert find_misalignment(source * 0 + 5, target * 0 + 7) is None


def test_subwords_are_learnt_from_a_bounded_seeded_sample(tmp_path, monkeypatch):
    pairs = [(f"{source} {k}", target) for k, (source, target) in enumerate(toy_pairs(400, 0))]
    write_corpus(tmp_path, pairs, [])
    samples, learn = [], build.learn_subwords
    monkeypatch.setattr(build, "SUBWORD_SAMPLE", 50)
    monkeypatch.setattr(build, "learn_subwords", lambda *a: samples.append(a[1]) or learn(*a))
    config = CorpusConfig.build({"source": tmp_path / "train.src", "target": tmp_path / "train.trg"})
    for seed in (1, 1, 2):
        data = training_data(config, TextConfig(("bpe", "word")), VocabConfig(), seed)
    assert len(samples[0]) == 50 and samples[0] == samples[1] != samples[2]
    assert max(int(line.split()[-1]) for line in samples[0]) > 300
    assert data.corpus.source.ids.dtype == np.int32 and len(data.corpus) == 400
