"""The runtime's text handling against `s2s translate`, and the runtime as a filter."""

import ast
import importlib
import json
import subprocess
import sys
from dataclasses import replace

import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import s2s
from s2s.config.data import TextConfig
from s2s.data.codec import Codec
from s2s.data.subwords import learn_subwords
from s2s.data.text import clean
from s2s.data.vocab import Vocabulary
from s2s.export.bundle import runtime_modules, runtime_source
from s2s.export.onnx_file import onnx_bytes
from s2s.export.runtime import OnnxTranslator, Refusal
from s2s.export.runtime_filter import MAX_WARNINGS
from s2s.inference.inputs import from_text
from s2s.model.description import Model
from s2s.text.profile import Profile
from s2s.text.tokenizers import SUBWORD_KINDS, plain_tokenizer
from tests.export.test_graph import pipeline_of
from tests.helpers import ROOT, Result, child_environment, inflected_rows, run, tiny_model

TEXT = ["ab abc é σς", "cab ba <s> \u2581a", "Ba c"]
LINES = st.lists(
    st.sampled_from([*"abcABCéÉΣİx  \u2581\u2585\u200b\xa0\ufe0f", "e\u0301", "<unk>", "<s>", " . ", "21"]), max_size=14
)
FIXTURE = ROOT / "tests/fixtures/onnx-v1"


def codec_with(**text_options):
    config = TextConfig.build(text_options)
    sides = []
    for side, kind in enumerate(config.tokenizer):
        lines = [clean(line, config, side) for line in TEXT]
        tokenizer = learn_subwords(kind, lines, 24) if kind in SUBWORD_KINDS else plain_tokenizer(kind)
        tokens = [*tokenizer.inventory(), *(token for line in lines for token in tokenizer.split(line))]
        sides.append((tokenizer, Vocabulary.build(dict.fromkeys(tokens, 1))))
    (source, source_vocab), (target, target_vocab) = sides
    return Codec(config, source, target, (source_vocab,), target_vocab)


@pytest.mark.parametrize(
    ("copy", "options"),
    [
        (False, {"tokenizer": "word"}),
        (False, {"tokenizer": "word", "unicode_normalization": "none"}),
        (False, {"tokenizer": "char:word", "unicode_normalization": "nfd"}),
        (False, {"tokenizer": "bpe", "lowercase": True}),
        *(
            (True, {"tokenizer": kinds})
            for kinds in ["char", "unigram", "word:char", "char:word", "word:bpe", "bpe:char", "char:bpe"]
        ),
    ],
    ids=str,
)
@pytest.mark.parametrize("profile", [Profile("sentences"), Profile("words", most_words=1)], ids=["sentences", "words"])
def test_any_line_is_read_as_s2s_reads_it(copy, options, profile):
    description = replace(tiny_model(copy=copy, profile=profile).description, codec=codec_with(**options))
    network = description.build()
    generator = torch.Generator().manual_seed(0)
    for weight in network.parameters():
        weight.data.normal_(0, 0.7, generator=generator)
    pipeline = pipeline_of(Model(description, network), beam_size=2, max_input_len=6, max_output_length=3)
    exported = OnnxTranslator(onnx_bytes(pipeline, False))

    @given(LINES.map("".join))
    def check(line):
        (ours,) = pipeline.translate([from_text(line, pipeline.codec, "")])
        (theirs,) = exported.translate([line])
        assert (theirs.text, theirs.score) == (ours.text, pytest.approx(ours.score, rel=1e-3, abs=1e-4))
        assert (theirs.warnings, theirs.error) == (ours.warnings, ours.error)

    check()


@pytest.fixture(scope="module")
def exported(learnt, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    run("export", "-m", learnt, "-o", folder / "model.onnx", "--runtime", folder / "copied.py").ok()
    return folder


def through_filter(folder, stdin, model="model.onnx"):
    done = subprocess.run([sys.executable, "copied.py", model], cwd=folder, input=stdin, capture_output=True)
    return Result(done.returncode, done.stdout.decode(), done.stderr.decode())


def test_it_imports_only_what_it_names():
    tree = ast.parse(runtime_source())
    names = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    others = {name.split(".")[0] for name in names} - sys.stdlib_module_names
    assert others == {"numpy", "onnxruntime", "sentencepiece", "sentencex"}


def test_no_name_means_two_things_in_its_modules():
    meanings = {}
    for module in runtime_modules():
        for name, value in vars(importlib.import_module(module)).items():
            assert name.startswith("__") or meanings.setdefault(name, value) is value, name


def test_telemetry_is_off_before_onnxruntime_is_imported(exported, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import os; print(os.environ.get('ORT_DISABLE_TELEMETRY'))")
    environment = child_environment(PYTHONPATH=f"{tmp_path}:{exported}:{ROOT}")
    del environment["ORT_DISABLE_TELEMETRY"]
    for module in ("copied", "s2s.export.check"):
        assert subprocess.check_output([sys.executable, "-c", f"import {module}"], env=environment) == b"1\n"


def test_a_package_that_the_model_needs_is_asked_for_at_once(exported, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencex", None)
    with pytest.raises(Refusal, match="pip install sentencex"):
        OnnxTranslator(exported / "model.onnx")
    assert OnnxTranslator(exported / "model.onnx", split_sentences=False).translate(["one two"])[0].text == "eins zwei"


def test_the_filter_answers_as_translate_does(exported, learnt):
    text = f"\ufeffone two\r\n\r\n \u200b\nTHREE  four\t\n{'five six ' * 20}\n" + "one zebra\n" * 20 + "ten nine"
    result = through_filter(exported, text.encode())
    assert result.lines == run("translate", "-m", learnt, stdin=text).lines
    assert "line 5: The line has 40 tokens" in result.err and "line 6: The line holds 'zebra'" in result.err
    assert len(result.err.splitlines()) == MAX_WARNINGS + 1 and "21 lines had warnings" in result.err


def test_the_filter_answers_a_line_before_the_next_comes(exported):
    command = [sys.executable, "copied.py", "model.onnx"]
    with subprocess.Popen(command, cwd=exported, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"one two\n")
        assert process.stdout.readline() == b"eins zwei\n"
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("line", "mention"),
    [
        ("fünf".encode("latin-1"), "UTF-8"),
        ("one".encode("utf-16-le"), "UTF-8"),
        (b"one\rtwo", "carriage return"),
        (b"one\teins", "tab"),
        (b"one " * 300_000, "1,000,000 bytes"),
    ],
    ids=["latin-1", "utf-16", "cr", "table", "huge"],
)
def test_the_filter_refuses_a_bad_line_after_answering_those_before(exported, line, mention):
    result = through_filter(exported, b"one two\n" + line + b"\nthree four\n").refused("line 2", mention)
    assert result.out == "eins zwei\n"


def test_files_that_it_cannot_use(exported, tmp_path):
    through_filter(exported, b"", "absent.onnx").refused("absent.onnx", "s2s export")
    content = (exported / "model.onnx").read_bytes()
    with pytest.raises(Refusal, match="cannot load"):
        OnnxTranslator(content[:1000])
    proto = onnx.load_from_string(content)
    for metadata, message in (({"s2s.version": "9"}, "version 9"), ({}, "not an s2s model")):
        onnx.helper.set_model_props(proto, metadata)
        with pytest.raises(Refusal, match=message):
            OnnxTranslator(proto.SerializeToString())


def test_features_come_in_a_column_or_beside_the_line(inflector, exported, tmp_path):
    run("export", "-m", inflector, "-o", tmp_path / "model.onnx").ok()
    translator = OnnxTranslator(tmp_path / "model.onnx")
    rows = [*inflected_rows(20, 5), ("Zoë", "", "V;PST"), ("walk", "", "V;NEW"), ("walk", "", "")]
    lemmas, _, tags = zip(*rows, strict=True)
    expected = [result.text for result in s2s.Translator(inflector).translate(lemmas, features=tags)]
    for outputs in (
        translator.translate(lemmas, tags),
        translator.translate([f"{lemma}\t{tag}" for lemma, _, tag in rows]),
        translator.translate(["\t".join(row) for row in rows]),
    ):
        assert [output.text for output in outputs] == expected
        assert "'NEW'" in outputs[-2].warnings[0] and "no tags" in outputs[-1].error
    for line in ("walk", "\tV;PST"):
        with pytest.raises(Refusal, match="line 1: "):
            translator.translate([line])
    with pytest.raises(Refusal, match="does not take"):
        OnnxTranslator(exported / "model.onnx").translate(["one"], "V")


@pytest.mark.parametrize("name", ["inflector", "subwords"])
def test_files_of_format_version_1_still_run(name):
    expected = json.loads((FIXTURE / "expected.json").read_text(encoding="utf-8"))[name]
    outputs = OnnxTranslator(FIXTURE / f"{name}.onnx").translate(list(expected))
    assert [[output.text, output.score] for output in outputs] == [
        [text, pytest.approx(score, abs=1e-3)] for text, score in expected.values()
    ]
