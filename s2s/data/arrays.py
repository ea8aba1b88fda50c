"""Arrays that may be larger than memory. They are memory-mapped, and processed a block at a time."""

import io
import math
import mmap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from s2s.data.spool import IN_MEMORY
from s2s.system import opened_to_map

BLOCK = 1 << 16  # rows
_BLOCKS_MAPPED = 64  # a pass over a file releases its mapped pages after this many blocks


def spans(count: int) -> Iterator[slice]:
    return (slice(start, min(count, start + BLOCK)) for start in range(0, count, BLOCK))


def blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the array in blocks, releasing mapped pages on the way so that resident memory does not grow."""
    for number, span in enumerate(spans(len(array)), 1):
        yield array[span]
        is_due = number % _BLOCKS_MAPPED == 0 or span.stop == len(array)
        if is_due and isinstance(array.base, mmap.mmap) and hasattr(array.base, "madvise"):
            array.base.madvise(mmap.MADV_DONTNEED)


def npy_header(array: np.ndarray) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    )
    return header.getvalue()


def map_npy(path: Path, dtype: type, dimensions: int) -> np.ndarray:
    """Memory-maps a .npy file. Raises ValueError unless it is complete and has this dtype and number of dimensions."""
    with opened_to_map(path) as file:
        np.lib.format.read_magic(file)
        shape, by_columns, found = np.lib.format.read_array_header_1_0(file)
        if by_columns or found != dtype or len(shape) != dimensions:
            raise ValueError(f"{path.name} holds another kind of array")
        start, mapping = file.tell(), mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if len(mapping) != start + found.itemsize * int(np.prod(shape)):
        raise ValueError(f"{path.name} has the wrong size")
    return np.ndarray(shape, found, mapping, start)


class GrowingArray:
    """An array that is built by appending rows to a temporary file."""

    def __init__(self, file: IO[bytes], dtype: type, *row: int) -> None:
        self.file = file
        self.dtype = dtype
        self.row = row
        self.row_bytes = math.prod(row) * np.dtype(dtype).itemsize
        self.count = 0

    def append(self, rows: np.ndarray) -> None:
        self.file.write(rows.astype(self.dtype, copy=False).tobytes())
        self.count += len(rows)

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yields the index of each block's first row, and the block."""
        for span in spans(self.count):
            self.file.seek(span.start * self.row_bytes)
            content = self.file.read((span.stop - span.start) * self.row_bytes)
            yield span.start, np.frombuffer(content, self.dtype).reshape(-1, *self.row)

    def translate(self, tables: Sequence[np.ndarray]) -> None:
        """Replaces each value, in place, by its entry in its column's lookup table."""
        for start, rows in self.blocks():
            columns = [table.take(rows[:, k]) for k, table in enumerate(tables)]
            self.file.seek(start * self.row_bytes)
            self.file.write(np.stack(columns, 1, dtype=self.dtype).tobytes())

    def finish(self) -> np.ndarray:
        """Returns the rows as a read-only array, which stays valid after the file is closed."""
        is_small = self.file.seek(0, io.SEEK_END) <= IN_MEMORY
        self.file.seek(0)
        self.file.flush()
        content = self.file.read() if is_small else mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray((self.count, *self.row), self.dtype, content)
