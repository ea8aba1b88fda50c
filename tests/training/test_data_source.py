"""A run from text keeps its token arrays, and trusts them only while the text is the same."""

import errno
import os
import shutil

import pytest

from s2s.data.prepare import build, cache, folder
from s2s.errors import WriteError
from s2s.run.data_source import DataSource
from tests.helpers import TINY, last_params, lines_of, run, snapshot, train, write_lines

FLAGS = "--tokenizer word:bpe"


@pytest.fixture(scope="module")
def unbroken(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "model"
    train(toy, folder, FLAGS).ok()
    return last_params(folder)


@pytest.fixture
def text(toy, tmp_path, out, monkeypatch):
    """The text of a run in `out` that has made 2 of its 6 updates. Its arrays stay, as after a kill."""
    monkeypatch.setattr(DataSource, "discard", lambda self: None)
    monkeypatch.setattr(cache, "SETTLED", 0)
    folder = shutil.copytree(toy, tmp_path / "text")
    train(folder, out, FLAGS, "--max-updates 2").ok()
    return folder


@pytest.fixture
def passes(text, monkeypatch):
    """The passes over the training text from now on."""
    made = []
    for name, word in (("CleanText", "read"), ("ChunkNumberer", "tokenize")):
        real = getattr(build, name)
        monkeypatch.setattr(build, name, lambda *a, real=real, word=word: made.append(word) or real(*a))
    return made


def test_untouched_text_is_not_even_read(text, out, passes, unbroken):
    assert "The text is unchanged" in train(text, out, FLAGS).ok().err
    assert passes == [] and last_params(out) == unbroken


def test_moved_text_is_read_once_but_not_tokenized(text, tmp_path, out, passes, unbroken):
    moved = shutil.copytree(text, tmp_path / "moved")
    for limit in (4, 6):
        train(moved, out, FLAGS, "--max-updates", limit).ok()
    assert passes == ["read"] and last_params(out) == unbroken


def test_fresh_files_and_pipes_are_always_read(text, out, passes, unbroken, monkeypatch):
    flags = ["-s", "-", "-t", text / "train.trg", "-vs", text / "dev.src", "-vt", text / "dev.trg", "-o", out]
    for limit in (3, 4):
        run("train", flags, TINY, FLAGS, "--max-updates", limit, stdin=(text / "train.src").read_bytes()).ok()
    monkeypatch.setattr(cache, "SETTLED", 10**6)
    train(text, out, FLAGS).ok()
    assert passes == ["read"] * 3 and last_params(out) == unbroken


def test_a_change_that_keeps_size_and_date_is_refused(text, out):
    before, info = snapshot(out), (text / "train.src").stat()
    write_lines(text / "train.src", lines_of(text / "train.src")[::-1])
    os.utime(text / "train.src", ns=(info.st_atime_ns, info.st_mtime_ns))
    train(text, out, FLAGS).refused("--source", "differs")
    assert snapshot(out) == before


def test_another_way_of_reading_is_a_change(text, out):
    train(text, out, FLAGS, "--encoding utf-16-le").refused("train.")


@pytest.mark.parametrize("loss", ["folder", "data.yaml", "source.ids.npy", "vocab.trg.0.json"])
def test_lost_or_damaged_arrays_are_made_again(text, out, passes, unbroken, loss):
    folder = out / "training_state/data"
    whole = snapshot(folder)
    shutil.rmtree(folder) if loss == "folder" else (folder / loss).write_bytes(whole[loss][:40])
    train(text, out, FLAGS).ok()
    assert passes == ["read", "tokenize"] and last_params(out) == unbroken and snapshot(folder) == whole


@pytest.mark.parametrize("flags", ["--max-seq-len 5", "--num-words 5", "--lowercase"])
def test_arrays_made_with_other_options_are_not_used(text, out, passes, unbroken, flags):
    files = ["-s", text / "train.src", "-t", text / "train.trg"]
    run("prepare_data", files, FLAGS, flags, "-o", out / "training_state/data").ok()
    passes.clear()
    train(text, out, FLAGS).ok()
    assert passes == ["read", "tokenize"] and last_params(out) == unbroken


def test_no_room_for_the_arrays_does_not_stop_training(toy, out, unbroken, monkeypatch):
    def full(path, array):
        raise WriteError(path, OSError(errno.ENOSPC, "No space left on device"))

    monkeypatch.setattr(folder, "_save_array", full)
    assert "will tokenize the text again" in train(toy, out, FLAGS).ok().err
    assert last_params(out) == unbroken and not (out / "training_state/data").exists()


def test_a_dry_run_leaves_no_file(toy, out):
    assert "100 kept" in train(toy, out, "--dry-run").ok().err and not out.exists()
