"""Input in columns, and features."""

import json
import pickle

import pytest

import s2s
from s2s.errors import InputError
from tests.helpers import TINY, inflected_rows, run, save_model, tiny_model, toy_pairs, write_lines, write_rows


@pytest.mark.parametrize(
    "line",
    [
        "walk\tV;PST",
        "walk\twalked\tV;PST",
        "walk\twrong\tV;PST",
        "walk\t\tV;PST",
        "walk\tV;PST\t\t",
        " walk \t PST; V;\r",
        '"walk"\t"walked"\t"V;PST"',
    ],
)
def test_the_forms_of_a_line(inflector, line):
    result = run("translate", "-m", inflector, stdin=f"{line}\n\nlamp\tN;PL\n")
    assert result.lines == ["walked", "", "lamps"] and "WARNING" not in result.err


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("walk", "no tab"),
        ("walk V;PST", "no tab"),
        ("\tb\tV", "source"),
        ("a\t" + "V;" * 101, "limit"),
    ],
)
def test_a_line_that_fits_neither(inflector, line, problem):
    result = run("translate", "-m", inflector, stdin=f"lamp\tN;PL\n{line}\n").refused("line 2", problem)
    assert result.out == "lamps\n"


def test_unknown_and_missing_tags_are_reported(inflector):
    result = run("translate", "-m", inflector, stdin="walk\tV;PST;FUT\nwalk\t\nwalk\twalked\n")
    assert result.lines == ["walked", "", ""]
    for message in ("Line 1 has the tag 'FUT'", "Line 2 is left empty: it has no tags", "none of its tags, 'walked'"):
        assert message in result.err


def test_json_input(inflector):
    lines = [{"text": "walk", "features": "V;PST"}, {"text": "walk", "features": ["V", "PRS"]}, {"text": "walk"}]
    result = run("translate", "-m", inflector, "--json-input", stdin="\n".join(map(json.dumps, lines)))
    assert result.refused("line 3", "features").out == "walked\nwalking\n"


def test_the_api(inflector, learnt):
    translator = pickle.loads(pickle.dumps(s2s.Translator(inflector)))
    ways = [
        translator.translate(["walk", "lamp"], features=["V;PST", ["N", "PL"]]),
        translator.translate(["walk\tV;PST", {"text": "lamp", "features": "N;PL"}]),
        translator.translate(["walk"], features="V;PST") + translator.translate([{"text": "lamp"}], features="N;PL"),
    ]
    assert [[result.text for result in results] for results in ways] == [["walked", "lamps"]] * 3
    right, wrong = translator.score(["walk", "walk"], ["walked", "walked"], features=["V;PST", "N;PL"])
    assert right.score == pytest.approx(ways[0][0].score, abs=1e-4) and wrong.score > right.score + 0.3
    assert "'X'" in translator.translate(["walk"], features="V;X")[0].warnings[0]
    for features in (None, ["V", "PST"], [3]):
        with pytest.raises(InputError, match="features"):
            translator.translate(["walk"], features=features)
    with pytest.raises(InputError, match="trained without"):
        s2s.Translator(learnt).translate(["one"], features="V")
    assert "does not take" in s2s.Translator(learnt).translate([{"text": "one", "features": 3}])[0].warnings[0]


def test_score_takes_rows_or_two_files(inflector, tmp_path):
    rows = inflected_rows(5, 2)
    table = write_rows(tmp_path / "rows", rows)
    forms = write_lines(tmp_path / "forms", [form for _, form, _ in rows])
    short = write_rows(tmp_path / "short", [(lemma, tags) for lemma, _, tags in rows])
    expected = run("score", "-m", inflector, "--pairs", table).lines
    assert len(expected) == 5 and max(map(float, expected)) < 1
    for source in (table, short):
        assert run("score", "-m", inflector, "-s", source, "-t", forms).lines == expected
    headed = write_rows(tmp_path / "headed", [("lemma", "form", "tags"), *rows])
    assert run("score", "-m", inflector, "--pairs", headed).lines == ["inf", *expected]
    run("score", "-m", inflector, "-s", table, "-t", table).refused("table", "--pairs")
    run("score", "-m", inflector, "-s", table).refused("--target", "--pairs")
    run("score", "-m", inflector, "-s", forms, "-t", forms).refused("line 1", "no tab")


def test_other_orders_and_separators(tmp_path, out):
    rows = [("7", tags.replace(";", ","), form, lemma) for lemma, form, tags in inflected_rows(30, 1)]
    flags = "--columns skip,features,target,source --feature-separator , --tokenizer char --validation-split 5"
    run("train", "--pairs", write_rows(tmp_path / "rows", rows), "-o", out, TINY, flags).ok()
    lines = "walk\tV,PST\n1\tV,PST\twalked\twalk\n\tV,PST\t\twalk\nwalk\tN,PL\n"
    result = run("translate", "-m", out, "--output-type score", stdin=lines)
    assert len(set(result.lines[:3])) == 1 and result.lines[3] != result.lines[0] and "tag" not in result.err


def test_rows_for_a_model_without_features(tmp_path, out):
    rows = [(target, source, "CC-BY 2.0 #1") for source, target in toy_pairs(30, 1)]
    table = write_rows(tmp_path / "rows", rows)
    run("train", "--pairs", table, "--columns target,source,skip --validation-split 5 -o", out, TINY).ok()
    flags = "-m", out, "--output-type translation_with_score"
    expected = run("translate", *flags, stdin="\n".join(row[1] for row in rows)).lines
    assert run("translate", *flags, "-i", table).lines == expected
    assert run("translate", *flags, "-i", table, "--allow-tabs").lines != expected
    run("translate", *flags, stdin="one\teins\ntwo\tzwei\n").refused("table")


def test_an_ensemble_must_agree_on_taking_features(tmp_path):
    folders = save_model(tiny_model(tags="XY"), tmp_path / "a"), save_model(tiny_model(), tmp_path / "b")
    run("translate", "-m", *folders).refused("features")
