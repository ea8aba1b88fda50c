import os

os.environ["OMP_NUM_THREADS"] = "1"  # tiny models gain nothing from more, here or in child processes
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import contextlib
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import filelock
import pytest
import torch
from hypothesis import HealthCheck, settings

from s2s.backends.cpu.backend import CpuBackend
from s2s.backends.cpu.library import load_build, load_library
from s2s.backends.cpu.memory import Workspace
from s2s.training.step import Updater

pytest.register_assert_rewrite("tests.helpers")

from tests import forks  # noqa: E402
from tests.helpers import (  # noqa: E402
    TINY_MEMBERS,
    child_environment,
    inflected_rows,
    pronounced_rows,
    run,
    toy_pairs,
    train,
    write_corpus,
    write_lines,
    write_rows,
)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

LEARN = (
    "--rnn-num-hidden 48 --num-embed 16 --batch-size 200 --max-updates 450 --checkpoint-interval 150 "
    "--gradient-clipping-type norm --rnn-decoder-hidden-dropout 0"
)


def pytest_configure(config):
    """Exactness is promised on a CPU, so GPUs are hidden and Triton interprets, unless tests/gpu runs by itself.

    Both settings are read once for the process, when CUDA starts and when Triton is imported.
    """
    folder = Path(__file__).resolve().parent / "gpu"
    paths = [(config.invocation_params.dir / argument.partition("::")[0]).resolve() for argument in config.args]
    if not (paths and all(path.is_relative_to(folder) for path in paths)):
        os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("triton") or "browser" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def forking(tmp_path_factory):
    """An environment in which `s2s`, `python` and $PYTHON start without importing torch again."""
    folder, script = tmp_path_factory.mktemp("bin"), forks.__file__
    for name, arguments in (("s2s", "-m s2s"), ("python", "")):
        write_lines(folder / name, ["#!/bin/sh", f'exec "{sys.executable}" -I "{script}" {arguments} "$@"']).chmod(
            0o755
        )
    with tempfile.TemporaryDirectory() as short:  # a socket's path has a limit
        command = [sys.executable, "-P", script, "--serve", f"{short}/socket"]
        with subprocess.Popen(command, env=child_environment(), stdout=subprocess.PIPE) as server:
            assert server.stdout.readline() == b"ready\n"
            paths = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "PYTHON": str(folder / "python")}
            yield child_environment(**paths, **{forks.SOCKET: f"{short}/socket"})
            server.kill()


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    """Call it with a name, and with a function that trains into a folder. All of xdist's workers share the result."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def folder_of(name, fill):
        folder = base / f"shared-{name}"
        folder.mkdir(exist_ok=True)
        with filelock.FileLock(folder / "lock"):
            if not (folder / "done").exists():
                fill(folder / "model")
                (folder / "done").touch()
        return folder / "model"

    return folder_of


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """100 training pairs, which are about 10 of the tiny batches."""
    return write_corpus(tmp_path_factory.mktemp("toy"), toy_pairs(100, 1), toy_pairs(12, 2))


@pytest.fixture(scope="session")
def big_toy(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("big_toy"), toy_pairs(1500, 1), toy_pairs(30, 2))


@pytest.fixture(scope="session")
def learnt(big_toy, trained_once):
    """A word model that has learnt the toy task. Tests must not change it."""
    flags = "--max-seq-len 12 --decode-and-evaluate -1 --metrics accuracy"
    return trained_once("learnt", lambda model: train(big_toy, model, LEARN, flags).ok())


@pytest.fixture(scope="session")
def learnt_bpe(big_toy, trained_once):
    flags = "--tokenizer word:bpe --subword-vocab-size 35 --max-updates 300"
    return trained_once("bpe", lambda model: train(big_toy, model, LEARN, flags).ok())


@pytest.fixture(scope="session")
def learnt_char(big_toy, trained_once):
    flags = "--tokenizer word:char --batch-size 500 --max-updates 120"
    return trained_once("char", lambda model: train(big_toy, model, LEARN, flags).ok())


@pytest.fixture(scope="session")
def inflector(trained_once):
    """A model with features that has learnt `inflected_rows` from 100 of them."""

    def fill(model):
        rows = write_rows(model.parent / "train.tsv", inflected_rows(100, 1))
        flags = "--preset inflection --validation-split 10 --hallucinate 2000 --rnn-num-hidden 48 --num-embed 16"
        shorter = "--learning-rate-decay-length 400 --checkpoint-interval 400 --batch-size 300"
        assert "WARNING" not in run("train", "--pairs", rows, "-o", model, flags, shorter).ok().err

    return trained_once("inflector", fill)


@pytest.fixture(scope="session")
def lexicon_model(trained_once):
    """An ensemble that learnt `pronounced_rows` from its train.tsv. `stint` is irregular; `test` has variants."""

    def fill(model):
        rows = [*pronounced_rows(200, 1), ("stint", "N A I"), ("test", "T E S T"), ("test", "T I S")]
        flags = "--learning-rate-decay-length 100"
        run("train", write_rows(model.parent / "train.tsv", rows), "-o", model, TINY_MEMBERS, flags).ok()

    return trained_once("lexicon", fill)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model"


@pytest.fixture(params=["native", pytest.param("avx2", marks=pytest.mark.slow)])
def library(request):
    best = load_library() or pytest.skip("needs the C kernels")
    if request.param == "native":
        return best
    other = load_build(request.param)
    return other if other not in (None, best) else pytest.skip("needs a CPU with AVX-512, to have a second build")


class Poisoned(Workspace):
    """Whatever a program reads before it has written it is NaN."""

    @contextlib.contextmanager
    def borrowed(self, size, will_recur):
        with super().borrowed(size, will_recur) as memory:
            memory[:size] = 255
            yield memory


@pytest.fixture
def native(library):
    backend = CpuBackend(torch.float32, library)
    backend.workspace = Poisoned()
    return backend


@pytest.fixture
def poison(monkeypatch):
    """Call it with the steps (from 0) that get a NaN gradient."""

    def arm(steps):
        gradients = Updater._gradients

        def poisoned(self, batches, divisor, seed):
            sums = gradients(self, batches, divisor, seed)
            if seed[-1] in steps:
                self.network.output.bias.grad[0] = math.nan
            return sums

        monkeypatch.setattr(Updater, "_gradients", poisoned)

    return arm


@pytest.fixture
def browser(tmp_path):
    webdriver = pytest.importorskip("selenium.webdriver", reason="needs selenium")
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    quiet = "gpu quic background-networking component-update sync dev-shm-usage"
    for argument in ("--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet.split())):
        options.add_argument(argument)
    options.add_argument(f"--user-data-dir={tmp_path}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome
