"""Tuning an ensemble on a few corrections keeps what it knew."""

import shutil

import pytest

import s2s
from s2s import checkpoint
from tests.helpers import TINY_MEMBERS, column, inflected_rows, pronounced_rows, run, toy_pairs, write_rows

CORRECTIONS = [(word, f"{phones} T") for word, phones in pronounced_rows(300, 5) if len(word) == 6][:15]
UNSEEN = [row for row in pronounced_rows(300, 6) if row[0] not in dict(CORRECTIONS)]


def right(folder, rows):
    results = s2s.Translator(folder).translate([word for word, _ in rows])
    return sum(result.text == phones for result, (_, phones) in zip(results, rows, strict=True))


@pytest.mark.parametrize("has_table", [pytest.param(True, marks=pytest.mark.slow), False])
def test_corrections_hold_and_the_rest_stays(lexicon_model, tmp_path, out, has_table):
    parent = shutil.copytree(lexicon_model, tmp_path / "parent")
    if not has_table:
        (parent / "known.json").unlink()
    log = run("train", write_rows(tmp_path / "fix.tsv", CORRECTIONS), "--params", parent, "-o", out).ok().err
    assert right(parent, CORRECTIONS) == 0 and right(out, CORRECTIONS) == 15
    assert right(out, UNSEEN) >= right(parent, UNSEEN) - 0.01 * len(UNSEEN) > 0.8 * len(UNSEEN)
    before, after = map(checkpoint.read_description, (parent, out))
    assert after.model == before.model and after.calibration == before.calibration
    assert f" {203 * has_table} rows from the table" in log


def test_train_and_export_count_the_parents_rows_too(lexicon_model, tmp_path, out):
    rows = write_rows(tmp_path / "new.tsv", [(f"{word}tat", phones) for word, phones in CORRECTIONS + UNSEEN[:6]])
    trained = run("train", rows, "--params", lexicon_model, "-o", out, "--max-updates 1").ok()
    exported = run("export", "-m", out, "-o", tmp_path / "slim", "--format s2s").ok()
    assert "holds 224 training rows" in trained.err and "holds 224 training rows" in exported.err


def test_a_sentence_model_moves_towards_a_few_pairs_and_keeps_the_rest(learnt, tmp_path, out):
    fixes, rest = [("ten ten", "zehn neun"), ("two one two", "zwei eins")], toy_pairs(100, 3)
    command = "train", write_rows(tmp_path / "fix.tsv", fixes), "--params", learnt, "-o", out
    assert "none are held out" in run(*command).ok().err
    assert right(out, rest) >= right(learnt, rest) - 1 > 80
    assert column(out, "perplexity-val")[-1] < column(out, "perplexity-val")[0]


def test_a_correction_wins_over_the_parents_dictionary(tmp_path, out):
    own = write_rows(tmp_path / "own.tsv", [("go", "went"), ("be", "was")])
    rows, parent = write_rows(tmp_path / "rows.tsv", inflected_rows(10, 0)), tmp_path / "parent"
    run("train", rows, "-o", parent, TINY_MEMBERS, "--max-updates 1 --dictionary", own).ok()
    fix = write_rows(tmp_path / "fix.tsv", [("go", "going", "V;PRS")])
    run("train", fix, "--params", parent, "-o", out, "--max-updates 1").ok()
    assert run("translate", "-m", out, stdin="go\tV;PRS\nbe\tV;PST").lines == ["going", "was"]
