"""What tiny corpora need: features, made-up rows, a validation split, and patience."""

import numpy as np
import pytest
from torch.testing import assert_close

from s2s.config.data import CorpusConfig, TextConfig, VocabConfig
from s2s.data.hallucination import hallucinate
from s2s.data.prepare import cleaning
from tests.helpers import (
    TINY,
    column,
    data_flags,
    finish,
    inflected_rows,
    last_params,
    metrics,
    run,
    start,
    train,
    training_data,
    weights,
    write_rows,
)

COLUMNS = "--columns source,target,features --tokenizer char"


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path / "rows.tsv", inflected_rows(60, 1))


def built(path, split=0, seed=1):
    corpus = CorpusConfig.build({"pairs": path, "columns": "source,target,features"})
    text = TextConfig.build({"tokenizer": "char"})
    return training_data(corpus, text, VocabConfig(), seed, split)


def spelt(corpus, codec):
    def lines(side, vocab, gap):
        return [gap.join(vocab.decode(ids[:, 0])) for ids in np.split(side.ids, side.offsets[1:-1])]

    sources, targets = lines(corpus.source, codec.source_vocabs[0], ""), lines(corpus.target, codec.target_vocab, "")
    return list(zip(sources, targets, lines(corpus.features, codec.feature_vocab, ";"), strict=True))


def test_made_up_rows_keep_the_inflection(rows):
    data = built(rows)
    made = spelt(hallucinate(data.corpus, data.codec, 500, 3), data.codec)
    assert made[:60] == inflected_rows(60, 1) and len(made) == 560 and len(set(made)) > 400
    forms = {"V;PST": "{}ed", "V;PRS": "{}ing", "V;PTCP;PST": "ge{}t", "N;PL": "{}s"}
    assert all(form == forms[tags].format(lemma) for lemma, form, tags in made)
    assert made == spelt(hallucinate(data.corpus, data.codec, 500, 3), data.codec)
    assert made != spelt(hallucinate(data.corpus, data.codec, 500, 4), data.codec)


def test_without_stems_nothing_is_made_up(toy, out):
    assert "--hallucinate makes no rows" in train(toy, out, "--hallucinate 50").ok().err


@pytest.mark.parametrize("size", [12, 0.1])
def test_a_split_keeps_each_source_together(tmp_path, size, monkeypatch):
    monkeypatch.setattr(cleaning, "CHUNK_CHARS", 100)
    monkeypatch.setattr(cleaning, "_STEP", 2)
    table = [(lemma, form + end, tags) for end in "xyz" for lemma, form, tags in inflected_rows(40, 1)]
    path = write_rows(tmp_path / "rows", table)
    data = built(path, size)
    held = [(pair.source, pair.target, pair.features.replace(" ", ";")) for pair in data.held_out]
    assert len(held) == 12 and len({lemma for lemma, _, _ in held}) == 4
    assert spelt(data.corpus, data.codec) == [row for row in table if row not in held]
    assert built(path, size).held_out == data.held_out != built(path, size, seed=2).held_out


def test_a_split_of_two_files_with_factors(toy, out):
    flags = "-sf", toy / "train.len", "--source-factors-num-embed 2 --validation-split 10%"
    result = run("train", data_flags(toy)[:4], *flags, "-o", out, TINY).ok()
    assert "Holding out 10 of 100" in result.err and "90 kept" in result.err


@pytest.mark.parametrize(
    ("flags", "mention"),
    [
        ("--validation-split 60", "all 60"),
        ("--validation-split 1.5", "share"),
        ("--validation-split 5 --validation-pairs x", "replaces"),
        ("", "--validation-split"),
    ],
)
def test_a_bad_split(rows, out, flags, mention):
    run("train", "--pairs", rows, COLUMNS, "-o", out, TINY, flags).refused(mention)
    assert not out.exists()


def test_a_resumed_run_equals_an_unbroken_one(rows, tmp_path):
    flags = "--pairs", rows, COLUMNS, TINY, "--copy --hallucinate 40 --validation-split 8 --checkpoint-interval 10"
    run("train", *flags, "--max-updates 30 -o", tmp_path / "whole").ok()
    run("train", *flags, "--max-updates 10 -o", tmp_path / "parts").ok()
    for change in ("--hallucinate 41", "--validation-split 9", "--feature-separator ,"):
        run("train", *flags, change, "-o", tmp_path / "parts").refused(change.split()[0])
    run("train", "--config", tmp_path / "parts/args.yaml", "--max-updates 30 --seed 99").ok()
    assert last_params(tmp_path / "parts") == last_params(tmp_path / "whole")
    assert metrics(tmp_path / "parts") == metrics(tmp_path / "whole")
    write_rows(rows, [(lemma, form, "V") for lemma, form, _ in inflected_rows(60, 1)])
    run("train", *flags, "-o", tmp_path / "parts").refused("features")


@pytest.mark.slow
def test_prepared_data_and_two_workers_give_the_same_model(rows, tmp_path):
    text = "--pairs", rows, COLUMNS, "--num-words 15"
    flags = "--validation-pairs", rows, TINY, "--copy --hallucinate 40 --rnn-decoder-hidden-dropout 0 --optimizer sgd"
    run("train", *text, *flags, "-o", tmp_path / "text").ok()
    run("prepare_data", *text, "-o", tmp_path / "data").ok()
    run("train", "-d", tmp_path / "data", *flags, "-o", tmp_path / "prepared").ok()
    assert last_params(tmp_path / "prepared") == last_params(tmp_path / "text")
    for updates in (3, 6):
        finish(start("train", *text, *flags, "--workers 2 -o", tmp_path / "two", f"--max-updates {updates}")).ok()
    assert_close(weights(tmp_path / "two", 2), weights(tmp_path / "text", 1), atol=1e-5, rtol=0)


def test_features_must_be_in_all_the_data_or_none(rows, inflector, learnt, toy, tmp_path, out):
    pairs = write_rows(tmp_path / "pairs.tsv", [row[:2] for row in inflected_rows(9, 1)])
    run("train", "--pairs", pairs, COLUMNS, "--validation-split 2 -o", out).refused("pairs.tsv", "column 3", "empty")
    run("train", "--pairs", rows, COLUMNS, data_flags(toy)[4:], "-o", out).refused("dev.src", "--validation-pairs")
    run("train", data_flags(toy), "--params", inflector, "-o", out).refused("takes features")
    flags = "--pairs", rows, "--validation-split 5 --max-updates 1 -o", out
    run("train", *flags, "--columns source,target,features --params", learnt).refused("takes no features")
    run("train", *flags, "--params", inflector).ok()
    assert run("translate", "-m", out, stdin="walk\tV;PST").lines == ["walked"]


def test_a_preset_does_not_validate_every_few_updates(rows, tmp_path):
    flags = "--preset char --pairs", rows, COLUMNS, "--validation-split 5 --rnn-num-hidden 16 --max-updates 110 -o"
    assert "does not beat" in run("train", *flags, tmp_path / "a").ok().err
    assert column(tmp_path / "a", "updates") == [50, 100, 110]
    run("train", *flags, tmp_path / "b", "--checkpoint-interval 1e --max-updates 4").ok()
    assert column(tmp_path / "b", "updates") == [2, 4]


def test_a_model_that_has_learnt_is_not_said_not_to_have(learnt):
    assert "does not beat" not in (learnt / "log").read_text(encoding="utf-8")
