"""What only a large corpus would show: wide offsets, the memory for a pair, and the order of batches."""

import tracemalloc

import numpy as np
import pytest

from s2s.config.training import BatchConfig
from s2s.data import arrays, grouping
from s2s.data.batches import make_batch
from s2s.data.corpus import Corpus, Side
from s2s.data.vocab import EOS, PAD
from s2s.training.order import DataOrder, Position


def test_offsets_past_four_billion_tokens(tmp_path):
    lengths = np.array([2**20] * (2**12 - 1) + [2**20 - 1, 3, 2])  # the last but one lies across token 2^32
    header = arrays.npy_header(np.broadcast_to(np.int32(0), (lengths.sum(), 1)))
    with open(tmp_path / "ids.npy", "wb") as file:  # sparse
        file.write(header)
        file.seek(len(header) + 4 * (2**32 - 1))
        file.write(np.arange(5, 10, dtype=np.int32).tobytes())
    ids = arrays.map_npy(tmp_path / "ids.npy", np.int32, 2)
    np.save(tmp_path / "offsets.npy", Side.from_lengths(ids, lengths.astype(np.int32)).offsets)
    side = Side(ids, arrays.map_npy(tmp_path / "offsets.npy", np.int64, 1))
    corpus = Corpus(side, side)
    order = DataOrder(corpus, BatchConfig(batch_size=8, update_interval=len(corpus)), 1, Position())
    batch = make_batch(corpus, max(order.take(), key=len), True)
    assert batch.source.tokens.T.tolist() == [[8, 9, EOS, PAD], [5, 6, 7, EOS]]
    assert batch.labels.tolist() == [8, 5, 9, 6, EOS, 7, EOS]
    (tmp_path / "ids.npy").unlink()


def corpus_of(source, target):
    return Corpus(*(Side.from_lengths(np.broadcast_to(np.int32(4), (n.sum(), 1)), n) for n in (source, target)))


def plain_batches(source, target, indices, size, unit):
    """The rule, a sentence at a time. Stored runs hold a position in this order, so it must never change."""
    budget = 3 * (size * max(1.0, sum(source) / sum(target)))
    batches = [[]]
    for index in sorted(indices, key=lambda k: (target[k], source[k] if target[k] % 2 else -source[k])):
        more = [*batches[-1], index]
        widths = [len(more) * max(side[k] for k in more) for side in (source, target)]
        fits = len(more) <= size if unit == "sentence" else widths[0] <= budget and widths[1] <= size
        batches[-1:] = [more] if fits or not batches[-1] else [batches[-1], [index]]
    return batches


@pytest.mark.parametrize("sort_bits", [63, 0])
@pytest.mark.parametrize("longest", [3, 12, 300])
@pytest.mark.parametrize(
    "stages", [[[40, "word", 0]], [[7, "sentence", 5]], [[900, "word", 1], [1, "sentence", 9], [25, "word", 2]]]
)
def test_the_order_follows_the_plain_rule(monkeypatch, stages, longest, sort_bits):
    monkeypatch.setattr(grouping, "_SORT_BITS", sort_bits)
    monkeypatch.setattr(arrays, "BLOCK", 100)
    lengths = np.random.default_rng(longest).integers(1, longest + 1, (2, 700))
    lengths[0, :9] = 255
    source, target = (lengths + 1).tolist()
    rng = np.random.default_rng([5, 2])
    left = [rng.permutation(700).tolist()]
    for size, unit, taken in stages:
        batches = plain_batches(source, target, sum(left, []), size, unit)
        left = [batches[k] for k in rng.permutation(len(batches))[taken:]]
    position = Position(2, 0, [list(stage) for stage in stages])
    order = DataOrder(corpus_of(*lengths), BatchConfig(batch_size=size, batch_type=unit), 5, position)
    assert [order.take()[0].tolist() for _ in left] == left and position.epoch == 3
    usual = plain_batches(source, target, range(700), size, unit)
    assert order.epoch_updates == len(usual)
    assert list(order.examples[0]) == max(usual, key=lambda batch: len(batch) * lengths[:, batch].max(1).sum())


def test_statistics_do_not_depend_on_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK", 7)
    source, target = np.random.default_rng(0).integers(1, 30, (2, 100))
    ratios = (target + 1) / (source + 1)
    assert corpus_of(source, target).length_ratio(True) == pytest.approx((ratios.mean(), ratios.std()))
    assert Side.from_lengths(np.arange(100)[:, None] % 4, np.array([100])).unknown_rate() == 0.25


def test_the_peak_memory_for_a_pair():
    corpus = corpus_of(*np.random.default_rng(0).integers(1, 20, (2, 400_000)))
    tracemalloc.start()
    try:
        corpus.length_ratio(True)
        corpus.source.unknown_rate()
        order = DataOrder(corpus, BatchConfig(batch_size=2000), 1, Position(0, 0, [[1000, "word", 3]]))
        while not order.position.epoch:
            order.take()
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 8 * len(corpus) and peak < 25 * len(corpus)
