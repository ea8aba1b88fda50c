"""The score command."""

import json

import pytest

import s2s
from tests.helpers import run, save_model, tiny_model, write_lines


@pytest.fixture
def score(learnt, tmp_path):
    def score(sources, targets, *flags, model=learnt):
        files = "--source", write_lines(tmp_path / "s", sources), "--target", write_lines(tmp_path / "t", targets)
        return run("score", "--model", model, *files, *flags)

    return score


def test_score_formats(score, learnt, tmp_path):
    pair = ["one eleven"], ["eins elf"]
    (expected,) = s2s.Translator(learnt).score(*pair, attention=True)
    assert score(*pair).lines == [f"{-expected.logprob / 2:.3f}"]
    assert score(*pair, "--score-type logprob --length-penalty-alpha 0").lines == [f"{expected.logprob:.3f}"]
    assert score(*pair, "--output-type pair_with_score").lines == [f"{expected.score:.3f}\tone <unk>\teins <unk>"]
    fields = json.loads(score(*pair, "--output-type json --attention").lines[0])
    assert fields["logprob"] == expected.logprob == sum(fields["token_logprobs"]) and len(fields["token_logprobs"]) == 3
    assert fields["attention"] == expected.attention.tolist()
    assert score(*pair, "-o", tmp_path / "o").lines == [] and (tmp_path / "o").read_text() == f"{expected.score:.3f}\n"


def test_a_blank_side_gets_the_worst_score(score):
    pairs = ["one", "", "one"], ["", "eins", "eins"]
    result = score(*pairs)
    assert result.lines[:2] == ["inf", "inf"] and len(result.lines) == 3 and "Line 2 has a blank side" in result.err
    assert score(*pairs, "--score-type logprob").lines[0] == "-inf"
    assert json.loads(score(*pairs, "--output-type json").lines[0])["logprob"] is None


def test_score_never_cuts_silently(score, out):
    long = ["one " * 40], ["eins " * 40]
    assert len(json.loads(score(*long, "--output-type json").lines[0])["token_logprobs"]) == 41
    cut = score(*long, "--max-seq-len 4:3")
    assert cut.lines == score(["one " * 3], ["eins " * 2]).lines and "Line 1 is cut" in cut.err
    score(*long, model=save_model(tiny_model(rnn_attention_type="location"), out)).refused("line 1", "--max-seq-len 21")
    score(["one", "two"], ["eins"]).refused("has 2", "has 1")
