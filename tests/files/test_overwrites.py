"""No command destroys or extends what it reads, and no message advises one that loses work."""

import contextlib
import importlib
import os
import re
import shlex
import shutil
import signal

import pytest

from s2s.errors import WriteError
from s2s.training.run_folder import RunFolder
from s2s.training.step import Updater
from tests.helpers import finish, last_params, lines_of, run, snapshot, start, train, write_lines


@pytest.fixture
def here(learnt, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("m", "other"):
        shutil.copytree(learnt, name)
    for name in ("f", "q.log", "q.trace.json", "q_1.png"):
        write_lines(tmp_path / name, ["one two"])
    for name in ("t.tsv", "m/lexicon", "fresh/log", "p/data.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_lines(tmp_path / name, ["one two\teins zwei"])
    write_lines(tmp_path / "c.yaml", ["quiet: false"])
    os.symlink("m/params.best", "soft")
    os.link("m/params.00001", "hard")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        *(f"translate -m m -o {path}" for path in ("m/params.best", "m/../m/config.yaml", "soft", "hard", "m/log")),
        *(f"translate -m m -o {path}" for path in ("other/params.best", "m/params.00099", "m/training_state/x")),
        "translate -m m --avoid-list f -o f",
        "translate -m m --restrict-lexicon key:f -o f",
        "translate -m m --config c.yaml -o c.yaml",
        "translate -m m -i q.log -o q",
        "translate -m m -i q.trace.json -o q --profile 1",
        "translate -m m -i q_1.png -o q --output-type align_plot",
        "score -m m -s f -t f -o m/vocab.trg.0.json",
        "score -m m -s f -t q.log -o q",
        "average m -o m/params.00002",
        "average m -o m/config.yaml",
        "average hard m/params.00002 -o hard",
        "lexicon -m m --pairs t.tsv -o m/params.00099",
        "prepare_data --pairs p/data.yaml -o p",
        "prepare_data --pairs fresh/log -o fresh",
        "train --pairs fresh/log --validation-pairs t.tsv -o fresh",
        "train --pairs m/lexicon --validation-pairs t.tsv -o m --overwrite-output",
        "train -d m/training_state/data --validation-pairs t.tsv -o m --overwrite-output",
    ],
)
def test_an_output_is_refused_and_nothing_changes(here, command):
    before = snapshot(here)
    result = run(*command.split(" ", 1), stdin="one\n").refused()
    assert re.search("is also an input|one of the files of|would be overwritten", result.err)
    assert snapshot(here) == before


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("translate -m m -i f", "f"),
        ("translate -m m -i f", "m/params.best"),
        ("score -m m -s f -t q.log", "q.log"),
        ("evaluate -r f -i q.log", "f"),
        ("train --pairs t.tsv --validation-pairs t.tsv -o new", "t.tsv"),
    ],
)
@pytest.mark.parametrize("redirect", [contextlib.redirect_stdout, contextlib.redirect_stderr])
def test_a_redirection_onto_an_input_is_refused(here, command, path, redirect, capsys):
    before = snapshot(here)
    name, *flags = command.split()
    with open(path, "a") as stream, redirect(stream):
        assert importlib.import_module(f"s2s.{name}").main(flags) == 2
    assert f"goes to {path}, which is also an input" in "".join(capsys.readouterr())
    assert snapshot(here) == before


def test_a_filter_does_not_feed_on_its_own_output(here):
    with open("f") as source, open("f", "a") as target:
        finish(start("translate", "-m m", stdin=source, stdout=target)).refused("standard input")
    assert lines_of(here / "f") == ["one two"]


def test_the_documented_uses_stay(here):
    os.remove("m/lexicon")
    for command in [
        "average m -o m/params.best",
        "average m -o m/params.00099",
        "lexicon -m m --pairs t.tsv",
        "lexicon -m m --pairs t.tsv -o m/lexicon",
        "translate -m m -i f -o m/test.out",
        "translate -m m -i q.log -o q --no-logfile",
        "train --config m/args.yaml -o m --max-updates 451",
        "train --config m/args.yaml -o m --max-updates 1 --overwrite-output --source-vocab m/vocab.src.0.json",
    ]:
        run(*command.split(" ", 1)).ok()


def stop_at_step(monkeypatch, number):
    step = Updater.step

    def stopping(self, batches, seed, rate_scale):
        if seed[-1] == number:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, batches, seed, rate_scale)

    monkeypatch.setattr(Updater, "step", stopping)


def test_a_stopped_run_with_overwrite_output_gives_the_command_that_resumes(toy, tmp_path, monkeypatch):
    out = tmp_path / "my model"
    train(toy, tmp_path / "unbroken", "--checkpoint-interval 2").ok()
    with monkeypatch.context() as patch:
        stop_at_step(patch, 2)
        result = train(toy, out, "--checkpoint-interval 2 --overwrite-output")
    assert result.status == 143 and "same command" not in result.err
    (command,) = re.findall("`python -m s2s.train (.+)` resumes", result.err)
    assert "Resuming from update 3" in run("train", shlex.split(command)).ok().err
    assert last_params(out) == last_params(tmp_path / "unbroken")


@pytest.mark.parametrize(("method", "advice"), [("prune", "args.yaml"), ("save_state", "--no-overwrite-output")])
def test_nor_does_a_full_disk_advise_the_same_command(toy, out, monkeypatch, method, advice):
    def fail(*_):
        raise WriteError("x", OSError(28, "No space left on device"))

    monkeypatch.setattr(RunFolder, method, fail)
    assert "same command" not in train(toy, out, "--overwrite-output").refused(advice, status=4).err


def test_a_restart_by_torchrun_does_not_erase_the_run(toy, out, monkeypatch):
    train(toy, out, "--overwrite-output").ok()
    monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", "1")
    before = snapshot(out)
    train(toy, out, "--overwrite-output").refused("--no-overwrite-output")
    assert snapshot(out) == before
