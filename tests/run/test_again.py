"""Running the command again: a higher limit, a new dictionary, a damaged model, and a kill at any moment."""

import shutil
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import (
    ROOT,
    TINY_MEMBERS,
    child_environment,
    column,
    pronounced_rows,
    run,
    toy_pairs,
    words,
    write_lines,
    write_rows,
)
from tests.run.test_run import BRIEFLY, model_files


@pytest.fixture(scope="module")
def whole(trained_once):
    """An ensemble that was trained without a limit, on the rows.tsv beside it."""

    def fill(model):
        run("train", write_rows(model.parent / "rows.tsv", pronounced_rows(40, 1)), "-o", model, BRIEFLY).ok()

    return trained_once("whole", fill)


@pytest.fixture
def again(whole, out):
    return lambda *flags: run("train", whole.parent / "rows.tsv", "-o", out, BRIEFLY, *flags)


@pytest.mark.parametrize(
    "limit",
    [
        "--max-seconds 0",
        "--max-updates 3",
        *(pytest.param(limit, marks=pytest.mark.slow) for limit in ("--max-num-epochs 2", "--max-samples 70")),
    ],
)
def test_a_dropped_limit_gives_the_full_training(whole, again, out, limit):
    assert "With a higher limit or none, the command goes on" in again(limit).ok().err
    assert "Nothing is left" in again(limit).ok().err
    log = again().ok().err
    assert "Resuming" in log and "A limit ended" not in log
    assert log.count("Training: member") == log.count("is done after 8 updates") == 6
    assert "Nothing is left" in again().ok().err


def test_a_higher_limit_trains_further(again):
    again("--max-updates 2").ok()
    assert again("--max-updates 5").ok().err.count("is done after 5 updates") == 6
    assert "Nothing is left" in again("--max-updates 4").ok().err


def test_a_sentence_model_goes_on_after_its_budget(tmp_path, out):
    rows = write_rows(tmp_path / "rows.tsv", toy_pairs(50, 0))
    command = "train", rows, "-o", out, "--rnn-num-hidden 8 --num-embed 8 --learning-rate-decay-length 20"
    log = run(*command, "--max-seconds 0").ok().err
    assert "too small to learn in" in log and "chrF on 5 held-out sentences" in log and "does not beat" in log
    run(*command).ok()
    assert column(out, "updates")[-1] == 20


def test_a_new_dictionary_is_stored(whole, again, tmp_path, out):
    shutil.copytree(whole, out)
    for phones in ("E K S", "I K S"):
        again("--dictionary", write_rows(tmp_path / "own.tsv", [("x", phones)])).ok()
        assert run("translate", "-m", out, stdin="x").lines == [phones]
    again().ok()
    assert run("translate", "-m", out, stdin="x").lines == ["I K S"]
    assert (out / "params.best").read_bytes() == (whole / "params.best").read_bytes()


def test_the_table_is_dropped_and_brought_back_without_training(whole, again, out):
    shutil.copytree(whole, out)
    again("--no-known-words").ok()
    again().ok()
    assert not (out / "known.json").exists()
    assert "holds 40 training rows" in again("--known-words").ok().err
    assert model_files(out) == model_files(whole)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:999])])
def test_damaged_weights_are_written_again(whole, again, out, damage):
    damage(shutil.copytree(whole, out) / "params.best")
    assert "training the model again" in again().ok().err
    assert model_files(out) == model_files(whole)


def test_the_seed_changes_only_the_training(whole, again, out):
    def held_out(log):
        return {line.split()[0] for line in log.splitlines() if " gave " in line}

    first = again("--initial-learning-rate 1e-9").ok().err
    weights = (out / "params.best").read_bytes()
    second = again("--initial-learning-rate 1e-9 --seed 2 --overwrite-output").ok().err
    assert len(held_out(first)) == 4 and held_out(first) == held_out(second)
    assert (out / "params.best").read_bytes() != weights


def test_each_member_has_its_curves(whole):
    folders = sorted((whole / "tensorboard").iterdir())
    assert [folder.name for folder in folders[:2]] == ["1-forward-attention", "1-forward-attention-second-stage"]
    curves = [EventAccumulator(str(folder)).Reload().Scalars("perplexity-val") for folder in folders[::2]]
    assert [[point.step for point in curve][-1] for curve in curves] == [8] * 6


def test_an_unfinished_parent_is_said_to_be_so(whole, out):
    parent = ROOT / "tests/fixtures/auto-v1/words-stopped"
    run("train", whole.parent / "rows.tsv", "-o", out, "--params", parent).refused("unfinished")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("members", "sizes"),
    [
        ("[{family: transducer}, {family: recurrent, backward: true}]", TINY_MEMBERS),
        ("[{family: ngram}, {family: labeller}]", "--labeller-num-hidden 8"),
    ],
)
def test_a_kill_at_each_stage_of_writing_an_ensemble(whole, tmp_path, members, sizes):
    config = write_lines(tmp_path / "two.yaml", ["preset: auto", f"members: {members}"])
    flags = "--config", config, sizes, "--checkpoint-interval 2"
    schedule = "--learning-rate-scheduler-type linear --learning-rate-decay-length 4"
    command, killed = words(whole.parent / "rows.tsv", *flags, schedule), tmp_path / "killed"
    run("train", command, "-o", tmp_path / "unbroken").ok()
    line = [sys.executable, ROOT / "tests/training/killer.py", killed, "1", *command]
    subprocess.run(line, env=child_environment(), check=True, timeout=600)
    folders = list(killed.iterdir())
    assert len(folders) > 50
    for folder in folders:
        if (folder / "params.best").exists():
            assert run("translate", "-m", folder, stdin="cat\n").lines
        run("train", command, "-o", folder).ok()
        assert model_files(folder) == model_files(tmp_path / "unbroken"), folder
