"""The kernels as built for other CPUs, the choice among the builds, and installs."""

import contextlib
import ctypes
import importlib.util
import mmap
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from s2s.backends import get_backend
from s2s.backends.cpu import library as loading
from s2s.backends.cpu import program
from s2s.backends.cpu.backend import CpuBackend
from s2s.backends.cpu.builds import SOURCES, UNIT, compiler_flags
from s2s.errors import InputError
from tests.backends.cpu.test_recordings import every_dropout
from tests.backends.fused.test_backend import SHAPES, assert_backends_agree
from tests.helpers import TINY, data_flags, tiny_model
from tests.variety import RECORDED

ROOT = Path(__file__).parents[3]
ADDRESS, SIZE = 0x2000_0000_00, 2**26  # of the memory that an emulated process shares
EMULATORS = {
    "neon": ("aarch64-linux-gnu-gcc", ["qemu-aarch64"]),
    "baseline": ("gcc", ["qemu-x86_64", "-cpu", "Nehalem"]),
}
WIDE = {"rnn_num_hidden": 38, "num_embed": 21, "rnn_attention_num_hidden": 19, "transducer_num_joint": 35}
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86")


@pytest.fixture
def choosing(monkeypatch):
    """Libraries are looked for anew."""
    monkeypatch.setattr(loading, "load_build", loading.load_build.__wrapped__)
    monkeypatch.setattr("s2s.backends.load_library", loading.load_library.__wrapped__)


@on_x86
def test_a_variable_limits_the_build(library, choosing, monkeypatch):
    for value, name in {"0": "fused", "baseline": "fused (C kernels for x86-64)"}.items():
        monkeypatch.setenv("S2S_NATIVE", value)
        assert str(get_backend("auto")) == name
    monkeypatch.setenv("S2S_NATIVE", "neon")
    with pytest.raises(InputError, match="S2S_NATIVE=neon"):
        get_backend("auto")


@pytest.mark.parametrize("fault", ["missing", "stale"])
def test_without_its_kernels_s2s_says_so_and_torch_does_the_work(fault, choosing, monkeypatch, tmp_path, caplog):
    monkeypatch.delenv("S2S_NATIVE", raising=False)
    monkeypatch.setattr(loading, *(("FOLDER", tmp_path) if fault == "missing" else ("sources_digest", lambda: 0)))
    assert str(get_backend("auto")) == "fused" and "slower" in caplog.text


@pytest.fixture(scope="module", params=EMULATORS)
def emulated(request, tmp_path_factory):
    """The command that runs one build's kernels."""
    compiler, emulator = EMULATORS[request.param]
    if platform.machine() != "x86_64" or not (shutil.which(compiler) and shutil.which(emulator[0])):
        pytest.skip(f"needs x86, {compiler} and qemu-user")
    path, source = tmp_path_factory.mktemp("emulated") / request.param, Path(__file__).with_name("emulated.c")
    flags = [*compiler_flags(request.param), "-static", f"-I{SOURCES}"]
    subprocess.run([compiler, *flags, source, "-o", path, "-lm"], check=True)
    return request.param, [*emulator, path]


@contextlib.contextmanager
def programs_run_by(command, folder, monkeypatch):
    """Each run's memory is copied to the other process and back, and its addresses are moved with it."""
    path = folder / "memory"
    with open(path, "w+b") as file:
        file.truncate(SIZE)
        shared = np.frombuffer(mmap.mmap(file.fileno(), SIZE), np.uint8)
    runs = []

    def run_there(run):
        arrays = [run.memory[: SIZE // 2], *(x.detach().numpy() if torch.is_tensor(x) else x for x in run.arrays)]
        spans, words, end = [(x.ctypes.data, x.nbytes) for x in arrays], run.words.copy(), run.words.nbytes
        places = []
        for start, size in spans:
            places.append(end := end + -end % 64)
            inside = (run.words >= start) & (run.words < start + size)
            words[inside] = run.words[inside] - start + ADDRESS + end
            ctypes.memmove(shared.ctypes.data + end, start, size)
            end += size
        shared[: words.nbytes] = words.view(np.uint8)
        call = np.zeros(49, np.int64)
        call[:3] = run.library.kernels["program"].number, ADDRESS, len(words)
        child.stdin.write(call.tobytes())
        assert child.stdout.read(1) == b"\0"
        for (start, size), place in zip(spans, places, strict=True):
            ctypes.memmove(start, shared.ctypes.data + place, size)
        runs.append(len(words))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, path, str(SIZE), str(ADDRESS)], **pipes) as child:
        monkeypatch.setattr(program.Run, "__call__", run_there)
        yield runs


@pytest.mark.slow
def test_emulated_builds_equal_the_reference(emulated, tmp_path, monkeypatch):
    library = loading.load_library() or pytest.skip("needs the C kernels")
    names = ["lstm-all", "lnglstm-all", "gru-all", "lngru-all", "lnggru-all", "copy-all", "transducer-all"]
    with programs_run_by(emulated[1], tmp_path, monkeypatch) as runs:
        for name in names:
            network = tiny_model(spread=0.05, **RECORDED[name] | WIDE).network
            backend = CpuBackend(torch.float32, library)
            assert_backends_agree(network, every_dropout(network), SHAPES[:3], backend, rtol=2e-3, atol=2e-3)
    assert len(runs) == 6 * len(names)


@pytest.mark.slow
def test_each_cpu_gets_the_best_build_that_it_runs(emulated):
    build, (emulator, *_, path) = emulated
    cpus = {"max": "neon"} if build == "neon" else {"Nehalem": "baseline", "SandyBridge": "baseline", "Haswell": "avx2"}
    for cpu, best in cpus.items():
        assert subprocess.run([emulator, "-cpu", cpu, path], capture_output=True, text=True).stdout == f"{best}\n"


@pytest.mark.slow
def test_the_build_for_apple_silicon_compiles(tmp_path):
    if not importlib.util.find_spec("ziglang"):
        pytest.skip("needs ziglang")
    command = [
        sys.executable,
        "-m",
        "ziglang",
        "cc",
        "-target",
        "aarch64-macos",
        "-shared",
        "-Werror",
        "-Wno-pass-failed",
    ]
    environment = os.environ | {"ZIG_GLOBAL_CACHE_DIR": str(tmp_path), "ZIG_LOCAL_CACHE_DIR": str(tmp_path)}
    subprocess.run([*command, *compiler_flags("neon"), UNIT, "-o", tmp_path / "a.dylib"], check=True, env=environment)
    assert (tmp_path / "a.dylib").read_bytes()[:8] == bytes.fromhex("cffaedfe0c000001")  # Mach-O, for arm64


def train_from(folder, toy, work):
    """With the s2s that is installed in that folder, and no program on the PATH."""
    flags = [*map(str, data_flags(toy)), *TINY.split(), "-o", work / "model"]
    environment = {"PYTHONPATH": str(folder), "PATH": "", "HOME": str(work), "OMP_NUM_THREADS": "1"}
    where = subprocess.check_output(
        [sys.executable, "-c", "import s2s; print(s2s.__file__)"], env=environment, cwd=work
    )
    assert Path(where.decode().strip()).is_relative_to(folder)
    command = [sys.executable, "-m", "s2s", "train", *flags]
    return subprocess.run(command, env=environment, cwd=work, capture_output=True, text=True, check=True).stderr


@pytest.mark.slow
@pytest.mark.parametrize("has_a_compiler", [True, False])
def test_an_install_from_a_git_url_trains_with_nothing_to_compile(has_a_compiler, toy, tmp_path):
    """pip builds a wheel, and installs that."""
    if not (shutil.which("git") and shutil.which("cc")):
        pytest.skip("needs git and a C compiler")
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "s2s", repository / "s2s", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, repository)
    for step in ("init", "add .", "-c user.name=s2s -c user.email=s2s@example.com commit -m All"):
        subprocess.run(["git", *step.split()], cwd=repository, check=True, capture_output=True)
    flags = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--no-cache-dir", "--target"]
    command = [sys.executable, "-m", "pip", "install", *flags, tmp_path / "site", f"git+{repository.as_uri()}"]
    subprocess.run(command, check=True, env=os.environ | ({} if has_a_compiler else {"CC": "false"}))
    assert "Tag: py3-none-" in next((tmp_path / "site").glob("s2s-*/WHEEL")).read_text()
    log = train_from(tmp_path / "site", toy, tmp_path)
    assert ("C kernels for" in log, "slower" in log) == (has_a_compiler, not has_a_compiler)
