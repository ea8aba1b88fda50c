"""Where a command's results go: a file or standard output, in UTF-8 whatever the locale."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator

from s2s.errors import InputError, WriteError


def _is_same_file(output: str, name: str) -> bool:
    with contextlib.suppress(OSError, ValueError):
        read = os.fstat(sys.stdin.fileno()) if name == "-" else os.stat(name)
        return os.path.isfile(output) and os.path.samestat(os.stat(output), read)
    return False


@contextlib.contextmanager
def open_output(path: str | None, inputs: Iterable[str] = ()) -> Iterator[Callable[[Iterable[str]], None]]:
    """A function that writes lines and flushes them.

    An existing file is replaced only when there is something to write, or when the command ends well.
    """
    if path == "-":
        path = None
    if path and any(_is_same_file(path, name) for name in inputs):
        raise InputError(f"--output {path} is also an input", "choose another path")
    try:
        stream = open(path, "ab", buffering=0) if path else sys.stdout.buffer  # noqa: SIM115
    except OSError as error:
        raise WriteError(path, error) from None
    stale = bool(path and os.path.isfile(path))

    def write(lines: Iterable[str]) -> None:
        nonlocal stale
        data = memoryview("".join(line + "\n" for line in lines).encode("utf-8", "replace"))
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
