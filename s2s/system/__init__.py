"""All that must be done in another way on Windows or macOS than on Linux.

Windows cannot replace or delete a file while any process has it open or mapped. So s2s keeps no model's or run's file
open there for longer than it takes to read it, and waits for other processes to do the same.
"""

import contextlib
import errno
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing import connection
from pathlib import Path
from typing import IO, Any, BinaryIO, TypeVar

Result = TypeVar("Result")

IS_WINDOWS = sys.platform == "win32"
_PATIENCE, _PAUSE = 10.0, 0.02  # seconds


def sync(descriptor: int) -> None:
    """Waits until the file is on the drive. On macOS, fsync alone leaves it in the drive's cache."""
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        with contextlib.suppress(OSError):  # not every file system supports this
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def patiently(action: Callable[..., Result], *arguments: Any) -> Result:
    """Replaces, deletes or opens a file. On Windows it tries again while another process is using that file."""
    deadline = time.monotonic() + _PATIENCE
    while IS_WINDOWS and time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return action(*arguments)
        time.sleep(_PAUSE)
    return action(*arguments)


def open_to_read(path: Path | str) -> BinaryIO:
    """Opens a file of a model or a run. Windows refuses that for a moment while another process replaces the file."""
    if os.path.isdir(path):  # Windows gives the same error for a folder, and waiting would not help
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    return patiently(lambda: open(path, "rb"))


def read_whole(path: Path) -> bytes:
    with open_to_read(path) as file:
        return file.read()


@contextlib.contextmanager
def pinned(path: Path) -> Iterator[str]:
    """Yields a name that stays that of the same file, even if another process wants to replace it meanwhile."""
    with open_to_read(path) as file:
        yield str(path) if IS_WINDOWS else f"/dev/fd/{file.fileno()}"


@contextlib.contextmanager
def opened_to_map(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file so that mapping it does not keep it from being deleted. On Windows that takes a temporary copy."""
    with open_to_read(path) as file:
        if not IS_WINDOWS:
            yield file
            return
        with tempfile.TemporaryFile(buffering=0) as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


def is_broken_pipe(error: OSError) -> bool:
    return isinstance(error, BrokenPipeError) or (IS_WINDOWS and error.errno == errno.EINVAL)


def torch_library(extension: str) -> str:
    """Returns a library that exports torch's C functions, given the path of its Python extension."""
    return str(Path(extension).parent / "lib/torch_cpu.dll") if IS_WINDOWS else extension


def child_options(handle: int) -> dict[str, Any]:
    """Returns the options of `Popen` for a child that inherits one end of a `Pipe`, and does not get Ctrl-C."""
    if sys.platform != "win32":
        return {"pass_fds": [handle], "process_group": 0}
    os.set_handle_inheritable(handle, True)
    inheriting = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
    return {"startupinfo": inheriting, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}


def inherited_connection(handle: int) -> connection.Connection:
    return getattr(connection, "PipeConnection", connection.Connection)(handle)
