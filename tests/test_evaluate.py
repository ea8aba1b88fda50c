"""The evaluate command."""

import tracemalloc

import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

from s2s.metrics import evaluation
from s2s.metrics.scores import MAX_TER_WORDS
from tests.helpers import TINY, metrics, run, toy_pairs, write_lines, write_rows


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
    assert evaluate(references, [outputs], "--no-sacrebleu").lines == [f"{bleu:.3f}\t(-)\t{chrf:.3f}\t(-)"]
    assert evaluate(references, [outputs, references], "--no-sacrebleu --metrics bleu").lines == [
        f"{(1 + bleu) / 2:.3f}\t{(1 - bleu) / 2**0.5:.3f}"
    ]
    floored = (3 / 4 * 2 / 3 * 1 / 2 * 0.5) ** 0.25
    assert evaluate(references, [outputs], "--metrics bleu --sentence --offset 0.5").lines == [
        "1.000\t(-)",
        f"{floored:.3f}\t(-)",
    ]
    assert run(
        "evaluate", "-r", tmp_path / "ref", "--no-sacrebleu --metrics wer ser", stdin="\n".join(outputs)
    ).lines == ["0.125\t(-)\t0.500\t(-)"]


def test_evaluate_checks_line_counts(evaluate):
    evaluate(["a", "b"], [["a"]]).refused("ref has 2", "system0 has 1")
    evaluate([], [[]]).refused("no lines")
    assert evaluate(["a", "b"], [["a"]], "--not-strict --metrics ser").lines == ["SER|unit:line|case:mixed = 0.00"]
    assert scores(evaluate(["a", "b", ""], [["a", "", "", ""]], "--metrics ser")) == [50]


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


def scores(result):
    return [float(line.split(" = ")[1].split()[0]) for line in result.lines]


ALL = "--sacrebleu --metrics bleu chrf ter wer ser"


def test_several_references(tmp_path):
    first, second = ["a b c d", "e f g h"], ["w x y z", ""]
    one, two = write_lines(tmp_path / "one", first), write_lines(tmp_path / "two", second)
    for flags in (["-r", one, "-r", two], ["-r", two, one]):
        assert scores(run("evaluate", ALL, "-i", one, flags)) == [100, 100, 0, 0, 0]
    outputs = ["a b y z", "e f g h"]
    expected = sacrebleu.corpus_bleu(outputs, [first, [second[0], None]]).score
    flags = "-i", write_lines(tmp_path / "out", outputs), "-i", one, "-r", one, two
    assert scores(run("evaluate", "--significance --metrics bleu wer", *flags)) == [round(expected, 2), 25, 100, 0]
    run("evaluate", "-i", one, "-r", one, write_lines(tmp_path / "short", ["a"])).refused("short has 1")


def test_rows_that_share_a_source_share_their_references(tmp_path):
    rows = [("read", "r i d"), ("cat", "k a t"), ("read", "r e d")]
    table = write_lines(tmp_path / "test.tsv", map("\t".join, rows))
    source, target = (write_lines(tmp_path / str(k), side) for k, side in enumerate(zip(*rows, strict=True)))
    for given in (["--pairs", table], ["--source", source, "-r", target]):
        flags = given, "--sacrebleu --metrics ser wer"
        assert scores(run("evaluate", *flags, stdin="r e d\nk a t\nr e d\n")) == [0, 0]
        assert scores(run("evaluate", *flags, stdin="r o d\nk a t\nr o d\n")) == [50, 16.67]
        assert run("evaluate", *flags, "--sentence", stdin="r e d\nk a t\nr e d\n").lines == ["0.00\t0.00"] * 3


def test_a_signature_shows_that_accents_were_normalised(evaluate):
    references, outputs = ["\u0958लम से लिखो यह बात"], ["\u0915\u093cलम से लिखो यह बात"]
    flags = "--sacrebleu --metrics bleu"
    assert evaluate(references, [outputs], flags).lines[0].endswith("|unicode:nfc = 100.00")
    metric = sacrebleu.BLEU()
    expected = metric.corpus_score(outputs, [references]).score
    (line,) = evaluate(references, [outputs], flags, "--unicode-normalization none").lines
    assert line == f"BLEU|{metric.get_signature()} = {expected:.2f}" and expected < 100


def test_error_rates_of_chinese_count_characters(evaluate):
    texts = ["我今天很高兴"], [["我今天很高心"]]
    assert scores(evaluate(*texts, "--sacrebleu --metrics ter wer --tokenize zh")) == [16.67, 16.67]
    assert "give --sacrebleu" in evaluate(*texts, "--no-sacrebleu --tokenize zh").ok().err


def test_ter_has_a_limit(evaluate):
    long = " ".join(["a"] * (MAX_TER_WORDS + 1))
    evaluate(["a", "a"], [["a", long]], "--metrics ter").refused("system0, line 2", MAX_TER_WORDS)
    evaluate([long], [["a"]], "--metrics ter").refused("references, line 1")
    evaluate([long], [[long]], "--metrics wer bleu chrf").ok()


def test_accuracy_and_character_error_rate_from_rows(tmp_path):
    rows = ["walk\twalked\tV;PST", "walk\twalks\tV;PRS", "dream\tdreamt\tV;PST", "dream\tdreamed\tV;PST"]
    outputs = ["walked", "walked", "dreamed", "dreamed"]
    expected = ["Accuracy|unit:line|case:mixed = 66.67", "CER|unit:character|case:mixed = 11.11"]  # 2 of 6 + 5 + 7
    flags = "--columns source,target,features --metrics accuracy cer --sacrebleu"
    for flag in ("-r", "--pairs"):
        table = write_lines(tmp_path / "rows", rows)
        assert run("evaluate", flag, table, flags, stdin="\n".join(outputs)).lines == expected
    table = write_lines(tmp_path / "rows", ["lemma\tform\ttags", *rows[:2], "", *rows[2:]])
    for lines in (outputs, ["lemmas", *outputs[:2], "", *outputs[2:]]):  # translate answers every line
        assert run("evaluate", "-r", table, flags, stdin="\n".join(lines)).lines == expected
    run("evaluate", "-r", table, flags, stdin="\n".join(outputs + outputs[:1])).refused("line counts")
    run("evaluate", "-r", table, stdin="\n".join(outputs)).refused("--columns")


SENTENCES = [target.capitalize() + "." for _, target in toy_pairs(200, 0)]
WORSE = [line.replace("eins", "zwei") for line in SENTENCES]


def test_without_flags_sentences_get_sacrebleus_scores_whatever_the_chunks(evaluate, monkeypatch):
    monkeypatch.setattr(evaluation, "_CHUNK_CHARACTERS", 500)
    expected = []
    for label, metric in (("BLEU", sacrebleu.BLEU()), ("chrF2", sacrebleu.CHRF())):
        score = metric.corpus_score(WORSE, [SENTENCES]).score
        expected.append(f"{label}|{metric.get_signature()} = {score:.2f}")
    assert evaluate(SENTENCES, [WORSE]).lines == expected


def test_without_flags_words_get_accuracy_and_an_edit_rate(evaluate):
    accuracy = "Accuracy|unit:line|case:mixed = 50.00"
    assert evaluate(["cat", "mice"], [["cat", "mise"]]).lines == [accuracy, "CER|unit:character|case:mixed = 14.29"]
    assert evaluate(["K AE T", "M AY"], [["K AE T", "M IY"]]).lines == [accuracy, "PER|unit:symbol|case:mixed = 20.00"]


@pytest.mark.parametrize(
    ("line", "tokenizer"), [("我今天很高兴见到你。", "zh"), ("今日はとても良い天気ですね。", "char")]
)
def test_without_flags_unspaced_text_is_cut_for_bleu(evaluate, line, tokenizer):
    result = evaluate([line], [[line[:-2] + "。"]])
    assert f"tok:{tokenizer}" in result.lines[0] and scores(result)[0] > 60


def test_a_p_value_is_sacrebleus(evaluate):
    other = [line.replace("drei", "zwei") for line in SENTENCES]
    test = PairedTest([("a", WORSE), ("b", other)], {"BLEU": sacrebleu.BLEU()}, [SENTENCES], "bs", 1000)
    line = evaluate(SENTENCES, [WORSE, other], "--significance --metrics bleu").lines[1]
    assert float(line.split("p = ")[1][:-1]) == pytest.approx(test()[1]["BLEU"][1].p_value, abs=2e-3)


def test_blank_lines_between_sentences_are_not_counted(evaluate):
    assert scores(evaluate(["a", "", "b", "", "c", ""], [["a", "", "x", "", "c", "y"]], "--metrics accuracy")) == [50]


def test_a_no_break_space_is_not_a_space(evaluate):
    assert scores(evaluate(["1\u202f000", "a b"], [["1 000", " a  b"]], "--metrics accuracy")) == [50]


def test_the_best_output_in_json_is_scored(learnt, evaluate):
    lines = run("translate", "-m", learnt, "--nbest-size 2", stdin="one two\n\nsix ten\n").lines
    assert scores(evaluate(["eins zwei", "", "sechs zehn"], [lines], "--metrics accuracy")) == [100, 100]


OTHERS = [(f"w{k}", "v") for k in range(36)]


@pytest.mark.parametrize(
    ("rows", "outputs", "accuracy"),
    [
        ([("a", "x"), ("b", "y"), ("a", "z")], "xqx", 50),  # a lexicon
        ([("a", "x"), ("b", "y"), ("a", "x"), ("a", "z"), *OTHERS], "xqxx" + "v" * 36, 100 * 38 / 39),
        ([("a", "x"), ("b", "y"), ("a", "x"), ("a", "z")], "xqxx", 50),  # running text
        ([("a", "x"), ("b", "y"), ("a", "x"), ("a", "x")], "xqxx", 75),
    ],
)
def test_a_lexicons_variants_are_one_item_and_running_text_counts_every_token(tmp_path, rows, outputs, accuracy):
    result = run("evaluate", "--pairs", write_rows(tmp_path / "rows", rows), stdin="\n".join(outputs))
    assert scores(result)[0] == round(accuracy, 2)


@pytest.mark.parametrize("last", [("a", "y", "PL;N"), ("a", "y", "N;PL")])
def test_validation_counts_as_evaluate_does(tmp_path, out, last):
    rows, columns = write_rows(tmp_path / "rows", [("a", "x", "N;PL"), last]), "--columns source,target,features"
    flags = TINY, "--max-updates 50 --decode-and-evaluate -1", columns
    run("train", "--pairs", rows, "--validation-pairs", rows, "-o", out, *flags).ok()
    outputs = run("translate", "-m", out, "-i", rows).out
    wrong = 50 * (last[2] == "PL;N")
    assert scores(run("evaluate", "--pairs", rows, columns, "--metrics ser", stdin=outputs)) == [wrong]
    assert metrics(out)[-1]["ser-val"] == wrong


def test_memory_does_not_grow_with_the_lines(tmp_path, monkeypatch):
    monkeypatch.setattr("s2s.data.spool.IN_MEMORY", 1000)
    peaks = []
    for count in (10, 6000, 18000):
        rows = write_rows(tmp_path / "rows", [(f"word{k // 2}", f"form{k}") for k in range(count)])
        outputs = write_lines(tmp_path / "outputs", [f"form{k // 2 * 2}" for k in range(count)])
        monkeypatch.setattr(evaluation, "_CHUNK_CHARACTERS", 5000)
        monkeypatch.setattr("s2s.data.reader._BLOCK", 4096)
        tracemalloc.start()
        assert scores(run("evaluate", "--pairs", rows, "-i", outputs))[0] == 100
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
