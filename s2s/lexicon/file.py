"""The lexicon file: for each source token, the target tokens that search needs to consider."""

import hashlib
import io
import json
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from s2s.config.documents import read_bytes
from s2s.config.options import require
from s2s.data.vocab import PAD, UNK
from s2s.errors import InputError
from s2s.system import open_to_read

if TYPE_CHECKING:
    from s2s.model.description import Description

FORMAT, VERSION = "s2s-lexicon", 1
_NPY = b"\x93NUMPY"
_MAX_BYTES = 1 << 32
_CURE = "build one for this model with `python -m s2s.lexicon create`"


def _fingerprint(description: "Description") -> str:
    codec = description.codec
    return hashlib.sha256(json.dumps([codec.source_vocabs[0].entries, codec.target_vocab.entries]).encode()).hexdigest()


def _checksum(table: np.ndarray) -> str:
    return f"{zlib.crc32(table.tobytes()):08x}"


def encode_lexicon(table: np.ndarray, description: "Description") -> bytes:
    """Returns the bytes of a safetensors file that holds the table. Equal content gives equal bytes."""
    table = np.ascontiguousarray(table, "<i4")
    record = {"format": FORMAT, "version": VERSION, "vocabularies": _fingerprint(description)}
    return safetensors.numpy.save({"targets": table}, {"s2s": json.dumps(record | {"crc32": _checksum(table)})})


def _metadata(data: bytes) -> dict[str, Any] | None:
    """Returns the metadata of an s2s lexicon file, or None if the data is something else."""
    try:
        record = json.loads(json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]["s2s"])
        return record if record["format"] == FORMAT else None
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def is_lexicon(path: Path) -> bool:
    """Returns whether the file starts like an s2s lexicon, or like a NumPy array, which is what Sockeye writes."""
    try:
        with open_to_read(path) as stream:
            head = stream.read(4096)
    except OSError:
        return False
    return head.startswith(_NPY) or FORMAT.encode() in head.partition(b'{"__metadata__":')[2]


def _damaged(path: Path, problem: str) -> InputError:
    return InputError(f"{path} is damaged ({problem})", _CURE)


def _read_ours(path: Path, data: bytes, description: "Description") -> np.ndarray:
    record = _metadata(data)
    if record is None:
        raise InputError(f"{path} is not a lexicon", f"{_CURE}, which takes a fast_align table as --input")
    try:
        version = int(record["version"])
        require(version <= VERSION, f"{path} has format version {version}, from a later s2s", "upgrade s2s")
        table, checksum, fingerprint = safetensors.numpy.load(data)["targets"], record["crc32"], record["vocabularies"]
    except (ValueError, KeyError, TypeError, OverflowError, safetensors.SafetensorError):
        raise _damaged(path, "it is cut short, or its header is wrong") from None
    if checksum != _checksum(table):
        raise _damaged(path, "its checksum does not match")
    require(fingerprint == _fingerprint(description), f"{path} was made for a model with other vocabularies", _CURE)
    return table


def _read_sockeye(path: Path, data: bytes) -> np.ndarray:
    try:
        return np.load(io.BytesIO(data), allow_pickle=False)
    except Exception:  # NumPy hands the header to Python's parser, whose errors are of many kinds
        raise _damaged(path, "it is not a whole array of numbers") from None


def _in_our_order(table: np.ndarray, description: "Description") -> np.ndarray:
    """Renumbers a Sockeye table from the ids in the vocabulary files to the ids that s2s uses."""
    source, target = description.codec.source_vocabs[0].stored_ids, description.codec.target_vocab.stored_ids
    table = table[source] if source else table
    return np.argsort(target)[table] if target else table


def load_lexicon(path: Path, description: "Description", k: int | None = None) -> np.ndarray:
    """Returns target ids (source vocabulary, k) as int32, the best first, padded with `<unk>`.

    If `k` is None or above the file's, whole rows are returned. Sockeye's files do not identify their vocabularies,
    so only the sizes can be checked.
    """
    require(path.exists(), f"{path} does not exist", f"check the path, or {_CURE}")
    data = read_bytes(path, _MAX_BYTES)
    table = _read_sockeye(path, data) if data.startswith(_NPY) else _read_ours(path, data, description)
    if not (table.ndim == 2 and table.size and table.dtype.kind in "iu" and table.min() >= 0):
        raise _damaged(path, "it is not a table of token ids")
    sources, targets = len(description.codec.source_vocabs[0]), len(description.codec.target_vocab)
    require(
        len(table) == sources and table.max() < targets,
        f"{path} was made for other vocabularies than this model's, of {sources} and {targets} tokens",
        _CURE,
    )
    if data.startswith(_NPY):
        table = _in_our_order(table, description)
    table = table[:, :k].astype(np.int32, order="C")
    table[table == PAD] = UNK
    return table
