"""The export command."""

import importlib.util
import json
import shutil

import pytest

import s2s
from s2s.checkpoint import read_description
from s2s.export.runtime import OnnxTranslator
from s2s.model.recurrent.onnx.encoder import GraphEncoder
from tests.helpers import SHARED, lines_of, needs_shared, run, save_model, snapshot, tiny_model, toy_pairs
from tests.sockeye1.writer import random_arrays, write_folder

LINES = [source for source, _ in toy_pairs(20, 7)]


def texts(results):
    return [result.text for result in results]


def test_search_options_are_fixed_in_the_file(learnt_bpe, tmp_path):
    path = tmp_path / "model.onnx"
    run("export", "-m", learnt_bpe, "-o", path, "-b 2 --length-penalty-alpha 0.5 --checkpoint 1").ok()
    expected = s2s.Translator(learnt_bpe, checkpoints=1).translate(LINES, beam_size=2, length_penalty_alpha=0.5)
    outputs = OnnxTranslator(path).translate(LINES)
    assert texts(outputs) == texts(expected)
    assert [output.score for output in outputs] == pytest.approx([result.score for result in expected], abs=1e-3)


def test_int8(learnt, tmp_path):
    run("export", "-m", learnt, "-o", tmp_path / "full.onnx").ok()
    run("export", "-m", learnt, "-o", tmp_path / "small.onnx", "--int8").ok()
    assert (tmp_path / "small.onnx").stat().st_size < 0.5 * (tmp_path / "full.onnx").stat().st_size
    lines = ["one two", "five one six"]
    assert texts(OnnxTranslator(tmp_path / "small.onnx").translate(lines)) == ["eins zwei", "fünf eins sechs"]


def test_a_sockeye_model(tmp_path):
    old = write_folder(tmp_path / "old", random_arrays())
    run("export", "-m", old, "-o", tmp_path / "old.onnx").ok()
    lines = ["a b c", "e\u0301 A é", "a b c a b c a"]
    assert texts(OnnxTranslator(tmp_path / "old.onnx").translate(lines)) == texts(s2s.Translator(old).translate(lines))


@needs_shared
def test_sockeyes_own_models_export_or_are_refused_by_name(tmp_path):
    exported = 0
    for folder in sorted((SHARED / "sockeye1/models").glob("*/model")):
        result = run("export", "-m", folder, "-o", tmp_path / "model.onnx")
        attention = read_description(folder).model.rnn_attention_type
        if attention in ("mlp", "dot", "bilinear"):
            exported += "agrees with s2s" in result.ok().err
        else:
            result.refused(f"--rnn-attention-type {attention}")
    assert exported >= 5


def test_a_file_that_differs_from_s2s_is_not_written(learnt, tmp_path, monkeypatch):
    monkeypatch.setattr(GraphEncoder, "_flip", lambda self, x: x)
    run("export", "-m", learnt, "-o", tmp_path / "model.onnx").refused("but s2s gives", status=1)
    assert not list(tmp_path.iterdir())


def test_refusals(learnt, tmp_path, monkeypatch):
    before, path = snapshot(learnt), tmp_path / "model.onnx"
    coverage = save_model(tiny_model(rnn_attention_type="coverage"), tmp_path / "coverage")
    run("export", "-m", coverage, "-o", path).refused("--rnn-attention-type coverage", "--format s2s")
    run("export", "-m", learnt, learnt, "-o", path).refused("ensemble")
    run("export", "-m", learnt).refused("--output")
    run("export", "-o", path).refused("--model")
    run("export", "-m", learnt, "-o", tmp_path).refused("is a folder")
    run("export", "-m", learnt, "-o", learnt / "params.best").refused("one of the files")
    run("export", "--runtime", learnt / "config.yaml").refused("one of the files")
    run("export", "-m", learnt, "-o", path, "--runtime", path).refused("same file")
    run("export", "-m", learnt, "-o", path, "--format s2s --int8").refused("--int8")
    run("export", "-m", learnt, "-o", learnt, "--format s2s").refused("exists")
    run("export", "-m", learnt, "-o", tmp_path / "absent/model.onnx").refused("cannot write", status=4)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    run("export", "-m", learnt, "-o", path).refused("`export` extra")
    assert snapshot(learnt) == before and not path.exists()


def test_the_s2s_format_keeps_what_translating_needs(learnt, big_toy, tmp_path):
    old, new = shutil.copytree(learnt, tmp_path / "old"), tmp_path / "new"
    run("lexicon", "-m", old, "-s", big_toy / "train.src", "-t", big_toy / "train.trg").ok()
    run("export", "-m", old, "-o", new, "--format s2s").ok()
    assert set(snapshot(new)) == {"config.yaml", "params.best", "lexicon", "vocab.src.0.json", "vocab.trg.0.json"}
    flags = "--fast --output-type json -i", big_toy / "dev.src"
    first, second = (run("translate", "-m", folder, *flags).lines for folder in (old, new))
    assert list(map(json.loads, first)) == list(map(json.loads, second)) and len(first) == len(lines_of(flags[1]))
