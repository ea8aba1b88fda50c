"""Adapting a model: --extend-vocab, and several corpora with weights."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import s2s
from s2s.checkpoint import read_description
from s2s.data.mixing import Mixture
from s2s.training.order import DataOrder
from tests.helpers import (
    ROOT,
    TINY,
    data_flags,
    finish,
    last_params,
    lines_of,
    run,
    snapshot,
    start,
    toy_pairs,
    train,
    weights,
    write_corpus,
    write_lines,
    write_rows,
)

NEW = [
    ("tomorrow", "mañana"),
    ("one tomorrow", "eins mañana"),
    ("tomorrow two", "mañana zwei"),
    ("one two", "eins zwei"),
]
TIED = "--weight-tying --weight-tying-type src_trg_softmax --output-projection --weight-normalization"


@pytest.fixture
def new(tmp_path):
    return write_corpus(tmp_path / "new", NEW * 10, NEW)


def tune(parent, data, output, *flags):
    common = "--encoder rnn --batch-size 100 --initial-learning-rate 0.01 --decode-and-evaluate 0 --max-updates 4"
    return run("train", data_flags(data), "--params", parent, "-o", output, common, *flags)


@pytest.mark.parametrize("flags", ["word", "char --copy", "bpe", f"bpe {TIED}", "word:unigram"])
def test_a_tuned_model_writes_a_new_letter(toy, new, tmp_path, out, flags):
    parent = tmp_path / "parent"
    train(toy, parent, "--subword-vocab-size 32 --rnn-num-hidden 32 --tokenizer", flags).ok()
    before = snapshot(parent)
    assert not tune(parent, new, out, "--extend-vocab --max-updates 200").ok().warnings
    assert s2s.Translator(out).translate(["tomorrow"])[0].text == "mañana" and snapshot(parent) == before

    old, extended = (read_description(folder).codec for folder in (parent, out))
    for source, target in toy_pairs(30, 9):
        assert extended.source_ids(extended.source_tokens(source)) == old.source_ids(old.source_tokens(source))
        assert extended.target_vocab.encode(extended.target_tokens(target)) == old.target_vocab.encode(
            old.target_tokens(target)
        )
    started = weights(out, 0)
    for name, weight in weights(parent).items():
        assert torch.equal(started[name][: len(weight)], weight)
    assert flags == "word" or not extended.target_vocab.lacking(extended.target_tokens("ññ"))


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_a_new_script_gets_subwords(toy, tmp_path, out, kind):
    train(toy, tmp_path / "parent", "--subword-vocab-size 32 --tokenizer", kind).ok()
    pairs = [("one two", "один два,"), ("three", "три \u2581")] * 100
    tune(tmp_path / "parent", write_corpus(tmp_path / "new", pairs, pairs[:2]), out, "--extend-vocab").ok()
    codec = read_description(out).codec
    assert len(codec.target_tokens("один")) == 1
    assert not codec.target_vocab.lacking(codec.target_tokens("навод, \u2581 тир"))


def test_new_tags_and_factors(inflector, tmp_path, out):
    rows = write_rows(tmp_path / "rows.tsv", [("walk", "walkor", "N;AGT")] * 4)
    flags = "--pairs", rows, "--validation-pairs", rows, "--max-updates 1 --extend-vocab --params", inflector
    run("train", *flags, "-o", out).ok()
    assert read_description(out).codec.feature_vocab.entries[-1] == "AGT"

    data = write_corpus(tmp_path / "data", [("extraordinary", "eins")] * 4, [("one", "eins")])
    factors = "-sf", data / "train.len", "-vsf", data / "dev.len"
    tune(ROOT / "tests/fixtures/v1/model", data, tmp_path / "factored", "--extend-vocab", *factors).ok()
    assert read_description(tmp_path / "factored").codec.source_vocabs[1].entries[-1] == "13"


def test_when_the_vocabulary_is_kept_the_new_tokens_are_named(learnt_char, new, out):
    warnings = tune(learnt_char, new, out, "--no-extend-vocab").ok().warnings
    assert [line for line in warnings if "'ñ'" in line and "'tomorrow'" in line and "--extend-vocab" in line]


def test_an_extended_run_resumes(learnt_bpe, new, tmp_path, out):
    tune(learnt_bpe, new, tmp_path / "whole", "--extend-vocab").ok()
    tune(learnt_bpe, new, out, "--extend-vocab --max-updates 2").ok()
    run("train", "--config", out / "args.yaml", "--max-updates 4").ok()
    assert last_params(out) == last_params(tmp_path / "whole")
    train(new, tmp_path / "other", "--extend-vocab").refused("--params")


def test_a_mixture_keeps_its_shares_and_takes_all_pairs_equally_often():
    mixture, seen = Mixture([95, 5], [3, 1], seed=1), Counter()
    for epoch in range(19):
        rows = np.arange(102)  # the last two are made up
        mixture.apply(rows, epoch)
        assert [int((rows < 95).sum()), rows[-2:].tolist()] == [75, [100, 101]]
        seen.update(rows[:100].tolist())
    assert {seen[row] for row in range(95)} == {15} and {seen[row] for row in range(95, 100)} == {95}
    assert Mixture([50, 50], [1e9, 1], seed=1).counts == [99, 1]


def both(toy, new):
    sides = "-s", toy / "train.src", new / "train.src", "-t", toy / "train.trg", new / "train.trg"
    return *sides, *data_flags(toy)[4:], TINY


def test_weights_decide_what_training_sees(toy, new, out, monkeypatch):
    taken, take = [], DataOrder.take
    monkeypatch.setattr(DataOrder, "take", lambda order: taken.extend(batches := take(order)) or batches)
    result = run("train", *both(toy, new), "-o", out, "--corpus-weights 1 4 --max-updates 999 --max-num-epochs 2").ok()
    rows = np.concatenate(taken)
    assert (len(rows), int((rows >= 100).sum())) == (280, 222) and "Corpus 2 has 40 pairs, and gives 111" in result.err


@pytest.mark.slow
def test_a_mixed_run_resumes_exactly_with_any_workers(toy, new, tmp_path, out):
    flags = *both(toy, new), "--corpus-weights 2 1 --rnn-decoder-hidden-dropout 0 --optimizer sgd --max-updates 40"
    run("train", *flags, "-o", tmp_path / "whole").ok()
    run("train", *flags, "-o", out, "--max-updates 17").ok()
    run("train", *flags, "-o", out, "--corpus-weights 1 1").refused("--corpus-weights")
    run("train", "--config", out / "args.yaml", "--max-updates 40").ok()
    assert last_params(out) == last_params(tmp_path / "whole")
    for updates in (17, 40):
        finish(start("train", *flags, "--workers 2 -o", tmp_path / "two", f"--max-updates {updates}")).ok()
    assert_close(weights(tmp_path / "two", 2), weights(out, 2), atol=1e-4, rtol=0)


def test_prepared_folders_mix_as_their_texts_do(toy, new, tmp_path, out):
    parent, folders = tmp_path / "parent", [tmp_path / "general", tmp_path / "domain"]
    train(toy, parent, "--tokenizer bpe --subword-vocab-size 32 --copy").ok()
    for data, folder, like in zip((toy, new), folders, (parent, folders[0]), strict=True):
        result = run("prepare_data", data_flags(data)[:4], "--vocab-from", like, "-o", folder).ok()
    assert "ñ" in result.warnings[-1]
    run("prepare_data", *both(toy, new)[:6], "--vocab-from", parent, "-o", tmp_path / "together").ok()

    flags = (
        data_flags(toy)[4:],
        "--params",
        parent,
        "--no-extend-vocab --corpus-weights 1 2 --batch-size 200 --max-updates 9",
    )
    run("train", *both(toy, new)[:6], *flags, "-o", out).ok()
    for name, given in (("apart", folders), ("joined", [tmp_path / "together"])):
        run("train", "-d", given, *flags, "-o", tmp_path / name).ok()
        assert last_params(tmp_path / name) == last_params(out)

    run("prepare_data", data_flags(new)[:4], "-o", tmp_path / "own").ok()
    run("train", "-d", folders[0], tmp_path / "own", *flags, "-o", tmp_path / "x").refused("own", "--vocab-from")
    run("train", "-d", folders[0], *flags, "-o", tmp_path / "x").refused("2 numbers for 1")
    run("prepare_data", data_flags(new)[:4], "--vocab-from", parent, "--lowercase -o", tmp_path / "x").refused(
        "lowercase"
    )


def test_weights_that_cannot_be_used(toy, new, tmp_path, out):
    run("train", *both(toy, new), "-o", out, "--corpus-weights 1").refused("1 numbers for 2")
    run("train", *both(toy, new), "-o", out, "--corpus-weights 1 0").refused("--corpus-weights")
    write_lines(new / "train.src", [f"{line} {'one ' * 9}" for line in lines_of(new / "train.src")])
    run("train", *both(toy, new), "-o", out, "--corpus-weights 1 1 --max-seq-len 8").refused("corpus 2")
