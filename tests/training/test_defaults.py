"""With no flag, training keeps the user's data, learns, and leaves none of the text behind."""

import itertools
import json

import pytest

import s2s
from s2s.checkpoint import load_model, read_description
from s2s.config.commands import TrainConfig
from s2s.config.training import OPTIMIZER_SETTINGS
from s2s.data.prepare.length_limit import MOST_LIMIT
from tests.helpers import (
    TINY,
    column,
    inflected_rows,
    last_params,
    run,
    save_model,
    snapshot,
    toy_pairs,
    train,
    write_corpus,
    write_rows,
)

SMALL_PRESET = "--preset char --rnn-num-hidden 32 --num-embed 16 --rnn-attention-num-hidden 16 --validation-split 40"


def test_the_length_limit_follows_the_data_and_drops_only_outliers(tmp_path, out):
    pairs = [(source * 5, target) for source, target in toy_pairs(200, 1)]
    longest = max(len(source) for source, _ in pairs)
    data = write_corpus(tmp_path / "data", [*pairs, ("one " * 300, "eins")], pairs[:3])
    assert (
        longest > 150 and "200 kept, 1 dropped (0 empty, 1 too long)" in train(data, out, "--tokenizer char").ok().err
    )
    assert read_description(out).lengths.max_input_tokens == longest

    train(data, out, "--tokenizer char --max-updates 9").ok()
    train(data, tmp_path / "whole", "--tokenizer char --max-updates 9").ok()
    assert last_params(out) == last_params(tmp_path / "whole")
    train(data, out, "--tokenizer char --max-seq-len 99").refused("--max-seq-len")

    sides = "-s", data / "train.src", "-t", data / "train.trg"
    assert "200 kept" in run("prepare_data", *sides, "--tokenizer char -o", tmp_path / "prepared").ok().err
    assert "200 kept" not in train(data, tmp_path / "given", "--tokenizer char --max-seq-len 99").ok().err


def test_lines_that_are_whole_documents_are_refused(tmp_path, out):
    pairs = [("a " * (MOST_LIMIT + 1), "b")] * 3
    train(write_corpus(tmp_path, pairs, [("a", "b")]), out).refused("source", MOST_LIMIT, "--max-seq-len")


def test_fine_tuning_grows_the_vocabulary(tmp_path, out):
    old, new = [("tik", "t i k")] * 5, [("think", "θ i ŋ k")] * 5
    train(write_corpus(tmp_path / "old", old, old), out, "--tokenizer char:word").ok()
    data, flags = write_corpus(tmp_path / "new", new, new), ("--max-updates 60 --params", out)
    train(data, tmp_path / "grown", "--tokenizer char:word", *flags).ok()
    assert run("translate", "-m", tmp_path / "grown", stdin="think").lines == ["θ i ŋ k"]
    train(data, tmp_path / "kept", "--no-extend-vocab", *flags).ok()
    assert read_description(tmp_path / "kept").codec.files() == read_description(out).codec.files()


@pytest.mark.parametrize("optimizer", OPTIMIZER_SETTINGS)
@pytest.mark.slow
def test_a_preset_learns_with_every_optimizer(tmp_path, out, optimizer):
    rows = write_rows(tmp_path / "rows", [(lemma[:3], lemma[:3].upper()) for lemma, _, _ in inflected_rows(500, 1)])
    flags = "--batch-size 150 --max-updates 300 --checkpoint-interval 300 --optimizer", optimizer
    run("train", "--pairs", rows, "-o", out, SMALL_PRESET, *flags).ok()
    assert column(out, "ser-val")[-1] < 80


def test_a_stored_run_keeps_its_presets_settings_for_another_optimizer():
    given = {"preset": "char", "optimizer": "adam", "output": "m", "pairs": ["a"], "validation_split": 1}
    assert TrainConfig.resolve(given, {}).optim.weight_decay == 0
    stored = TrainConfig.defaults({"presets": TrainConfig.defaults()["presets"]})
    earlier = TrainConfig.resolve(given, {}, stored)
    assert (earlier.optim.weight_decay, earlier.batch.copy_generator_weight) == (0.1, 0)


def test_the_generator_learns_even_where_copying_is_right(tmp_path, out):
    """Only the generator can write a letter that the source lacks. Here the gate is forced open, to see it alone."""
    lemmas = [lemma[:4] for lemma, _, _ in inflected_rows(1000, 1)]
    rows = write_rows(tmp_path / "rows", zip(lemmas, lemmas, strict=True))
    run("train", "--pairs", rows, "-o", out, SMALL_PRESET, "--copy --max-updates 400 --checkpoint-interval 400").ok()
    model = load_model(out)
    model.network.output.gate.bias.data += 100
    results = s2s.Translator(save_model(model, tmp_path / "generator")).translate(lemmas[:100])
    assert sum(result.text == lemma for result, lemma in zip(results, lemmas, strict=False)) > 80


def test_a_new_character_model_keeps_no_break_spaces(tmp_path, out):
    pairs = [("a", "1\u202f0"), ("b", "1\xa00"), ("c", "1 0")] * 5
    flags = "--tokenizer char --max-updates 100 --decode-and-evaluate -1"
    train(write_corpus(tmp_path, pairs, pairs), out, flags).ok()
    assert run("translate", "-m", out, stdin="a\nb\nc").lines == [target for _, target in pairs[:3]]
    assert column(out, "ser-val")[-1] == 0


def test_max_seconds_does_not_wait_for_a_checkpoint(toy, out, monkeypatch):
    monkeypatch.setattr("time.perf_counter", itertools.count(step=0.25).__next__)
    flags = "--max-updates 100000 --checkpoint-interval 100000 --max-seconds 20"
    assert "--max-seconds 20 is reached" in train(toy, out, flags).ok().err
    (seconds,) = column(out, "time-elapsed")
    assert 20 <= seconds < 25 and run("translate", "-m", out, stdin="one two").ok()
    assert "Nothing is left to do" in train(toy, out, flags).ok().err
    train(toy, out, flags, "--max-seconds 40").ok()
    assert 40 <= column(out, "time-elapsed")[-1] < 45


def test_validation_cuts_unspaced_text_for_bleu(tmp_path, out):
    pairs = [("one two", "我今天很高兴")] * 5
    train(write_corpus(tmp_path, pairs, pairs), out, "--tokenizer char --max-updates 60 --decode-and-evaluate 1").ok()
    assert column(out, "bleu-val") == [100]


def test_no_log_holds_the_text_and_a_finished_folder_holds_no_corpus(tmp_path, out):
    rows = write_rows(tmp_path / "rows", [("hunter two", "geheim wort"), *toy_pairs(30, 1)])
    flags = "--pairs", rows, "--validation-pairs", rows, TINY, "--tokenizer char --decode-and-evaluate -1"
    assert "hunter" in run("train", "-o", out, *flags).ok().err
    assert not (out / "training_state/data").exists()
    run("train", "-o", out, *flags, "--max-updates 9").ok()
    assert not (out / "training_state/data").exists()
    assert not [name for name, content in snapshot(out).items() if b"hunter" in content or b"geheim" in content]


@pytest.mark.parametrize("output_type", ["translation", "json"])
def test_translate_and_score_log_no_text(learnt, tmp_path, output_type):
    lines = [{"text": "one bob@example.org hunter"}, {"text": "one two", "constraints": ["hunter"]}]
    text, flags = "\n".join(map(json.dumps, lines)), f"--json-input --output-type {output_type}"
    assert "hunter" in run("translate", "-m", learnt, "-o", tmp_path / "out", flags, stdin=text).ok().err
    rows = write_rows(tmp_path / "rows", [("hunter bob@example.org", "hunter")])
    assert "hunter" in run("score", "-m", learnt, "--pairs", rows, "-o", tmp_path / "scores").ok().err
    for name in ("out.log", "scores.log"):
        log = (tmp_path / name).read_text()
        assert "Line 1" in log and "hunter" not in log and "bob" not in log
