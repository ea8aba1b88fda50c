"""The table of training rows, the user's dictionary, probabilities, and lexicons as output."""

import json
import shutil

import pytest

import s2s
from s2s.export.runtime import OnnxTranslator
from tests.helpers import lines_of, pronounced_rows, run, snapshot, write_lines, write_rows

OWN = [("Qat", "K A T"), ("stint", "S T I N T"), ("nest", "N I"), ("nest", "N E")]


@pytest.fixture(scope="module")
def translator(lexicon_model):
    return s2s.Translator(lexicon_model)


@pytest.fixture
def dictionary(tmp_path):
    return write_rows(tmp_path / "own.tsv", OWN)


def answers(results):
    return [(result.text, result.answered_by) for result in results]


def test_every_training_word_is_known(lexicon_model, translator):
    rows = s2s.read_pairs(lexicon_model.parent / "train.tsv")[:-1]
    results = translator.translate([row.source for row in rows])
    assert [result.text for result in results] == [row.targets[0] for row in rows]
    assert {(result.answered_by, result.probability) for result in results} == {("table", 1)}
    assert "holds 203 training rows as text, for 202 words" in (lexicon_model / "log").read_text()


def test_known_words_are_found_however_they_are_typed(translator):
    assert answers(translator.translate(["stint", " STINT. ", "stint test", "cent stint"])) == [
        ("N A I", "table"),
        ("N A I", "table"),
        ("N A I T E S T", "table"),
        ("S E N T N A I", "model"),
    ]


def test_variants_and_phrases(translator):
    (result,) = translator.translate(["test"], nbest_size=5)
    assert [(other.text, other.probability) for other in result.alternatives] == [("T E S T", 1), ("T I S", 1)]
    lines = [{"text": "test", "avoid": ["E"]}, {"text": "stint", "constraints": ["T"]}]
    avoiding, constrained = translator.translate(lines)
    assert avoiding.text == "T I S" and "T" in constrained.text and constrained.probability is None


def test_the_dictionary_wins(lexicon_model, translator, dictionary):
    results = translator.translate(["Qat", "stint", "nest", "cent Qat"], dictionary=dictionary)
    expected = [("K A T", "dictionary"), ("S T I N T", "dictionary"), ("N I", "dictionary"), ("S E N T K A T", "model")]
    assert answers(results) == expected and not results[0].warnings
    (line,) = run("translate", "-m", lexicon_model, "--dictionary", dictionary, "--output-type json", stdin="Qat").lines
    assert json.loads(line).items() >= {"answered_by": "dictionary", "probability": 1}.items()
    run("translate", "-m", lexicon_model, "--dictionary", write_lines(dictionary, [])).refused("own.tsv")


def test_any_model_takes_a_dictionary(learnt, inflector, tmp_path):
    sentences = write_rows(tmp_path / "a.tsv", [("one two", "zwölf")])
    _, other = run("translate", "-m", learnt, stdin="one two\nsix").lines
    assert run("translate", "-m", learnt, "--dictionary", sentences, stdin="one two\nsix").lines == ["zwölf", other]
    forms = write_rows(tmp_path / "b.tsv", [("go", "went", "V;PST"), ("go", "will go", "V;FUT")])
    lines = run("translate", "-m", inflector, "--dictionary", forms, stdin="go\tpst;v\ngo\tV;FUT\ngo\tV;PRS").lines
    assert lines[:2] == ["went", "will go"] and lines[2].endswith("ing")


def test_the_table_can_be_left_out(lexicon_model, tmp_path):
    assert run("translate", "-m", lexicon_model, "--no-known-words", stdin="stint").lines != ["N A I"]
    for name, flags in (("slim", "--format s2s"), ("model.onnx", "")):
        assert (
            "rows" not in run("export", "-m", lexicon_model, "-o", tmp_path / name, "--no-known-words", flags).ok().err
        )
    assert (
        "known.json" not in snapshot(tmp_path / "slim") and b"known_words" not in (tmp_path / "model.onnx").read_bytes()
    )
    assert not [name for name, content in snapshot(lexicon_model).items() if b"stint" in content]
    assert "holds 203 training rows" in run("export", "-m", lexicon_model, "-o", tmp_path / "whole.onnx").ok().err


def test_a_damaged_or_later_table_is_refused(lexicon_model, out):
    shutil.copytree(lexicon_model, out)
    for content, message in (
        ('{"version": 1, "rows": [["a", []]]}', "damaged"),
        ('{"version": 2, "rows": "eJzLAAAAaQBp"}', "damaged"),
        ('{"version": 3}', "upgrade"),
    ):
        (out / "known.json").write_text(content)
        run("translate", "-m", out).refused("known.json", message)


def test_the_export_gives_the_same(lexicon_model, translator, dictionary, tmp_path):
    run("export", "-m", lexicon_model, "-o", tmp_path / "model.onnx", "--dictionary", dictionary).ok()
    lines = ["test", "Qat", "cent TEST", "123", "", *(word for word, _ in pronounced_rows(30, 2))]
    expected, found = (
        translator.translate(lines, dictionary=dictionary),
        OnnxTranslator(tmp_path / "model.onnx").translate(lines),
    )
    assert answers(found) == answers(expected)
    assert [own.probability for own in found] == [
        own.probability and pytest.approx(own.probability, abs=1e-4) for own in expected
    ]


def test_probabilities_fall_with_the_rank_and_sum_to_less_than_one(lexicon_model, learnt):
    fields = json.loads(run("translate", "-m", lexicon_model, "--nbest-size 3", stdin="cent").out)
    chances = fields["probabilities"]
    assert fields["probability"] == chances[0] > chances[1] >= chances[2] > 0 and 0.5 < sum(chances) < 1
    assert "probability" not in run("translate", "-m", learnt, "--output-type json", stdin="one").out


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("mfa", ["test\t1.0\tT E S T", "test\t1.0\tT I S", "cent\t1.0\tS E N T", "stint\t1.0\tN A I"]),
        ("kaldi", ["test 1.0 T E S T", "test 1.0 T I S", "cent 1.0 S E N T", "cent_stint 1.0 S E N T N A I"]),
        ("cmudict", ["test  T E S T", "test(2)  T I S", "cent  S E N T", "cent_stint  S E N T N A I"]),
    ],
)
def test_a_lexicon_is_written_and_read_back(lexicon_model, tmp_path, kind, expected):
    path, words = tmp_path / "out.dict", "test\n\n123\ncent\ntest\ncent stint"
    done = run("translate", "-m", lexicon_model, "--output-type", kind, "--probability-mass 0 -o", path, stdin=words)
    assert lines_of(path) == expected and "line 3" in done.ok().err.lower()
    assert [row.targets for row in s2s.read_pairs(path)[:3]] == [("T E S T",), ("T I S",), ("S E N T",)]


def test_variants_are_cut_off_by_their_mass(lexicon_model):
    def weights(*flags):
        lines = run("translate", "-m", lexicon_model, "--output-type kaldi", *flags, stdin="cent").lines
        return [float(line.split()[1]) for line in lines]

    every = weights("--probability-mass 1")
    assert len(every) == 5 and every == sorted(every, reverse=True) and every[0] == 1 and every[-1] >= 0.01
    assert weights("--probability-mass 0.5") == [1] and weights("--probability-mass 1 --nbest-size 2") == every[:2]
