"""The evaluate command."""

import pytest
import sacrebleu

from tests.helpers import run, toy_pairs, write_lines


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
