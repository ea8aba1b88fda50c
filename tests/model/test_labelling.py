"""The labeller and the pair n-gram, each against a plain reference."""

import functools
import math
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend, get_backend
from s2s.config.model import DropoutConfig
from s2s.config.search import SearchConfig
from s2s.data.batches import make_batch
from s2s.data.corpus import Side
from s2s.data.prepare.labelling import labelled, labelled_again
from s2s.data.vocab import EOS
from s2s.errors import InputError
from s2s.export.onnx_file import onnx_bytes
from s2s.export.runtime import OnnxTranslator
from s2s.inference.results import Request
from s2s.inference.translation import TranslationPipeline
from s2s.model.ensemble import Ensemble
from s2s.model.labelling.counts import SYMBOL_BITS, CountTrie, added, count_ngrams, packed, unpacked
from s2s.selfcheck.compare import compare, search_results, training_results
from s2s.selfcheck.samples import random_batch
from tests.export.test_graph import pipeline_of
from tests.helpers import pronounced_rows, tiny_labelling_model

START, END, SYMBOLS = 0, 1, range(1, 6)
SMALL = {"labeller_num_embed": 6, "labeller_num_hidden": 8, "labeller_num_layers": 3}


def random_rows(seed, count=60):
    rng = random.Random(seed)
    return [(START, *rng.choices(SYMBOLS[1:], [8, 4, 2, 1], k=rng.randint(1, 7)), END) for _ in range(count)]


def levels_of(rows, order):
    return count_ngrams(np.concatenate(rows), np.cumsum([0, *map(len, rows[:-1])]), order)


def probability_in(trie, order, history, symbol):
    nodes = {key: node for node, key in enumerate(trie.keys.tolist())}
    probability = 1 / len(SYMBOLS)
    for size in range(min(order, len(history) + 1)):
        context = 0
        for earlier in history[len(history) - size :]:
            context = nodes.get(context << SYMBOL_BITS | earlier, -2)
        if context >= 0:
            node = nodes.get(context << SYMBOL_BITS | symbol)
            probability = (trie.shares[node] if node else 0) + trie.rests[context] * probability
    return probability


def plain_kneser_ney(rows, order):
    seen = Counter(row[k : k + n] for row in rows for n in range(1, order + 1) for k in range(len(row) - n + 1))
    preceded = Counter(gram[1:] for gram in seen)
    counts = {g: seen[g] if len(g) == order or g[0] == START else preceded[g] for g in seen if g != (START,)}

    @functools.cache
    def discount(size, count):
        n, k = Counter(own for gram, own in counts.items() if len(gram) == size), min(count, 3)
        estimate = k - (k + 1) * n[1] / max(1, n[1] + 2 * n[2]) * n[k + 1] / max(1, n[k])
        return min(max(estimate, 0.1), k - 0.05)

    def probability(history, symbol):
        history = history[max(0, len(history) - order + 1) :]
        lower = probability(history[1:], symbol) if history else 1 / len(SYMBOLS)
        after = {last: counts[(*history, last)] for last in SYMBOLS if (*history, last) in counts}
        if not after or (len(history) > 1 and seen[history[1:]] == 1):  # such a context is pruned
            return lower
        kept = {
            last: (count - discount(len(history) + 1, count)) / sum(after.values()) for last, count in after.items()
        }
        return kept.get(symbol, 0) + (1 - sum(kept.values())) * lower

    return probability


def histories(rows):
    return {row[:end] for row in rows for end in range(1, len(row))}


@pytest.mark.parametrize("order", [1, 2, 4, 12])
def test_the_ngram_equals_a_plain_one_and_sums_to_1_in_every_context(order):
    rows = random_rows(order)
    trie, expected = CountTrie.of(unpacked(packed(levels_of(rows, order)), order)), plain_kneser_ney(rows, order)
    for history in histories(rows + random_rows(99, 20)):
        found = [probability_in(trie, order, history, symbol) for symbol in SYMBOLS]
        assert found == pytest.approx([expected(history, symbol) for symbol in SYMBOLS], rel=1e-4)
        assert sum(found) == pytest.approx(1, abs=1e-5)


def test_added_counts_sum_to_1_and_learn_the_new_row():
    rows, new = random_rows(0), [(START, 5, 5, 5, 3, END)] * 2
    old = levels_of(rows, 4)
    before, after = CountTrie.of(old), CountTrie.of(added(old, levels_of(new, 4)))
    for history in histories(rows + new):
        assert sum(probability_in(after, 4, history, symbol) for symbol in SYMBOLS) == pytest.approx(1, abs=1e-5)
    assert probability_in(after, 4, (5, 5, 5), 3) > probability_in(before, 4, (5, 5, 5), 3)


def test_a_long_row_that_is_seen_once_costs_few_entries():
    levels = levels_of([(START, *range(2, 102), END)], 8)
    assert [len(level.keys) for level in levels] == [102, 101, 0, 0, 0, 0, 0, 0]


def test_damaged_counts_are_refused():
    model, _ = tiny_labelling_model("ngram")
    model.network.packed_counts = model.network.packed_counts[:-40]
    with pytest.raises(InputError, match="damaged"):
        model.network.predictor(Backend())


@pytest.mark.parametrize("tags", ["", "VN"])
def test_the_recorded_labeller_trains_as_the_reference_does(tags):
    model, corpus = tiny_labelling_model("labeller", tags=tags, **SMALL)
    batches = [make_batch(corpus, np.arange(first, last), True) for first, last in ((0, 9), (9, 11), (11, 60), (3, 4))]
    dropout = DropoutConfig.build({"embed_dropout": 0.2, "word_dropout": 0.1, "encoder_output_dropout": 0.3})
    outcome = compare(functools.partial(training_results, model.network, batches, dropout), get_backend("fused"))
    assert not outcome.failed, outcome


@pytest.mark.parametrize(("family", "options"), [("labeller", SMALL), ("ngram", {}), ("ngram", {"ngram_order": 1})])
def test_search_scoring_and_the_reference_agree(family, options):
    model, corpus = tiny_labelling_model(family, **options)
    model.network.requires_grad_(False)
    config = SearchConfig.build({"nbest_size": 4})
    fast, plain = (TranslationPipeline(Ensemble([model], b), config) for b in (get_backend("fused"), Backend()))
    for seed, count in ((1, 30), (2, 1), (3, 7)):
        requests = [
            Request(word * (1 + k % 3) + "?" * (k % 2)) for k, (word, _) in enumerate(pronounced_rows(count, seed))
        ]
        for found, expected in zip(fast.translate(requests), plain.translate(requests), strict=True):
            logprobs = [[other.logprob for other in result.alternatives] for result in (found, expected)]
            assert found.text == expected.text and logprobs[0] == pytest.approx(logprobs[1], abs=1e-3)

    batch, predictor = make_batch(corpus, np.arange(20), True), model.network.predictor(Backend())
    target = batch.target()
    steps = zip(predictor.force_decode(batch.source, target), target, strict=True)
    by_step = torch.stack([step.logprobs.gather(1, labels[:, None])[:, 0] for step, labels in steps])
    assert_close(predictor.token_logprobs(batch.source, target, False)[0], by_step.masked_fill(target == 0, 0))
    assert by_step[target != 0].min() > -math.inf
    for sample in (batch, random_batch(model.network)):
        outcome = compare(functools.partial(search_results, model.network, sample), get_backend("fused"))
        assert not outcome.failed, outcome


@pytest.mark.parametrize(("family", "options"), [("labeller", SMALL), ("ngram", {}), ("ngram", {"ngram_order": 2})])
def test_targets_that_share_a_source_and_most_labels_score_as_on_the_reference(native, family, options):
    model, corpus = tiny_labelling_model(family, **options)
    fast, plain = (model.network.requires_grad_(False).predictor(backend) for backend in (native, Backend()))
    generator = torch.Generator().manual_seed(0)
    for count in (30, 1, 11):
        batch, owners = make_batch(corpus, np.arange(count), True), torch.arange(count).repeat_interleave(4)
        target = batch.target()[:, owners]
        is_changed = (torch.rand(target.shape, generator=generator) < 0.1) & (target > EOS)
        target = torch.where(is_changed, EOS + 1 + target % 3, target)
        found, expected = (own.recorded_logprobs(batch.source, target, owners) for own in (fast, plain))
        assert_close(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("order", [1, 3, 8])
def test_the_exported_ngram_agrees(order):
    pipeline = pipeline_of(tiny_labelling_model("ngram", ngram_order=order)[0])
    exported = OnnxTranslator(onnx_bytes(pipeline, False))
    for words in (["??"], [word * (1 + k % 3) + "?" * (k % 2) for k, (word, _) in enumerate(pronounced_rows(30, 1))]):
        expected = pipeline.translate(list(map(Request, words)))
        for found, wanted in zip(exported.translate(words), expected, strict=True):
            assert (found.text, found.score) == (wanted.text, pytest.approx(wanted.score, rel=1e-3))


def test_labelling_again_gives_the_same_labels_to_old_rows_and_new():
    model, corpus = tiny_labelling_model("ngram")
    codec, rows = model.description.codec, range(len(corpus))
    sources = (codec.source_vocabs[0].decode(corpus.source.sentence(row)[:, 0]) for row in rows)
    targets = (codec.labels.decode(source, corpus.target.sentence(row)[:, 0]) for row, source in enumerate(sources))
    plain = replace(corpus, target=Side.from_lists([[codec.target_vocab.encode(target)] for target in targets]))
    earlier = plain.take(np.arange(100))
    for part in map(plain.take, (np.arange(90, 20, -1), np.arange(0, 150, 2), np.arange(120, 150))):
        found = labelled_again(part, codec, earlier, labelled(earlier, codec).target).target
        expected = labelled(part, codec).target
        assert np.array_equal(found.ids, expected.ids) and np.array_equal(found.offsets, expected.offsets)
