"""s2s info, on folders and exports of today and of earlier releases."""

import os
import re

import pytest

import s2s
from tests.helpers import ROOT, run, write_lines

FIXTURES = ROOT / "tests/fixtures"


def info(path):
    return dict(re.findall(r"^(\S[^:]*): +(.*)", run("info", path).ok().out, re.MULTILINE))


def test_a_folder_and_its_exports_say_the_same(lexicon_model, tmp_path):
    facts = info(lexicon_model)
    assert facts["Task"] == "letters to spaced symbols, words" and "backward transducer" in facts["Members"]
    assert facts["Data"] == "train.tsv, 203 rows" and facts["Trained by"] == f"s2s {s2s.__version__}"
    assert facts["Score"].startswith("Accuracy on 19 held-out") and " training rows, for " in facts["Holds as text"]
    for name, flags in (("slim", "--format s2s"), ("model.onnx", "")):
        run("export", "-m", lexicon_model, "-o", tmp_path / name, flags, "--no-known-words").ok()
        exported = info(tmp_path / name)
        assert exported == facts | {"Holds as text": "no rows"} | {key: exported[key] for key in ("Kind", "Size")}


def test_one_model(learnt):
    facts = info(learnt)
    assert (
        facts["Members"] == "one attention model" and facts["Data"].endswith("1,500 rows") and "/" not in facts["Data"]
    )


def test_a_file_that_a_trainer_deletes_meanwhile_is_not_counted(learnt, monkeypatch):
    expected, walk = info(learnt), os.walk
    monkeypatch.setattr(os, "walk", lambda folder: [*walk(folder), (folder, [], [".params.best.partial"])])
    assert info(learnt) == expected


STORED = sorted([*(path.parent for path in FIXTURES.glob("*/*/params.best")), *FIXTURES.rglob("*.onnx")])


@pytest.mark.parametrize("path", STORED, ids=lambda path: str(path.relative_to(FIXTURES)))
def test_older_models_show_what_they_have(path):
    facts = info(path)
    assert {"Kind", "Size", "Task", "Holds as text"} <= facts.keys() and "Trained by" not in facts


def test_what_is_no_model_is_refused(tmp_path):
    for path in (
        tmp_path,
        tmp_path / "missing",
        write_lines(tmp_path / "a.onnx", ["text"]),
        write_lines(tmp_path / "b", []),
    ):
        run("info", path).refused(path)
