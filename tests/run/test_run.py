"""Training an ensemble: its report, resuming, tuning and odd files."""

import json
import re
import signal

import pytest

import s2s
from tests.helpers import (
    TINY_MEMBERS,
    finish,
    inflected_rows,
    on_terminal,
    pronounced_rows,
    run,
    snapshot,
    start,
    wait_for,
    write_rows,
)

BRIEFLY = f"{TINY_MEMBERS} --learning-rate-decay-length 8"


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path / "rows.tsv", pronounced_rows(40, 1))


def model_files(folder):
    """Leaves out the files that record times or commands."""
    records = ("log", "args.yaml", "tensorboard", "training_state")
    return {name: content for name, content in snapshot(folder).items() if not name.startswith(records)}


def test_it_learns_and_reports(lexicon_model):
    new = pronounced_rows(50, 2)
    results = s2s.Translator(lexicon_model).translate([word for word, _ in new])
    assert sum(result.text == phones for result, (_, phones) in zip(results, new, strict=True)) > 40
    log = (lexicon_model / "log").read_text()
    assert re.search(r"(?s)Accuracy on \d\d held-out words: \d+.*copying the input: 0.0%.*look-up", log)
    assert not (lexicon_model / "training_state/members").exists()


def test_a_finished_run_is_kept(rows, out):
    assert "gave" in run("train", rows, "-o", out, BRIEFLY).ok().err and "gave" not in (out / "log").read_text()
    before = snapshot(out)
    log = run("train", rows, "-o", out).ok().err
    assert "Nothing is left" in log and re.search("keeps its own .*--learning-rate-decay-length", log)
    assert "Nothing is left" in run("train", "--config", out / "args.yaml").ok().err
    run("train", rows, "-o", out, "--batch-size 3").refused("--batch-size", "new --output")
    run("train", rows, "-o", out, "--preset char --validation-split 2").refused("--preset auto")
    run("train", write_rows(rows, pronounced_rows(41, 1)), "-o", out).refused("training data")
    assert snapshot(out) == before
    run("train", rows, "-o", out, BRIEFLY, "--overwrite-output --no-known-words").ok()
    assert not (out / "known.json").exists()


@pytest.mark.slow
def test_the_printed_choices_and_any_cores_give_the_same_model(rows, tmp_path, out):
    (tmp_path / "chosen.yaml").write_text(run("train", rows, "-o", out, BRIEFLY, "--dry-run").ok().out)
    s2s.train_model(config=tmp_path / "chosen.yaml", workers=3)
    run("train", rows, "-o", tmp_path / "alone", BRIEFLY).ok()
    assert model_files(out) == model_files(tmp_path / "alone")


@pytest.mark.parametrize("flags", ["--learning-rate-scheduler-type cosine", "--optimizer sgd"])
def test_a_flag_overrules_one_choice_and_the_others_stay(rows, out, flags):
    chosen = run("train", rows, "-o", out, flags, "--dry-run").ok().out
    assert chosen.count(flags.split()[1]) == 1 and chosen.count("decay_length") == 6


@pytest.mark.slow
def test_it_resumes_exactly_after_signals(lexicon_model, out):
    command = lexicon_model.parent / "train.tsv", "-o", out, TINY_MEMBERS, "--learning-rate-decay-length 100"
    for member, number in (("1.0", signal.SIGKILL), ("1.3", signal.SIGINT), ("2.2", signal.SIGKILL)):
        process = start("train", *command, "--workers 2 --save-state-every 0.001")
        states = out / "training_state/members" / member / "training_state"
        wait_for(lambda states=states: any(states.glob("state.*[2-9]")), process)
        process.send_signal(number)
        done = finish(process)  # which waits for the members too, since they hold its pipes
        assert done.status == (130 if number == signal.SIGINT else -9) and "Traceback" not in done.err
    assert "Resuming" in run("train", *command).ok().err
    assert model_files(out) == model_files(lexicon_model)


@pytest.mark.slow
def test_a_terminal_shows_few_lines(rows, out):
    shown = on_terminal("train", rows, "-o", out, BRIEFLY, "--workers 2").decode()
    assert "left]" in shown and "Accuracy on" in shown and "INFO" not in shown and shown.count("\n") < 22


def test_running_text_gets_each_words_commonest_target(tmp_path, out):
    rows = [row[:2] for row in inflected_rows(30, 0)] * 2 + [("saw", "see")] * 7 + [("saw", "saw")] * 2
    done = run("train", write_rows(tmp_path / "rows.tsv", rows), "-o", out, BRIEFLY).ok()
    assert "running text" in done.err and "held-out rows" in done.err
    fields = json.loads(run("translate", "-m", out, "--nbest-size 2", stdin="Saw").out)
    assert fields["translations"] == ["See", "Saw"] and 0.6 < fields["probability"] < 7 / 9


def test_it_is_tuned_and_keeps_its_known_words(lexicon_model, tmp_path, out):
    rows = write_rows(tmp_path / "new.tsv", [("zat", "Z A T"), ("test", "T E S T"), *pronounced_rows(10, 3)])
    own = write_rows(tmp_path / "own.tsv", [("x", "E K S")])
    run("train", rows, "--params", lexicon_model, "-o", out, "--max-updates 5 --dictionary", own).ok()
    lines = run("translate", "-m", out, stdin="zat\nstint\ncent\nx").lines
    assert lines == ["Z A T", "N A I", "S E N T", "E K S"]
    run("train", rows, "--params", lexicon_model, "-o", tmp_path / "b", "--transducer-num-hidden 8").refused("hidden")
    flags = "--preset char --validation-split 2 --max-updates 2"
    run("train", rows, "--params", lexicon_model, "-o", tmp_path / "b", flags).ok()
    assert run("translate", "-m", tmp_path / "b", stdin="cent").lines == ["S E N T"]


@pytest.mark.parametrize(
    "rows",
    [
        [("cat", "K A T")],
        inflected_rows(10, 0),
        [(word, "yes") for word, _ in pronounced_rows(30, 0)],
        [("cat", phones) for _, phones in pronounced_rows(30, 0)],
        [*pronounced_rows(30, 0), ("a" * 5000, "A")],
    ],
    ids=["one row", "ten rows", "one target", "one source", "a long cell"],
)
def test_odd_files_give_a_model_that_knows_them(rows, tmp_path, out):
    path = write_rows(tmp_path / "rows.tsv", rows)
    columns = "--columns " + ",".join(["source", "target", "features"][: len(rows[0])])
    run("train", path, "-o", out, BRIEFLY, "--hallucinate 0", columns).ok()
    found = run("translate", "-m", out, "-i", path, columns).lines
    assert all((row[0], text) in [own[:2] for own in rows] for row, text in zip(rows, found, strict=True))


def test_what_cannot_be_learnt_is_refused(rows, tmp_path, out):
    run("train", write_rows(tmp_path / "long.tsv", [("a" * 5000, "b")]), "-o", out).refused("long.tsv", "5000 symbols")
    run("train", write_rows(tmp_path / "empty.tsv", []), "-o", out).refused("empty.tsv")
    run("train", tmp_path / "absent.tsv", "-o", out).refused("absent.tsv")
    run("train", rows, "-o", out, "--validation-split 40").refused("--validation-split")
    tagged = write_rows(tmp_path / "tagged.tsv", inflected_rows(30, 0))
    run("train", tagged, "-o", out, "--validation-pairs", rows).refused("rows.tsv")
    assert not out.exists()
    flags = "--initial-learning-rate 1e30 --workers 2"
    run("train", rows, "-o", out, BRIEFLY, flags).refused("diverged", "--initial-learning-rate", status=3)


def test_a_word_of_twice_the_longest_length_keeps_its_middle(lexicon_model):
    rows = [(word, phones) for word, phones in pronounced_rows(40, 7) if word[0] != "c" != word[-1]]
    groups = [rows[start : start + 4] for start in range(0, len(rows) - 3, 4)]
    words = ["".join(word for word, _ in group) for group in groups]
    assert max(map(len, words)) >= 2 * max(len(word) for word, _ in pronounced_rows(200, 1))
    answers = run("translate", "-m", lexicon_model, stdin="\n".join(words)).lines
    assert answers == [" ".join(phones for _, phones in group) for group in groups]
