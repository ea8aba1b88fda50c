"""Writes files atomically, and reads and writes tensor files that carry their own checksum.

Preparing data needs no tensors, so importing this module does not import torch.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors

from s2s.errors import InputError, WriteError
from s2s.system import IS_WINDOWS, patiently, pinned, sync

if TYPE_CHECKING:
    from torch import Tensor

PARTIAL = ".partial"  # the suffix of a file that is being written
TENSOR_FILE_VERSION = 1
_DTYPES = {
    "torch.float32": "F32",
    "torch.float64": "F64",
    "torch.int64": "I64",
    "torch.int32": "I32",
    "torch.uint8": "U8",
}


class DamagedFileError(InputError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} is damaged ({problem})", "restore it from a copy, or use another checkpoint")


def sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # not every file system supports this
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(folder, error) from None


def write_file(path: Path, content: bytes | Iterable[bytes | memoryview]) -> None:
    """Writes a temporary file, syncs it and renames it to `path`. A link at `path` is replaced, not followed."""
    partial = path.parent / f".{path.name}{PARTIAL}"
    try:
        with open(partial, "wb") as stream:
            stream.writelines([content] if isinstance(content, bytes) else content)
            stream.flush()
            sync(stream.fileno())
        patiently(os.replace, partial, path)
    except OSError as error:
        raise WriteError(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    sync_folder(path.parent)


def require_new_folder(path: Path, outside: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} exists already", "name a new folder")
    if outside.resolve() in path.resolve().parents:
        raise InputError(f"{path} lies inside {outside}", "name a folder outside it")


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a temporary folder to fill, which is renamed to `path` only if the block succeeds."""
    path = path.resolve()
    partial = path.with_name(f".{path.name}{PARTIAL}")
    remove_folder(partial)  # a killed command may have left one
    make_folder(partial)
    try:
        yield partial
        if path.is_dir():  # it is empty
            path.rmdir()
        patiently(os.replace, partial, path)
    except OSError as error:
        raise WriteError(path, error) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove_file(path: Path) -> None:
    try:
        patiently(lambda: path.unlink(missing_ok=True))
    except OSError as error:
        raise WriteError(path, error) from None


def remove_folder(path: Path) -> None:
    """Removes a folder with its content. A link is removed, not followed."""
    if path.is_symlink() or not path.is_dir():
        return remove_file(path)
    try:
        patiently(shutil.rmtree, path)
    except OSError as error:
        raise WriteError(path, error) from None


def _raw_bytes(tensor: Tensor) -> memoryview:
    import torch

    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def _checksum(tensors: Mapping[str, Tensor], note: Any) -> str:
    names = sorted(tensors)
    layout = [[name, str(tensors[name].dtype), list(tensors[name].shape)] for name in names]
    total = zlib.crc32(json.dumps([layout, note], sort_keys=True).encode())
    for name in names:
        total = zlib.crc32(_raw_bytes(tensors[name]), total)
    return f"{total:08x}"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], note: Any = None) -> None:
    """Writes a safetensors file, with any JSON-like `note`. Equal content gives equal bytes.

    The library's writers either copy every tensor or hide the cause of a failure, and the layout is
    only a JSON header before the raw data, so it is streamed from here. Reading is left to the library.
    """
    record = {"version": TENSOR_FILE_VERSION, "crc32": _checksum(tensors, note), "note": note}
    header: dict[str, Any] = {"__metadata__": {"s2s": json.dumps(record, sort_keys=True)}}
    names = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))  # keeps each aligned
    end = 0
    for name in names:
        tensor = tensors[name]
        start, end = end, end + tensor.numel() * tensor.element_size()
        header[name] = {"dtype": _DTYPES[str(tensor.dtype)], "shape": list(tensor.shape), "data_offsets": [start, end]}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    data = (_raw_bytes(tensors[name]) for name in names)
    write_file(path, itertools.chain([len(encoded).to_bytes(8, "little"), encoded], data))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """Returns the memory-mapped tensors and the note. Verifies the checksum, which other tools' files lack."""
    try:
        # The library opens its path twice, and a trainer may replace the file in between.
        with pinned(path) as name, safetensors.safe_open(name, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            if IS_WINDOWS:  # where a mapped file cannot be replaced
                tensors = {key: tensor.clone() for key, tensor in tensors.items()}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}", "check the path") from None
    except safetensors.SafetensorError as error:
        raise DamagedFileError(path, str(error)[:200]) from None
    if not any("crc32" in text for text in metadata.values()) and "s2s" not in metadata:
        return tensors, None
    try:
        record = json.loads(metadata["s2s"])
        version, checksum, note = int(record["version"]), record["crc32"], record["note"]
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
        raise DamagedFileError(path, "its header is unreadable") from None
    if version > TENSOR_FILE_VERSION:
        raise InputError(f"{path} has format version {version}, from a later s2s", "upgrade s2s")
    if version < 1 or checksum != _checksum(tensors, note):
        raise DamagedFileError(path, "its checksum does not match")
    return tensors, note
