import contextlib
import gzip
import io
import json
import re
import select
import subprocess

import pytest

import s2s
from s2s import translate as translate_command
from tests.helpers import (
    NUMBERS,
    child_environment,
    finish,
    lines_of,
    run,
    save_model,
    start,
    tiny_model,
    toy_pairs,
    train,
    write_corpus,
    write_lines,
)


@pytest.fixture
def translate(learnt):
    return lambda stdin, *flags: run("translate", "-m", learnt, *flags, stdin=stdin)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--batch-size 2 --chunk-size 4",
        "--batch-size 1 --chunk-size 1",
        "--override-dtype float32",
        "--override-dtype float16",
        "--precision bf16",
        "--fast",
    ],
)
def test_output_line_i_answers_input_line_i(translate, flags):
    text = "one two three\n\nfive\rsix\n \n\u200b\nten\u2028two\n\n"
    assert translate(text, flags).lines == ["eins zwei drei", "", "fünf sechs", "", "", "zehn zwei", ""]
    assert translate("", flags).lines == []


def test_two_lanes_give_the_lines_of_one(learnt):
    text = "".join(f"{source}\n" for source, _ in toy_pairs(60, 5))
    process = start("translate", "-m", learnt, "--threads 2 --batch-size 3", stdin=subprocess.PIPE)
    assert finish(process, text.encode()).lines == run("translate", "-m", learnt, stdin=text).lines


def test_override_dtype_is_another_name_for_precision(translate):
    assert "Precision: fp32." in translate("").err
    assert "Precision: fp16." in translate("", "--override-dtype float16").err
    translate("", "--override-dtype float16 --precision fp32").refused("--override-dtype", "--precision")


def test_files_in_and_out(translate, tmp_path):
    source, target = tmp_path / "in, é.gz", tmp_path / "out"
    source.write_bytes(gzip.compress("one two\r\n".encode("utf-16")))
    write_lines(target, ["old"] * 9)
    translate("", "-i", tmp_path / "absent", "-o", target).refused("absent")
    translate("", "-i", target, "-o", target).refused("also an input")
    assert lines_of(target) == ["old"] * 9
    assert translate("", "--input", source, "--output", target).lines == []
    assert lines_of(target) == ["eins zwei"] and "Processed 1 lines" in (tmp_path / "out.log").read_text()
    translate("one\n", "-o", tmp_path / "no/folder").refused("no/folder", status=4)
    translate("one\n", "-o /dev/full").refused("/dev/full", "No space", status=4)


def test_bad_bytes_stop_it_at_their_line(translate):
    result = translate(b"one two\nsix ten\ncaf\xe9\ntwo\n").refused("standard input, line 3", "--encoding")
    assert result.out == "eins zwei\nsechs zehn\n"
    assert len(translate(b"one\ncaf\xe9\n", "--encoding cp1252").lines) == 2


def test_a_long_line_is_split_with_a_warning(translate):
    result = translate("one two\n" + "six ten one " * 5, "--max-input-len 4")
    assert result.lines[1] == " ".join(["sechs zehn eins"] * 5)
    assert "Line 2 has 15 tokens in a row, more than 3" in result.err
    assert "more than 12" in translate("one " * 13).err and "Line" not in translate("one " * 12).err


def test_a_line_of_100000_words(translate):
    (line,) = translate("one two three four five " * 20_000, "--max-input-len 6 --beam-size 2").lines
    assert line == " ".join(["eins zwei drei vier fünf"] * 20_000)


def test_pieces_of_characters_are_cut_and_joined_between_words(tmp_path, out):
    pairs = [("ab ba", "xy yx"), ("abab", "xyxy"), ("ab", "xy")] * 4
    train(write_corpus(tmp_path, pairs, pairs), out, "--tokenizer char --max-seq-len 5 --max-updates 150").ok()
    assert run("translate", "-m", out, "--split-sentences", stdin="ab ba abab ab\n").lines == ["xy yx xyxy xy"]
    assert run("translate", "-m", out, "-n 5", stdin="ababab\n").lines == ["xyxyxy"]


def test_output_types(translate, learnt):
    (expected,) = s2s.Translator(learnt).translate(["one two"], attention=True)

    def printed(kind, *flags):
        return translate("one two\n\n", "--output-type", kind, *flags).lines

    assert printed("score") == [f"{expected.score:.3f}", "inf"]
    assert printed("translation_with_score") == [f"{expected.score:.3f}\teins zwei", "inf\t"]
    assert printed("translation_with_alignments", "--sure-align-threshold 0") == [
        "eins zwei\t0-0 0-1 0-2 1-0 1-1 1-2",
        "\t",
    ]
    assert printed("translation_with_alignments", "--sure-align-threshold 1")[0] == "eins zwei\t"
    head, *rows, blank = printed("translation_with_alignment_matrix")[:4]
    assert (head, blank) == (f"1 ||| eins zwei </s> ||| {expected.score:f} ||| one two ||| 2 ||| 3", "")
    assert rows == [" ".join(f"{weight:f}" for weight in expected.attention[:, k]) for k in range(2)]
    assert re.fullmatch(
        r"input=one two\toutput=eins zwei\tinput_tokens=2\toutput_tokens=2\ttranslation_time=\d\.\d{4}",
        printed("benchmark")[0],
    )
    assert printed("align_text", "--sure-align-threshold 0")[:4] == [
        " 0   1   2",
        "(*) (*) (*) one",
        "(*) (*) (*) two",
        "0:eins 1:zwei 2:</s>",
    ]
    (without_attention,) = s2s.Translator(learnt).translate(["one two"])  # another search, so other rounding
    assert printed("json") == [
        json.dumps(
            {
                "finished": True,
                "score": without_attention.score,
                "sentence_id": 1,
                "source": "one two",
                "translation": "eins zwei",
            }
        ),
        json.dumps({"finished": False, "score": None, "sentence_id": 2, "source": "", "translation": ""}),
    ]
    assert json.loads(printed("json", "--attention")[0])["attention"] == expected.attention.tolist()
    nbest = json.loads(printed("translation", "--nbest-size 3")[0])
    assert [len(nbest[key]) for key in ("translations", "scores", "alignments", "finished")] == [3] * 4
    assert nbest["scores"] == sorted(nbest["scores"]) and nbest["translations"][0] == nbest["translation"]


def test_alignment_plots(translate, tmp_path):
    translate("one $x^ 中\n\ntwo six\n", "--output-type align_plot -o", tmp_path / "plot").ok()
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["plot_1.png", "plot_3.png"]
    assert (tmp_path / "plot_1.png").read_bytes().startswith(b"\x89PNG")


def test_json_input_echoes_other_keys_as_valid_json(translate):
    line = '{"text": "one\\ntwo", "id": [1e999, "\\u2028\\ud800é"]}'
    printed, blank = translate(line + "\n\n", "--json-input --output-type json").out.splitlines()
    assert json.loads(printed)["id"] == [None, "\u2028\ud800é"] and json.loads(printed)["translation"] == "eins zwei"
    assert json.loads(blank)["sentence_id"] == 2


@pytest.mark.parametrize(
    "line",
    [
        "one",
        "[1]",
        '{"txt": "a"}',
        '{"text": "\\ud800"}',
        '{"text": "a", "avoid": "b"}',
        '{"text": "a", "factors": ["b"]}',
        "[" * 9999,
    ],
    ids=lambda line: line[:20],
)
def test_bad_json_stops_it_at_its_line(translate, line):
    assert translate('{"text": "one two"}\n' + line, "--json-input").refused("line 2").out == "eins zwei\n"


def test_three_ways_to_give_factors(out, tmp_path):
    save_model(tiny_model(factors=1, source_factors_num_embed=[4]), out)
    source, factors = write_lines(tmp_path / "s", ["a b", "", "c"]), write_lines(tmp_path / "f", ["d e", "", "f"])

    def translate(stdin, *flags):
        return run("translate", "-m", out, "--output-type translation_with_score", *flags, stdin=stdin)

    expected = translate("", "-i", source, "--input-factors", factors).lines
    assert translate("a|d b|e\n\nc|f\n").lines == expected != translate("a|a b|a\n\nc|a\n").lines
    assert translate('{"text": "a b", "factors": ["d e"]}', "--json-input").lines == expected[:1]
    assert translate("a|d b|e\nc\n").refused("line 2", "--input-factors").out == expected[0] + "\n"
    for lines, mention in (
        (["d e", "", "f g"], "f, line 3"),
        (["d e"], "before line 3"),
        (["d e", "", "f", "g"], "has 4"),
    ):
        translate("", "-i", source, "-if", write_lines(factors, lines)).refused(mention)


def test_checkpoints_and_ensembles(learnt, toy, out):
    def translate(*flags):
        return run("translate", "--output-type score", *flags, stdin="one two\n" + "six " * 20)

    first, third, both = (
        translate("--models", [learnt] * len(c.split()), "--checkpoints", c).lines for c in ("1", "3", "1 3")
    )
    assert len({first[0], third[0], both[0]}) == 3
    translate("-m", learnt, "-c 9").refused("params.00009", "[1, 2, 3]")
    translate("-m", learnt, "-c 1 2").refused("--checkpoints")
    translate("-m", toy).refused("not a model folder")
    train(toy, out, "--tokenizer char:word --target-vocab", learnt / "vocab.trg.0.json").ok()
    assert len(translate("-m", learnt, out, "--ensemble-mode log_linear").lines) == 2


def test_an_open_pipe_is_answered_line_by_line_in_any_locale(learnt):
    environment = child_environment(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0", PYTHONIOENCODING="ascii")
    process = start("translate", "-m", learnt, stdin=subprocess.PIPE, env=environment, bufsize=0)
    for word in ("five", "two"):
        process.stdin.write(f"{word}\xa0one\n".encode())
        assert select.select([process.stdout], [], [], 120)[0]
        assert process.stdout.readline().decode() == f"{NUMBERS[word]} eins\n"
    assert finish(process).status == 0


def test_accented_paths_in_an_ascii_locale(learnt, tmp_path):
    environment = child_environment(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    source = tmp_path / "é, 中"
    source.write_bytes(b"five one\n\xff")
    config = write_lines(tmp_path / "ü.yaml", [f'input: "{source}"'])
    result = finish(start("translate", "-m", learnt, "--config", config, env=environment))
    assert result.refused(f"{source}, line 2").out == "fünf eins\n"


def test_a_closed_output_ends_it_quietly(learnt, tmp_path):
    process = start("translate", "-m", learnt, "--quiet -i", write_lines(tmp_path / "in", ["one two six"] * 50_000))
    assert process.stdout.readline() == b"eins zwei sechs\n"
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_long_file_shows_progress_on_a_terminal(learnt, tmp_path, monkeypatch):
    monkeypatch.setattr("s2s.cli.progress.DELAY", 0)
    source = write_lines(tmp_path / "in", ["one two three four five six"] * 40)
    flags = ["-m", str(learnt), "-i", str(source), "-o", str(tmp_path / "out")]
    for is_terminal in (True, False):
        screen = io.StringIO()
        screen.isatty = lambda answer=is_terminal: answer
        with contextlib.redirect_stderr(screen):
            assert translate_command.main(flags) == 0
        assert bool(re.search(r"\d+/40 ", screen.getvalue())) == is_terminal
