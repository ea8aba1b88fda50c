"""Builds the Windows wheel, installs it under Wine, and runs a part of the suite there. `make test-windows` calls it.

Arguments go to pytest in place of the usual choice. Wine's Python and its packages are kept in the user's cache.
"""

import hashlib
import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "s2s-wine"
WINDOWS = {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt", "platform_machine": "AMD64"}
FOR_THE_TESTS = "colorama", "httpx", "hypothesis", "pytest", "pytest-timeout", "pytest-xdist"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")} | {
    "WINEPREFIX": str(CACHE / "prefix"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml=",  # Wine's own C runtime lacks functions that torch needs
    "KMP_AFFINITY": "disabled",
    "LC_ALL": "C.UTF-8",
}
TESTS = [
    "tests/windows",
    "tests/backends/cpu/test_backend.py",
    "tests/search/test_cpu.py",
    "tests/data/formats/test_reading.py",
    "tests/inference/test_filled_tables.py",
]


def call(*command, **options):
    subprocess.run(list(map(str, command)), **{"check": True, "env": ENVIRONMENT} | options)


def pins():
    """Lists what s2s and the tests need on Windows, at the versions that are installed here."""
    found, waiting = {}, [Requirement(name) for name in ("s2s[export,serve]", *FOR_THE_TESTS)]
    while waiting:
        wanted = waiting.pop()
        package = importlib.metadata.distribution(wanted.name)
        if package.name not in found:
            found[package.name] = package.version.partition("+")[0]
            settings = [WINDOWS | {"python_version": "3.11", "extra": extra} for extra in ("", *wanted.extras)]
            needs = map(Requirement, package.requires or ())
            waiting += [need for need in needs if not need.marker or any(map(need.marker.evaluate, settings))]
    return sorted(f"{name}=={version}" for name, version in found.items() if name != "s2s")


def add_bcryptprimitives(folder, work):
    """Modules written in Rust import this library, which Wine 8 lacks. Its one function has an older name too."""
    (work / "a.def").write_text("LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng=advapi32.SystemFunction036\n")
    (work / "a.c").touch()
    zig = sys.executable, "-m", "ziglang"
    call(*zig, "cc", "-target", "x86_64-windows-gnu", "-c", "-O1", "a.c", "-o", "a.obj", cwd=work)
    call(*zig, "lld-link", "/dll", "/noentry", "/machine:x64", "/def:a.def", "/out:a.dll", "a.obj", cwd=work)
    shutil.copy(work / "a.dll", folder / "bcryptprimitives.dll")


def python_for_windows(work):
    packages, folder = pins(), CACHE / "python"
    stamp = folder / hashlib.sha256(" ".join(packages).encode()).hexdigest()
    if not stamp.exists():
        shutil.rmtree(CACHE, ignore_errors=True)
        CACHE.mkdir(parents=True)
        call("wine", "winecfg", "-v", "win10", capture_output=True)
        conda = "--yes --quiet --platform win-64 --override-channels --channel conda-forge python=3.11"
        call("micromamba", "create", "--prefix", folder, *conda.split())
        flags = "--quiet --no-deps --only-binary=:all: --platform win_amd64 --python-version 3.11 --upgrade"
        call(
            sys.executable, "-m", "pip", "install", *flags.split(), "--target", folder / "Lib/site-packages", *packages
        )
        add_bcryptprimitives(folder, work)
        stamp.touch()
    return folder


def install_wheel(python, work):
    source = work / "source"
    shutil.copytree(ROOT / "s2s", source / "s2s", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    for_windows = os.environ | {"_PYTHON_HOST_PLATFORM": "win-amd64"}
    call(sys.executable, "setup.py", "--quiet", "bdist_wheel", cwd=source, env=for_windows, capture_output=True)
    (wheel,) = source.glob("dist/*-win_amd64.whl")
    kernels = [name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".so")]
    assert len(kernels) == 3, f"the wheel has only {kernels}"
    flags = "--quiet --no-index --no-deps --platform win_amd64 --upgrade"
    call(sys.executable, "-m", "pip", "install", *flags.split(), "--target", python / "Lib/site-packages", wheel)


def under_wine(python, work, *arguments):
    """Windows' Python cannot use every kind of file that Unix may give it as a standard stream, so it gets pipes."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["wine", python / "python.exe", *arguments], cwd=work, env=ENVIRONMENT, **pipes) as process:
        for line in process.stdout:
            print(line.decode(errors="replace").rstrip(), flush=True)
    if process.returncode:
        sys.exit(process.returncode)


def exchange_models(python, work):
    exchange, here = ("-m", "tests.windows.exchange"), {"cwd": ROOT, "env": os.environ}
    call(sys.executable, *exchange, "--train", work / "from-linux", **here)
    under_wine(python, work, *exchange, "--check", "from-linux", "--train", "from-windows")
    call(sys.executable, *exchange, "--check", work / "from-windows", **here)


def main():
    if platform.machine() != "x86_64" or not (shutil.which("wine") and shutil.which("micromamba")):
        print("Skipped: the tests for Windows need an x86-64 CPU, wine and micromamba.")
        return
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        python = python_for_windows(work)
        install_wheel(python, work)
        shutil.copytree(ROOT / "tests", work / "tests", ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", work)
        under_wine(python, work, "-m", "pytest", *sys.argv[1:] or ["--numprocesses", "2", "--timeout", "240", *TESTS])
        if not sys.argv[1:]:
            exchange_models(python, work)


if __name__ == "__main__":
    main()
