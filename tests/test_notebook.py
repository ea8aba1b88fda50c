"""The API as a notebook uses it: rows in memory, missing values, and scores as numbers."""

import importlib
import json
import math

import numpy as np
import pytest

import s2s
from tests.helpers import inflected_rows, pronounced_rows, run, write_lines, write_rows

QUICK = {"family": "transducer", "transducer_num_hidden": 8, "max_updates": 3, "workers": 1}


@pytest.fixture
def pandas():
    return pytest.importorskip("pandas", reason="needs pandas")


def weights(folder):
    return (folder / "params.best").read_bytes()


def test_rows_in_any_form_train_the_model_that_their_file_does(tmp_path, pandas):
    rows = [*inflected_rows(30, 1), ("007", '"0"', "N;PL")]
    expected = weights(s2s.train_model(write_rows(tmp_path / "a.tsv", rows), output=tmp_path / "file", **QUICK))
    frame = pandas.DataFrame([*rows, (None, math.nan, None)], columns=["lemma", "form", "tags"])
    forms = [rows, iter(rows), np.array(rows), frame, frame.to_dict("records"), frame.to_dict("list")]
    for number, given in enumerate(forms):
        assert weights(s2s.train_model(given, output=tmp_path / str(number), **QUICK)) == expected


def test_columns_and_validation_rows_of_a_frame(tmp_path, pandas):
    frame = pandas.DataFrame(pronounced_rows(30, 1), columns=["a", "b"]).assign(other="x y")
    folder = s2s.train_model(
        frame[:25], validation_pairs=frame[25:], columns=["b", "a"], output=tmp_path / "m", **QUICK
    )
    assert "on 5 held-out" in (folder / "log").read_text("utf-8")
    assert s2s.Translator(folder).translate(frame.b[:1])[0].text == frame.a[0]


@pytest.mark.parametrize(
    ("rows", "named"), [([], "empty"), ([("a", "b"), ("c",)], "row 2"), ({"a": ["x"], "b": []}, "length")]
)
def test_bad_rows_are_refused(rows, named, tmp_path):
    with pytest.raises(s2s.S2SError, match=named):
        s2s.train_model(rows, output=tmp_path / "model")


def test_numbers_and_dates_are_learnt_as_a_spreadsheet_shows_them(tmp_path, pandas):
    frame = pandas.DataFrame({"source": [1, None, 3], "target": pandas.to_datetime(["2021-02-03"] * 3)})
    result = s2s.Translator(s2s.train_model(frame, output=tmp_path / "model", **QUICK)).translate(["1"])[0]
    assert (result.text, result.answered_by) == ("2021-02-03", "table")
    assert s2s.evaluate(["a", "b"], ["a", None], metrics="accuracy") == {"accuracy": 100}


def test_a_missing_value_gives_an_empty_result(inflector, learnt, pandas):
    translator = s2s.Translator(learnt)
    for column in (["one", None, math.nan], pandas.Series(["one", None, pandas.NA], dtype="string")):
        assert [result.text for result in translator.translate(column)] == ["eins", "", ""]
    assert [result.text for result in translator.translate(pandas.Series([math.nan]))] == [""]
    assert translator.score(["one", None], [None, "eins"])[1].score == math.inf
    frame = pandas.DataFrame({"lemma": ["walk", None, "talk"], "tags": ["V;PST", None, None]})
    assert [r.text for r in s2s.Translator(inflector).translate(frame.lemma, features=frame.tags)] == ["walked", "", ""]
    for lines, named in ((frame, "one of its columns"), (pandas.Series([7]), "as text")):
        with pytest.raises(s2s.S2SError, match=named):
            translator.translate(lines)


@pytest.mark.parametrize(
    "rows",
    [
        [("a", "cafe\u0301", "café"), ("b", "x", "y"), ("b", "x", "x"), ("c", "", "z")],
        [
            ("one two three", "the dog runs very fast", "the dog runs fast"),
            ("four", "a cat sleeps here", "a cat sits here"),
        ],
    ],
)
def test_evaluate_gives_the_commands_scores(rows, tmp_path):
    sources, outputs, references = zip(*rows, strict=True)
    pairs, answers = (
        write_rows(tmp_path / "a.tsv", zip(sources, references, strict=True)),
        write_lines(tmp_path / "b", outputs),
    )
    printed = [line.rpartition(" = ")[2] for line in run("evaluate", "--pairs", pairs, "-i", answers).lines]
    assert [f"{score:.2f}" for score in s2s.evaluate(outputs, references, sources).values()] == printed


def test_evaluate_takes_results_and_several_references(lexicon_model):
    importlib.import_module("s2s.evaluate")  # the command's module must not hide the function
    results = s2s.Translator(lexicon_model).translate(["test", "stint", None], nbest_size=2)
    scores = s2s.evaluate(results, ["T I S", ["A", "N A I"], None], metrics=["accuracy"])
    assert scores == {"accuracy": 50, "top2_accuracy": 100}
    for arguments, named in (
        ((["a"], ["a", "b"]), "1 outputs, 2 references"),
        (("a", "a"), "list"),
        (([1], ["1"]), "not text"),
    ):
        with pytest.raises(s2s.S2SError, match=named):
            s2s.evaluate(*arguments)


def test_the_command_gives_top_k_a_mean_and_the_errors(tmp_path):
    pairs = write_rows(
        tmp_path / "a.tsv", [("source", "target"), ("phil", "fil"), ("phos", "fos"), ("cat", "kat"), ("x", "ks")]
    )
    lists = [["phil", "a", "b", "fil"], ["phos", "fos"], ["kat"], ["k"]]
    first = write_lines(
        tmp_path / "1", [json.dumps({"score": 0, "translation": own[0], "translations": own}) for own in lists]
    )
    second = write_lines(tmp_path / "2", ["fil", "fos", "kat", "k"])
    scores, wrong, confused = run("evaluate", "--pairs", pairs, "-i", first, "--errors").ok().out.split("\n\n")
    named = [(line.partition("|")[0], line.rpartition(" = ")[2]) for line in scores.splitlines()[:3]]
    assert named == [("Accuracy", "25.00"), ("Top-3 accuracy", "50.00"), ("Top-4 accuracy", "75.00")]
    assert wrong.splitlines()[1:] == ["2\tphil\tphil\tfil", "3\tphos\tphos\tfos", "5\tx\tk\tks"]
    assert confused.splitlines()[1:] == ["2\t'ph'\t'f'", "1\t''\t's'"]
    mean = run("evaluate", "--pairs", pairs, "-i", first, second, "--metrics accuracy").lines[-1]
    assert mean == "mean of 2\tAccuracy|unit:line|case:mixed = 50.00 (standard deviation 35.36)"
