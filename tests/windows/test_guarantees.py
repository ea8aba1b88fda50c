"""The commands and their guarantees, as real processes, with nothing that only Unix has. They run under Wine too."""

import contextlib
import re
import subprocess
import sys
import threading

import pytest

import s2s
from s2s.backends.cpu.builds import TITLES
from s2s.backends.cpu.library import load_library
from s2s.data.prepare import cache
from s2s.system import IS_WINDOWS
from tests.helpers import (
    TINY,
    TINY_MEMBERS,
    accented_lines,
    child_environment,
    data_flags,
    finish,
    lines_of,
    pronounced_rows,
    run,
    start,
    wait_for,
    words,
    write_lines,
    write_rows,
)

pytestmark = pytest.mark.slow

ENSEMBLE = f"{TINY_MEMBERS} --workers 2 --learning-rate-decay-length 150"
# Runs s2s.train, and gives it Ctrl-C once the file that is named first exists.
INTERRUPTED = """
import os, signal, sys, threading, time, s2s.train

def interrupt():
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.01)
    signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt, daemon=True).start()
sys.exit(s2s.train.main(sys.argv[2:]))
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "мои слова 語").mkdir()
    return tmp_path / "мои слова 語"


@pytest.fixture
def lexicon(folder):
    return write_rows(
        folder / "λέξεις.tsv", [(word, phones.replace("S", "ʃ")) for word, phones in pronounced_rows(100, 0)]
    )


def weights(model):
    return (model / "params.best").read_bytes()


def test_the_best_kernels_are_installed():
    library = load_library()
    assert library and library.title == TITLES[library.best_build]


def test_words_survive_ctrl_c_and_a_kill_and_the_model_works_everywhere(lexicon, folder):
    whole, model = folder / "whole", folder / "модель 1"
    run("train", lexicon, "-o", whole, ENSEMBLE, "--workers 1").ok()
    arguments, members = words(lexicon, "-o", model, ENSEMBLE), model / "training_state/members"
    command = [sys.executable, "-c", INTERRUPTED, members / "1.1/training_state", *arguments]
    done = subprocess.run(command, env=child_environment(), capture_output=True, encoding="utf-8")
    assert done.returncode == 130 and "resumes" in done.stderr and "Traceback" not in done.stderr, done.stderr
    assert (members / "1.1/training_state/state.00001").exists()  # the helper has saved before it ended
    with start("train", arguments) as killed:
        wait_for((members / "1.3").exists, killed)
        run("train", arguments).refused("another trainer")
        killed.kill()
        killed.communicate(timeout=60)  # a helper that lived on would hold the pipes open
    assert "Resuming" in finish(start("train", arguments)).ok().err and weights(model) == weights(whole)

    expected = "".join(f"{result.text}\n" for result in s2s.Translator(model).translate(["sat", "cést"]))
    assert (
        "ʃ" in expected
        and finish(start("translate", "-m", model, stdin=subprocess.PIPE), "sat\r\ncést".encode()).out == expected
    )
    output = write_lines(folder / "ответы.txt", ["older"])
    run("translate", "-m", model, "-i", lexicon, "-o", output).ok()
    assert (
        run("evaluate", "--pairs", lexicon, "-i", output).lines[0].endswith("= 100.00")
        and b"\r" not in output.read_bytes()
    )
    assert len(run("score", "-m", model, "--pairs", lexicon).lines) == 100
    assert lexicon.name in finish(start("info", model)).out

    (folder / "slim").mkdir()
    run("export", "-m", model, "--format s2s -o", folder / "slim").ok()
    run("export", "-m", folder / "slim", "-o", folder / "語.onnx", "--runtime", folder / "runtime.py").ok()
    command = [sys.executable, folder / "runtime.py", folder / "語.onnx"]
    assert subprocess.run(command, input="sat\r\ncést".encode(), capture_output=True).stdout.decode() == expected


def test_lines_are_learnt_and_served(folder):
    httpx = pytest.importorskip("httpx", reason="needs httpx")
    flags = "--labeller-num-embed 16 --labeller-num-hidden 16 --learning-rate-decay-length 100"
    model = folder / "lines"
    run("train", write_rows(folder / "lines.tsv", accented_lines(200, 0)), "-o", model, flags).ok()
    sources, targets = zip(*accented_lines(10, 1), strict=True)
    with start("serve", "-m", model, "--port 0") as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line.decode())))
            answer = httpx.post(f"{url}translate", json={"text": sources}, timeout=120, trust_env=False)
        finally:
            server.kill()
    assert tuple(result["text"] for result in answer.json()["translations"]) == targets


def test_one_model_is_read_while_it_trains_and_goes_on_from_its_cached_arrays(toy, folder, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED", 0)
    model, flags = folder / "one", [*data_flags(toy), *TINY.split(), "--tokenizer", "bpe", "--subword-vocab-size", "30"]
    flags += ["-o", model, "--checkpoint-interval", "2", "--max-num-checkpoint-not-improved", "-1"]
    flags += ["--initial-learning-rate", "0.00001"]  # so that the best weights keep changing, however slow the reader
    with start("train", flags, "--max-updates 100000 --quiet") as trainer, contextlib.ExitStack() as stack:
        stack.callback(trainer.kill)
        wait_for((model / "params.best").exists, trainer)
        seen = set()
        while len(seen) < 10:
            seen.add(s2s.Translator(model).score(["one"], ["eins"])[0].score)
            assert trainer.poll() is None, trainer.stderr.read()
    updates = 2 * len(lines_of(model / "metrics")) + 4
    log = run("train", flags, f"--max-updates {updates}").ok().err
    assert "using its token arrays" in log and not (model / "training_state/data").exists()


def test_a_file_is_replaced_although_another_reader_has_it_open_for_a_moment(learnt, folder):
    output = write_lines(folder / "out.txt", ["older"])
    with contextlib.closing(output.open("rb")) as reader:
        threading.Timer(1.5, reader.close).start()
        run("translate", "-m", learnt, "-o", output, stdin="one two\n").ok()
    assert lines_of(output) == ["eins zwei"]


def test_a_reader_that_quits_ends_the_command_quietly(learnt, folder):
    with start(
        "translate", "-m", learnt, "--quiet -i", write_lines(folder / "in.txt", ["one two"] * 50_000)
    ) as process:
        assert process.stdout.readline() == b"eins zwei\n"
        process.stdout.close()
        assert process.stderr.read() == b"" and process.wait() == 0


def test_audit_and_a_dry_run(lexicon, folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    assert len(run("audit", lexicon, "--max-updates 2 --folds 2").lines) == 101
    assert lexicon.stem in finish(start("train", lexicon, "--dry-run")).ok().out


@pytest.mark.skipif(not IS_WINDOWS, reason="needs Windows")
def test_several_workers_for_one_model_are_refused(toy, out):
    run("train", data_flags(toy), TINY, "--workers 2 -o", out).refused("Windows", "--workers 1")
