"""Sources that are arrays of feature vectors, each in a file of its own."""

import functools
import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from s2s.config.options import require
from s2s.data.corpus import Sentences
from s2s.errors import InputError

MAX_VECTORS = 100_000  # of one source
_CURE = "save one array of numbers with numpy.save"


def as_vectors(given: Any, place: str, width: int = 0) -> np.ndarray:
    """Converts (C, h, w), (S, C) or (C,) to float32 (S, C). `width` is the required C, or 0 if it is not known."""
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError):
        raise InputError(f"{place} is not an array of numbers", "give a NumPy array") from None
    require(array.dtype.kind in "fiub", f"{place} holds {array.dtype}, not real numbers", _CURE)
    shapes = "give (C, h, w), (S, C) or one vector"
    require(1 <= array.ndim <= 3 and array.size, f"{place} has the shape {array.shape}", shapes)
    vectors = array.reshape(len(array), -1).T if array.ndim == 3 else np.atleast_2d(array)
    require(
        width in (0, vectors.shape[1]),
        f"{place} has the shape {array.shape}, so its vectors have {vectors.shape[1]} values, not {width}",
        f"{shapes}, with C = {width}",
    )
    require(len(vectors) <= MAX_VECTORS, f"{place} has more than the limit of {MAX_VECTORS:,} vectors", "split it")
    with np.errstate(over="ignore"):
        vectors = vectors.astype(np.float32, copy=False)
    require(np.isfinite(vectors).all(), f"{place} holds a value that is not finite", "correct it, or leave it out")
    return vectors


def _only_array(archive: Any, place: str) -> np.ndarray:
    names = ["data"] if "data" in archive.files else archive.files
    require(len(names) == 1, f"{place} holds {len(names)} arrays", "keep one, or name the right one `data`")
    return archive[names[0]]


def read_vectors(path: str, place: str, width: int = 0) -> np.ndarray:
    """Reads the vectors of a .npy or .npz file. Nothing is ever unpickled."""
    try:
        with open(path, "rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            array = loaded if isinstance(loaded, np.ndarray) else _only_array(loaded, place)
    except OSError as error:
        raise InputError(
            f"{place} cannot be read ({error.strerror or error})", "check it and the source root"
        ) from None
    except (ValueError, EOFError, SyntaxError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{place} is not a whole .npy or .npz file, or holds a pickle", _CURE) from None
    return as_vectors(array, place, width)


class Vectors(NamedTuple):
    """One validated source. A file is read again whenever it is needed, so that memory use does not grow."""

    origin: str | np.ndarray  # a path, or the vectors themselves
    length: int

    @classmethod
    def from_file(cls, root: str | None, name: str, place: str, width: int) -> "Vectors":
        path = os.path.join(root or "", name.strip())
        return cls(path, len(read_vectors(path, f"{place}: {path}", width)))

    @classmethod
    def from_array(cls, array: Any, place: str, width: int) -> "Vectors":
        vectors = as_vectors(array, f"{place}: the array", width)
        return cls(vectors, len(vectors))

    def load(self, width: int) -> np.ndarray:
        if not isinstance(self.origin, str):
            return self.origin
        vectors = read_vectors(self.origin, self.origin, width)
        require(len(vectors) == self.length, f"{self.origin} has changed while s2s ran", "run the command again")
        return vectors

    def labels(self) -> list[str]:
        """Returns the vectors' positions as strings, which serve as the source's tokens."""
        return _positions(self.length)


@functools.lru_cache(maxsize=1024)
def _positions(count: int) -> list[str]:
    return list(map(str, range(count)))


@dataclass(frozen=True)
class VectorSide(Sentences):
    items: Sequence[Vectors]
    offsets: np.ndarray
    width: int

    @classmethod
    def of(cls, items: Sequence[Vectors], width: int) -> "VectorSide":
        return cls(items, np.cumsum([0, *(item.length for item in items)], dtype=np.int64), width)

    def pad(self, indices: np.ndarray, with_eos: bool) -> tuple[np.ndarray, np.ndarray]:
        """Returns vectors (length, B, C) and lengths (B,). The end marker, like padding, is a vector of zeros."""
        lengths = self.offsets[indices + 1] - self.offsets[indices] + with_eos
        padded = np.zeros((lengths.max(), len(indices), self.width), np.float32)
        for column, index in enumerate(indices.tolist()):
            vectors = self.items[index].load(self.width)
            padded[: len(vectors), column] = vectors
        return padded, lengths
