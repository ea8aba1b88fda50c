"""Input that a model cannot read is mended where that is safe, and reported."""

import json

import pytest

import s2s
from s2s.inference.notes import MAX_LOGGED
from s2s.text.profile import Profile
from tests.helpers import run, save_model, tiny_model, train, write_corpus, write_lines
from tests.sockeye1.writer import random_arrays, write_folder

SENTENCES = Profile(unit="sentences")
WORDS = ["salted", "moisten", "two children", "mi\u200cravam", "λόγος", "USA"]


@pytest.fixture(scope="module", params=["char", "bpe", "word"])
def model(request, tmp_path_factory):
    pairs = [(word, word) for word in WORDS]
    data = write_corpus(tmp_path_factory.mktemp("words"), pairs, pairs)
    train(data, data / "model", "--tokenizer", request.param).ok()
    return data / "model"


@pytest.fixture
def letters(tmp_path):
    return save_model(tiny_model(profile=SENTENCES), tmp_path / "letters")


def warnings_of(result):
    return [line for line in result.ok().err.splitlines() if "WARNING" in line]


@pytest.mark.parametrize(
    ("typed", "clean", "named"),
    [
        ("Two Children", "two children", None),
        ("mois\xadten", "moisten", "U+00AD"),
        ("\u200emoisten", "moisten", "U+200E"),
        ("moisten\ufe0f \u2060", "moisten", "U+FE0F"),
        ("ΛΌΓΟΣ", "λόγος", None),
    ],
)
def test_unknown_capitals_and_invisible_characters_are_mended(model, typed, clean, named):
    translator = s2s.Translator(model)
    (found,), (expected,) = translator.translate([typed]), translator.translate([clean])
    assert (found.source_tokens, found.text, found.score) == (expected.source_tokens, expected.text, expected.score)
    assert not found.unknown_tokens
    assert translator.score([typed], [clean])[0].logprob == translator.score([clean], [clean])[0].logprob
    logged = warnings_of(run("translate", "-m", model, stdin=typed))
    for warnings in (found.warnings, logged):
        respelling = [warning for warning in warnings if "is read" in warning]
        assert named in respelling[0] if named else not respelling  # another case is no reason to warn


def test_what_the_model_knows_stays(model):
    results = s2s.Translator(model).translate(["mi\u200cravam", "USA"])
    assert "\u200c" in "".join(results[0].source_tokens) and "USA" in "".join(results[1].source_tokens)
    assert not [warning for result in results for warning in result.warnings if "lacks" in warning]


def test_unknown_tokens_are_listed_and_logged_with_their_line(model):
    result = run("translate", "-m", model, "--output-type json", stdin="salted\nпривет\n")
    clean, foreign = map(json.loads, result.lines)
    assert "unknown_tokens" not in clean and "".join(foreign["unknown_tokens"]) == "привет"
    (warning,) = (line for line in result.err.splitlines() if "Line 2" in line)
    assert ("keeps 'привет'" if foreign["translation"] == "привет" else "is left empty") in warning and "'п" in warning
    assert s2s.Translator(model).translate(["привет"])[0].unknown_tokens == tuple(foreign["unknown_tokens"])


def test_score_reports_both_sides(letters, tmp_path):
    sides = "-s", write_lines(tmp_path / "s", ["a", "a x"]), "-t", write_lines(tmp_path / "t", ["b", "B <unk>"])
    result = run("score", "-m", letters, *sides, "--output-type json")
    assert [json.loads(line).get("unknown_tokens") for line in result.lines] == [None, ["x", "B"]]
    (warning,) = warnings_of(result)
    assert "Line 2 holds 'x'" in warning and "target with 'B'" in warning


def test_a_large_file_gets_its_first_warnings_and_a_count(letters, tmp_path):
    lines = write_lines(tmp_path / "in", ["x " * 30] * 200)  # unknown, and split in pieces
    blank = write_lines(tmp_path / "blank", [""] * 200)
    for result in (run("translate", "-m", letters, "-i", lines), run("score", "-m", letters, "-s", lines, "-t", blank)):
        warnings = warnings_of(result)
        assert len(warnings) <= 3 * (MAX_LOGGED + 1) and sum("lacks" in line for line in warnings) == MAX_LOGGED + 1
        assert any("200 lines hold tokens that the model lacks" in line for line in warnings)


def test_a_word_that_stays_unknown_is_left_as_it_was_typed(letters):
    assert s2s.Translator(letters).translate(["Ba A"])[0].source_tokens == ("Ba", "a")


def test_factors_follow_their_words_and_unknown_ones_are_reported(tmp_path):
    translator = s2s.Translator(
        save_model(tiny_model(factors=1, source_factors_combine="sum", profile=SENTENCES), tmp_path / "m")
    )
    typed, clean, odd = translator.translate(["A|b \u200e|c d|e", "a|b d|e", "a|x"])
    assert typed.score == pytest.approx(clean.score) and "the factor 'x'" in odd.warnings[0]


def test_an_ensemble_mends_only_what_all_its_models_lack(letters, tmp_path):
    cased = save_model(tiny_model(profile=SENTENCES), tmp_path / "cased")
    vocab = cased / "vocab.src.0.json"
    vocab.write_text(vocab.read_text().replace('"g"', '"A"'))
    (result,) = s2s.Translator([letters, cased]).translate(["A B"])
    assert (result.source_tokens, result.unknown_tokens) == (("A", "b"), ("A",))


def test_sockeyes_models_read_as_they_did_and_warn(tmp_path):
    write_folder(tmp_path / "old", random_arrays())
    run("convert", tmp_path / "old", tmp_path / "new").ok()
    word = list(json.loads((tmp_path / "old/vocab.src.0.json").read_bytes()))[5]
    for name in ("old", "new"):
        (result,) = s2s.Translator(tmp_path / name).translate([f"{word.upper()} {word}\xad"])
        assert result.source_tokens == result.unknown_tokens == (word.upper(), f"{word}\xad")
        assert "lacks" in result.warnings[0]


def test_lines_are_never_merged_in_silence(letters):
    translator = s2s.Translator(letters)
    assert translator.translate(["a b\r\n"]) == translator.translate(["a b"])
    for call in (
        lambda: translator.translate(["a\nb"]),
        lambda: translator.translate([{"text": "a\r\nb"}]),
        lambda: translator.score(["a"], ["a\nb"]),
    ):
        with pytest.raises(s2s.S2SError, match="1 holds a line break"):
            call()
    assert "Line 1 holds a line break" in run("translate", "-m", letters, "--json-input", stdin='{"text": "a\\nb"}').err


@pytest.mark.parametrize(
    ("flag", "letters", "phones"),
    [
        ("--lowercase source", "suş", "sSu"),
        ("--lowercase true:false", "suş", "sSu"),
        ("--lowercase target", "suŞ", "su"),
        ("--lowercase", "suş", "su"),
        ("--lowercase --no-lowercase", "suŞ", "sSu"),
    ],
)
def test_each_side_can_be_lowercased_alone(tmp_path, out, flag, letters, phones):
    pairs = [("su", "s u"), ("Şu", "S u")]
    log = train(write_corpus(tmp_path, pairs, pairs), out, "--tokenizer char:word", flag).ok().err
    for name, tokens in (("src", letters), ("trg", phones)):
        assert set(list(json.loads((out / f"vocab.{name}.0.json").read_bytes()))[4:]) == set(tokens)
    assert ("--lowercase source keeps" in log) == (flag == "--lowercase")
    assert not s2s.Translator(out).translate(["Şu"])[0].unknown_tokens
