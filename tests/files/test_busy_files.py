"""Windows refuses to open a file while another process replaces it. These tests imitate that on any system."""

import builtins
import errno
import io
import os
import shutil
import time
from pathlib import Path

import pytest

from s2s import system
from tests.helpers import TINY_MEMBERS, run, write_lines


@pytest.fixture
def busy(monkeypatch):
    """Call it with a folder. Every other attempt to read one of its files then fails. It returns their names."""

    def arm(folder):
        real_open, waiting, names = open, set(), set()

        def refusing_open(file, mode="r", *arguments, **options):
            if "r" in mode and not isinstance(file, int) and Path(file).is_relative_to(folder):
                waiting.symmetric_difference_update({Path(file)})
                if Path(file) in waiting:
                    names.add(Path(file).name)
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            return real_open(file, mode, *arguments, **options)

        monkeypatch.setattr(system, "IS_WINDOWS", True)
        monkeypatch.setattr(system, "_PAUSE", 0)
        monkeypatch.setattr(builtins, "open", refusing_open)
        monkeypatch.setattr(io, "open", refusing_open)
        return names

    return arm


@pytest.mark.parametrize(
    ("command", "flags", "expected"),
    [
        ("translate", "-m {model} -i {source}", "params.best"),
        ("translate", "-m {model} -i {source} --restrict-lexicon {model}/lexicon", "lexicon"),
        ("score", "-m {model} -s {source} -t {target}", "params.best"),
        ("info", "{model}", "config.yaml"),
        ("average", "{model} -n 2 -o {new}", "metrics"),
        ("export", "-m {model} --format s2s -o {new}", "lexicon"),
        ("extract_parameters", "{model} --list-all", "params.best"),
        ("lexicon", "create -m {model} --source {source} --target {target}", "lexicon"),
    ],
)
def test_commands_wait_for_a_file_that_is_being_replaced(learnt, tmp_path, busy, command, flags, expected):
    model = shutil.copytree(learnt, tmp_path / "model")
    source, target = write_lines(tmp_path / "source", ["one two"]), write_lines(tmp_path / "target", ["eins zwei"])
    run("lexicon", "create -m", model, "--source", source, "--target", target).ok()
    paths = {"model": model, "source": source, "target": target, "new": tmp_path / "new"}
    refused = busy(model)
    run(command, *(word.format(**paths) for word in flags.split())).ok()
    assert expected in refused


def test_fine_tuning_waits_for_the_files_of_its_parent(lexicon_model, out, busy):
    refused = busy(lexicon_model)
    flags = "--max-updates 2 --workers 1 -o"
    run("train", lexicon_model.parent / "train.tsv", "--params", lexicon_model, TINY_MEMBERS, flags, out).ok()
    assert {"params.best", "config.yaml"} <= refused


def test_a_folder_is_refused_without_waiting(tmp_path, busy, monkeypatch):
    busy(tmp_path)
    monkeypatch.setattr(time, "sleep", lambda seconds: pytest.fail("it waited"))
    with pytest.raises(IsADirectoryError):
        system.open_to_read(tmp_path)
