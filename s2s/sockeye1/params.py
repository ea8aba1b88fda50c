"""Reads MXNet's parameter files, which hold named arrays.

The format is little-endian and unaligned: a list header, each array after its own header, and then the names.
"""

import math
import os
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from s2s.errors import InputError
from s2s.files.storage import DamagedFileError
from s2s.system import open_to_read

MAGIC = struct.pack("<QQ", 0x112, 0)
_ARRAY_MAGICS = (0xF993FAC9, 0xF993FACA)  # the second marks NumPy-style shapes, laid out alike
_FLOATS = {0: "<f4", 1: "<f8", 2: "<f2"}
_SMALLEST_ENTRY = 42  # bytes of an array with one number, and of its name's length


class _Parser:
    """A parser that checks every count against the remaining bytes before it allocates anything."""

    def __init__(self, stream: BinaryIO, path: Path) -> None:
        self.stream, self.path = stream, path
        self.left = os.fstat(stream.fileno()).st_size - stream.tell()

    def check(self, condition: bool, problem: str) -> None:
        if not condition:
            raise DamagedFileError(self.path, problem)

    def take(self, size: int) -> bytes:
        self.check(size <= self.left, "it is truncated, or a header claims more data than it holds")
        self.left -= size
        data = self.stream.read(size)
        self.check(len(data) == size, "it is truncated")
        return data

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack("<" + layout, self.take(struct.calcsize("<" + layout)))

    def array(self) -> Tensor:
        magic, storage, dimensions = self.numbers("IiI")
        self.check(magic in _ARRAY_MAGICS and storage == 0, "an array is not a dense one of MXNet 1")
        self.check(1 <= dimensions <= 8, f"an array claims {dimensions} dimensions")
        shape = self.numbers(f"{dimensions}q")
        _, _, code = self.numbers("iii")
        self.check(min(shape) > 0 and code in _FLOATS, "an array is empty or holds no floating-point numbers")
        dtype = np.dtype(_FLOATS[code])
        values = np.frombuffer(self.take(math.prod(shape) * dtype.itemsize), dtype)
        with np.errstate(all="ignore"):
            return torch.from_numpy(values.astype(np.float32).reshape(shape))

    def arrays(self) -> dict[str, Tensor]:
        (count,) = self.numbers("Q")
        self.check(count * _SMALLEST_ENTRY <= self.left, "it is truncated, or claims more arrays than it holds")
        arrays = [self.array() for _ in range(count)]
        self.check(self.numbers("Q") == (count,), "it has not one name for each array")
        names = [self.take(self.numbers("Q")[0]).decode("utf-8", "replace").removeprefix("arg:") for _ in arrays]
        self.check(len(set(names)) == count and self.left == 0, "names repeat, or bytes follow the last one")
        return dict(zip(names, arrays, strict=True))


def read_params(path: Path) -> dict[str, Tensor] | None:
    """Returns the arrays by their Sockeye names, or None if the file is in another format."""
    try:
        with open_to_read(path) as stream:
            if stream.read(len(MAGIC)) != MAGIC:
                return None
            return _Parser(stream, path).arrays()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "check the path") from None
