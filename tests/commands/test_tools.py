"""score, evaluate and average."""

import functools
import json

import pytest
import sacrebleu
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

import s2s
from s2s import checkpoint
from s2s.average import preference
from s2s.quality import edit_distance
from tests.helpers import run, save_model, tiny_model, toy_pairs, weights, write_lines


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


@pytest.fixture
def evaluate(tmp_path):
    def evaluate(references, systems, *flags):
        paths = [write_lines(tmp_path / f"system{k}", lines) for k, lines in enumerate(systems)]
        return run("evaluate", "--references", write_lines(tmp_path / "ref", references), "--hypotheses", paths, *flags)

    return evaluate


def test_evaluate_prints_sockeyes_line(evaluate, tmp_path):
    references, outputs = ["a b c d", "e f g h."], ["a b c d", "e f g x."]
    bleu = (7 / 8 * 5 / 6 * 3 / 4 * 1 / 2) ** 0.25
    chrf = sacrebleu.corpus_chrf(outputs, [references]).score / 100
    assert evaluate(references, [outputs]).lines == [f"{bleu:.3f}\t(-)\t{chrf:.3f}\t(-)"]
    assert evaluate(references, [outputs, references], "--metrics bleu").lines == [
        f"{(1 + bleu) / 2:.3f}\t({(1 - bleu) / 2:.3f})"
    ]
    floored = (3 / 4 * 2 / 3 * 1 / 2 * 0.5) ** 0.25
    assert evaluate(references, [outputs], "--metrics bleu --sentence --offset 0.5").lines == [
        "1.000\t(-)",
        f"{floored:.3f}\t(-)",
    ]
    assert run("evaluate", "-r", tmp_path / "ref", "--metrics wer ser", stdin="\n".join(outputs)).lines == [
        "0.125\t(-)\t0.500\t(-)"
    ]


def test_evaluate_checks_line_counts(evaluate):
    evaluate(["a", "b"], [["a"]]).refused("ref has 2", "system0 has 1")
    evaluate([], [[]]).refused("no lines")
    assert evaluate(["a", "b"], [["a"]], "--not-strict --metrics ser").lines == ["0.000\t(-)"]
    assert evaluate(["a", "b", ""], [["a", "", "", ""]], "--metrics ser").lines == ["0.500\t(-)"]


def test_evaluate_gives_standard_scores_and_significance(evaluate):
    references = [target + "." for _, target in toy_pairs(60, 0)]
    worse = [line.replace("eins", "zwei").replace("drei", "Drei") for line in references]
    metric = sacrebleu.BLEU()
    expected = metric.corpus_score(worse, [references]).score
    assert evaluate(references, [worse], "--sacrebleu --metrics bleu").lines == [
        f"BLEU|{metric.get_signature()} = {expected:.2f}"
    ]
    assert (
        "case:lc|eff:no|tok:none" in evaluate(references, [worse], "--sacrebleu --lowercase --tokenize none").lines[0]
    )
    nearly = [references[0], *worse[1:]] if worse[0] != references[0] else ["x", *worse[1:]]
    lines = evaluate(
        references, [worse, references, worse, nearly], "--significance --metrics bleu chrf ter wer ser"
    ).lines
    values = [float(line.split("p = ")[1][:-1]) for line in lines[5:]]
    assert max(values[:5]) < 0.01 and values[5:10] == [1] * 5 and min(values[10:]) > 0.05


@given(st.text("abc", max_size=9), st.text("abc", max_size=9))
@example("kitten", "sitting")
def test_edit_distance_equals_its_definition(first, second):
    @functools.cache
    def plain(a, b):
        if not (a and b):
            return len(a + b)
        return min(plain(a[1:], b) + 1, plain(a, b[1:]) + 1, plain(a[1:], b[1:]) + (a[0] != b[0]))

    assert edit_distance(first, second) == plain(first, second)


def test_averaging_strategies():
    values = dict(enumerate([9, 7, 8, 8, 8, 6, 5, 5.5, 6.5], 1))
    assert preference(values, "perplexity", "best")[:3] == [7, 8, 6]
    assert preference(values, "perplexity", "last")[:3] == [7, 6, 5]
    assert preference(values, "perplexity", "lifespan") == [2, 7, 6, 1]
    assert preference(values, "bleu", "best")[0] == 1


def test_average(learnt, learnt_bpe, tmp_path):
    result, files = tmp_path / "mean", [checkpoint.params_path(learnt, number) for number in (1, 2)]
    run("average", files, "-o", result).ok()
    first, second = weights(learnt, 1), weights(learnt, 2)
    assert_close(checkpoint.read_weights(result), {name: (first[name] + second[name]) / 2 for name in first})
    run("average", learnt, "-n 1 --strategy last --metric perplexity --output", result).ok()
    assert all(map(torch.equal, checkpoint.read_weights(result).values(), weights(learnt).values()))
    run("average", learnt_bpe, "--metric bleu -o", result).refused("bleu-val")
    run("average", files, learnt_bpe / "params.best", "-o", result).refused("different parameters")
    run("average", files, learnt / "log", "-o", result).refused("log")
