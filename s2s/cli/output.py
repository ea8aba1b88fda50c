"""Writes a command's results to a file or standard output, in UTF-8 whatever the locale."""

import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from s2s.data.reader import is_stream
from s2s.errors import WriteError
from s2s.files.storage import PARTIAL
from s2s.system import is_broken_pipe, patiently, sync

_BLOCK = 1 << 20  # the most characters that are buffered


def _blocks(lines: Iterable[str]) -> Iterator[str]:
    """Joins the lines into blocks of text. It always yields at least one block, which may be empty."""
    held: list[str] = []
    size = 0
    for line in lines:
        held.append(line + "\n")
        size += len(line)
        if size >= _BLOCK:
            yield "".join(held)
            held, size = [], 0
    yield "".join(held)


@contextlib.contextmanager
def _open_file(path: str) -> Iterator[IO[bytes]]:
    """Opens a new file as it is, so that it can be read while it grows. An older one is replaced only on success."""
    final = Path(path).resolve()
    is_older = not is_stream(path) and final.is_file() and final.stat().st_size > 0
    partial = final.with_name(f".{final.name}{PARTIAL}")
    with contextlib.ExitStack() as stack:
        try:
            stream = stack.enter_context(open(path, "ab", buffering=0))  # also checks that an older file is writable
            if is_older:
                stream.close()
                stack.callback(partial.unlink, missing_ok=True)
                stream = stack.enter_context(open(partial, "wb", buffering=0))
                shutil.copymode(final, partial)
        except OSError as error:
            raise WriteError(path, error) from None
        yield stream
        try:
            if is_older:
                sync(stream.fileno())
                stream.close()
                patiently(partial.replace, final)
        except OSError as error:
            raise WriteError(path, error) from None


@contextlib.contextmanager
def open_output(path: str | None) -> Iterator[Callable[[Iterable[str]], None]]:
    """Yields a function that writes lines and flushes them."""
    if path == "-":
        path = None

    def write(lines: Iterable[str]) -> None:
        for block in _blocks(lines):
            data = memoryview(block.encode("utf-8", "replace"))
            try:
                while data:
                    data = data[stream.write(data) or 0 :]
                stream.flush()
            except OSError as error:
                if is_broken_pipe(error):
                    raise BrokenPipeError from None
                if not path:  # what is left in the buffer would fail again at exit
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
                raise WriteError(path or "standard output", error) from None

    with _open_file(path) if path else contextlib.nullcontext(sys.stdout.buffer) as stream:
        yield write
