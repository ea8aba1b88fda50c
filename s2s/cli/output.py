"""Writes a command's results to a file or standard output, in UTF-8 whatever the locale."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator

from s2s.errors import WriteError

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
def open_output(path: str | None) -> Iterator[Callable[[Iterable[str]], None]]:
    """Yields a function that writes lines and flushes them.

    An existing file is replaced only when there is something to write, or when the command succeeds.
    """
    if path == "-":
        path = None
    try:
        stream = open(path, "ab", buffering=0) if path else sys.stdout.buffer  # noqa: SIM115
    except OSError as error:
        raise WriteError(path, error) from None
    stale = bool(path and os.path.isfile(path))

    def write(lines: Iterable[str]) -> None:
        nonlocal stale
        for block in _blocks(lines):
            data = memoryview(block.encode("utf-8", "replace"))
            try:
                if stale:
                    stream.truncate(0)
                    stale = False
                while data:
                    data = data[stream.write(data) or 0 :]
                stream.flush()
            except BrokenPipeError:
                raise
            except OSError as error:
                if not path:  # what is left in the buffer would fail again at exit
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
                raise WriteError(path or "standard output", error) from None

    try:
        yield write
        write([])
    finally:
        if path:
            stream.close()
