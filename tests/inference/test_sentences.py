"""A sentence model keeps its text: lines are split, and what is not language is protected."""

import json
import random
import re

import pytest

import s2s
from s2s.export.runtime import OnnxTranslator
from tests.conftest import LEARN
from tests.helpers import NUMBERS, run, toy_pairs, train, write_corpus
from tests.serve.server import serving
from tests.sockeye1.writer import random_arrays, write_folder

SENTENCES = ["one two three .", "five six seven !", "ten nine ."]


@pytest.fixture(scope="module")
def model(trained_once):
    """The toy task, with a mark at each line's end."""
    rng = random.Random(0)
    pairs = [
        (f"{source} {mark}", f"{target} {mark}") for source, target in toy_pairs(1500, 1) for mark in rng.choice(".!")
    ]

    def fill(folder):
        train(write_corpus(folder.parent, pairs, pairs[:20]), folder, LEARN, "--max-seq-len 12").ok()

    return trained_once("sentences", fill)


def test_sentences_come_out_as_they_do_apart(model):
    apart = run("translate", "-m", model, stdin="\n".join(SENTENCES)).lines
    text = f"{' '.join(SENTENCES * 3)}\n\n{SENTENCES[0]}\n"
    result = run("translate", "-m", model, stdin=text)
    assert result.lines == [" ".join(apart * 3), "", apart[0]] and not result.warnings
    assert run("translate", "-m", model, "--no-split-sentences", stdin=text).lines[0] != result.lines[0]

    (joined,) = s2s.Translator(model).translate([" ".join(SENTENCES)], attention=True, nbest_size=2)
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
    (joined,) = translator.translate([whole])
    assert joined.logprob == pytest.approx(sum(result.logprob for result in translator.translate(lines)), rel=1e-4)


def test_a_model_of_paragraphs_gets_them_whole(tmp_path, out):
    paragraph = f"{SENTENCES[0]} {SENTENCES[2]}"
    pairs = [(paragraph, "eins"), (SENTENCES[1], "zwei")] * 5
    train(write_corpus(tmp_path, pairs, pairs), out, "--max-updates 60").ok()
    assert run("translate", "-m", out, stdin=paragraph).lines == ["eins"]
    assert run("translate", "-m", out, "--split-sentences", stdin=paragraph).lines != ["eins"]


def test_a_model_that_spells_numbers_out_still_does(tmp_path, out):
    pairs = [(f"there are {n} dogs", f"there are {word} dogs") for n, word in enumerate(NUMBERS, 21)] * 10
    train(write_corpus(tmp_path, pairs, pairs), out, "--max-updates 400 --rnn-num-hidden 32").ok()
    assert run("translate", "-m", out, stdin="<b>there are 23 dogs</b>").lines == ["<b>there are three dogs</b>"]
    assert "23" in run("translate", "-m", out, "--protect", stdin="there are 23 dogs").out


def test_a_model_from_sockeye_gets_its_lines_as_they_are(tmp_path):
    line = "a 21 b . <b> c ."
    (result,) = s2s.Translator(write_folder(tmp_path / "old", random_arrays())).translate([line], max_input_len=20)
    assert result.source_tokens == tuple(line.split()) and "21" not in result.text


@pytest.mark.parametrize("code", ["deu", "xx", "German"])
def test_a_language_without_rules_is_refused(model, code):
    run("translate", "-m", model, "--source-language", code).refused("--source-language", "de")


LINES = [
    "one two 1543 three .",
    "five https://a.org/ü?x=1 six seven !",
    "<b>one two three .</b>",
    "one <i>two</i> {name} three . <p>ten nine .",
    "- one two three . 🙂",
]
WORDLESS = ["-", "12", "* * *", "<br/>", "https://a.org", "{name}: 3.5 %", "😀"]


def test_a_model_without_digits_keeps_all_that_is_not_language_in_its_place(model):
    result = run("translate", "-m", model, stdin="\n".join(LINES + WORDLESS))
    number, address, markup, mixed, bullet, *wordless = result.lines
    assert re.fullmatch("eins zwei.* 1543 .*", number)
    assert re.fullmatch(r"fünf.* https://a\.org/ü\?x=1 .*!", address)
    assert (markup, bullet) == ("<b>eins zwei drei .</b>", "- eins zwei drei . 🙂")
    assert re.fullmatch("eins <i>zwei</i>.*{name}.* <p>zehn neun .", mixed)
    assert wordless == WORDLESS and not result.warnings
    assert "1543" not in run("translate", "-m", model, "--no-protect", stdin=LINES[0]).out


def test_the_exported_runtime_gives_the_same(model, tmp_path):
    run("export", "-m", model, "-o", tmp_path / "model.onnx").ok()
    lines = [*LINES, *WORDLESS, " ".join(SENTENCES), ""]
    for options in ({}, {"protect": False}, {"split_sentences": False}):
        expected = s2s.Translator(model).translate(lines, **options)
        assert [output[:3] for output in OnnxTranslator(tmp_path / "model.onnx", **options).translate(lines)] == [
            (result.text, pytest.approx(result.score, abs=1e-3), result.warnings) for result in expected
        ]


@pytest.mark.parametrize(
    ("text", "constraint"),
    [
        ("17 one two three .", "vier zwei"),
        ("17 one two three .", "17"),
        ("one two three . five 17 six seven !", "neun sechs"),
    ],
)
def test_a_constraint_and_a_number_both_hold(model, text, constraint):
    (result,) = s2s.Translator(model).translate([{"text": text, "constraints": [constraint]}])
    assert result.text.count(constraint) == result.text.count("17") == 1


def test_a_stand_in_is_never_a_number_of_a_constraint(tmp_path, out):
    pairs = [(f"{n} men and four dogs .", f"{n} männer und 4 hunde .") for n in range(2, 10)] * 10
    train(write_corpus(tmp_path, pairs, pairs), out, "--max-updates 300 --rnn-num-hidden 32").ok()
    lines = [{"text": "17 men and four dogs .", "constraints": [phrase]} for phrase in ("4 hunde", "17", "17 männer")]
    assert [result.text for result in s2s.Translator(out).translate(lines)] == ["17 männer und 4 hunde ."] * 3


def test_factors_follow_their_words_around_protected_text(toy, out):
    train(toy, out, "-sf", toy / "train.len", "-vsf", toy / "dev.len", "--source-factors-num-embed 2").ok()
    marked, plain, number = s2s.Translator(out).translate(["one|3 <b>|4 three|5", "one|3 three|5", "one|3 1543|4"])
    assert marked.score == pytest.approx(plain.score) and "<b>" in marked.text and "1543" in number.text


@pytest.mark.parametrize("name", ["learnt", "learnt_char", "learnt_bpe"])
@pytest.mark.parametrize(
    "options",
    [{}, {"beam_size": 1}, {"nbest_size": 3}, {"max_input_len": 3}, {"sample": True, "seed": 1}, {"fast": True}]
    + [{"max_output_length": 2}, {"split_sentences": False}, {"strip_unknown_words": True}],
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
    results = translator.translate([*lines, "one two"], **options)
    for parts, result in zip(kept, results, strict=False):
        for hypothesis in result.alternatives:
            assert [hypothesis.text.count(part) for part in parts] == [1] * len(parts)
    assert results[-1].text == translator.translate([""] * len(lines) + ["one two"], **options)[-1].text


def test_patterns_on_the_command_line(model, tmp_path):
    flags = "--no-protect --protect-pattern %[sd] --protect-pattern ACME --output-type json"
    (line,) = run("translate", "-m", model, flags, stdin="one %s two ACME 7 .").lines
    fields = json.loads(line)
    assert fields["translation"].count("%s") == fields["translation"].count("ACME") == 1
    assert "7" not in fields["translation"] and fields["unknown_tokens"] == ["7"]
    run("translate", "-m", model, "--protect-pattern (a").refused("--protect-pattern", "(a")


def test_the_server_takes_both(model):
    text = f"one two 1543 three . {SENTENCES[1]}"
    (expected,) = s2s.Translator(model).translate([text])
    with serving(model) as client:
        body = {"text": text}
        assert client.post("/translate", json=body).json()["translations"][0]["text"] == expected.text
        body |= {"protect": False, "split_sentences": False, "source_language": "en"}
        assert "1543" not in client.post("/translate", json=body).json()["translations"][0]["text"]
        assert client.post("/translate", json={"text": text, "protect_pattern": ["a"]}).status_code == 422
    assert "1543" in expected.text and expected.text.endswith("fünf sechs sieben !")
