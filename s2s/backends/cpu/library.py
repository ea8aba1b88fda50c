"""Loads the build of the C kernels that suits this CPU, and calls them."""

import array
import ctypes
import functools
import itertools
import logging
import os
import platform
import re
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from s2s.backends import host
from s2s.backends.cpu.builds import TITLES, builds_for, sources_digest
from s2s.config.options import require
from s2s.system import torch_library

logger = logging.getLogger("s2s.device")

FOLDER = Path(__file__).parent
PANEL = 64  # columns; a multiple of every build's panel width, so that no size depends on the build
_ERRORS = {1: MemoryError, 2: IndexError}  # as in kernel.h

Array = Tensor | np.ndarray


class Kernel(NamedTuple):
    number: int
    fields: dict[str, int]  # each argument's index
    doubles: frozenset[str]


def _kernel(number: int, declarations: str) -> Kernel:
    """Parses a kernel's arguments from the field declarations of its C struct."""
    doubles = ";".join(part for part in declarations.split(";") if "double" in part.split() and "*" not in part)
    names, fractional = (re.findall(r"(\w+)\s*[,;]", f"{text};") for text in (declarations, doubles))
    return Kernel(number, {name: place for place, name in enumerate(names)}, frozenset(fractional))


def address_of(data: Array) -> int:
    return data.data_ptr() if isinstance(data, Tensor) else data.ctypes.data


def bits_of(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]


class Library:
    def __init__(self, path: Path, build: str) -> None:
        compiled = ctypes.CDLL(str(path))
        compiled.sources_digest.restype = ctypes.c_int64
        if compiled.sources_digest() != sources_digest():
            raise OSError(f"{path} was built from other sources")
        compiled.describe_kernel.restype = compiled.best_build.restype = ctypes.c_char_p
        compiled.describe_kernel.argtypes = [ctypes.c_int64]
        compiled.call_kernel.argtypes = [ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p]
        compiled.use_threads_of(ctypes.CDLL(torch_library(torch._C.__file__)).torch_parallel_for)
        self.call_kernel = compiled.call_kernel
        self.title = TITLES[build]
        self.best_build: str = compiled.best_build().decode()
        self.kinds: int = compiled.product_kinds()
        self.has_amx, self.is_amd = bool(compiled.has_amx()), bool(compiled.is_amd())
        texts = itertools.takewhile(bool, map(compiled.describe_kernel, itertools.count()))
        parts = (text.decode().split(":") for text in texts)
        self.kernels = {name: _kernel(number, fields) for number, (name, fields) in enumerate(parts)}

    def __call__(self, name: str, /, **arguments: Array | float | None) -> None:
        """Calls a kernel. An array is passed as its address, so the caller must ensure its type and layout."""
        number, fields, doubles = self.kernels[name]
        words = array.array("q", bytes(8 * len(fields)))
        for field, value in arguments.items():
            if isinstance(value, Tensor | np.ndarray):
                words[fields[field]] = address_of(value)
            elif value:
                words[fields[field]] = bits_of(value) if field in doubles else int(value)
        threads = torch.get_num_threads()
        if threads == 2 and host.crowded:  # larger teams keep their size, since each change would start new threads
            threads = 1
        if status := self.call_kernel(threads, number, words.buffer_info()[0]):
            raise _ERRORS[status]


@functools.cache
def load_build(build: str) -> Library | None:
    """Loads one build of the kernels. Returns None unless it was compiled with s2s and this CPU can run it."""
    builds = builds_for(platform.machine())
    if build not in builds:
        return None
    if build != builds[0]:
        baseline = load_build(builds[0])
        if not baseline or builds.index(build) > builds.index(baseline.best_build):
            return None
    try:
        return Library(FOLDER / f"kernels_{build}.so", build)
    except (OSError, AttributeError) as error:
        logger.debug("%s", error)
        return None


@functools.cache
def load_library() -> Library | None:
    """Loads the fastest build that this CPU runs, up to the one that S2S_NATIVE names."""
    builds, wanted = builds_for(platform.machine()), os.environ.get("S2S_NATIVE") or "1"
    cure = f"give 0, 1{''.join(f', {build}' for build in builds)} or nothing"
    require(wanted in ("0", "1", *builds), f"S2S_NATIVE={wanted} names no kernels for this machine", cure)
    if wanted == "0" or not builds:
        return None
    allowed = builds[: builds.index(wanted) + 1] if wanted in builds else builds
    library = next(filter(None, map(load_build, reversed(allowed))), None)
    if not library:
        logger.warning(
            "The C kernels are missing or out of date, so s2s is several times slower on a CPU. "
            "Install it again, from a wheel or with gcc or clang at hand"
        )
    return library
