"""Compiles the C kernels for this CPU, keeps the result in the user's cache, and loads it."""

import contextlib
import ctypes
import functools
import hashlib
import logging
import os
import platform
import re
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch

from s2s.backends import host
from s2s.backends.host import cache_folder

logger = logging.getLogger("s2s.device")

SOURCES = Path(__file__).parent
FLAGS = "-O3 -shared -fPIC -std=gnu11 -fopenmp-simd -ffp-contract=fast -fno-math-errno -fno-trapping-math"
THIS_CPU = "-march=native -mprefer-vector-width=512"
_TYPES = {"n": ctypes.c_long, "p": ctypes.c_void_p, "d": ctypes.c_double}
_SIGNATURES = {  # after the number of threads
    "pack": "npnnnnp",
    "multiply": "nnnnpnnpppnpp",
    "cell": "nnnn" + 13 * "p",
    "attention": "nnnnnn" + 13 * "p",
    "cross_entropy": "pnnpdnp",
    "lattice": "pnnnn" + 7 * "p",
    "log_softmax": "pnn",
    "top": "pnnnpp",
    "listed_logits": "npppnnnn" + 5 * "p",
    "tanh_all": "ppn",
    "combine": "nnpnppnpnpn",
    "search": "pn",
    "run_program": "pnnnn",
}


class Library:
    def __init__(self, path: Path) -> None:
        compiled = ctypes.CDLL(str(path))
        compiled.use_threads_of(host.openmp_entry())
        self.width: int = compiled.panel_width()
        self.kinds: int = compiled.product_kinds()
        self.functions = {name: getattr(compiled, name) for name in _SIGNATURES}
        self.addresses = {
            name: ctypes.cast(entry, ctypes.c_void_p).value or 0 for name, entry in self.functions.items()
        }
        for name, letters in _SIGNATURES.items():
            self.functions[name].argtypes = [_TYPES[letter] for letter in "n" + letters]

    def __call__(self, name: str, *arguments: Any) -> None:
        """A tensor is passed as its address: the caller answers for its type and layout."""
        plain = [part.data_ptr() if isinstance(part, torch.Tensor) else part for part in arguments]
        threads = torch.get_num_threads()
        if threads == 2 and host.crowded:  # larger teams stay whole: each change of size would start threads anew
            threads = 1
        if self.functions[name](threads, *plain):
            raise MemoryError


@functools.cache
def cpu_description() -> str:
    """The maker, model and features of the first core, or nothing where they cannot be read."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo", encoding="ascii", errors="replace") as file:
        return " ".join(re.findall(r"^(?:vendor_id|model|flags)\s*:(.*)", file.read(8192).split("\n\n")[0], re.M))
    return ""


def _compile(target: str, path: Path) -> None:
    """Several processes may do this at once, so the file appears whole or not at all."""
    unit = "".join(f'#include "{source.name}"\n' for source in sorted(SOURCES.glob("*.c")))
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        built = Path(folder) / path.name
        command = [*compiler, *FLAGS.split(), *target.split(), f"-I{SOURCES}", "-xc", "-", "-o", str(built), "-lm"]
        subprocess.run(command, input=unit.encode(), capture_output=True, check=True, timeout=300)
        with built.open("r+b") as file:
            file.write(hashlib.sha256(file.read()).digest())  # the loader ignores what follows the library
            file.flush()
            os.fsync(file.fileno())
        built.replace(path)


def _is_whole(path: Path) -> bool:
    """Loading a library that was cut short would end the process with a bus error."""
    content = path.read_bytes()
    return hashlib.sha256(content[:-32]).digest() == content[-32:]


def _load(target: str) -> Library:
    digest = hashlib.sha256(f"{FLAGS} {target} {cpu_description()} {platform.libc_ver()}".encode())
    for source in sorted(SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    name = f"kernels-{digest.hexdigest()[:20]}.so"
    with contextlib.suppress(OSError, RuntimeError):  # no home, a read-only one, or one that may not hold programs
        cached = cache_folder() / name
        with contextlib.suppress(OSError):
            if _is_whole(cached):
                return Library(cached)
        cached.parent.mkdir(parents=True, exist_ok=True)
        _compile(target, cached)
        return Library(cached)
    with tempfile.TemporaryDirectory() as folder:
        _compile(target, Path(folder) / name)
        return Library(Path(folder) / name)


@functools.cache
def load_library(target: str = THIS_CPU) -> Library | None:
    if os.environ.get("S2S_NATIVE") == "0" or not {"avx2", "fma"} <= set(cpu_description().split()):
        return None
    try:
        return _load(target)
    except (OSError, ValueError, AttributeError, subprocess.SubprocessError) as error:
        logger.info("The C kernels could not be built, so s2s runs slower; they need gcc or clang, as cc or in CC")
        logger.debug("%s %s", error, getattr(error, "stderr", ""))
        return None
