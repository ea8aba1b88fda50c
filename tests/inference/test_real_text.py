"""--split-sentences and --protect."""

import json
import random
import re
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import s2s
from s2s.data.sentences import SentenceSplitter, looks_like_several
from s2s.data.tokenizers import CharTokenizer, Tokenizer
from s2s.inference.protection import Placed, Protected, Protector, restore
from tests.conftest import LEARN
from tests.helpers import ROOT, run, save_model, tiny_model, toy_pairs, train, write_corpus
from tests.serving.server import serving

SENTENCES = ["one two three .", "five six seven !", "ten nine ."]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The toy task, with a mark at each line's end."""
    folder, rng = tmp_path_factory.mktemp("sentences"), random.Random(0)
    pairs = [
        (f"{source} {mark}", f"{target} {mark}") for source, target in toy_pairs(1500, 1) for mark in rng.choice(".!")
    ]
    train(write_corpus(folder, pairs, pairs[:20]), folder / "model", LEARN, "--max-seq-len 12").ok()
    return folder / "model"


def test_sentences_come_out_as_they_do_apart(model):
    apart = run("translate", "-m", model, stdin="\n".join(SENTENCES)).lines
    text = f"{' '.join(SENTENCES * 3)}\n\n{SENTENCES[0]}\n"
    result = run("translate", "-m", model, "--split-sentences", stdin=text)
    assert result.lines == [" ".join(apart * 3), "", apart[0]] and not result.warnings

    (joined,) = s2s.Translator(model).translate(
        [" ".join(SENTENCES)], split_sentences=True, attention=True, nbest_size=2
    )
    assert joined.text == " ".join(apart) and len(joined.alternatives) == 2
    assert joined.attention.shape == (12, 12) and not joined.attention[:4, 4:-1].any()


@pytest.mark.parametrize("factors", [0, 1])
@pytest.mark.parametrize("tokenizer", ["char", "bpe"])
def test_each_sentence_has_the_tokens_and_factors_that_it_has_alone(toy, out, tokenizer, factors):
    flags = ["-sf", toy / "train.len", "-vsf", toy / "dev.len", "--source-factors-num-embed 2"] * factors
    train(toy, out, "--subword-vocab-size 30 --tokenizer", tokenizer, *flags).ok()
    sentences = ["One two.", "Three four five!"] + ["六。", "七。"] * (not factors)
    lines = [{"text": text, "factors": [" ".join("345"[: len(text.split())])] * factors} for text in sentences]
    whole = {"text": " ".join(sentences).replace("。 ", "。"), "factors": ["3 4 3 4 5"] * factors}
    translator = s2s.Translator(out)
    (joined,) = translator.translate([whole], split_sentences=True)
    assert joined.logprob == pytest.approx(sum(result.logprob for result in translator.translate(lines)), rel=1e-4)


def test_several_sentences_bring_one_warning_unless_training_had_them(model, tmp_path, out):
    text = f"{SENTENCES[0]}\n" + f"{SENTENCES[0]} {SENTENCES[2]}\n" * 9
    (warning,) = run("translate", "-m", model, stdin=text).ok().warnings
    assert "Line 2" in warning and "--split-sentences" in warning
    pairs = [(f"{SENTENCES[0]} {SENTENCES[2]}", "eins"), (SENTENCES[1], "zwei")] * 5
    train(write_corpus(tmp_path, pairs, pairs), out).ok()
    assert "--split-sentences" not in run("translate", "-m", out, stdin=text).ok().err


def test_what_looks_like_several_sentences():
    for line in (
        "A dog runs. A cat sits.",
        "a dog runs . a cat sits .",
        'He said "stop!" They did so.',
        "你好。我很好。",
    ):
        assert looks_like_several(line)
    for line in ("Mrs. Smith and Dr. Who run.", "It costs 3.50 at example.com today.", "a dog runs .", "e.g. a dog"):
        assert not looks_like_several(line)


@given(st.text("aB1 .!?\"'(。\t\u2028\xa0é😀", max_size=30))
def test_splitting_loses_no_text(line):
    assert "".join(SentenceSplitter("en").split(line)) == line


def test_the_language_decides_the_abbreviations(model, monkeypatch):
    assert SentenceSplitter("de").split("Am 3. Mai kam er. Er ging.") == ["Am 3. Mai kam er. ", "Er ging."]
    run("translate", "-m", model, "--split-sentences --source-language German").refused("--source-language")
    monkeypatch.setitem(sys.modules, "sentencex", None)
    run("translate", "-m", model, "--split-sentences").refused("`sentences` extra")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("It is 3.5, or 1,000,000 (or 1 000 000).", ["3.5", "1,000,000", "1 000 000"]),
        ("On 2024-03-01, 1/3/24 or 01.03.2024 at 10:30.", ["2024-03-01", "1/3/24", "01.03.2024", "10:30"]),
        ("From -5° to $20, 15% of a 12-year-old A380", ["-5°", "$20", "15%", "12", "A380"]),
        ("See https://a.org/x_(y)?q=1&r=é#top, (www.b.de/2).", ["https://a.org/x_(y)?q=1&r=é#top", "www.b.de/2"]),
        ("Write to 'jo.o'neil+1@mail.example.co.uk'.", ["jo.o'neil+1@mail.example.co.uk"]),
        ("有3个人在http://a.cn/b上，٤٢", ["3", "http://a.cn/b", "٤٢"]),
        ("a &#91; b @ c . no numbers", []),
    ],
)
def test_what_is_protected(line, expected):
    hidden, parts = Protector(tiny_model().description.codec, True, []).hide(line)
    assert [part.text for part in parts] == expected
    assert re.findall(r"(?<!#)\b\d+", hidden) == [part.stand_in for part in parts]


def restored(tokens, attention, *texts, tokenizer=None):
    """Part k has the stand-in 1k, which is source token k."""
    parts = [Placed(Protected(text, f"1{k}"), slice(k, k + 1)) for k, text in enumerate(texts)]
    return restore(tokenizer or Tokenizer(), tokens, np.array(attention).reshape(len(tokens), len(texts)), parts)


def test_where_a_part_goes():
    assert restored(["ein", "10-jähriger", "10", "x"], [0.9, 0.5, 0.2, 0], "75") == "ein 75-jähriger x"
    assert restored(["10", "mal", "10"], [0, 0, 0.9], "75") == "10 mal 75"
    assert restored(["ein", "zehn", "x"], [0.2, 0.6, 0.1], "75") == "ein 75 x"
    assert restored(["ein", "99", "x"], [0.6, 0.2, 0.1], "75") == "ein 75 x"
    assert restored(["ein", "t-shirt", "."], [0.1, 0.2, 0.1], "75") == "ein t-shirt 75 ."
    assert restored(["11", "vor", "10"], [0] * 6, "a  b", "c") == "c vor a  b"
    assert restored(["ein", "a-10-b"], [0, 1], "www.c.de") == "ein a- www.c.de -b"
    assert restored(["ein", "t-shirt"], [0, 0.9], "75") == "ein 75 -shirt"
    assert restored([], [], "1", "2") == "1 2"
    assert restored(list("有十个"), [0, 0.9, 0], "75", tokenizer=CharTokenizer()) == "有75个"
    assert restored(list("10,11."), [0] * 12, "3", "5", tokenizer=CharTokenizer()) == "3, 5."


def test_a_model_without_digits_keeps_them_in_their_place(model):
    lines = ["one two 1543 three .", "five https://a.org/ü?x=1 six seven !", "one two three ."]
    result = run("translate", "-m", model, "--protect", stdin="\n".join(lines))
    assert result.lines[2] == "eins zwei drei ." and not result.warnings
    assert re.fullmatch("eins zwei.* 1543 .*", result.lines[0])
    assert re.fullmatch(r"fünf.* https://a\.org/ü\?x=1 .*!", result.lines[1])


@pytest.mark.parametrize("name", ["learnt", "learnt_char", "learnt_bpe"])
@pytest.mark.parametrize(
    "options",
    [{}, {"beam_size": 1}, {"nbest_size": 3}, {"max_input_len": 3}, {"sample": True, "seed": 1}, {"fast": True}]
    + [{"max_output_length": 2}, {"split_sentences": True}, {"strip_unknown_words": True}],
    ids=str,
)
def test_every_part_comes_out_once(request, name, options):
    translator, rng = s2s.Translator(request.getfixturevalue(name)), random.Random(0)
    lines, kept = [], []
    for source, _ in toy_pairs(8, 3):
        parts = rng.sample(["1543", "3,14", "http://x.io/Ä", "a@b.de", "{Näme}", "<b  id=7>"], rng.randint(1, 4))
        words = [*source.split(), "ten .", *parts]
        lines.append(" ".join(rng.sample(words, len(words))))
        kept.append(parts)
    results = translator.translate([*lines, "one two"], protect=True, protect_pattern=[r"\{.*?\}", "<.*?>"], **options)
    for parts, result in zip(kept, results, strict=False):
        for hypothesis in result.alternatives:
            assert [hypothesis.text.count(part) for part in parts] == [1] * len(parts)
    assert results[-1].text == translator.translate([""] * len(lines) + ["one two"], **options)[-1].text


def test_patterns_on_the_command_line(model, tmp_path):
    flags = "--protect-pattern %[sd] --protect-pattern ACME --output-type json"
    (line,) = run("translate", "-m", model, flags, stdin="one %s two ACME 7 .").lines
    fields = json.loads(line)
    assert fields["translation"].count("%s") == fields["translation"].count("ACME") == 1
    assert "7" not in fields["translation"] and fields["unknown_tokens"] == ["7"]
    run("translate", "-m", model, "--protect-pattern (a").refused("--protect-pattern", "(a")
    factored = save_model(tiny_model(factors=1, source_factors_num_embed=[2]), tmp_path / "factored")
    run("translate", "-m", factored, "--protect").refused("factors")


def test_a_model_of_the_first_release_gets_no_warning_about_sentences():
    line = "one|3 .|3 two|3 three|5"
    assert "sentences" not in run("translate", "-m", ROOT / "tests/fixtures/v1/model", stdin=line).ok().err


def test_the_server_takes_both(model):
    text = f"one two 1543 three . {SENTENCES[1]}"
    (expected,) = s2s.Translator(model).translate([text], protect=True, split_sentences=True)
    with serving(model) as client:
        body = {"text": text, "protect": True, "split_sentences": True, "source_language": "en"}
        assert client.post("/translate", json=body).json()["translations"][0]["text"] == expected.text
        assert client.post("/translate", json={"text": text, "protect_pattern": ["a"]}).status_code == 422
    assert "1543" in expected.text and expected.text.endswith("fünf sechs sieben !")
