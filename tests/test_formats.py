"""Every release must open what version 1 stored. Never write these fixtures again: add a folder for a new version."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import s2s
from s2s.checkpoint import read_description
from s2s.errors import InputError
from s2s.export.runtime import OnnxTranslator
from s2s.files import storage
from s2s.training import run_folder
from tests.helpers import ROOT, lines_of, metrics, run, weights, write_lines

FIXTURE = ROOT / "tests/fixtures/v1"
ENSEMBLE = ROOT / "tests/fixtures/ensemble-v1"
AUTO = ROOT / "tests/fixtures/auto-v1"  # runs of --preset auto, by commit b75b6ec
ENSEMBLE_V2 = ROOT / "tests/fixtures/ensemble-v2"  # known.json version 2, ONNX version 3, and the plan in a state
LABELS = ROOT / "tests/fixtures/labels-v1"  # labellers and n-grams, with their labels and packed counts
EXPECTED = json.loads((FIXTURE / "expected.json").read_bytes())


@pytest.fixture
def here(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURE, tmp_path / "v1")
    monkeypatch.chdir(folder)
    return folder


def assert_ends_like_the_unbroken_run(folder):
    last = metrics(folder)[-1]
    assert {key: last[key] for key in EXPECTED["unbroken_run"]} == pytest.approx(EXPECTED["unbroken_run"], rel=1e-3)


def test_the_model_opens(here):
    printed = run("score", "-m model -s dev.src -t dev.trg -sf dev.len --output-type json").lines
    assert [json.loads(line)["logprob"] for line in printed] == pytest.approx(EXPECTED["logprobs"], abs=1e-4)
    assert all(run("translate", "-m model -i dev.src -if dev.len").lines)


@pytest.mark.parametrize("flags", ["--config train.yaml -o model", "--config model/args.yaml --max-updates 12"])
def test_the_training_state_resumes(here, flags):
    assert "Resuming from update 7" in run("train", flags).ok().err
    assert_ends_like_the_unbroken_run(here / "model")


def test_the_prepared_data_opens_and_can_take_the_texts_place(here):
    text = ("source:", "target:", "source-factors:")
    write_lines(here / "rest.yaml", [line for line in lines_of(here / "train.yaml") if not line.startswith(text)])
    run("train", "--config rest.yaml --prepared-data prepared -o model").ok()
    assert_ends_like_the_unbroken_run(here / "model")


def assert_answers_like_the_stored_ensemble(translator):
    expected = json.loads((ENSEMBLE / "expected.json").read_bytes())
    found = [[result.text, result.answered_by, result.probability] for result in translator.translate(list(expected))]
    assert found == [[text, origin, pytest.approx(chance, abs=0.02)] for text, origin, chance in expected.values()]


def test_the_ensemble_and_its_export_open():
    assert_answers_like_the_stored_ensemble(s2s.Translator(ENSEMBLE / "model"))
    assert_answers_like_the_stored_ensemble(OnnxTranslator(ENSEMBLE / "model.onnx"))


def test_the_ensembles_broken_run_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ENSEMBLE, tmp_path / "here"))
    assert "Resuming" in run("train", "rows.tsv -o broken").ok().err
    assert_answers_like_the_stored_ensemble(s2s.Translator("broken"))


def assert_answers_like_the_stored_run(translator, kind):
    expected = json.loads((AUTO / "expected.json").read_bytes())[kind]
    results = translator.translate(list(expected))
    assert [result.text for result in results] == [text for text, _, _ in expected.values()]
    assert [result.probability for result in results] == pytest.approx([row[2] for row in expected.values()], abs=0.2)


@pytest.mark.parametrize("kind", ["words", "sentences"])
def test_models_and_exports_of_the_plain_command_open(kind):
    assert_answers_like_the_stored_run(s2s.Translator(AUTO / f"{kind}-finished"), kind)
    assert_answers_like_the_stored_run(s2s.Translator(AUTO / f"{kind}-slim"), kind)
    assert_answers_like_the_stored_run(OnnxTranslator(AUTO / f"{kind}.onnx"), kind)


@pytest.mark.parametrize(
    "name", ["words-finished", "words-stopped", "words-stopped-late", "sentences-finished", "sentences-stopped"]
)
def test_runs_of_the_plain_command_resume(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(AUTO, tmp_path / "here"))
    kind = name.partition("-")[0]
    log = run("train", "--config", f"{kind}.yaml", "-o", name).ok().err
    assert ("Nothing is left to do" if "finished" in name else "Resuming") in log
    stored = weights(AUTO / f"{kind}-finished")
    assert_close(weights(Path(name)), stored, rtol=0, atol=0.05)  # another CPU rounds otherwise


def assert_answers_like_the_second_ensemble(translator):
    expected = json.loads((ENSEMBLE_V2 / "expected.json").read_bytes())
    assert [[result.text, result.answered_by] for result in translator.translate(list(expected))] == [
        *expected.values()
    ]


def test_the_ensemble_with_a_packed_table_and_its_export_open():
    assert_answers_like_the_second_ensemble(s2s.Translator(ENSEMBLE_V2 / "finished"))
    assert_answers_like_the_second_ensemble(OnnxTranslator(ENSEMBLE_V2 / "model.onnx"))


def test_a_stored_beam_margin_is_read(tmp_path):
    config = shutil.copytree(ENSEMBLE_V2 / "finished", tmp_path / "model") / "config.yaml"
    config.write_text(
        config.read_text("utf-8").replace("calibration:\n", "calibration:\n  beam_margin: 5.0\n"), "utf-8"
    )
    assert [read_description(folder).beam_margin for folder in (ENSEMBLE_V2 / "finished", config.parent)] == [0, 5]
    assert_answers_like_the_second_ensemble(s2s.Translator(config.parent))


def test_the_ensemble_that_a_limit_cut_short_goes_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ENSEMBLE_V2, tmp_path / "here"))
    assert "Resuming" in run("train", "--config words.yaml -o limited").ok().err
    assert_close(weights(Path("limited")), weights(Path("finished")), rtol=0, atol=0.05)
    assert_answers_like_the_second_ensemble(s2s.Translator("limited"))


def assert_labels_like_the_fixture(translator, tolerance):
    expected = json.loads((LABELS / "expected.json").read_bytes())
    for result, (text, score) in zip(translator.translate(list(expected)), expected.values(), strict=True):
        assert result.text == text and result.score == pytest.approx(score, abs=tolerance)


def test_the_labelling_ensemble_and_its_export_open():
    assert_labels_like_the_fixture(s2s.Translator(LABELS / "finished"), 1e-3)
    assert_labels_like_the_fixture(OnnxTranslator(LABELS / "model.onnx"), 1e-3)


def test_the_labelling_ensemble_that_a_limit_cut_short_goes_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(LABELS, tmp_path / "here"))
    assert "Resuming" in run("train", "--config lines.yaml -o limited").ok().err
    assert_labels_like_the_fixture(s2s.Translator("limited"), 0.3)


@pytest.mark.parametrize("name", ["model/config.yaml", "prepared/data.yaml"])
def test_a_folder_from_a_later_release_is_refused(here, name):
    (here / name).write_text((here / name).read_text().replace("version: 1", "version: 3"))
    run("train", "-d prepared -vs dev.src -vt dev.trg --params model -o new").refused("version 3", "upgrade")


@pytest.mark.parametrize(("module", "name"), [(storage, "TENSOR_FILE_VERSION"), (run_folder, "STATE_VERSION")])
def test_a_state_from_a_later_release_is_refused_not_passed_over(here, monkeypatch, module, name):
    with monkeypatch.context() as later:
        later.setattr(module, name, 2)
        run("train", "--config train.yaml -o model --max-updates 8").ok()
    run("train", "--config train.yaml -o model").refused("version 2", "upgrade")


def test_a_cut_config_is_not_filled_with_defaults(here):
    write_lines(here / "model/config.yaml", lines_of(here / "model/config.yaml")[:-1])
    run("translate", "-m model").refused("config.yaml", "length_ratio_std")


def test_no_changed_byte_goes_unnoticed(tmp_path):
    path, tensors = tmp_path / "file", {"a": torch.ones(2, 3), "b": torch.tensor(7.0, dtype=torch.float64)}
    storage.write_tensors(path, tensors, {"step": 1})
    whole = path.read_bytes()
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 2]) + whole[position + 1 :])
        with pytest.raises(InputError, match="file"):
            storage.read_tensors(path)
