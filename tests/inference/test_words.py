"""A word model reads what it can, and invents nothing. Each case also runs in the exported runtime."""

import json
import tempfile
from pathlib import Path

import pytest

import s2s
from s2s.export.runtime import OnnxTranslator
from s2s.text.reading import LineReader
from tests.helpers import inflected_rows, run, train, write_corpus, write_rows

WORDS = ["absent", "porte", "monnaie", "ami", "le", "petit", "chat", "madame", "Marie", "Anne", "Dame", "Eté", "don't"]


def both_ways(folder):
    """A function from lines to what s2s gives for them, once the runtime has given the same."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.onnx"
        run("export", "-m", folder, "-o", path).ok()
        translator, exported = s2s.Translator(folder), OnnxTranslator(path)

    def translate(*lines):
        results = translator.translate(lines)
        assert [(r.text, r.warnings, r.error) for r in results] == [
            (output.text, output.warnings, output.error) for output in exported.translate(lines)
        ]
        return results

    return translate


def pronouncer(folder, words):
    pairs = [(word, " ".join(word.lower().replace("'", ""))) for word in words] * 4
    train(write_corpus(folder, pairs, pairs), folder / "model", "--tokenizer char:word --max-updates 150").ok()
    return folder / "model"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return pronouncer(tmp_path_factory.mktemp("pronouncer"), WORDS)


@pytest.fixture(scope="module")
def pronounce(model):
    return both_ways(model)


@pytest.fixture(scope="module")
def inflect(inflector):
    return both_ways(inflector)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("absent.", ["absent"]),
        ("«absent» !", ["absent"]),
        ("absent😀", ["absent"]),
        ("porte-monnaie", ["porte", "monnaie"]),
        ("le petit, chat", ["le", "petit", "chat"]),
        ("le 12 chat", ["le", "chat"]),
        ("MADAME", ["madame"]),
        ("DON’T", ["don't"]),
        ("ma\xadda\u200bme", ["madame"]),
        ("mâdame", ["madame"]),
        ("ｃｈａｔ", ["chat"]),
    ],
)
def test_a_word_is_read_as_its_clean_form(pronounce, typed, words):
    found, *clean = pronounce(typed, *words)
    assert found.text == " ".join(result.text for result in clean) and not found.error
    assert found.logprob == pytest.approx(sum(result.logprob for result in clean), abs=1e-4)


def test_an_initial_capital_that_training_showed_stays(pronounce):
    assert pronounce("Marie")[0].source_tokens == tuple("Marie")


def test_a_model_of_capitals_without_apostrophes(tmp_path):
    translate = both_ways(pronouncer(tmp_path, ["CAT", "LAMI", "MAIL"]))
    assert [result.source_tokens for result in translate("cat", "Cat", "l'ami")] == [*[tuple("CAT")] * 2, tuple("LAMI")]


def test_a_line_with_nothing_readable_is_left_empty_and_counted(model, pronounce):
    lines = ["1789", "?", "chat", "😀", "кот"]
    assert [(bool(r.text), bool(r.error)) for r in pronounce(*lines)] == [(w == "chat", w != "chat") for w in lines]
    result = run("translate", "-m", model, "--output-type json", stdin="\n".join(lines))
    assert ["error" in json.loads(line) for line in result.lines] == [word != "chat" for word in lines]
    assert result.err.splitlines()[-1].endswith("4 lines were left empty")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("WALK", "WALKED"), ("Walk", "Walked"), ("McAdam", "McAdamed"), ("walk.", "walked."), ("?", "?")],
)
def test_a_model_that_copies_keeps_the_case_and_the_marks(inflect, typed, expected):
    assert inflect(f"{typed}\tV;PST")[0].text == expected


def test_case_that_training_removed_comes_back_in_a_copy(tmp_path, out):
    rows = write_rows(tmp_path / "rows.tsv", [(lemma.title(), lemma) for lemma, _, _ in inflected_rows(300, 1)])
    flags = "--preset char --copy --lowercase source --rnn-num-hidden 32 --num-embed 16 --max-updates 200"
    run("train", "--pairs", rows, "--validation-split 10 --checkpoint-interval 200 -o", out, flags).ok()
    assert both_ways(out)("McAdam")[0].text == "McAdam"


@pytest.mark.parametrize(
    "rest",
    ["v;pst", "V;PST;PST", "V,PST", "V PST", "V.PST", "V|PST", "[V; PST];", "V;\u200bPST", "V;PST\ta note"]
    + ["walked\tV;PST", "\tV;PST", '"V;PST"', "V;PST\t\t"],
)
def test_untidy_tags_are_read_as_the_clean_ones(inflect, rest):
    found, clean = inflect(f"walk\t{rest}", "walk\tV;PST")
    assert (found.text, found.score) == ("walked", pytest.approx(clean.score))


@pytest.mark.parametrize("rest", ["walked", "", "ADJ;CMPR"])
def test_no_form_without_one_known_tag(inflect, rest):
    bad, good = inflect(f"walk\t{rest}", "walk\tV;PST")
    assert (bad.text, good.text) == ("", "walked") and "tags" in bad.error and "PST" in bad.error


def test_the_shortcut_for_a_plain_word_gives_what_the_whole_reading_gives(lexicon_model, inflector, monkeypatch):
    stems = ["test", "stint", "cent", "walk", "İs", "ſat", "naïse", "a-t", inflected_rows(100, 1)[0][0]]
    lines = [case(stem) for stem in stems for case in (str, str.upper, str.title, lambda text: text.title().swapcase())]
    for model, features in ((lexicon_model, None), (inflector, "V;PST")):
        with monkeypatch.context() as patch:
            quick = s2s.Translator(model).translate(lines, features=features, nbest_size=2)
            patch.setattr(LineReader, "_plain_segment", lambda *_: None)
            assert s2s.Translator(model).translate(lines, features=features, nbest_size=2) == quick
